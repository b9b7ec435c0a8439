//! Sharing with a second process, which may die.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use cuda_safe::ipc::{EventHandle, MemoryHandle};
use cuda_safe::{EventOptions, Result};
use cuda_tests::{Peer, gpu, stall, with_peer};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage,
};

use crate::{assert_refused, bump, open_descriptors};

fn send_descriptor(peer: &Peer, descriptor: OwnedFd) {
    let (mut room, list) = ([MaybeUninit::uninit(); 64], [descriptor.as_fd()]);
    let mut control = SendAncillaryBuffer::new(&mut room);
    assert!(control.push(SendAncillaryMessage::ScmRights(&list)));
    net::sendmsg(&peer.socket, &[IoSlice::new(b".")], &mut control, net::SendFlags::empty())
        .unwrap();
}

fn receive_descriptor(peer: &Peer) -> OwnedFd {
    let mut room = [MaybeUninit::uninit(); 64];
    let mut control = RecvAncillaryBuffer::new(&mut room);
    net::recvmsg(
        &peer.socket,
        &mut [IoSliceMut::new(&mut [0])],
        &mut control,
        net::RecvFlags::empty(),
    )
    .unwrap();
    let Some(RecvAncillaryMessage::ScmRights(mut list)) = control.drain().next() else {
        panic!("no descriptor came")
    };
    list.next().unwrap()
}

fn memory_handle(peer: &Peer) -> Result<MemoryHandle> {
    MemoryHandle::from_bytes(&peer.receive::<{ MemoryHandle::SIZE }>())
}

fn event_handle(peer: &Peer) -> Result<EventHandle> {
    EventHandle::from_bytes(&peer.receive::<{ EventHandle::SIZE }>())
}

#[test]
fn what_cannot_be_a_handle_is_explained() -> Result<()> {
    let gpu = gpu();
    assert_refused(gpu.a.zeros::<u8>(4)?.export(), "zeros_shareable");
    assert_refused(gpu.a.zeros_shareable::<u8>(0)?.export(), "empty");
    assert_refused(gpu.ctx.capture(|s| s.zeros_shareable::<u8>(1)), "cannot be captured");
    assert_refused(MemoryHandle::from_bytes(&[0; 64]), "64 bytes, not 72");
    assert_refused(EventHandle::from_bytes(&[]), "0 bytes, not 64");
    let bytes: Vec<u8> = (0..72).collect();
    assert_eq!(MemoryHandle::from_bytes(&bytes)?.to_bytes()[..], bytes);
    stall(&gpu.a);
    assert_eq!(gpu.b.download(&gpu.a.zeros_shareable::<i32>(2)?)?, [0, 0]);
    Ok(())
}

#[test]
#[ignore = "needs a real GPU"]
fn two_processes_take_turns_on_a_buffer_whatever_their_streams() -> Result<()> {
    const LEN: usize = 1 << 20;
    let peer = with_peer(|peer| unsafe {
        let (gpu, handle) = (gpu(), memory_handle(&peer)?);
        assert_refused(gpu.ctx.import_buffer::<[u8; 3]>(handle), "do not divide");
        let mut forged = handle.to_bytes();
        forged[68] = 1;
        assert_refused(
            gpu.ctx.import_buffer::<u8>(MemoryHandle::from_bytes(&forged)?),
            "claims more",
        );
        assert_refused(
            gpu.ctx.import_buffer::<u8>(handle)?.into_raw(),
            "another API's or process's",
        );
        let (mut shared, turn) =
            (gpu.ctx.import_buffer::<i32>(handle)?, gpu.ctx.import_event(event_handle(&peer)?)?);
        for _ in 0..3 {
            peer.receive::<1>();
            gpu.a.acquire(&[&shared], &turn)?;
            let before = gpu.b.download(&shared.slice(..1)?)?[0];
            stall(&gpu.b);
            gpu.b.fill(&mut shared, 10 * before).and(gpu.a.release(&[&shared], &turn))?;
            peer.send(b".");
        }
        Ok(())
    });
    let gpu = gpu();
    let (mut shared, turn) = (
        gpu.a.zeros_shareable::<i32>(LEN)?,
        gpu.ctx.new_event_with(EventOptions::new().shareable(true))?,
    );
    assert!(gpu.ctx.new_event()?.export().unwrap_err().to_string().contains("shareable"));
    let own = unsafe { gpu.ctx.import_buffer::<i32>(shared.export()?) };
    assert!(own.unwrap_err().to_string().contains("only in another process"));
    peer.send(&[&shared.export()?.to_bytes()[..], &turn.export()?.to_bytes()].concat());
    for _ in 0..3 {
        stall(&gpu.b);
        bump(&gpu.b, &mut shared, 1).and(gpu.a.release(&[&shared], &turn))?;
        peer.send(b".");
        peer.receive::<1>();
        gpu.a.acquire(&[&shared], &turn)?;
    }
    assert!(gpu.b.download(&shared)? == vec![1110; LEN]);
    peer.finish();
    Ok(())
}

#[test]
#[ignore = "needs a real GPU"]
fn an_exporter_goes_on_when_its_guest_is_killed_with_work_in_flight() -> Result<()> {
    let peer = with_peer(|peer| unsafe {
        let gpu = gpu();
        let (mut shared, turn) = (
            gpu.ctx.import_buffer(memory_handle(&peer)?)?,
            gpu.ctx.import_event(event_handle(&peer)?)?,
        );
        bump(&gpu.a, &mut shared, 5)
            .and(gpu.a.release(&[&shared], &turn))
            .and(gpu.a.synchronize())?;
        for _ in 0..10 {
            stall(&gpu.a);
            bump(&gpu.a, &mut shared, 0)?;
        }
        peer.send(b".");
        peer.receive::<1>();
        Ok(())
    });
    let gpu = gpu();
    let (mut shared, turn) = (
        gpu.a.zeros_shareable::<i32>(2)?,
        gpu.ctx.new_event_with(EventOptions::new().shareable(true))?,
    );
    peer.send(&[&shared.export()?.to_bytes()[..], &turn.export()?.to_bytes()].concat());
    peer.receive::<1>();
    peer.kill();
    gpu.a.acquire(&[&shared], &turn).and(bump(&gpu.a, &mut shared, 1))?;
    assert_eq!(gpu.a.download(&shared)?, [6, 6]);
    cuda_safe::close((shared, turn))
}

#[test]
#[ignore = "needs a real GPU"]
fn when_an_exporter_is_killed_its_handles_fail_and_what_was_open_can_be_closed() -> Result<()> {
    let peer = with_peer(|peer| {
        let gpu = gpu();
        let buffers = [gpu.a.zeros_shareable::<i32>(2)?, gpu.a.zeros_shareable(2)?];
        let turn = gpu.ctx.new_event_with(EventOptions::new().shareable(true))?;
        peer.send(
            &[
                &buffers[0].export()?.to_bytes()[..],
                &buffers[1].export()?.to_bytes(),
                &turn.export()?.to_bytes(),
            ]
            .concat(),
        );
        peer.receive::<1>();
        Ok(())
    });
    let gpu = gpu();
    let (first, second, turn) =
        (memory_handle(&peer)?, memory_handle(&peer)?, event_handle(&peer)?);
    let open = unsafe { (gpu.ctx.import_buffer::<i32>(first)?, gpu.ctx.import_event(turn)?) };
    assert_eq!(gpu.a.download(&open.0)?, [0, 0]);
    peer.kill();
    let late = unsafe { gpu.ctx.import_buffer::<i32>(second) }.unwrap_err();
    assert!(!late.is_fatal() && late.to_string().contains("while its exporter lives"), "{late}");
    cuda_safe::close(open)?;
    assert_eq!(gpu.a.download(&gpu.a.upload(&[1])?)?, [1]);
    Ok(())
}

#[test]
#[ignore = "needs a real GPU"]
fn physical_memory_outlives_the_process_that_made_it() -> Result<()> {
    let peer = with_peer(|peer| {
        let gpu = gpu();
        let mut space = gpu.ctx.reserve::<i32>(2)?;
        space.map(&gpu.a, 0, gpu.ctx.new_physical(8)?)?;
        stall(&gpu.b);
        gpu.b.copy(&[3, 4], &mut space)?;
        send_descriptor(&peer, space.export(0)?);
        peer.receive::<1>();
        peer.send(cuda_safe::bytemuck::cast_slice(&gpu.a.download(&space)?));
        peer.receive::<1>();
        Ok(())
    });
    let gpu = gpu();
    let (mut space, bytes) = (gpu.ctx.reserve::<i32>(2)?, gpu.ctx.device().page_bytes()?);
    space.map(&gpu.a, 0, unsafe {
        gpu.ctx.import_physical(receive_descriptor(&peer).as_fd(), bytes)?
    })?;
    bump(&gpu.a, &mut space, 10).and(gpu.a.synchronize())?;
    peer.send(b".");
    assert_eq!(peer.receive::<8>(), [13, 0, 0, 0, 14, 0, 0, 0]);
    peer.kill();
    bump(&gpu.a, &mut space, 100)?;
    assert_eq!(gpu.a.download(&space)?, [113, 114]);
    Ok(())
}

#[test]
#[ignore = "needs a real GPU"]
fn exporting_and_importing_leak_no_descriptor_and_refuse_a_wrong_one() {
    // Other tests open descriptors too.
    cuda_tests::in_child(|| export_and_import_repeatedly().unwrap());
}

fn export_and_import_repeatedly() -> Result<()> {
    let gpu = gpu();
    let (bytes, mut counts) = (gpu.ctx.device().page_bytes()?, Vec::new());
    for _ in 0..10 {
        let mut space = gpu.ctx.reserve::<u8>(4 * bytes)?;
        space.map(&gpu.a, 0, gpu.ctx.new_physical(bytes)?)?;
        let (descriptor, file) = (space.export(0)?, tempfile::tempfile().unwrap());
        assert!(
            rustix::io::fcntl_getfd(&descriptor).unwrap().contains(rustix::io::FdFlags::CLOEXEC)
        );
        unsafe {
            assert!(!gpu.ctx.import_physical(file.as_fd(), bytes).unwrap_err().is_fatal());
            assert!(
                space
                    .map(&gpu.a, bytes, gpu.ctx.import_physical(descriptor.as_fd(), 2 * bytes)?)
                    .is_err()
            );
            space.map(&gpu.a, bytes, gpu.ctx.import_physical(descriptor.as_fd(), bytes)?)?;
        }
        drop((space, descriptor, file));
        counts.push(open_descriptors());
    }
    assert!(counts[9] <= counts[0], "{counts:?}");
    Ok(())
}

//! Copies of every kind, and graphs, with each of their calls failing in turn.

use std::sync::mpsc;
use std::time::Duration;

use cuda_safe::sys::driver::*;
use cuda_safe::{Context, MemoryMut, Result, Route, Stream, Until, Version, ViewMut, Window};
use cuda_sim::{Config, Machine};

use crate::on;

const PINNING: [&str; 2] = ["cuMemHostRegister", "cuMemHostAlloc"];

/// `round_trip` must bring its first slice to its second. Returns how many calls it made.
fn fail_each_call(
    len: usize,
    round_trip: impl Fn(&Stream, &Stream, &[u8], &mut [u8]) -> Result<()>,
) -> usize {
    let data: Vec<u8> = (0..len).map(|index| (index % 251) as u8).collect();
    let fails = |nth: usize| {
        let mut fired = false;
        on(Config::new().devices(2), |machine, a, b| {
            let (mut back, mut outcome) = (vec![0; len], Ok(()));
            machine.fail_call(nth, CUDA_ERROR_UNKNOWN);
            // A failure in a destructor counts too.
            let attempt = || outcome = round_trip(a, b, &data, &mut back);
            let mut closed = Ok(());
            let calls = machine.calls_during(|| closed = cuda_safe::close(OnDrop(Some(attempt))));
            fired = calls.len() >= nth;
            let excused = fired && PINNING.contains(&calls[nth - 1].function) && back == data;
            assert!(excused || outcome.and(closed).is_err() == fired, "call {nth} of {calls:?}");
            // Uses up the failure, if it is still to come.
            (calls.len()..nth).for_each(|_| _ = Version::driver());
            back.fill(0);
            round_trip(a, b, &data, &mut back).unwrap();
            assert!(back == data, "call {nth}");
        });
        fired
    };
    (1..).take_while(|nth| fails(*nth)).count()
}

struct OnDrop<F: FnOnce()>(Option<F>);

impl<F: FnOnce()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0.take().unwrap()();
    }
}

#[test]
fn a_threaded_copy_gives_an_error_and_leaves_staging_usable() {
    assert!(fail_each_call(5 << 20, |a, b, data, back| b.copy(&a.upload(data)?, back)) > 40);
}

#[test]
fn a_copy_through_the_host_gives_an_error_and_leaves_its_blocks_safe_to_reuse() {
    let calls = fail_each_call(600 << 10, |a, _, data, back| {
        // Small blocks, so that they go round.
        a.context().set_staging(cuda_safe::StagingOptions::new().pinned_bytes(512 << 10))?;
        let there = Context::primary(1)?.new_stream()?;
        let (near, mut far) = (a.upload(data)?, there.zeros(data.len())?);
        a.copy_by(Route::Host, &near, &mut far)?;
        there.copy(&far, back)
    });
    assert!(calls > 100);
}

#[test]
fn batches_windows_and_registered_memory_give_an_error() {
    let calls = fail_each_call(64, |a, b, data, back| {
        let (mut first, dense) = (a.zeros(64)?, Window::new([8, 8])?);
        let (mut second, pitched) = b.pitched([8, 8])?;
        let mut registered = a.context().register(vec![0; 64])?;
        b.copy_batch(data.chunks(8).zip(first.chunks_mut(8)?))?;
        a.copy_batch(first.chunks(8)?.zip(back.chunks_mut(8)))?;
        a.copy_window(back, dense, &mut second, pitched)?;
        b.copy_window(&second, pitched, &mut registered, dense)?;
        a.copy(&registered.into_vec()?, back)
    });
    assert!(calls > 50);
}

fn refuse_pinning(machine: Machine) {
    for (function, nth) in PINNING.iter().flat_map(|function| (1..50).map(move |n| (function, n))) {
        machine.fail_call_to(function, nth, CUDA_ERROR_OUT_OF_MEMORY);
    }
}

#[test]
fn when_pinning_fails_plain_slices_still_copy_and_are_let_go_on_return() {
    for len in [100, 40 << 20] {
        on(Config::new(), |machine, a, b| {
            let mut pinned = a.context().pinned::<u8>(len).unwrap();
            let slice = &mut *pinned.write().unwrap();
            slice.fill(1);
            refuse_pinning(machine);
            let buffer = a.upload(slice).unwrap();
            slice.fill(2);
            assert!(a.download(&buffer).unwrap() == vec![1; len]);
            // Even a failed wait must not leave the copy in flight.
            machine.fail_call_to("cuStreamSynchronize", 1, CUDA_ERROR_UNKNOWN);
            assert!(b.copy(&buffer, slice).is_err());
            assert_eq!((&slice[..100], a.context().staging_bytes()), (&[1; 100][..], 0));
        });
    }
}

#[test]
fn a_hardware_error_that_lasts_is_returned_and_does_not_abort() {
    for code in [CUDA_ERROR_ECC_UNCORRECTABLE, CUDA_ERROR_NVLINK_UNCORRECTABLE, CUDA_ERROR_UNKNOWN]
    {
        on(Config::new(), |machine, a, _| {
            let (buffer, mut back) = (a.zeros::<u8>(100).unwrap(), [0; 100]);
            a.context().set_staging(cuda_safe::StagingOptions::off()).unwrap();
            let waits = ["cuStreamSynchronize"; 3].into_iter().zip(1..);
            for (wait, nth) in waits.chain([("cuCtxSynchronize", 1)]) {
                machine.fail_call_to(wait, nth, code);
            }
            assert!(a.copy(&buffer, &mut back).unwrap_err().is_fatal());
            a.synchronize().unwrap();
        });
    }
}

#[test]
fn pinning_is_tried_again_after_a_while() {
    on(Config::new(), |machine, a, _| {
        machine.fail_call_to("cuMemHostAlloc", 1, CUDA_ERROR_OUT_OF_MEMORY);
        let pinned_after = |_: &usize| a.upload(&[1]).map(|_| a.context().staging_bytes()).unwrap();
        assert_eq!((0..100).find(|copy| pinned_after(copy) > 0), Some(65));
    });
}

#[test]
fn registered_memory_whose_last_use_cannot_be_shown_to_have_ended_is_leaked() {
    on(Config::new(), |machine, a, _| {
        let mut pinned = a.context().register(vec![0_u8; 11]).unwrap();
        a.fill(&mut pinned, 1).unwrap();
        machine.fail_call_to("cuEventSynchronize", 1, CUDA_ERROR_UNKNOWN);
        assert!(cuda_safe::close(pinned).is_err());
        assert!(machine.alive().iter().any(|text| text.contains("11 bytes")));
    });
}

#[test]
fn the_blocks_of_a_copy_through_the_host_that_cannot_be_joined_are_never_used_again() {
    on(Config::new(), |machine, a, _| {
        let (src, mut dst) = (a.zeros::<u8>(100).unwrap(), a.zeros(100).unwrap());
        let waits = |f: &mut dyn FnMut()| {
            let calls = machine.calls_during(f);
            calls.iter().filter(|call| call.function == "cuStreamWaitEvent").count()
        };
        a.copy_by(Route::Host, &src, &mut dst).unwrap();
        let last = waits(&mut || a.copy_by(Route::Host, &src, &mut dst).unwrap());
        machine.fail_call_to("cuStreamWaitEvent", last, CUDA_ERROR_UNKNOWN);
        assert!(a.copy_by(Route::Host, &src, &mut dst).is_err());
        a.synchronize().unwrap();
        assert_eq!(a.download(&a.upload(&[1_u8; 100]).unwrap()).unwrap(), [1; 100]);
        assert_eq!(a.download(&dst).unwrap(), [0; 100]);
    });
}

#[test]
fn capturing_editing_and_replaying_give_an_error() {
    let calls = fail_each_call(64, |a, b, data, back| {
        let (mut middle, mut out) = (a.zeros::<u8>(64)?, a.zeros::<u8>(64)?);
        let mut version = |data: &[u8]| {
            a.context()
                .capture(|s| s.fork()?.copy(&s.upload(data)?, &mut middle))
                .map(|made| made.0)
        };
        let mut graph = version(&[0; 64])?;
        graph.update(version(data)?)?;
        let copy = graph.add(&[], |s| s.copy(&middle, &mut out))?;
        let add = |s: &Stream, mut view: ViewMut<'_, u8>, amount: i32| unsafe {
            cuda_kernels::increment(s, crate::one(), view.cast_mut::<i32>()?, amount, 1)
        };
        let node = graph.add(&[copy], |s| add(s, middle.view_mut(), 1))?;
        graph.set_kernel(node, |s| add(s, out.view_mut(), 0))?;
        b.replay(&graph)?;
        a.copy(&out, back)
    });
    assert!(calls > 100);
}

#[test]
fn a_graph_whose_edit_failed_half_way_never_runs() {
    on(Config::new(), |machine, a, _| {
        let mut graph = a.context().new_graph().unwrap();
        let [first, second] = [(); 2].map(|()| graph.add(&[], |_| Ok(())).unwrap());
        machine.fail_call_to("cuGraphAddDependencies", 1, CUDA_ERROR_UNKNOWN);
        assert!(graph.add_dependency(first, second).is_err());
        assert!(a.replay(&graph).unwrap_err().to_string().contains("spoiled"));
    });
}

#[test]
fn a_capture_that_lost_an_event_gives_no_graph_even_if_the_error_is_ignored() {
    on(Config::new(), |machine, a, _| {
        let mut x = a.zeros::<u8>(1).unwrap();
        let outcome = a.context().capture(|s| {
            let branch = s.fork()?;
            machine.fail_call_to("cuEventRecord", 1, CUDA_ERROR_UNKNOWN);
            assert!(s.fill(&mut x, 1).is_err());
            branch.fill(&mut x, 2)
        });
        assert!(outcome.unwrap_err().to_string().contains("spoiled"));
    });
}

#[test]
fn a_host_function_that_cannot_be_shown_to_have_run_is_kept() {
    on(Config::new(), |machine, a, _| {
        let (gate, (said, heard)) = (a.context().new_host_flag::<u32>().unwrap(), mpsc::channel());
        a.wait_value(&gate, Until::AtLeast(1)).unwrap();
        // From here on, callbacks go by events.
        (0..16).for_each(|_| a.add_callback(drop).unwrap());
        a.wait_value(&gate, Until::AtLeast(2)).unwrap();
        a.launch_host(move || said.send(()).unwrap()).unwrap();
        machine.fail_call_to("cuEventQuery", 1, CUDA_ERROR_UNKNOWN);
        gate.store(1);
        assert_eq!(
            heard.recv_timeout(Duration::from_millis(300)),
            Err(mpsc::RecvTimeoutError::Timeout)
        );
        gate.store(2);
        a.synchronize().unwrap();
        assert_eq!(heard.try_recv(), Ok(()));
    });
}

#[test]
fn virtual_memory_gives_an_error_and_nothing_is_unmapped_under_its_work() {
    let calls = fail_each_call(64, |a, b, data, back| {
        let (ctx, page) = (a.context(), a.context().device().page_bytes()?);
        let (mut space, mut growable) = (ctx.reserve(2 * page)?, ctx.growable(2 * page)?);
        space.map(a, 0, ctx.new_physical(1)?)?;
        b.copy(data, &mut space.slice_mut(..64)?)?;
        let memory = space.unmap(0)?;
        space.map(a, page, memory)?;
        space.protect(page, cuda_safe::virtual_memory::Protection::ReadOnly)?;
        a.resize(&mut growable, 64)?;
        b.copy(&space.slice(page..page + 64)?, &mut growable)?;
        b.resize(&mut growable, page + 1)?;
        a.resize(&mut growable, 64)?;
        a.copy(&growable, back)
    });
    assert!(calls > 80);
}

#[test]
fn arrays_and_textures_give_an_error() {
    use cuda_safe::texture::{Sampling, Shape, Surface, Texture};
    let calls = fail_each_call(64, |a, b, data, back| {
        let mut first = a.new_array(Shape::new([8, 8]))?;
        let mut second = b.new_array(Shape::new([16, 16]).levels(2))?.level(1)?;
        let _objects = (Texture::new(&first, Sampling::new())?, Surface::new(&mut second)?);
        b.copy(data, &mut first)?;
        a.copy(&first, &mut second)?;
        b.copy(&second, back)
    });
    assert!(calls > 80);
}

#[test]
fn after_a_fault_only_the_first_failed_drop_is_printed() {
    cuda_tests::in_child(|| {
        let said = tempfile::NamedTempFile::new().unwrap();
        unsafe { libc::dup2(std::os::fd::AsRawFd::as_raw_fd(&said), 2) };
        on(Config::new(), |machine, s, _| {
            let buffers = [(); 3].map(|()| s.zeros::<u8>(1).unwrap());
            unsafe {
                cuda_tests::kernels::delayed_store(
                    s,
                    crate::one(),
                    cuda_safe::DevicePtr::null(),
                    1,
                    0,
                )
            }
            .unwrap();
            assert!(s.synchronize().unwrap_err().is_fatal() && machine.take_findings().len() == 1);
            drop(buffers);
        });
        assert_eq!(std::fs::read_to_string(&said).unwrap().matches("while dropping").count(), 1);
    });
}

//! Two real ranks on one GPU, each in a process of its own, over the loopback interface.

use std::env;
use std::time::Duration;

use cuda_safe::nccl::{Communicator, Id, Operation, Reduction};
use cuda_safe::{BFloat16, ErrorKind, Half, Result};
use cuda_tests::{Gpu, Peer, gpu, in_child, stall, with_peer};

use crate::assert_refused;

const TIMEOUT: Duration = Duration::from_secs(30);

/// NCCL lets two ranks share a GPU only if it takes them to be on different machines.
fn start(rank: usize) -> Gpu {
    let host = format!("rank{rank}");
    let settings =
        [("NCCL_HOSTID", &*host), ("NCCL_SOCKET_IFNAME", "lo"), ("NCCL_IB_DISABLE", "1")];
    let more = [("NCCL_RAS_ENABLE", "0"), ("CUDA_MODULE_LOADING", "LAZY")];
    settings.iter().chain(&more).for_each(|(name, value)| unsafe { env::set_var(name, value) });
    gpu()
}

fn id_for(rank: usize, parent: &Peer) -> Result<Id> {
    if rank == 0 {
        parent.send(&Id::new()?.to_bytes());
    }
    Id::from_bytes(&parent.receive::<{ Id::SIZE }>())
}

fn join(parent: &Peer, timeout: Duration) -> Result<(Gpu, Communicator)> {
    let rank = parent.receive::<1>()[0].into();
    let (gpu, id) = (start(rank), id_for(rank, parent)?);
    let ranks = unsafe { gpu.ctx.new_communicator(id, rank, 2, timeout)? };
    Ok((gpu, ranks))
}

/// Gives out the ranks and passes the id on. The result keeps other tests off the GPU.
fn introduce(peers: &[Peer; 2]) -> Gpu {
    let turn = gpu();
    peers.iter().zip(0..).for_each(|(peer, rank)| peer.send(&[rank]));
    let id = peers[0].receive::<{ Id::SIZE }>();
    peers.iter().for_each(|peer| peer.send(&id));
    turn
}

fn every_operation(gpu: &Gpu, ranks: &Communicator) -> Result<()> {
    let (rank, a, b) = (ranks.rank(), &gpu.a, &gpu.b);
    let (mine, other) = ([[1, 20, 3, 40], [5, 6, 7, 8]][rank], 1 - rank);
    // Each input is late and on another stream, and each output is read on that.
    let late = || -> Result<_> {
        let (mut x, ready) = (a.zeros::<i32>(4)?, a.upload(&mine)?);
        stall(a);
        a.copy(&ready, &mut x).map(|()| x)
    };
    let (mut four, mut two, mut eight) = (a.zeros(4)?, a.zeros(2)?, a.zeros(8)?);
    for (how, expected) in [
        (Reduction::Sum, [6, 26, 10, 48]),
        (Reduction::Product, [5, 120, 21, 320]),
        (Reduction::Max, [5, 20, 7, 40]),
        (Reduction::Min, [1, 6, 3, 8]),
        (Reduction::Mean, [3, 13, 5, 24]),
    ] {
        ranks.all_reduce(b, &late()?, &mut four, how)?;
        assert_eq!(a.download(&four)?, expected);
    }
    let mut x = late()?;
    ranks.reduce(b, &mut x, Reduction::Sum, 1)?;
    assert_eq!(a.download(&x)?, [mine, [6, 26, 10, 48]][rank]);
    x = late()?;
    ranks.broadcast(b, &mut x, 1)?;
    assert_eq!(a.download(&x)?, [5, 6, 7, 8]);
    ranks.reduce_scatter(b, &late()?, &mut two, Reduction::Sum)?;
    assert_eq!(a.download(&two)?, [[6, 26], [10, 48]][rank]);
    ranks.all_gather(b, &late()?, &mut eight)?;
    assert_eq!(a.download(&eight)?, [1, 20, 3, 40, 5, 6, 7, 8]);
    x = late()?;
    if rank == 0 { ranks.send(b, &x, 1) } else { ranks.receive(b, &mut x, 0) }?;
    assert_eq!(a.download(&x)?, [1, 20, 3, 40]);

    let (big, mut got) = (a.upload(&vec![rank as u8; 16 << 20])?, a.zeros::<u8>(16 << 20)?);
    ranks.group(b, [Operation::send(&big, other), Operation::receive(&mut got, other)])?;
    assert!(a.download(&got)?.iter().all(|byte| usize::from(*byte) == other));
    ranks.all_reduce_in_place(b, &mut x.slice_mut(..0)?, Reduction::Sum)?;

    macro_rules! each_type {
        ($greater:literal: $($make:expr),*) => {$(
            let mut x = a.upload(&[$make([3.0, -2.0][rank]); 3])?;
            ranks.all_reduce_in_place(b, &mut x, Reduction::Max)?;
            assert_eq!(a.download(&x)?, [$make($greater); 3]);
        )*};
    }
    each_type!(3.0: |x: f32| x as i8, |x: f32| x as i64, |x: f32| x, f64::from, Half::from_f32, BFloat16::from_f32);
    each_type!(-2.0: |x: f32| x as i8 as u8, |x: f32| x as i32 as u32, |x: f32| x as i64 as u64);
    Ok(())
}

#[test]
#[ignore = "needs a real GPU and NCCL"]
fn every_operation_gives_its_result_in_order() {
    let peers = [(); 2].map(|()| {
        with_peer(|parent| {
            let (gpu, ranks) = join(&parent, TIMEOUT)?;
            let mut x = gpu.a.zeros::<f32>(3)?;
            assert_refused(ranks.broadcast(&gpu.a, &mut x, 2), "no rank 2 among 2");
            assert_refused(ranks.all_gather(&gpu.a, &gpu.a.zeros(2)?, &mut x), "2 elements into 3");
            let ranks = unsafe { Communicator::from_raw(&gpu.ctx, ranks.into_raw()?, TIMEOUT)? };
            every_operation(&gpu, &ranks)?;
            cuda_safe::close(ranks)
        })
    });
    let _turn = introduce(&peers);
    peers.into_iter().for_each(Peer::finish);
}

/// Rank 1 stops taking part after one operation.
fn outlive(parent: &Peer) -> Result<()> {
    const SHORT: Duration = Duration::from_secs(2);
    let (gpu, ranks) = join(parent, TIMEOUT)?;
    let mut x = gpu.a.upload(&vec![1.0_f32; 1 << 20])?;
    ranks.all_reduce_in_place(&gpu.a, &mut x, Reduction::Sum).and(gpu.a.synchronize())?;
    let ranks = unsafe { Communicator::from_raw(&gpu.ctx, ranks.into_raw()?, SHORT)? };
    parent.send(b".");
    // Only rank 0 is ever sent this.
    let [connects] = parent.receive();
    let queued = match connects {
        0 => ranks.all_reduce_in_place(&gpu.a, &mut x, Reduction::Sum),
        _ => ranks.receive(&gpu.a, &mut x, 1),
    };
    let error = queued.and_then(|()| gpu.b.download(&x)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Network, "{error}");
    assert!(ranks.send(&gpu.a, &x, 1).is_err() && gpu.a.synchronize().is_err());
    cuda_safe::close(ranks)?;
    gpu.a.fill(&mut x, 2.0)?;
    assert_eq!(gpu.b.download(&x)?[9], 2.0);
    Ok(())
}

#[test]
#[ignore = "needs a real GPU and NCCL"]
fn a_dead_or_silent_peer_is_an_error_and_the_context_recovers() {
    for (killed, connects) in [(true, 0), (false, 0), (true, 1), (false, 1)] {
        let peers = [(); 2].map(|()| with_peer(|parent| outlive(&parent)));
        let _turn = introduce(&peers);
        peers.iter().for_each(|peer| _ = peer.receive::<1>());
        let [survivor, other] = peers;
        let mut silent = Some(other);
        silent.take_if(|_| killed).into_iter().for_each(Peer::kill);
        survivor.send(&[connects]);
        survivor.finish();
    }
}

#[test]
#[ignore = "needs a real GPU and NCCL"]
fn a_rank_that_never_comes_is_an_error() {
    in_child(|| {
        let (gpu, second) = (start(0), Duration::from_secs(1));
        drop(unsafe { gpu.ctx.new_communicator(Id::new().unwrap(), 0, 1, TIMEOUT) }.unwrap());
        let error =
            unsafe { gpu.ctx.new_communicator(Id::new().unwrap(), 0, 2, second) }.unwrap_err();
        assert!(error.to_string().contains("within 1s"), "{error}");
        gpu.ctx.synchronize().unwrap();
    });
}

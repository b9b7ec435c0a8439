//! Exits, forks and faults in the middle of work.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::{process, thread};

use cuda_safe::offload::Offload;
use cuda_safe::texture::Shape;
use cuda_safe::{Buffer, Context, Module, Result, Stream};
use cuda_tests::{Gpu, gpu, in_child, kernels, stall, wait_until, with_peer};

use crate::futures::block_on;
use crate::{bump, one};

/// How many rounds [`churn`] has finished, on all threads. Each test has a process of its own.
static ROUNDS: AtomicUsize = AtomicUsize::new(0);

fn wait_for_rounds(count: usize) {
    wait_until("the other threads are at work", || ROUNDS.load(Ordering::Relaxed) >= count);
}

/// Keeps every kind of thread and lock of ours busy, until a call fails or it is told to stop.
fn churn(stream: &Stream, stop: &AtomicBool) -> Result<()> {
    let data = vec![1; if cuda_sim::is_installed() { 64 } else { 2 << 20 }];
    while !stop.load(Ordering::Relaxed) {
        let mut x = stream.upload(&data)?;
        bump(stream, &mut x, 1).and(stream.launch_host(|| {}))?;
        drop(stream.download_async(&x));
        stream.download(&x).and(stream.add_callback(move |_| drop(x)))?;
        ROUNDS.fetch_add(1, Ordering::Relaxed);
    }
    Ok(())
}

#[test]
#[ignore = "needs a real GPU"]
fn a_process_can_exit_with_work_in_flight() {
    for _ in 0..5 {
        let peer = with_peer(|parent| {
            parent.receive::<1>();
            let gpu = gpu();
            cuda_safe::set_drop_hook(|_| {});
            for stream in [gpu.b.clone(), gpu.ctx.new_stream()?, gpu.ctx.new_stream()?] {
                thread::spawn(move || churn(&stream, &AtomicBool::new(false)));
            }
            wait_for_rounds(fastrand::usize(10..40));
            stall(&gpu.a);
            let x = gpu.a.upload(&[1])?;
            let _pending = gpu.a.download_async(&x);
            gpu.a.add_callback(move |_| drop(x))?;
            process::exit(0)
        });
        let _turn = gpu();
        peer.send(b".");
        peer.finish();
    }
}

/// The outcomes of one call of each kind.
fn try_everything(gpu: &Gpu, x: &mut Buffer<i32>, made: &Made) -> Vec<Result<()>> {
    let (ctx, s) = (&gpu.ctx, &gpu.a);
    vec![
        s.synchronize(),
        s.is_done().map(drop),
        ctx.synchronize(),
        ctx.new_stream().map(drop),
        ctx.new_event().map(drop),
        ctx.pinned::<u8>(1 << 20).map(drop),
        ctx.managed::<u8>(1).map(drop),
        s.zeros::<u8>(1).map(drop),
        s.new_array::<u8>(Shape::new([2])).map(drop),
        s.upload(&vec![0_u8; 8 << 20]).map(drop),
        s.copy(&[1, 2], x),
        s.fill(x, 3),
        bump(&gpu.b, x, 1),
        s.download(x).map(drop),
        block_on(s.download_async(x)).map(drop),
        block_on(s.synchronize_async()),
        s.record(&made.event).and(made.event.synchronize()),
        s.replay(&made.graph),
        ctx.capture(|s| s.fill(x, 1)).map(drop),
        Module::from_ptx(ctx, kernels::PTX).map(drop),
        Offload::new(s).region(|region| region.to(&[1, 2][..]).map(drop)),
    ]
}

struct Made {
    event: cuda_safe::Event,
    graph: cuda_safe::Graph,
}

fn prepare(gpu: &Gpu) -> (Buffer<i32>, Made) {
    let mut x = gpu.a.upload(&[1, 2]).unwrap();
    let (graph, ()) = gpu.ctx.capture(|s| bump(s, &mut x, 1)).unwrap();
    let made = Made { event: gpu.ctx.new_event().unwrap(), graph };
    try_everything(gpu, &mut x, &made).into_iter().for_each(Result::unwrap);
    (x, made)
}

#[test]
fn after_a_fork_each_call_is_an_error_and_the_parent_goes_on() {
    in_child(|| {
        let (gpu, stop) = (gpu(), AtomicBool::new(false));
        thread::scope(|scope| {
            let busy = scope.spawn(|| churn(&gpu.a, &stop));
            for _ in 0..20 {
                let ((mut x, made), mut status) = (prepare(&gpu), -1);
                let mut pinned = gpu.ctx.pinned::<u8>(1).unwrap();
                let child = unsafe { libc::fork() };
                if child == 0 {
                    unsafe { libc::alarm(60) };
                    let mut outcomes = try_everything(&gpu, &mut x, &made);
                    outcomes.extend([Context::primary(0).map(drop), pinned.write().map(drop)]);
                    drop((x, made, pinned));
                    let explained = |one: &Result<()>| {
                        one.as_ref().is_err_and(|e| e.to_string().contains("fork"))
                    };
                    unsafe {
                        libc::_exit(
                            outcomes
                                .iter()
                                .position(|one| !explained(one))
                                .map_or(0, |at| at as i32 + 1),
                        )
                    };
                }
                unsafe { libc::waitpid(child, &mut status, 0) };
                stop.store(status != 0, Ordering::Relaxed);
                assert_eq!([status >> 8, status & 0xff], [0, 0], "which call, and which signal");
            }
            stop.store(true, Ordering::Relaxed);
            busy.join().unwrap().unwrap();
        });
        gpu.ctx.synchronize().unwrap();
    });
}

#[test]
fn after_a_fault_every_call_on_every_thread_fails_cleanly() {
    in_child(|| {
        let (gpu, never) = (gpu(), AtomicBool::new(false));
        let (mut x, made) = prepare(&gpu);
        cuda_safe::set_drop_hook(|_| {});
        let streams = [(); 4].map(|()| gpu.ctx.new_stream().unwrap());
        thread::scope(|scope| {
            let busy = streams.each_ref().map(|stream| scope.spawn(|| churn(stream, &never)));
            wait_for_rounds(20);
            unsafe { kernels::delayed_trap(&gpu.a, one(), 1) }.unwrap();
            assert!(gpu.a.synchronize().unwrap_err().is_fatal());
            busy.into_iter()
                .for_each(|thread| assert!(thread.join().unwrap().unwrap_err().is_fatal()));
        });
        for (index, outcome) in try_everything(&gpu, &mut x, &made).into_iter().enumerate() {
            assert!(
                outcome.as_ref().is_err_and(|error| error.is_fatal()),
                "call {index}: {outcome:?}"
            );
        }
        drop((x, made, streams));
        gpu.expect_findings(&[cuda_sim::FindingKind::Fault]);
    });
}

//! Calls from inside a closure that the library is running. Each works, or fails at once.

use std::sync::mpsc;

use cuda_safe::sys::driver::cuMemsetD32Async;
use cuda_safe::{ErrorKind, Result, check};
use cuda_tests::{PATIENCE, STALL_MS, gpu, kernels};

use crate::futures::block_on;
use crate::{bump, one};

#[test]
fn a_foreign_closure_can_download_launch_and_wait() -> Result<()> {
    let gpu = gpu();
    let (mut x, mut y) = (gpu.a.zeros::<i32>(1)?, gpu.a.zeros::<i32>(1)?);
    unsafe { kernels::delayed_store(&gpu.b, one(), &mut x, 5, STALL_MS)? };
    gpu.a.foreign().run_on(&x, |_, _| -> Result<()> {
        assert_eq!([gpu.a.download(&x)?, gpu.b.download(&x)?], [[5], [5]]);
        gpu.b.copy(&x, &mut y).and(bump(&gpu.a, &mut y, 1))?;
        gpu.a.foreign().reads(&x).run(|_| gpu.a.synchronize())??;
        gpu.ctx.synchronize()
    })??;
    assert_eq!(gpu.b.download(&y)?, [6]);
    Ok(())
}

#[test]
fn raw_work_is_still_ordered_when_its_closure_has_waited_before_queueing_it() -> Result<()> {
    let gpu = gpu();
    let (mut x, y) = (gpu.a.zeros::<u32>(1)?, gpu.a.zeros::<u32>(1)?);
    gpu.a.foreign().run_on(&mut x, |raw, x: *mut u32| {
        gpu.b.download(&y)?;
        cuda_tests::stall(&gpu.a);
        unsafe { check!(cuMemsetD32Async(x as _, 5, 1, raw)) }
    })??;
    assert_eq!(gpu.b.download(&x)?, [5]);
    Ok(())
}

#[test]
fn a_foreign_closure_cannot_wait_for_itself() -> Result<()> {
    let gpu = gpu();
    let mut x = gpu.a.zeros::<i32>(1)?;
    let (writer, ()) = gpu.ctx.capture(|s| s.fill(&mut x, 1))?;
    let (empty, ()) = gpu.ctx.capture(|s| s.zeros::<u8>(1).map(drop))?;
    let kinds = gpu.a.foreign().reads(&x).run(|_| {
        let capture = gpu.a.capture(|_| Ok(())).map(drop);
        [gpu.b.replay(&writer), gpu.a.replay(&empty), capture].map(|r| r.unwrap_err().kind())
    })?;
    assert_eq!((kinds, gpu.a.download(&x)?), ([ErrorKind::Deadlock; 3], vec![0]));
    Ok(())
}

#[test]
fn a_future_that_is_awaited_in_a_callback_fails_and_a_download_works() -> Result<()> {
    let gpu = gpu();
    let (x, stream, (said, heard)) = (gpu.a.upload(&[5])?, gpu.a.clone(), mpsc::channel());
    gpu.a.add_callback(move |_| {
        let awaited = block_on(stream.download_async(&x)).map_err(|error| error.kind());
        said.send((awaited, stream.download(&x).unwrap())).unwrap();
    })?;
    let (awaited, downloaded) = heard.recv_timeout(PATIENCE).unwrap();
    // A GPU may finish while the call polls, and then the future has nothing to wait for.
    let was_ready = !cuda_sim::is_installed() && awaited == Ok(vec![5]);
    assert!(was_ready || awaited == Err(ErrorKind::Deadlock), "{awaited:?}");
    assert_eq!(downloaded, [5]);
    gpu.a.synchronize()
}

#[test]
fn a_replay_inside_a_closure_that_another_replay_waits_for_does_not_hang() -> Result<()> {
    let gpu = gpu();
    let (a, b, mut x) = (&gpu.a, &gpu.b, gpu.a.zeros::<i32>(1)?);
    let (graph, ()) = a.capture(|s| bump(s, &mut x, 1))?;
    let inside = std::thread::scope(|threads| {
        a.foreign().reads(&x).run(|_| {
            threads.spawn(|| b.replay(&graph).unwrap());
            // It succeeds until the other thread has taken the graph.
            let mut outcome = Ok(());
            cuda_tests::wait_until("the other thread has the graph", || {
                outcome = graph.prepare();
                outcome.is_err()
            });
            outcome
        })
    })?;
    assert_eq!(inside.unwrap_err().kind(), ErrorKind::Deadlock);
    assert_eq!(a.download(&x)?, [1]);
    Ok(())
}

#[test]
fn a_capture_keeps_out_of_the_way_of_another_threads_closure() -> Result<()> {
    let gpu = gpu();
    let (s, mut x) = (&gpu.a, gpu.a.zeros::<u32>(1)?);
    let ((entered, has_entered), (go, may_go)) = (mpsc::channel(), mpsc::channel());
    let outcome = std::thread::scope(|threads| {
        s.capture(|s| {
            let (branch, x) = (s.fork()?, &mut x);
            threads.spawn(move || {
                let fill = branch.foreign().run_on(x, |raw, x| {
                    entered.send(()).unwrap();
                    may_go.recv_timeout(PATIENCE).unwrap();
                    unsafe { check!(cuMemsetD32Async(x as u64, 7, 1, raw)) }
                });
                fill.unwrap().unwrap();
            });
            has_entered.recv_timeout(PATIENCE).unwrap();
            let node = s.if_then(s.new_condition(1)?, || Ok(()));
            go.send(()).unwrap();
            node
        })
    });
    assert!(outcome.unwrap_err().to_string().contains("inside a `foreign` closure"));
    assert_eq!(s.download(&x)?, [0], "the fill was recorded, and so has not run");
    Ok(())
}

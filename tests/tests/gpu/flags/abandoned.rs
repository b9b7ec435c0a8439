//! A flag that is dropped while a stream waits for it. Nothing that depends on the wait may be seen.
//!
//! The drop also reports to the drop hook, so each test has a process of its own.

use std::sync::mpsc;

use cuda_safe::{Buffer, ErrorKind, Result, Until};
use cuda_tests::{Gpu, PATIENCE, gpu, in_child};

use crate::bump;
use crate::futures::block_on;

/// Runs `test` with a buffer that stream `b` has computed from data that was never produced.
fn after_abandoning(test: impl FnOnce(&Gpu, Buffer<i32>) -> Result<()>) {
    let (gpu, (said, heard)) = (gpu(), mpsc::channel());
    cuda_safe::set_drop_hook(move |error| _ = said.send(error.to_string()));
    let (data, mut seen) = (gpu.a.zeros::<i32>(2).unwrap(), gpu.a.zeros(2).unwrap());
    let ready = gpu.ctx.new_flag::<u64>().unwrap();
    gpu.b.wait_value(&ready, Until::AtLeast(3)).and(gpu.b.copy(&data, &mut seen)).unwrap();
    drop(ready);
    assert!(heard.try_recv().unwrap().contains("waits for 3, which was never written"));
    test(&gpu, seen).unwrap();
}

#[track_caller]
fn assert_abandoned<T>(outcome: Result<T>) {
    assert_eq!(outcome.err().map(|error| error.kind()), Some(ErrorKind::Abandoned));
}

#[test]
fn every_wait_for_the_consumer_fails() {
    in_child(|| {
        after_abandoning(|gpu, seen| {
            let (event, (said, heard)) = (gpu.ctx.new_event()?, mpsc::channel());
            gpu.b.record(&event)?;
            gpu.b.add_callback(move |outcome| said.send(outcome).unwrap())?;
            assert_abandoned(gpu.b.download(&seen));
            assert_abandoned(gpu.b.download(&gpu.a.zeros::<i32>(2)?));
            assert_abandoned(gpu.b.synchronize());
            assert_abandoned(gpu.b.is_done());
            assert_abandoned(event.synchronize());
            assert_abandoned(block_on(gpu.b.synchronize_async()));
            assert_abandoned(block_on(gpu.b.download_async(&seen)));
            assert_abandoned(heard.recv_timeout(PATIENCE).unwrap());
            assert_abandoned(gpu.ctx.synchronize());
            Ok(())
        });
    });
}

#[test]
fn the_error_follows_the_data_to_other_streams_graphs_and_the_host() {
    in_child(|| {
        after_abandoning(|gpu, seen| {
            let new = || gpu.ctx.new_stream().unwrap();
            assert_abandoned(new().download(&seen));
            assert_abandoned(block_on(new().download_async(&seen)));
            let (mut copy, mut pinned) = (new().upload(&seen)?, gpu.ctx.pinned::<i32>(2)?);
            bump(&new(), &mut copy, 1)?;
            let (graph, ()) = gpu.ctx.capture(|s| s.copy(&copy, &mut pinned))?;
            new().replay(&graph)?;
            assert_abandoned(pinned.read());
            assert_abandoned(new().copy(&copy, &mut [0; 2]));
            let (event, follower) = (gpu.ctx.new_event()?, new());
            gpu.b.record(&event).and(follower.wait(&event))?;
            assert_abandoned(follower.synchronize());
            Ok(())
        });
    });
}

#[test]
fn other_work_goes_on_and_overwritten_memory_is_good_again() {
    in_child(|| {
        after_abandoning(|gpu, mut seen| {
            assert_eq!(gpu.a.download(&gpu.a.upload(&[1])?)?, [1]);
            gpu.a.fill(&mut seen.slice_mut(..1)?, 5)?;
            assert_eq!(gpu.a.download(&seen.slice(..1)?)?, [5]);
            assert_abandoned(gpu.ctx.new_stream()?.download(&seen));
            Ok(())
        });
    });
}

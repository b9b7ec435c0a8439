//! Host code in stream order.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use cuda_safe::{Context, ErrorKind, Result, Version, runtime};
use cuda_tests::{PATIENCE, STALL_MS, gpu, in_child, kernels, stall};

use crate::{assert_refused, bump, one};

#[test]
fn callbacks_come_in_order_after_the_work_and_before_the_wait_ends() -> Result<()> {
    let gpu = gpu();
    let ((said, heard), stalled) = (mpsc::channel(), Arc::new(gpu.ctx.new_event()?));
    for whole_context in [false, true] {
        stall(&gpu.a);
        gpu.a.record(&stalled)?;
        for index in 0..50 {
            let (said, stalled) = (said.clone(), stalled.clone());
            gpu.a.add_callback(move |outcome| {
                std::thread::sleep(Duration::from_millis(index % 3));
                said.send((index, outcome.and(stalled.is_done()).unwrap())).unwrap();
            })?;
        }
        if whole_context { gpu.ctx.synchronize() } else { gpu.a.synchronize() }?;
        assert!(heard.try_iter().eq((0..50).map(|index| (index, true))) && gpu.a.is_done()?);
    }
    Ok(())
}

#[test]
fn a_callback_may_own_buffers_and_wait_for_its_own_stream_which_nobody_else_holds() -> Result<()> {
    let gpu = gpu();
    let (stream, (said, heard)) = (gpu.ctx.new_stream()?, mpsc::channel());
    let (mut x, mut pinned) = (stream.zeros::<i32>(1)?, gpu.ctx.pinned::<i32>(1)?);
    unsafe { kernels::delayed_store(&stream, one(), &mut x, 5, STALL_MS)? };
    stream.clone().add_callback(move |outcome| {
        let more = bump(&stream, &mut x, 1).and(stream.copy(&x, &mut pinned));
        let seen = outcome.and(more).and(stream.synchronize()).and(pinned.into_vec());
        said.send(seen.and_then(|seen| cuda_safe::close((x, stream)).map(|()| seen))).unwrap();
    })?;
    assert_eq!(heard.recv_timeout(PATIENCE).unwrap()?, [6]);
    Ok(())
}

#[test]
fn every_handle_to_the_default_stream_waits_for_its_callbacks() -> Result<()> {
    let (gpu, (said, heard)) = (gpu(), mpsc::channel());
    gpu.ctx.default_stream().add_callback(move |_| {
        std::thread::sleep(Duration::from_millis(50));
        said.send(()).unwrap();
    })?;
    gpu.ctx.default_stream().synchronize()?;
    assert_eq!(heard.try_recv(), Ok(()));
    gpu.ctx.synchronize()
}

#[test]
fn a_slow_callback_holds_up_no_other_stream() -> Result<()> {
    let gpu = gpu();
    let ((release, released), (said, heard)) = (mpsc::channel(), mpsc::channel());
    gpu.a.add_callback(move |_| said.send(released.recv_timeout(PATIENCE)).unwrap())?;
    assert_eq!(gpu.a.download(&gpu.a.upload(&[1])?)?, [1]);
    assert!(!gpu.a.is_done()?);
    gpu.b.add_callback(move |_| release.send(()).unwrap())?;
    assert_eq!(heard.recv_timeout(PATIENCE), Ok(Ok(())));
    gpu.ctx.synchronize()
}

#[test]
fn later_work_waits_for_a_host_function_and_sees_what_it_wrote() -> Result<()> {
    let gpu = gpu();
    let mut pinned = gpu.ctx.pinned::<i32>(2)?;
    unsafe { kernels::delayed_store(&gpu.a, one(), &mut pinned, 5, STALL_MS)? };
    gpu.b.launch_host_on(&mut pinned, |values| {
        std::thread::sleep(Duration::from_millis(50));
        values[1] = 2 * values[0];
    })?;
    let device = gpu.a.upload(&pinned)?;
    drop(pinned);
    assert_eq!(gpu.a.download(&device)?, [5, 10]);
    assert_refused(gpu.a.launch_host_on(&mut { device }, |_| {}), "only pinned or managed");
    gpu.ctx.synchronize()
}

#[test]
fn a_host_function_cannot_call_cuda_but_may_own_buffers() -> Result<()> {
    let gpu = gpu();
    let (stream, x, (said, heard)) = (gpu.a.clone(), gpu.a.upload(&[1])?, mpsc::channel());
    let pinned = gpu.ctx.pinned::<i32>(1)?;
    gpu.a.launch_host(move || {
        said.send(pinned.read().map(drop).or(stream.download(&x).map(drop))).unwrap()
    })?;
    gpu.a.synchronize()?;
    assert!(heard.recv().unwrap().unwrap_err().to_string().contains("cannot call CUDA"));
    assert_eq!(heard.try_recv().unwrap_err(), mpsc::TryRecvError::Disconnected);
    Ok(())
}

#[test]
fn a_host_function_reaches_cuda_by_no_way_that_needs_no_context() -> Result<()> {
    let gpu = gpu();
    let ((say, said), device) = (mpsc::channel(), gpu.ctx.device());
    let calls = move || {
        [
            device.new_context().map(drop),
            Context::primary(0).map(drop),
            device.name().map(drop),
            Version::driver().map(drop),
            Version::runtime().map(drop),
            runtime::current_device().map(drop),
            runtime::device_properties(device).map(drop),
            runtime::synchronize(),
            runtime::take_last_error(),
            runtime::peek_last_error(),
        ]
    };
    gpu.a.launch_host(move || _ = say.send(calls())).and(gpu.a.synchronize())?;
    for outcome in said.recv().unwrap() {
        assert!(outcome.unwrap_err().to_string().contains("host function"));
    }
    Ok(())
}

#[test]
fn a_host_function_lives_until_the_last_replay_of_a_dropped_graph_has_run() -> Result<()> {
    let gpu = gpu();
    let ((said, heard), mut calls) = (mpsc::channel(), 1..);
    let (graph, ()) = gpu.ctx.capture(|s| {
        stall(s);
        s.launch_host(move || said.send(calls.next().unwrap()).unwrap())
    })?;
    gpu.a.replay(&graph).and(gpu.b.replay(&graph))?;
    drop(graph);
    gpu.ctx.synchronize()?;
    assert_eq!([heard.try_recv(), heard.try_recv()], [Ok(1), Ok(2)]);
    assert_eq!(heard.try_recv(), Err(mpsc::TryRecvError::Disconnected));
    Ok(())
}

#[test]
fn a_panic_is_reported_with_where_it_was_queued_and_the_stream_goes_on() {
    in_child(|| {
        let gpu = gpu();
        let (said, heard) = mpsc::channel();
        std::panic::set_hook(Box::new(|_| {}));
        cuda_safe::set_drop_hook(move |error| {
            _ = said.send((error.kind(), error.location().file(), error.to_string()))
        });
        let x = gpu.a.upload(&[1]).unwrap();
        gpu.a.add_callback(move |_| panic!("holding {}", x.len())).unwrap();
        gpu.a.synchronize().unwrap();
        gpu.a.launch_host(|| panic!("on the host")).unwrap();
        gpu.a.synchronize().unwrap();
        drop(std::panic::take_hook());
        for words in ["holding 1", "on the host"] {
            let (kind, file, text) = heard.try_recv().unwrap();
            assert!((kind, file) == (ErrorKind::Panic, file!()) && text.contains(words), "{text}");
        }
        assert_eq!(gpu.a.download(&gpu.a.upload(&[2]).unwrap()).unwrap(), [2]);
    });
}

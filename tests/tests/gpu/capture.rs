//! What can be recorded, and what is refused.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;
use std::time::Duration;

use cuda_safe::{Launch, Module, Result, Until, Window, runtime};
use cuda_tests::{STALL_MS, features, gpu, kernels, stall};

use crate::futures::block_on;
use crate::{assert_refused, bump, edges, one, random_bytes};

#[test]
fn nothing_runs_until_the_replay() -> Result<()> {
    let gpu = gpu();
    let mut x = gpu.a.upload(&[1, 2])?;
    let loaded = Module::from_ptx(&gpu.ctx, cuda_kernels::ELEMENTWISE_PTX)?
        .kernel::<(*mut i32, i32, i32)>("increment")?;
    let (graph, ()) = gpu.ctx.capture(|s| {
        assert!(s.is_capturing() && !gpu.a.is_capturing());
        bump(s, &mut x, 10)?;
        unsafe { loaded.launch(s, Launch::linear(2), (&mut x, 100, 2)) }
    })?;
    // The graph keeps the module.
    drop(loaded);
    assert_eq!(gpu.b.download(&x)?, [1, 2]);
    gpu.a.replay(&graph).and(gpu.b.replay(&graph))?;
    assert_eq!(gpu.a.download(&x)?, [221, 222]);
    Ok(())
}

#[test]
fn a_captured_temporary_outlives_its_owner() -> Result<()> {
    let gpu = gpu();
    for len in [3, 100_000, 3 << 20] {
        let (data, mut out) = (random_bytes(len), gpu.a.zeros::<u8>(3 * len)?);
        let (graph, ()) = gpu.ctx.capture(|s| {
            let (mut plain, device) = (data.clone(), gpu.b.upload(&data)?);
            let pinned = gpu.ctx.register(data.clone())?;
            s.copy(&plain, &mut out.slice_mut(..len)?)?;
            plain.fill(0);
            s.copy(&device, &mut out.slice_mut(len..2 * len)?)?;
            s.copy(&pinned, &mut out.slice_mut(2 * len..)?)
        })?;
        let churn = |_| Ok((gpu.b.upload(&vec![0xee_u8; len])?, gpu.ctx.pinned::<u8>(len)?));
        let _in_their_place = (0..4).map(churn).collect::<Result<Vec<_>>>()?;
        gpu.a.replay(&graph)?;
        assert!(gpu.a.download(&out)? == data.repeat(3), "{len}");
    }
    Ok(())
}

#[test]
fn a_buffer_made_inside_is_zero_until_a_replay_and_is_made_anew_by_each() -> Result<()> {
    let gpu = gpu();
    drop(gpu.a.upload(&[9; 512])?);
    let (graph, made) = gpu.ctx.capture(|s| {
        let mut made = [s.zeros::<i32>(2)?, s.upload(&[5, 6])?];
        made.iter_mut().try_for_each(|buffer| bump(s, buffer, 1))?;
        Ok(made)
    })?;
    assert_eq!([gpu.b.download(&made[0])?, gpu.b.download(&made[1])?], [[0, 0], [0, 0]]);
    gpu.a.replay(&graph).and(gpu.a.replay(&graph))?;
    drop(graph);
    assert_eq!([gpu.b.download(&made[0])?, gpu.b.download(&made[1])?], [[1, 1], [6, 7]]);
    Ok(())
}

#[test]
fn every_kind_of_copy_and_fill_does_what_it_does_on_a_stream() -> Result<()> {
    let gpu = gpu();
    let data = random_bytes(4096);
    let far = gpu.ctx.device().new_context()?.new_stream()?.upload(&data)?;
    let work = |s: &cuda_safe::Stream, pinned: &mut cuda_safe::Pinned<u8>| {
        let (mut first, mut second) = (s.zeros::<u8>(4096)?, s.upload(&far)?);
        s.copy_batch(data.chunks(100).rev().skip(1).zip(first.chunks_mut(100)?))?;
        s.copy_batch(first.slice(..999)?.chunks(111)?.zip(second.chunks_mut(111)?))?;
        let (dense, boxed) = (Window::new([8, 4, 2])?, Window::pitched([8, 4, 2], 32)?);
        s.copy_window(&data[100..], dense, &mut second.slice_mut(2000..)?, boxed)?;
        s.copy_window(&second.slice(1990..)?, boxed, &mut first, dense)?;
        s.fill(&mut first.slice_mut(2400..2640)?.cast_mut::<[u32; 3]>()?, [1, 2, 3])?;
        s.fill(&mut second.slice_mut(3000..3100)?.cast_mut::<u16>()?, 0x102)?;
        s.copy(&first, &mut pinned.slice_mut(..4096)?)?;
        s.copy(&second, &mut pinned.slice_mut(4096..)?)?;
        s.copy(&data[..9], &mut pinned.slice_mut(4090..4099)?)?;
        s.copy_window(&data, dense, &mut pinned.slice_mut(7000..)?, boxed)
    };
    let (mut live, mut replayed) = (gpu.ctx.pinned(8192)?, gpu.ctx.pinned(8192)?);
    work(&gpu.a, &mut live)?;
    let (graph, ()) = gpu.ctx.capture(|s| work(s, &mut replayed))?;
    assert!(replayed.read()? == [0; 8192]);
    gpu.b.replay(&graph)?;
    assert!(*replayed.read()? == *live.read()?);
    Ok(())
}

#[test]
fn branches_depend_only_on_the_memory_that_they_share() -> Result<()> {
    let gpu = gpu();
    let [mut x, mut y, mut z] = [(); 3].map(|()| gpu.a.zeros::<i32>(1).unwrap());
    let (graph, ()) = gpu.ctx.capture(|s| {
        let (left, right) = (s.fork()?, s.fork()?);
        unsafe { kernels::delayed_store(&left, one(), &mut x, 5, STALL_MS)? };
        bump(&right, &mut y, 1)?;
        s.copy(&x, &mut z)
    })?;
    assert_eq!(edges(&graph), 1);
    gpu.a.replay(&graph)?;
    assert_eq!([&x, &y, &z].map(|m| gpu.b.download(m).unwrap()[0]), [5, 1, 5]);
    Ok(())
}

#[test]
fn an_event_orders_branches_and_does_not_leave_its_capture() -> Result<()> {
    let gpu = gpu();
    let (event, outside) = (gpu.ctx.new_event()?, gpu.ctx.new_event()?);
    gpu.a.record(&outside)?;
    let (graph, ()) = gpu.ctx.capture(|s| {
        let branch = s.fork()?;
        stall(s);
        s.record(&event).and(branch.wait(&event))?;
        stall(&branch);
        assert_refused(s.wait(&outside), "bounds of a capture");
        assert_refused(gpu.a.wait(&event), "bounds of a capture");
        assert_refused(event.synchronize(), "inside a capture");
        Ok(())
    })?;
    assert_eq!(edges(&graph), 1);
    gpu.a.record(&event).and(event.synchronize())
}

#[test]
fn a_fork_of_a_live_stream_starts_after_its_work() -> Result<()> {
    let gpu = gpu();
    let event = gpu.ctx.new_event()?;
    stall(&gpu.a);
    gpu.a.record(&event)?;
    gpu.a.fork()?.synchronize()?;
    assert!(event.is_done()?);
    Ok(())
}

#[test]
fn what_cannot_be_captured_is_refused_and_the_capture_goes_on() -> Result<()> {
    let gpu = gpu();
    let (mut x, flag) = (gpu.a.zeros::<i32>(1)?, gpu.ctx.new_flag::<u32>()?);
    let (graph, ()) = gpu.ctx.capture(|s| {
        bump(s, &mut x, 1)?;
        let (not, whole) = ("cannot be captured", Window::new([1, 1])?);
        assert_refused(s.download(&x), not);
        assert_refused(s.copy(&x, &mut [0]), not);
        assert_refused(s.copy(&[1], &mut [0]), not);
        assert_refused(s.copy_batch([(&x, &mut [0])]), not);
        assert_refused(s.copy_window(&x, whole, &mut [0], whole), not);
        assert_refused(s.synchronize(), not);
        assert_refused(s.is_done(), not);
        assert_refused(s.add_callback(drop), not);
        assert_refused(block_on(s.synchronize_async()), not);
        assert_refused(block_on(s.download_async(&x)), not);
        assert_refused(s.write_value(&flag, 1), not);
        assert_refused(s.wait_value(&flag, Until::AtLeast(1)), not);
        assert_refused(s.clone().into_raw(), not);
        assert_refused(gpu.ctx.synchronize(), "while it has a capture");
        assert_refused(s.copy(&[1, 2], &mut x), "2");
        bump(s, &mut x, 10)
    })?;
    gpu.a.replay(&graph)?;
    assert_eq!(gpu.a.download(&x)?, [11]);
    Ok(())
}

#[test]
fn a_capture_ends_on_an_error_and_on_a_panic_and_its_streams_then_refuse_work() -> Result<()> {
    let gpu = gpu();
    let (mut x, mut escaped) = (gpu.a.zeros::<i32>(1)?, Vec::new());
    for panics in [false, true] {
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            gpu.ctx.capture(|s| {
                escaped.extend([s.clone(), s.fork()?]);
                bump(escaped.last().unwrap(), &mut x, 1)?;
                if panics {
                    std::panic::resume_unwind(Box::new(()));
                }
                s.synchronize()
            })
        }));
        assert_eq!(outcome.map(|result| result.is_err()).ok(), (!panics).then_some(true));
        gpu.ctx.synchronize()?;
    }
    for stream in escaped {
        assert_refused(stream.fill(&mut x, 1), "has ended");
        assert_refused(stream.fork(), "has ended");
    }
    assert_eq!(gpu.a.download(&x)?, [0]);
    Ok(())
}

#[test]
fn other_threads_go_on_working_during_a_capture() -> Result<()> {
    let gpu = gpu();
    let (mut x, data) = (gpu.a.upload(&[1])?, random_bytes(24 << 20));
    let (ctx, b) = (&gpu.ctx, &gpu.b);
    let elsewhere = || -> Result<()> {
        assert!(b.download(&b.upload(&data)?)? == data);
        drop((ctx.pinned::<u8>(99)?, Module::from_ptx(ctx, kernels::PTX)?));
        drop(ctx.register(vec![0_u8; 99])?);
        let (inner, mut y) = ctx.capture(|s| s.upload(&[3]))?;
        ctx.default_stream().replay(&inner).and(bump(b, &mut y, 1))?;
        assert_eq!(block_on(b.download_async(&y))?, [4]);
        b.synchronize()
    };
    thread::scope(|scope| {
        let (graph, waiter) = ctx.capture(|s| {
            bump(s, &mut x, 10)?;
            scope.spawn(elsewhere).join().unwrap()?;
            // This one would spoil the capture, and so waits for its end.
            let waiter = scope.spawn(|| ctx.synchronize());
            thread::sleep(Duration::from_millis(50));
            bump(s, &mut x, 100).map(|()| waiter)
        })?;
        waiter.join().unwrap().and(b.replay(&graph))
    })?;
    assert_eq!(gpu.a.download(&x)?, [111]);
    Ok(())
}

#[test]
fn the_runtimes_wait_spares_a_capture_even_from_a_thread_with_no_context() -> Result<()> {
    let gpu = gpu();
    let mut x = gpu.a.upload(&[1])?;
    let (graph, [here, elsewhere]) = gpu.ctx.capture(|s| {
        bump(s, &mut x, 10)?;
        let waits = [runtime::synchronize(), thread::spawn(runtime::synchronize).join().unwrap()];
        bump(s, &mut x, 100).map(|()| waits.map(|wait| wait.unwrap_err().to_string()))
    })?;
    assert!(here.contains("capture"), "{here}");
    assert!(elsewhere.contains("while it has a capture"), "{elsewhere}");
    gpu.b.replay(&graph)?;
    assert_eq!(gpu.a.download(&x)?, [111]);
    Ok(())
}

#[test]
fn a_replay_inside_a_capture_is_a_child_that_outlives_the_original() -> Result<()> {
    let gpu = gpu();
    let mut x = gpu.a.upload(&[1])?;
    let (child, ()) =
        gpu.ctx.capture(|s| s.copy(&s.upload(&[7])?, &mut x).and(bump(s, &mut x, 1)))?;
    let (parent, y) = gpu.ctx.capture(|s| {
        let branch = s.fork()?;
        stall(&branch);
        branch.replay(&child).and(s.upload(&x))
    })?;
    drop((child, x));
    let _in_their_place = [(); 3].map(|()| gpu.a.upload(&[0]));
    gpu.b.replay(&parent)?;
    assert_eq!(gpu.a.download(&y)?, [8]);
    Ok(())
}

#[test]
fn module_variables_are_ordered_inside_a_graph_and_around_it() -> Result<()> {
    let gpu = gpu();
    let counter = features::counter(&gpu.ctx)?;
    let (graph, ()) = gpu.ctx.capture(|s| {
        let branch = s.fork()?;
        stall(s);
        s.write_variable(&[100], &counter)?;
        unsafe { features::count(&branch, one()) }
    })?;
    let step = gpu.a.read_variable(&features::weights(&gpu.ctx)?)?[2] as i32;
    gpu.a.replay(&graph)?;
    assert_eq!(gpu.b.read_variable(&counter)?, [100 + step]);
    Ok(())
}

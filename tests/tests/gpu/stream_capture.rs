//! Capturing a stream that code already has, and what a capturing thread may do besides recording.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc;
use std::thread;

use cuda_safe::sys::driver::cuMemsetD32Async;
use cuda_safe::{Buffer, ErrorKind, Result, Stream, check, outside_capture};
use cuda_tests::{PATIENCE, STALL_MS, gpu, kernels, stall, wait_until};

use crate::{assert_refused, bump, one};

/// Code that was written with no thought of graphs.
struct Model {
    stream: Stream,
    bias: Buffer<i32>,
}

impl Model {
    fn forward(&self, x: &Buffer<i32>) -> Result<Buffer<i32>> {
        let mut y = self.stream.upload(x)?;
        bump(&self.stream, &mut y, 10)?;
        self.stream.copy(&self.bias, &mut y.slice_mut(1..)?).map(|()| y)
    }
}

#[test]
fn a_model_that_keeps_a_clone_of_the_stream_is_recorded_unchanged() -> Result<()> {
    let gpu = gpu();
    let model = Model { stream: gpu.a.clone(), bias: gpu.a.upload(&[7])? };
    let mut x = gpu.a.upload(&[1, 1])?;
    let (graph, y) = gpu.a.capture(|_| {
        assert!(model.stream.is_capturing() && !gpu.b.is_capturing());
        model.forward(&x)
    })?;
    assert!(!gpu.a.is_capturing());
    for value in [2, 3] {
        gpu.b.fill(&mut x, value).and(gpu.a.replay(&graph))?;
        assert_eq!(gpu.b.download(&y)?, [value + 10, 7]);
    }
    Ok(())
}

#[test]
fn the_stream_keeps_its_order_across_a_capture_even_one_that_fails() -> Result<()> {
    let gpu = gpu();
    let (event, mut x) = (gpu.ctx.new_event()?, gpu.a.zeros::<i32>(1)?);
    unsafe { kernels::delayed_store(&gpu.a, one(), &mut x, 5, STALL_MS)? };
    gpu.a.record(&event)?;
    assert!(gpu.a.capture(|_| gpu.a.synchronize()).is_err());
    let (graph, ()) = gpu.a.capture(|_| {
        outside_capture(|| bump(&gpu.a, &mut x, 10))?;
        bump(&gpu.a, &mut x, 100)
    })?;
    gpu.a.replay(&graph).and(gpu.a.synchronize())?;
    assert!(event.is_done()?);
    assert_eq!(gpu.a.download(&x)?, [115]);
    Ok(())
}

#[test]
fn a_library_that_kept_the_raw_handle_is_recorded_too() -> Result<()> {
    let gpu = gpu();
    let (kept, mut x) = (gpu.a.as_raw(), gpu.a.zeros::<u32>(1)?);
    let set = |_, x: *mut u32| unsafe { check!(cuMemsetD32Async(x as _, 5, 1, kept)) };
    let (graph, ()) = gpu.a.capture(|_| gpu.a.foreign().run_on(&mut x, set)?)?;
    assert_eq!(gpu.a.download(&x)?, [0]);
    gpu.b.replay(&graph)?;
    assert_eq!(gpu.a.download(&x)?, [5]);
    Ok(())
}

#[test]
fn another_threads_work_on_the_stream_runs_once_and_in_order() -> Result<()> {
    let gpu = gpu();
    let (stream, mut ours, mut theirs) = (&gpu.a, gpu.a.zeros(1)?, gpu.a.zeros(1)?);
    unsafe { kernels::delayed_store(stream, one(), &mut theirs, 5, STALL_MS)? };
    let (graph, ()) = stream.capture(|_| {
        bump(stream, &mut ours, 1)?;
        let elsewhere = || -> Result<()> {
            assert!(!stream.is_capturing());
            bump(stream, &mut theirs, 10)?;
            assert_eq!(stream.download(&theirs)?, [15]);
            stall(stream);
            bump(stream, &mut theirs, 100)
        };
        thread::scope(|scope| scope.spawn(elsewhere).join().unwrap())?;
        bump(stream, &mut ours, 1)
    })?;
    bump(stream, &mut theirs, 1000)?;
    stream.replay(&graph).and(stream.replay(&graph))?;
    assert_eq!([stream.download(&ours)?, stream.download(&theirs)?], [[4], [1115]]);
    Ok(())
}

#[test]
fn threads_capture_and_use_one_stream_at_once() -> Result<()> {
    let gpu = gpu();
    let stream = &gpu.a;
    let work = || -> Result<()> {
        let mut x = stream.zeros::<i32>(1)?;
        for round in 1..=50 {
            let captured = stream.capture(|_| bump(stream, &mut x, 2));
            match captured {
                Ok((graph, ())) => stream.replay(&graph)?,
                // The other threads' captures have taken too long.
                Err(error) if error.kind() == ErrorKind::InUse => bump(stream, &mut x, 2)?,
                Err(error) => return Err(error),
            }
            bump(stream, &mut x, 1).and(stream.synchronize())?;
            assert_eq!(stream.download(&x)?, [3 * round]);
        }
        Ok(())
    };
    thread::scope(|scope| {
        [(); 3].map(|()| scope.spawn(work)).into_iter().try_for_each(|t| t.join().unwrap())
    })
}

#[test]
fn asking_for_the_options_does_not_spoil_a_capture() -> Result<()> {
    let gpu = gpu();
    let mut x = gpu.a.zeros::<i32>(1)?;
    let (graph, ()) = gpu.a.capture(|s| {
        for stream in [s, &gpu.a] {
            assert_eq!((stream.is_blocking()?, stream.priority()?), (false, 0));
        }
        bump(s, &mut x, 2)
    })?;
    gpu.a.replay(&graph)?;
    assert_eq!(gpu.a.download(&x)?, [2]);
    Ok(())
}

#[test]
fn another_threads_foreign_call_is_never_recorded() -> Result<()> {
    let gpu = gpu();
    let (stream, ran) = (&gpu.a, AtomicBool::new(false));
    let call = || stream.foreign().run(|_| ran.store(true, Relaxed));
    let (_, outcome) = stream.capture(|_| Ok(thread::scope(|s| s.spawn(call).join().unwrap())))?;
    assert_eq!((outcome.unwrap_err().kind(), ran.load(Relaxed)), (ErrorKind::InUse, false));
    call()
}

#[test]
fn the_default_stream_and_a_capturing_one_cannot_be_captured() -> Result<()> {
    let gpu = gpu();
    assert_refused(gpu.ctx.default_stream().capture(|_| Ok(())), "`new_stream`");
    let nested = gpu.a.capture(|_| Ok(gpu.a.capture(|_| Ok(())).map(drop)))?.1;
    assert_eq!(nested.unwrap_err().kind(), ErrorKind::Capture);
    Ok(())
}

#[test]
fn work_on_a_stream_that_is_not_recorded_is_refused_and_does_not_run() -> Result<()> {
    let gpu = gpu();
    let (mut x, y) = (gpu.a.upload(&[1])?, gpu.a.upload(&[2])?);
    let (other, ()) = gpu.ctx.capture(|s| s.fill(&mut x, 9))?;
    let mut attempts = |_: &Stream| {
        let (live, remedy) = (&gpu.b, "`Stream::capture`");
        assert_refused(unsafe { cuda_kernels::increment(live, one(), &mut x, 1, 1) }, remedy);
        assert_refused(unsafe { kernels::delay(live, one(), 0) }, remedy);
        assert_refused(live.fill(&mut x, 3), remedy);
        assert_refused(live.copy(&y, &mut x), remedy);
        assert_refused(live.copy_batch([(&y, &mut x)]), remedy);
        assert_refused(live.copy(&[4], &mut x), remedy);
        assert_refused(live.upload(&y), remedy);
        assert_refused(live.foreign().writes(&mut x).run(|_| panic!("it has run")), remedy);
        assert_refused(live.replay(&other), remedy);
        assert_eq!(live.fill(&mut x, 3).unwrap_err().kind(), ErrorKind::Capture);
        Ok(())
    };
    gpu.ctx.capture(&mut attempts).and(gpu.a.capture(&mut attempts))?;
    assert_eq!(gpu.a.download(&x)?, [1]);
    Ok(())
}

#[test]
fn weights_can_be_loaded_lazily_during_a_capture() -> Result<()> {
    let gpu = gpu();
    let mut out = gpu.a.zeros::<i32>(3)?;
    let (graph, loaded) = gpu.a.capture(|_| {
        let mut loaded = [gpu.b.upload(&[1])?, gpu.b.zeros(1)?, gpu.a.upload(&[3])?];
        gpu.b.copy(&[2], &mut loaded[1])?;
        gpu.a.copy_batch(loaded.iter().zip(out.chunks_mut(1)?)).map(|()| loaded)
    })?;
    assert_eq!(loaded.map(|weights| gpu.a.download(&weights).unwrap()[0]), [1, 2, 3]);
    gpu.a.replay(&graph)?;
    assert_eq!(gpu.a.download(&out)?, [1, 2, 3]);
    Ok(())
}

#[test]
fn the_host_cannot_wait_for_recorded_work() -> Result<()> {
    let gpu = gpu();
    let [mut input, mut output, mut unused] = [(); 3].map(|()| gpu.ctx.pinned::<i32>(1).unwrap());
    let (mut x, mut managed) = (gpu.a.zeros::<i32>(1)?, gpu.ctx.managed::<i32>(1)?);
    let (graph, ()) = gpu.ctx.capture(|s| {
        let recorded = "only been recorded";
        input.write()?[0] = 5;
        s.copy(&input, &mut x).and(s.fill(&mut managed, 6)).and(s.fill(&mut output, 7))?;
        assert_refused(input.write(), recorded);
        assert_refused(output.read(), recorded);
        assert_refused(managed.read(), recorded);
        assert_refused(managed.write(), recorded);
        assert_refused(gpu.b.download(&x), recorded);
        // These race nothing that has been recorded.
        unused.write()?[0] = input.read()?[0];
        assert_eq!(outside_capture(|| gpu.b.download(&x))?, [0]);
        Ok(())
    })?;
    gpu.a.replay(&graph)?;
    assert_eq!([output.read()?[0], managed.read()?[0], gpu.a.download(&x)?[0]], [7, 6, 5]);
    Ok(())
}

#[test]
fn a_wait_for_the_context_gets_its_turn_among_captures_that_always_overlap() -> Result<()> {
    let gpu = gpu();
    let (ctx, begun, stop) = (&gpu.ctx, AtomicUsize::new(0), AtomicBool::new(false));
    // A capture ends once a later one has begun, or once no later one seems able to.
    let hand_over = |_: &Stream| {
        let (mine, began) = (begun.fetch_add(1, Relaxed) + 1, std::time::Instant::now());
        while begun.load(Relaxed) == mine && began.elapsed().as_millis() < 100 {
            thread::yield_now();
        }
        Ok(())
    };
    thread::scope(|scope| {
        let (said, heard) = mpsc::channel();
        for said in [said.clone(), said] {
            let (stop, hand_over) = (&stop, &hand_over);
            scope.spawn(move || {
                let mut rounds = (0..).take_while(|_| !stop.load(Relaxed));
                said.send(rounds.try_for_each(|_| ctx.capture(hand_over).map(drop)))
            });
        }
        wait_until("the captures overlap", || begun.load(Relaxed) > 2);
        let waited = ctx.synchronize();
        stop.store(true, Relaxed);
        waited.and((0..2).try_for_each(|_| heard.recv_timeout(PATIENCE).unwrap()))
    })
}

//! Awaiting streams, events and downloads.

use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use cuda_safe::{Result, Until, ValueOp};
use cuda_tests::{PATIENCE, STALL_MS, gpu, in_child, kernels, stall};

use crate::{one, random_bytes};

struct Bell(mpsc::Sender<()>);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        _ = self.0.send(());
    }
}

fn bell() -> (Waker, mpsc::Receiver<()>) {
    let (ring, rung) = mpsc::channel();
    (Arc::new(Bell(ring)).into(), rung)
}

/// A minimal executor, for futures that are ready by their first wake-up.
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    let ((waker, rung), mut future) = (bell(), pin!(future));
    let mut poll = || future.as_mut().poll(&mut Context::from_waker(&waker));
    if let Poll::Ready(value) = poll() {
        return value;
    }
    rung.recv_timeout(PATIENCE).expect("the task was never woken");
    let Poll::Ready(value) = poll() else { panic!("the task was woken for nothing") };
    value
}

#[test]
fn a_stream_an_event_and_a_download_each_wake_their_task_once() -> Result<()> {
    let gpu = gpu();
    let (event, mut x) = (gpu.ctx.new_event()?, gpu.a.zeros::<i32>(1)?);
    for by_event in [false, true] {
        stall(&gpu.a);
        gpu.a.record(&event)?;
        block_on(if by_event { event.synchronize_async() } else { gpu.a.synchronize_async() })?;
        assert!(event.is_done()?);
    }
    unsafe { kernels::delayed_store(&gpu.a, one(), &mut x, 5, STALL_MS)? };
    assert_eq!(block_on(gpu.b.download_async(&x))?, [5]);
    assert_eq!(block_on(gpu.b.download_async(&x.slice(..0)?))?, [0; 0]);
    Ok(())
}

#[test]
fn a_future_stands_for_the_work_before_it_and_wakes_its_latest_task() -> Result<()> {
    let gpu = gpu();
    let (gate, mut x) = (gpu.ctx.new_host_flag::<u32>()?, gpu.a.upload(&[1])?);
    gpu.a.wait_value(&gate, Until::AtLeast(1))?;
    let mut download = gpu.a.download_async(&x);
    gpu.a.wait_value(&gate, Until::AtLeast(2)).and(gpu.a.fill(&mut x, 2))?;
    let [(old, not_rung), (new, rung)] = [bell(), bell()];
    let polls = [old, new].map(|waker| pin!(&mut download).poll(&mut Context::from_waker(&waker)));
    gate.store(1);
    let woken = rung.recv_timeout(PATIENCE);
    gate.store(2);
    assert!(polls.iter().all(Poll::is_pending) && woken.is_ok() && not_rung.try_recv().is_err());
    assert_eq!(block_on(&mut download)?, [1]);
    assert!(block_on(download).unwrap_err().to_string().contains("already finished"));
    Ok(())
}

#[test]
fn hundreds_of_futures_can_be_pending_and_none_waits_for_a_later_one() -> Result<()> {
    let gpu = gpu();
    let (gate, x) = (gpu.ctx.new_host_flag::<u32>()?, gpu.a.upload(&[1])?);
    let (early, late) = (gpu.ctx.new_event()?, gpu.ctx.new_event()?);
    gpu.a.record(&early)?;
    block_on(early.synchronize_async()).and(block_on(gpu.a.download_async(&x)))?;
    // Making a stream may wait for the device, so this leaves the driver some to spare.
    drop([gpu.ctx.new_stream()?, gpu.ctx.new_stream()?]);
    gpu.a.wait_value(&gate, Until::AtLeast(1))?;
    let both =
        |_| gpu.a.record(&late).map(|()| (late.synchronize_async(), gpu.a.download_async(&x)));
    let pending = (0..100).map(both).collect::<Result<Vec<_>>>()?;
    block_on(early.synchronize_async())?;
    gate.store(1);
    for (wait, download) in pending {
        assert_eq!(block_on(wait).and(block_on(download))?, [1]);
    }
    gpu.ctx.synchronize()
}

#[test]
fn a_future_far_down_a_busy_stream_ends_with_its_own_work() -> Result<()> {
    let gpu = gpu();
    let (gate, progress) = (gpu.ctx.new_host_flag::<u32>()?, gpu.ctx.new_host_flag::<u32>()?);
    block_on(gpu.a.download_async(&gpu.a.upload(&[1])?))?;
    let step = |round: u32| {
        gpu.a.batch_values(&[
            ValueOp::wait(&gate, Until::AtLeast(round)),
            ValueOp::write(&progress, round),
        ])?;
        Ok(gpu.a.synchronize_async())
    };
    let (watchdog, finished) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        let (_watchdog, gate) = (watchdog, &gate);
        scope.spawn(move || {
            _ = finished.recv_timeout(PATIENCE);
            gate.store(99);
        });
        let futures = (1..=80).map(step).collect::<Result<Vec<_>>>()?;
        assert_eq!(gate.load(), 0, "queueing blocked");
        for (future, round) in futures.into_iter().zip(1..) {
            // Gives one that ends too soon the time to.
            std::thread::sleep(Duration::from_millis(1));
            let mut future = pin!(future);
            assert!(future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
            gate.store(round);
            block_on(future)?;
            assert_eq!(progress.load(), round);
        }
        gpu.ctx.synchronize()
    })
}

#[test]
fn tokio_runs_many_tasks_and_its_timers_meanwhile() -> Result<()> {
    let gpu = gpu();
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_time().build();
    runtime.unwrap().block_on(async {
        let gate = gpu.ctx.new_host_flag::<u32>()?;
        gpu.a.wait_value(&gate, Until::AtLeast(1))?;
        let mut held = gpu.a.synchronize_async();
        let early = tokio::time::timeout(Duration::from_millis(30), &mut held).await;
        gate.store(1);
        assert!(early.is_err());
        held.await?;

        let task = |len: usize| {
            let ctx = gpu.ctx.clone();
            tokio::spawn(async move {
                let (stream, data) = (ctx.new_stream()?, random_bytes(len));
                let buffer = stream.upload(&data)?;
                stream.synchronize_async().await?;
                stream.download_async(&buffer).await.map(|back| back == data)
            })
        };
        for task in (0..24).map(|power| task(1 << power)).collect::<Vec<_>>() {
            assert!(task.await.unwrap()?);
        }
        gpu.ctx.synchronize()
    })
}

#[test]
fn a_future_can_be_dropped_or_forgotten_and_its_inputs_freed() -> Result<()> {
    let gpu = gpu();
    for forget in [false, true] {
        let (stream, event) = (gpu.ctx.new_stream()?, gpu.ctx.new_event()?);
        let (x, pinned) = (stream.upload(&[1; 4096])?, gpu.ctx.register(vec![1; 4096])?);
        stall(&stream);
        stream.record(&event)?;
        let mut downloads = [stream.download_async(&x), stream.download_async(&pinned)];
        let (mut wait, mut task) = (event.synchronize_async(), Context::from_waker(Waker::noop()));
        downloads.iter_mut().for_each(|download| _ = pin!(download).poll(&mut task));
        _ = pin!(&mut wait).poll(&mut task);
        let kept = stream.download_async(&x);
        if forget {
            std::mem::forget((downloads, wait))
        } else {
            drop((downloads, wait))
        }
        cuda_safe::close((x, event, stream))?;
        let in_its_place = gpu.a.upload(&[2; 4096])?;
        cuda_safe::close(pinned)?;
        assert_eq!(
            (block_on(kept)?, gpu.a.download(&in_its_place)?),
            (vec![1; 4096], vec![2; 4096])
        );
    }
    gpu.ctx.synchronize()
}

#[test]
fn a_fault_wakes_every_task_with_a_fatal_error() {
    in_child(|| {
        let gpu = gpu();
        cuda_safe::set_drop_hook(|_| {});
        let (x, event) = (gpu.a.upload(&[1]).unwrap(), gpu.ctx.new_event().unwrap());
        let gate = gpu.ctx.new_host_flag::<u32>().unwrap();
        gpu.a.wait_value(&gate, Until::AtLeast(1)).unwrap();
        unsafe { kernels::delayed_trap(&gpu.a, one(), STALL_MS) }.unwrap();
        gpu.a.record(&event).unwrap();
        // More than the driver is given callbacks for.
        let mut waits: Vec<_> = (0..40).map(|_| gpu.a.synchronize_async()).collect();
        waits.push(event.synchronize_async());
        let download = gpu.a.download_async(&x);
        gate.store(1);
        assert!(waits.into_iter().all(|wait| block_on(wait).unwrap_err().is_fatal()));
        assert!(block_on(download).unwrap_err().is_fatal());
        assert!(block_on(gpu.b.synchronize_async()).unwrap_err().is_fatal());
        drop((x, event, gate));
        gpu.expect_findings(&[cuda_sim::FindingKind::Fault]);
    });
}

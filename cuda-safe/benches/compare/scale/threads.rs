//! Sixteen threads, each with a stream, queue work that reads the same weights.

use std::sync::Barrier;
use std::time::{Duration, Instant};
use std::{ptr, thread};

use anyhow::{Result, ensure};
use cuda_safe::sys::driver::{
    CUgraphExec, cuCtxSetCurrent, cuGraphExecDestroy, cuGraphInstantiate, cuGraphLaunch,
};
use cuda_safe::{Buffer, Context, Graph, Stream, check};

use super::kernel::{self, PAGE, launch_raw, page_address, shape};
use super::turns::{Timing, race};

const THREADS: usize = 16;

/// For each thread in a turn. The driver's queues never fill, which would time the GPU instead.
const LAUNCHES: usize = 200;

/// The kernels that each thread's replays hold in a turn, so that large graphs are replayed less often.
const REPLAYED_KERNELS: usize = 2000;

/// Runs `work` on a thread for each worker, all released together. The time runs from the first
/// start to the last end, and leaves out the wait for the GPU.
fn together<W: Send>(
    ctx: &Context,
    workers: &mut [W],
    work: impl Fn(&mut W) -> Result<()> + Sync,
) -> Result<Duration> {
    let barrier = Barrier::new(workers.len());
    let run = |worker: &mut W| -> Result<(Instant, Instant)> {
        // SAFETY: the context outlives the thread.
        let current = unsafe { check!(cuCtxSetCurrent(ctx.as_raw())) };
        barrier.wait();
        current?;
        let began = Instant::now();
        work(worker).map(|()| (began, Instant::now()))
    };
    let spans: Result<Vec<_>> = thread::scope(|scope| {
        let threads = Vec::from_iter(workers.iter_mut().map(|worker| scope.spawn(|| run(worker))));
        threads.into_iter().map(|thread| thread.join().expect("a worker panicked")).collect()
    });
    ctx.synchronize()?;
    let whole = spans?.into_iter().reduce(|all, one| (all.0.min(one.0), all.1.max(one.1)));
    Ok(whole.map_or(Duration::ZERO, |(began, ended)| ended - began))
}

/// Checks the first `pages` pages of `output`, and clears it for the other side.
fn check_and_clear(stream: &Stream, output: &mut Buffer<f32>, pages: usize) -> Result<()> {
    let (found, written) = (stream.download(output)?, pages * PAGE);
    ensure!(found.iter().take(written).all(|sum| *sum == 2.0), "a kernel's result is wrong");
    stream.fill(output, 0.0)?;
    Ok(stream.synchronize()?)
}

struct Launcher {
    stream: Stream,
    cache: Buffer<f32>,
    /// The page that each side writes next.
    next: [usize; 2],
}

pub(super) fn launches(ctx: &Context, pages: usize, time: Duration) -> Result<Timing> {
    launch_on_pages(ctx, pages, time, false)
}

pub(super) fn declared_reads(ctx: &Context, pages: usize, time: Duration) -> Result<Timing> {
    launch_on_pages(ctx, pages, time, true)
}

/// With `declared`, the weights are passed as an address and named in `Launch::reads`.
fn launch_on_pages(ctx: &Context, pages: usize, time: Duration, declared: bool) -> Result<Timing> {
    let (add, weights) = (kernel::load(ctx)?, ctx.new_stream()?.upload(&[1.0_f32; PAGE])?);
    let mut workers = Vec::new();
    for _ in 0..THREADS {
        let stream = ctx.new_stream()?;
        workers.push(Launcher { cache: stream.zeros(pages * PAGE)?, stream, next: [0; 2] });
    }
    ctx.synchronize()?;
    let (address, pointer, n) = (weights.as_raw(), weights.device_ptr(), PAGE as i32);
    race(time, THREADS * LAUNCHES, |turn| {
        let took = together(ctx, &mut workers, |Launcher { stream, cache, next }| {
            let next = &mut next[usize::from(turn.is_raw)];
            for index in (*next..*next + LAUNCHES).map(|count| count % pages) {
                if turn.is_raw {
                    let operands = [address, address, page_address(cache.as_raw(), index)];
                    // SAFETY: the page is in this thread's cache, and the weights are only read.
                    unsafe { launch_raw(&add, stream.as_raw(), operands)? };
                    continue;
                }
                let page = &mut cache.slice_mut(index * PAGE..(index + 1) * PAGE)?;
                // SAFETY: the kernel touches one page of each, and all of them are named.
                unsafe {
                    if declared {
                        add.launch(stream, shape().reads(&weights), (pointer, pointer, page, n))?;
                    } else {
                        add.launch(stream, shape(), (&weights, &weights, page, n))?;
                    }
                }
            }
            *next += LAUNCHES;
            Ok(())
        })?;
        for Launcher { stream, cache, .. } in workers.iter_mut().filter(|_| turn.is_first) {
            check_and_clear(stream, cache, LAUNCHES)?;
        }
        Ok(took)
    })
}

struct Replayer {
    stream: Stream,
    output: Buffer<f32>,
    graph: Graph,
    /// The same graph, instantiated by hand.
    raw: CUgraphExec,
}

// SAFETY: any one thread at a time may use the handle.
unsafe impl Send for Replayer {}

/// Each thread's graph has one kernel for each shared buffer. An item is one of those kernels.
pub(super) fn replays(ctx: &Context, buffers: usize, time: Duration) -> Result<Timing> {
    let (add, loader) = (kernel::load(ctx)?, ctx.new_stream()?);
    let layers = (0..buffers).map(|_| loader.upload(&[1.0_f32; PAGE]));
    let (layers, mut workers) = (layers.collect::<Result<Vec<_>, _>>()?, Vec::new());
    for _ in 0..THREADS {
        let (stream, mut raw) = (ctx.new_stream()?, ptr::null_mut());
        let mut output = stream.zeros::<f32>(PAGE)?;
        let (graph, ()) = ctx.capture(|s| {
            // SAFETY: the kernel touches one page of each.
            layers.iter().try_for_each(|layer| unsafe {
                add.launch(s, shape(), (layer, layer, &mut output, PAGE as i32))
            })
        })?;
        // SAFETY: the graph is live, and nothing else is using it.
        let instantiate = |_| unsafe { check!(cuGraphInstantiate(&mut raw, graph.as_raw(), 0)) };
        stream.foreign().run(instantiate)??;
        workers.push(Replayer { stream, output, graph, raw });
    }
    ctx.synchronize()?;
    let replays = REPLAYED_KERNELS.div_ceil(buffers);
    let timing = race(time, THREADS * replays * buffers, |turn| {
        let took = together(ctx, &mut workers, |worker| {
            (0..replays).try_for_each(|_| match turn.is_raw {
                // SAFETY: `graph` keeps the memory alive, and each turn waits for its work.
                true => Ok(unsafe { check!(cuGraphLaunch(worker.raw, worker.stream.as_raw())) }?),
                false => Ok(worker.stream.replay(&worker.graph)?),
            })
        })?;
        for Replayer { stream, output, .. } in workers.iter_mut().filter(|_| turn.is_first) {
            check_and_clear(stream, output, 1)?;
        }
        Ok(took)
    })?;
    for worker in workers {
        // SAFETY: it is ours, and has run.
        unsafe { check!(cuGraphExecDestroy(worker.raw))? };
    }
    Ok(timing)
}

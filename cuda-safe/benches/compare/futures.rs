//! What waiting costs: the delay of one future, and the CPU time of a thousand.

use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{self, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use anyhow::{Result, ensure};
use cuda_safe::{Context, HostFlag, Pending, Stream, Until};

use crate::host;
use crate::race::{Races, Side, Work, timed};

const FUTURES: usize = 1000;
/// With their side streams, few enough that none shares a queue of the GPU.
const STREAMS: usize = 2;

/// Futures that come first on each stream, so that the rest are woken through its side stream.
const LEAD: usize = 20;
/// Futures for each piece of work. A stream's queue holds about a thousand operations in all.
const SHARING: usize = 10;
const WATCH: Duration = Duration::from_secs(1);

struct Sleeper(Thread);

impl Wake for Sleeper {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

fn poll<T>(future: &mut Pending<T>) -> Poll<cuda_safe::Result<T>> {
    let waker = Waker::from(Arc::new(Sleeper(thread::current())));
    pin!(future).poll(&mut task::Context::from_waker(&waker))
}

pub(crate) fn finish<T>(mut future: Pending<T>) -> Result<T> {
    loop {
        match poll(&mut future) {
            Poll::Ready(outcome) => return Ok(outcome?),
            Poll::Pending => thread::park(),
        }
    }
}

/// The process's CPU time while this thread sleeps.
fn watch() -> Duration {
    let before = host::cpu_time();
    thread::sleep(WATCH);
    host::cpu_time() - before
}

/// Returns a line for the report, unless it is filtered out.
pub(crate) fn run(races: &mut Races, ctx: &Context) -> Result<Option<String>> {
    let streams: Vec<Stream> = (0..STREAMS).map(|_| ctx.new_stream()).collect::<Result<_, _>>()?;
    let (stream, mut word) = (&streams[0], streams[0].zeros::<u32>(1)?);
    let name = "await a fill, against a spinning wait";
    let turn = |side: Side| {
        timed(|| {
            stream.fill(&mut word, 1)?;
            if side == Side::Raw {
                Ok(stream.synchronize()?)
            } else {
                finish(stream.synchronize_async())
            }
        })
    };
    if !races.run(name, Work::Calls(1), &Side::TWO, turn) {
        return Ok(None);
    }

    // Making a stream may wait for the device, so this leaves the driver some to spare.
    drop((0..STREAMS).map(|_| ctx.new_stream()).collect::<Result<Vec<_>, _>>()?);
    let gate = &ctx.new_host_flag::<u32>()?;
    thread::scope(|scope| {
        // Whatever happens, the streams are let go in the end.
        let (_measuring, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            _ = ended.recv_timeout(5 * WATCH);
            gate.store(2);
        });
        measure(&streams, gate).map(Some)
    })
}

fn measure(streams: &[Stream], gate: &HostFlag<u32>) -> Result<String> {
    let idle = watch();
    let mut groups = [Vec::new(), Vec::new()];
    for stream in streams {
        let mut word = stream.zeros::<u32>(1)?;
        for ((group, count), value) in groups.iter_mut().zip([LEAD, FUTURES / STREAMS]).zip(1..) {
            stream.wait_value(gate, Until::AtLeast(value))?;
            for index in 0..count {
                if index % SHARING == 0 {
                    stream.fill(&mut word, 1)?;
                }
                group.push(stream.synchronize_async());
            }
        }
    }
    let [lead, mut futures] = groups;
    let mut all_pending = || futures.iter_mut().all(|future| poll(future).is_pending());
    let (before, at_first) = (all_pending(), watch());
    ensure!(gate.load() == 0, "queueing a future blocked");
    gate.store(1);
    lead.into_iter().try_for_each(finish)?;
    let (later, after) = (watch(), all_pending());
    gate.store(2);
    ensure!(before && after, "a future ended before its work");
    let woken = timed(|| futures.into_iter().try_for_each(finish))?;
    Ok(format!(
        "CPU time in {WATCH:?} with no future: {idle:.2?}; with {FUTURES} pending: \
         {at_first:.2?}, and {later:.2?} once the first have ended. \
         All were ready {woken:.1?} after their release."
    ))
}

//! The callbacks of one stream, which take turns on a helper thread as the GPU reaches them.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ffi::c_void;
use std::mem;
use std::sync::Arc;

use cuda_sys::driver::{CUresult, CUstream};

use super::helpers;
use crate::context::{Fence, HostJobs};
use crate::error::{Result, check_status};
use crate::quirks::{MOST_CALLBACKS_IN_DRIVER, wake_driver_thread};
use crate::raw::{Mutex, MutexGuard, called_by_driver, driver, lock, rank};
use crate::stream::Stream;

/// It must not panic.
pub(super) type Job = Box<dyn FnOnce(Result<()>) + Send>;

#[derive(Default)]
pub(super) struct CallbackQueue {
    /// Keeps the list in the stream's order. The driver's thread never takes it.
    adding: Mutex<rank::CallbackOrder, ()>,
    state: Mutex<rank::CallbackQueue, State>,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<(Job, Trigger)>,
    /// From the callbacks on the stream, and from the one on its side stream.
    arrived: [VecDeque<CUresult>; 2],
    in_driver: usize,
    /// The count that `synchronize` waits for. It is set by the first job.
    count: Option<Arc<HostJobs>>,
    running: bool,
}

/// What a job waits for.
enum Trigger {
    /// The next of these `arrived`.
    Callback(usize),
    /// This event, which that side stream can be made to wait for.
    Event(Fence, Stream),
}

const DIRECT: usize = 0;
const SIDE: usize = 1;

impl CallbackQueue {
    /// The context must be current.
    pub(super) fn add(self: &Arc<Self>, stream: &Stream, job: Job) -> Result<()> {
        let _adding = lock(&self.adding);
        let crowded = lock(&self.state).in_driver >= MOST_CALLBACKS_IN_DRIVER;
        let trigger = if crowded {
            let side = stream.side()?;
            Trigger::Event(stream.record_fence()?, side)
        } else {
            self.call_back::<DIRECT>(stream)?
        };
        let mut state = lock(&self.state);
        state.in_driver += usize::from(!crowded);
        state.count.get_or_insert_with(|| Arc::clone(stream.host_jobs())).add();
        state.jobs.push_back((job, trigger));
        self.start(state);
        Ok(())
    }

    fn call_back<const FROM: usize>(self: &Arc<Self>, stream: &Stream) -> Result<Trigger> {
        // SAFETY: the stream is live, and the driver calls `arrive` once if this succeeds, and never if
        // it fails.
        stream.submit_untracked(|raw| unsafe {
            wake_driver_thread(stream.context(), raw)?;
            let queue = Arc::into_raw(Arc::clone(self));
            driver!(cuStreamAddCallback(raw, Some(arrive::<FROM>), queue as *mut c_void, 0))
                .inspect_err(|_| drop(Arc::from_raw(queue)))
        })?;
        Ok(Trigger::Callback(FROM))
    }

    /// A callback for the event, unless it has come already.
    fn watch(self: &Arc<Self>, event: Fence, side: Stream) -> Result<Option<Trigger>> {
        if event.is_done()? {
            return Ok(None);
        }
        side.context()
            .scope(|| side.wait_fence(&event).and_then(|()| self.call_back::<SIDE>(&side)))
            .map(Some)
    }

    fn start(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        if state.can_go_on() && !mem::replace(&mut state.running, true) {
            drop(state);
            let queue = Arc::clone(self);
            helpers::spawn(Box::new(move || queue.run()));
        }
    }

    fn run(self: Arc<Self>) {
        let mut state = lock(&self.state);
        while state.can_go_on()
            && let Some((job, trigger)) = state.jobs.pop_front()
        {
            let next = match trigger {
                Trigger::Callback(from) => {
                    let status = state.arrived[from].pop_front().expect("the queue can go on");
                    state.in_driver -= usize::from(from == DIRECT);
                    drop(state);
                    check_status(status, "cuStreamAddCallback").map(|()| None)
                }
                Trigger::Event(event, side) => {
                    drop(state);
                    self.watch(event, side)
                }
            };
            if let Ok(Some(trigger)) = next {
                state = lock(&self.state);
                state.jobs.push_front((job, trigger));
                continue;
            }
            job(next.map(drop));
            state = lock(&self.state);
            state.count.iter().for_each(|count| count.finish());
        }
        state.running = false;
    }
}

impl State {
    fn can_go_on(&self) -> bool {
        match self.jobs.front() {
            Some((_, Trigger::Callback(from))) => !self.arrived[*from].is_empty(),
            first => first.is_some(),
        }
    }
}

unsafe extern "C" fn arrive<const FROM: usize>(_: CUstream, status: CUresult, data: *mut c_void) {
    // SAFETY: `call_back` gave up this reference, and this is the only call.
    let queue = unsafe { Arc::from_raw(data.cast_const().cast::<CallbackQueue>()) };
    called_by_driver(|| {
        let mut state = lock(&queue.state);
        state.arrived[FROM].push_back(status);
        queue.start(state);
    });
}

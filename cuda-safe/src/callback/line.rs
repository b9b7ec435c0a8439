//! The callbacks of one stream, which take turns on a helper thread as the GPU reaches them.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ffi::c_void;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Weak};

use cuda_sys::driver::{CUresult, CUstream};

use super::helpers;
use crate::check::{check, driver};
use crate::{Event, EventOptions, Result, Stream, lock};

/// The driver blocks whoever adds a stream's 57th pending callback or host function. So from this
/// many on, a job gets an event instead, which the helper sleeps on when its turn comes.
const MOST_IN_DRIVER: usize = 16;

/// It must not panic.
pub(super) type Job = Box<dyn FnOnce(Result<()>) + Send>;

#[derive(Default)]
pub(crate) struct Line {
    /// Keeps the list in the stream's order. The driver's thread never takes it.
    adding: Mutex<()>,
    state: Mutex<State>,
    job_finished: Condvar,
}

#[derive(Default)]
struct State {
    /// Those with no event wait for the driver's callback.
    jobs: VecDeque<(Job, Option<Event>)>,
    arrived: VecDeque<CUresult>,
    in_driver: usize,
    added: u64,
    finished: u64,
    running: bool,
}

/// The jobs that a line had at some moment.
pub(crate) struct Ticket(Arc<Line>, u64);

impl Line {
    /// The context must be current.
    pub(super) fn add(self: &Arc<Self>, stream: &Stream, job: Job) -> Result<()> {
        let _adding = lock(&self.adding);
        let crowded = lock(&self.state).in_driver >= MOST_IN_DRIVER;
        let event = if crowded {
            let options = EventOptions::new().timing(false).sleeping(true);
            let event = stream.context().new_event_with(options)?;
            stream.record(&event).map(|()| Some(event))?
        } else {
            let line = Arc::into_raw(Arc::clone(self));
            // SAFETY: the driver calls `arrive` once if this succeeds, and never if it fails.
            unsafe {
                driver!(cuStreamAddCallback(stream.as_raw(), Some(arrive), line as *mut c_void, 0))
                    .inspect_err(|_| drop(Arc::from_raw(line)))?;
            }
            None
        };
        let mut state = lock(&self.state);
        state.in_driver += usize::from(event.is_none());
        state.added += 1;
        state.jobs.push_back((job, event));
        self.start(state);
        Ok(())
    }

    fn start(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        if !state.running && state.can_go_on() {
            state.running = true;
            drop(state);
            let line = Arc::clone(self);
            helpers::spawn(Box::new(move || line.run()));
        }
    }

    fn run(&self) {
        let mut state = lock(&self.state);
        while state.can_go_on()
            && let Some((job, event)) = state.jobs.pop_front()
        {
            let status = if event.is_none() { state.arrived.pop_front() } else { None };
            state.in_driver -= usize::from(status.is_some());
            drop(state);
            let waited = event.map_or(Ok(()), |event| event.synchronize());
            job(status.map_or(waited, |status| check(status, "cuStreamAddCallback")));
            state = lock(&self.state);
            state.finished += 1;
            self.job_finished.notify_all();
        }
        state.running = false;
    }

    /// `None` for a callback, which would wait for itself.
    pub(crate) fn ticket(self: &Arc<Self>) -> Option<Ticket> {
        (!helpers::is_helper()).then(|| Ticket(Arc::clone(self), lock(&self.state).added))
    }
}

impl State {
    fn can_go_on(&self) -> bool {
        self.jobs.front().is_some_and(|(_, event)| event.is_some() || !self.arrived.is_empty())
    }
}

unsafe extern "C" fn arrive(_: CUstream, status: CUresult, data: *mut c_void) {
    // SAFETY: `add` gave up this reference, and this is the only call.
    let line = unsafe { Arc::from_raw(data.cast_const().cast::<Line>()) };
    let mut state = lock(&line.state);
    state.arrived.push_back(status);
    line.start(state);
}

impl Ticket {
    pub(crate) fn is_done(&self) -> bool {
        lock(&self.0.state).finished >= self.1
    }

    pub(crate) fn wait(self) {
        drop(self.0.job_finished.wait_while(lock(&self.0.state), |state| state.finished < self.1));
    }
}

/// Those of one context.
#[derive(Default)]
pub(crate) struct Lines(Mutex<Vec<Weak<Line>>>);

impl Lines {
    pub(super) fn add(&self) -> Arc<Line> {
        let (line, mut all) = (Arc::default(), lock(&self.0));
        if all.len() == all.capacity() {
            all.retain(|line| line.strong_count() > 0);
        }
        all.push(Arc::downgrade(&line));
        line
    }

    pub(crate) fn tickets(&self) -> Vec<Ticket> {
        lock(&self.0).iter().filter_map(|line| line.upgrade()?.ticket()).collect()
    }
}

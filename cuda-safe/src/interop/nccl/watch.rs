//! The thread that gives a communicator up when its work on the GPU fails or takes too long.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use cuda_sys::nccl::{ncclInProgress, ncclSuccess};

use super::link::{Failure, Link};
use crate::context::Fence;
use crate::error::Result;
use crate::raw::{Condvar, Mutex, become_helper, lock, rank};

/// How often it looks, while there is work. With none it sleeps.
const PERIOD: Duration = Duration::from_millis(5);

pub(super) struct Watch {
    pub(super) link: Mutex<rank::Communicator, Link>,
    state: Mutex<rank::Watchdog, State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// NCCL runs them in this order, whatever their streams.
    work: VecDeque<Work>,
    closing: bool,
}

#[derive(Clone)]
pub(super) struct Work {
    pub(super) function: &'static str,
    /// The time allowed counts from when the stream gets here.
    pub(super) start: Fence,
    pub(super) end: Fence,
}

impl Watch {
    pub(super) fn new(link: Link) -> Self {
        Self { link: Mutex::new(link), state: Mutex::default(), changed: Condvar::new() }
    }

    pub(super) fn add(&self, work: Work) {
        let mut state = lock(&self.state);
        state.work.push_back(work);
        if state.work.len() == 1 {
            self.changed.notify_one();
        }
    }

    /// Has [`serve`](Self::serve) return once there is no work.
    pub(super) fn close(&self) {
        lock(&self.state).closing = true;
        self.changed.notify_one();
    }

    fn next(&self) -> Option<Work> {
        let idle = |state: &mut State| state.work.is_empty() && !state.closing;
        let mut state = lock(&self.state);
        state.wait_while(&self.changed, idle);
        state.work.front().cloned()
    }

    pub(super) fn serve(&self) {
        become_helper();
        while let Some(work) = self.next() {
            let failure = self
                .follow(&work)
                .unwrap_or_else(|error| Some(Failure::Unwatched(error.to_string())));
            if let Some(failure) = failure {
                lock(&self.link).fail(failure);
                return lock(&self.state).work.clear();
            }
            let finished = lock(&self.state).work.pop_front();
            drop(finished);
        }
    }

    /// Returns when the work has ended, or will not.
    fn follow(&self, work: &Work) -> Result<Option<Failure>> {
        let mut began = None;
        loop {
            // The clock is read first, so that a pause of this thread cannot make finished work late.
            let running_for = began.as_ref().map(Instant::elapsed);
            if work.end.is_done()? {
                return Ok(None);
            }
            let link = lock(&self.link);
            if link.has_failed() {
                return Ok(None);
            }
            let (status, timeout) = (link.status(), link.timeout);
            drop(link);
            if status != ncclSuccess && status != ncclInProgress {
                return Ok(Some(Failure::of(work.function, status)));
            } else if began.is_none() && work.start.is_done()? {
                began = Some(Instant::now());
            } else if running_for.is_some_and(|time| time > timeout) {
                return Ok(Some(Failure::Late(work.function, timeout)));
            }
            std::thread::sleep(PERIOD);
        }
    }
}

//! The callbacks of one stream that the GPU has reached, waiting their turn on a helper thread.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, Weak};

use super::helpers::{self, Job};
use crate::lock;

#[derive(Default)]
pub(crate) struct Line {
    state: Mutex<State>,
    job_finished: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    pushed: u64,
    finished: u64,
}

impl Line {
    pub(super) fn push(self: Arc<Self>, job: Job) {
        let mut state = lock(&self.state);
        let idle = state.pushed == state.finished;
        state.pushed += 1;
        state.jobs.push_back(job);
        drop(state);
        if idle {
            helpers::spawn(Box::new(move || self.run()));
        }
    }

    fn run(&self) {
        let mut state = lock(&self.state);
        while let Some(job) = state.jobs.pop_front() {
            drop(state);
            job();
            state = lock(&self.state);
            state.finished += 1;
            self.job_finished.notify_all();
        }
    }

    /// Whether every job so far has finished. A callback is told yes, or it would wait for itself.
    pub(crate) fn is_idle(&self) -> bool {
        let state = lock(&self.state);
        state.finished == state.pushed || helpers::is_helper()
    }

    /// Waits for every job so far, unless the caller is a callback.
    pub(crate) fn wait(&self) {
        let state = lock(&self.state);
        let pushed = if helpers::is_helper() { 0 } else { state.pushed };
        drop(self.job_finished.wait_while(state, |state| state.finished < pushed));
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

    pub(crate) fn wait(&self) {
        let all: Vec<Arc<Line>> = lock(&self.0).iter().filter_map(Weak::upgrade).collect();
        all.iter().for_each(|line| line.wait());
    }
}

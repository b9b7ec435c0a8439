//! Counts the jobs, such as callbacks, that run on the host when a stream reaches them. The driver
//! does not know of their end, so `synchronize` waits for that here.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::Context;
use crate::error::Result;
use crate::raw::{Condvar, Mutex, ThreadKind, checked_lock, lock, rank, thread_kind};

/// The jobs of one stream, which finish in the order in which they were added.
#[derive(Default)]
pub(crate) struct HostJobs {
    added: AtomicU64,
    finished: Mutex<rank::List, u64>,
    job_finished: Condvar,
}

/// The jobs that a stream had at some moment.
pub(crate) struct Watermark(Arc<HostJobs>, u64);

impl HostJobs {
    pub(crate) fn add(&self) {
        self.added.fetch_add(1, Ordering::Relaxed);
    }

    pub(crate) fn finish(&self) {
        *lock(&self.finished) += 1;
        self.job_finished.notify_all();
    }

    /// Stands for the jobs so far. It is `None` inside a job, which would wait for itself.
    pub(crate) fn watermark(self: &Arc<Self>) -> Option<Watermark> {
        let added = self.added.load(Ordering::Relaxed);
        (thread_kind() == ThreadKind::User).then(|| Watermark(Arc::clone(self), added))
    }
}

impl Watermark {
    pub(crate) fn is_done(&self) -> bool {
        *lock(&self.0.finished) >= self.1
    }

    pub(crate) fn wait(self) {
        lock(&self.0.finished).wait_while(&self.0.job_finished, |finished| *finished < self.1);
    }
}

impl Context {
    /// Creates a count of jobs that [`synchronize`](Self::synchronize) waits for.
    pub(crate) fn new_host_jobs(&self) -> Arc<HostJobs> {
        let (jobs, mut all) = (Arc::default(), lock(&self.0.host_jobs));
        if all.len() == all.capacity() {
            all.retain(|jobs| jobs.strong_count() > 0);
        }
        all.push(Arc::downgrade(&jobs));
        jobs
    }

    pub(super) fn watermarks(&self) -> Result<Vec<Watermark>> {
        let all = checked_lock(&self.0.host_jobs)?;
        Ok(all.iter().filter_map(|jobs| jobs.upgrade()?.watermark()).collect())
    }
}

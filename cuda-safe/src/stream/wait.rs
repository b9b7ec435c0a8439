//! Waiting for a stream, and asking whether it has finished.
#![allow(unsafe_code)]

use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use cuda_sys::driver::{CUstream, cuStreamQuery};

use super::{Blocker, Stream};
use crate::context::Watermark;
use crate::error::{Result, ready};
use crate::raw::driver;

/// The driver learns of a small download's end some 2 µs after the call has returned. The first query
/// after one allows for that.
const LONGEST_LAG: Duration = Duration::from_micros(20);

impl Stream {
    /// Waits until all the work queued so far has run, including callbacks.
    ///
    /// # Errors
    ///
    /// It fails with [`Capture`](crate::ErrorKind::Capture) if this thread is capturing the stream. It
    /// also reports a [failure of the work](crate::Error#failures-of-queued-work).
    #[doc(alias("cuStreamSynchronize", "cudaStreamSynchronize", "hipStreamSynchronize"))]
    #[track_caller]
    pub fn synchronize(&self) -> Result<()> {
        let callbacks = self.watermark();
        let ((), blocker) = self.observe("a wait", synchronize)?;
        callbacks.into_iter().for_each(Watermark::wait);
        self.check_results(blocker)
    }

    /// Waits for the work so far, but not for callbacks, and whatever its results are worth.
    #[track_caller]
    pub(crate) fn wait_for_gpu(&self) -> Result<()> {
        self.observe("a wait", synchronize).map(drop)
    }

    /// Calls `ask` with the handle that has the stream's work, and without the stream's lock.
    #[track_caller]
    fn observe<R>(
        &self,
        what: &str,
        ask: impl FnOnce(CUstream) -> Result<R>,
    ) -> Result<(R, Option<Arc<dyn Blocker>>)> {
        self.check_live(what)?;
        self.context().scope(|| {
            let queue = self.queue().lock();
            queue.follow_thread()?;
            let (handle, blocker) = (Arc::clone(&queue.handle), queue.blocker.clone());
            drop(queue);
            Ok((ask(handle.raw.0)?, blocker))
        })
    }

    /// What the stream's next work will be behind.
    pub(crate) fn blocker(&self) -> Option<Arc<dyn Blocker>> {
        self.queue().lock().blocker.clone()
    }

    /// Fails if finished work, which was behind `blocker`, has results that must not be shown.
    /// Every call that tells the host of a stream's results ends here.
    #[inline]
    #[track_caller]
    pub(crate) fn check_results(&self, blocker: Option<Arc<dyn Blocker>>) -> Result<()> {
        let caller = Location::caller();
        blocker.map_or(Ok(()), |blocker| blocker.check().map_err(|error| error.at(caller)))?;
        self.context().check_poison()
    }

    /// Returns whether all the work queued so far has run, callbacks too. It does not wait for
    /// work, but the first call after a small download may take 20 µs while the driver catches up.
    ///
    /// # Errors
    ///
    /// It fails as [`synchronize`](Self::synchronize) does.
    #[doc(alias("cuStreamQuery", "cudaStreamQuery", "hipStreamQuery"))]
    #[track_caller]
    pub fn is_done(&self) -> Result<bool> {
        let query = |raw| {
            let lags = self.queue().driver_lags.swap(false, Ordering::Relaxed).then(Instant::now);
            loop {
                // SAFETY: the handle is live.
                let done = ready(unsafe { cuStreamQuery(raw) }, "cuStreamQuery")?;
                if done || lags.is_none_or(|since| since.elapsed() > LONGEST_LAG) {
                    return Ok(done);
                }
            }
        };
        let (done, blocker) = self.observe("a query", query)?;
        self.check_results(blocker)?;
        Ok(done && self.watermark().is_none_or(|callbacks| callbacks.is_done()))
    }

    pub(super) fn watermark(&self) -> Option<Watermark> {
        self.0.state.as_ref()?.host_jobs.get()?.watermark()
    }
}

fn synchronize(live: CUstream) -> Result<()> {
    // SAFETY: each caller keeps the handle live.
    unsafe { driver!(cuStreamSynchronize(live)) }
}

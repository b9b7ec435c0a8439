//! CUDA's per-thread default stream.
//!
//! Its handle means another stream on each thread, but the tracker records fences from any thread. So
//! the work goes to an ordinary stream, which is tied to the thread's own by an event before and after
//! each operation.
#![allow(unsafe_code)]

use std::thread;

use cuda_sys::driver::CU_STREAM_PER_THREAD;

use super::{LockedQueue, Queue, Stream};
use crate::context::{Context, Fence};
use crate::error::Result;
use crate::raw::driver;

impl Context {
    /// Returns a stream whose work is in order with the calling thread's default stream, which is
    /// where code that was compiled with `--default-stream per-thread` runs.
    ///
    /// Each operation costs four more driver calls than on an ordinary stream. If you hand the stream
    /// to another thread, that thread's work on it is ordered against this crate's work only.
    ///
    /// # Errors
    ///
    /// It fails only as [any call can](crate::Error#failures-that-every-call-shares).
    #[doc(alias("cudaStreamPerThread", "CU_STREAM_PER_THREAD", "hipStreamPerThread"))]
    #[track_caller]
    pub fn per_thread_stream(&self) -> Result<Stream> {
        let stream = self.new_stream()?;
        _ = stream.queue().thread.set(thread::current().id());
        Ok(stream)
    }
}

impl Queue {
    #[inline]
    pub(crate) fn is_per_thread(&self) -> bool {
        self.thread.get().is_some()
    }
}

impl LockedQueue<'_> {
    #[inline]
    fn is_this_threads(&self) -> bool {
        self.queue.thread.get().is_some_and(|id| *id == thread::current().id() && self.is_alive())
    }

    /// Makes later work wait for the calling thread's default stream, if the queue stands for that.
    #[inline]
    pub(crate) fn follow_thread(&self) -> Result<()> {
        if !self.is_this_threads() {
            return Ok(());
        }
        // SAFETY: a thread's default stream is live in the current context.
        let record = || unsafe { Fence::record(&self.queue.ctx, CU_STREAM_PER_THREAD) };
        self.queue.ctx.scope(|| self.wait_fence(&record()?))
    }

    /// Makes the calling thread's default stream wait for the work so far, on the same condition.
    #[inline]
    pub(crate) fn lead_thread(&self) -> Result<()> {
        if !self.is_this_threads() {
            return Ok(());
        }
        self.queue.ctx.scope(|| {
            let fence = self.record_fence()?;
            // SAFETY: both handles are live.
            unsafe { driver!(cuStreamWaitEvent(CU_STREAM_PER_THREAD, fence.as_raw(), 0)) }
        })
    }
}

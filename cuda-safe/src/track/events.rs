//! Ordering streams by hand, with events and forks.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{mem, ptr};

use cuda_sys::driver::CUevent;

use super::{Capture, FLAG_HOOK, Request};
use crate::error::{Error, ErrorKind, Result};
use crate::raw::{driver, lock};
use crate::stream::{Blocker, Event, EventState, Stream, StreamOptions};

impl Stream {
    /// Makes `event` stand for all the work queued on this stream so far, in place of what it stood
    /// for. The host does not wait.
    ///
    /// # Errors
    ///
    /// The driver refuses an event that belongs to another context than the stream. It fails with
    /// [`Capture`](crate::ErrorKind::Capture) on a stream whose capture has ended.
    #[doc(alias("cuEventRecord", "cudaEventRecord", "hipEventRecord"))]
    #[track_caller]
    pub fn record(&self, event: &Event) -> Result<()> {
        static RECORDINGS: AtomicU64 = AtomicU64::new(0);
        self.context().scope(|| {
            if let Some(recorder) = self.recorder() {
                let stand_in = Capture::of(&recorder).record_event(&recorder)?;
                let captured = recorder.recording().map(|own| (Arc::downgrade(own), stand_in));
                let _previous = mem::replace(
                    &mut *lock(&event.state),
                    EventState { captured, ..EventState::default() },
                );
                return Ok(());
            }
            let queue = self.queue().lock();
            queue.follow_thread()?;
            let mut state = lock(&event.state);
            // SAFETY: both handles are live.
            unsafe { driver!(cuEventRecord(event.as_raw(), queue.raw()))? };
            *state = EventState {
                captured: None,
                blocker: queue.blocker.clone(),
                stream: Arc::downgrade(self.state()),
                number: RECORDINGS.fetch_add(1, Ordering::Relaxed),
            };
            Ok(())
        })
    }

    /// Holds later work on this stream until what `event` now stands for has run. The host does not
    /// wait, and the event may be of any context.
    ///
    /// # Errors
    ///
    /// It fails with [`Capture`](crate::ErrorKind::Capture) if the event was recorded in a capture that
    /// this stream is not part of, or if the stream is capturing and the event was not recorded in that
    /// capture.
    #[doc(alias("cuStreamWaitEvent", "cudaStreamWaitEvent", "hipStreamWaitEvent"))]
    #[track_caller]
    pub fn wait(&self, event: &Event) -> Result<()> {
        self.context().scope(|| {
            let EventState { captured, blocker, .. } = lock(&event.state).clone();
            match (self.recorder(), captured) {
                (None, None) => self.wait_event(event.as_raw(), blocker.as_ref()),
                (Some(recorder), Some((capture, stand_in)))
                    if ptr::addr_eq(capture.as_ptr(), Capture::of(&recorder)) =>
                {
                    Capture::of(&recorder).wait_event(&recorder, stand_in)
                }
                _ => Err(Error::refused(
                    ErrorKind::Capture,
                    "an event cannot be waited for across the bounds of a capture; record it and wait for \
                     it in the same capture, or do both outside",
                )),
            }
        })
    }

    /// Creates a stream whose work starts after what is queued here so far.
    ///
    /// Inside a [capture](Self::capture) it is a parallel branch of the graph. Branches are ordered by
    /// the memory that they share, as streams are, and are joined at the end.
    ///
    /// # Errors
    ///
    /// It fails with [`Capture`](crate::ErrorKind::Capture) on a stream whose capture has ended.
    #[track_caller]
    pub fn fork(&self) -> Result<Self> {
        self.context().scope(|| {
            if let Some(recorder) = self.recorder() {
                return Capture::of(&recorder).fork(&recorder);
            }
            let branch = Self::new_in(self.context(), self.partition(), StreamOptions::new())?;
            branch.follow(self).map(|()| branch)
        })
    }

    /// Holds later work back until the work so far on `other` has run. Neither may be capturing.
    pub(crate) fn follow(&self, other: &Self) -> Result<()> {
        let queue = other.queue().lock();
        queue.follow_thread()?;
        let (fence, blocker) = (queue.record_fence()?, queue.blocker.clone());
        drop(queue);
        self.context().scope(|| self.wait_event(fence.as_raw(), blocker.as_ref()))
    }

    /// Waits for a live event, and so is behind whatever that is behind.
    fn wait_event(&self, event: CUevent, blocker: Option<&Arc<dyn Blocker>>) -> Result<()> {
        self.queue().retry(|queue| {
            let hook = blocker.and(FLAG_HOOK.get());
            if hook.is_some() {
                queue.close_segment()?;
            }
            // SAFETY: both handles are live.
            unsafe { driver!(cuStreamWaitEvent(queue.raw(), event, 0))? };
            hook.map_or(Ok(()), |hook| hook(queue, &Request::default(), blocker).map(drop))
        })
    }
}

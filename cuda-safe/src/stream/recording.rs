//! Which streams record in place of running their work, and what a capturing thread may do on the
//! others.
#![allow(unsafe_code)]

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::mem;
use std::sync::Arc;

use cuda_sys::driver::CUstream;

use super::queue::QueueHandle;
use super::{LockedQueue, Queue, Stream, StreamOptions};
use crate::context::{Context, RawContext};
use crate::error::{Error, ErrorKind, Result};
use crate::raw::{Handle, Ownership, check_not_forked, checked_lock, driver};

/// The capture that a recording stream belongs to, which the tracker describes.
pub(crate) trait Recording: Any + Send + Sync {
    /// Has the driver start capturing, if that has been put off.
    fn begin(&self);
}

/// What this thread may queue on a stream that is not recording.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LiveWork {
    /// Anything, since it is not capturing.
    Allowed,
    /// Nothing, since every replay would lack that work.
    Refused,
    /// A copy from or to the host, unless its memory shows that it belongs in the graph.
    Transfer,
}

/// One capture that this thread is inside.
#[derive(Clone)]
pub(crate) struct CaptureFrame {
    /// The stream that records.
    pub(crate) origin: Stream,
    /// The ordinary stream whose work on this thread goes to `origin`.
    pub(crate) captured: Option<Arc<Queue>>,
}

thread_local! {
    static LIVE_WORK: Cell<LiveWork> = const { Cell::new(LiveWork::Allowed) };
    /// Outermost first. It is empty, and is left alone, while live work is allowed.
    static FRAMES: RefCell<Vec<CaptureFrame>> = const { RefCell::new(Vec::new()) };
}

#[inline]
pub(crate) fn live_work() -> LiveWork {
    LIVE_WORK.get()
}

/// The captures that this thread is inside.
pub(crate) fn capture_frames() -> Vec<CaptureFrame> {
    if live_work() == LiveWork::Allowed { Vec::new() } else { FRAMES.with_borrow(Vec::clone) }
}

/// Runs `f` with this thread's state changed, and restores that even after a panic.
fn with_state<R>(rule: LiveWork, frames: Option<Vec<CaptureFrame>>, f: impl FnOnce() -> R) -> R {
    struct Restore(LiveWork, Option<Vec<CaptureFrame>>);
    impl Drop for Restore {
        fn drop(&mut self) {
            LIVE_WORK.set(self.0);
            drop(self.1.take().map(|frames| FRAMES.replace(frames)));
        }
    }
    let _restore = Restore(LIVE_WORK.replace(rule), frames.map(|frames| FRAMES.replace(frames)));
    f()
}

/// Runs `f` inside one more capture.
pub(crate) fn inside_capture<R>(frame: CaptureFrame, f: impl FnOnce() -> R) -> R {
    let mut frames = capture_frames();
    frames.push(frame);
    with_state(LiveWork::Refused, Some(frames), f)
}

/// Runs `f`, whose work only serves a copy from or to the host, or the making of a buffer.
#[inline]
pub(crate) fn as_transfer<R>(f: impl FnOnce() -> R) -> R {
    if live_work() == LiveWork::Refused { with_state(LiveWork::Transfer, None, f) } else { f() }
}

/// Runs `f` as if this thread were not capturing, for work that must run now and only once.
///
/// Inside a [capture](Stream::capture), work on a stream that is not being recorded is an error,
/// since no replay would have it. Here it runs at once, also on the stream that is being captured.
/// It sees memory as it is now, without the effects of what has been recorded. The stream that the
/// capture's closure was given still records.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// let stream = cuda_safe::Context::primary(0)?.new_stream()?;
/// let (mut table, mut y) = (stream.zeros::<f32>(2)?, stream.zeros::<f32>(2)?);
/// let (graph, ()) = stream.capture(|_| {
///     cuda_safe::outside_capture(|| stream.fill(&mut table, 3.0))?;
///     cuda_kernels::axpy(&stream, 1.0, &table, &mut y)
/// })?;
/// assert_eq!([stream.download(&table)?, stream.download(&y)?], [[3.0; 2], [0.0; 2]]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
pub fn outside_capture<R>(f: impl FnOnce() -> R) -> R {
    match live_work() {
        LiveWork::Allowed => f(),
        _ => with_state(LiveWork::Allowed, Some(Vec::new()), f),
    }
}

impl Stream {
    /// Returns whether the work that this thread queues here is recorded in a [capture](Self::capture).
    #[doc(alias("cuStreamIsCapturing", "cudaStreamIsCapturing", "hipStreamIsCapturing"))]
    #[inline]
    pub fn is_capturing(&self) -> bool {
        self.recorder().is_some()
    }

    /// The recording stream that this thread's work goes to: this one, or its stand-in.
    #[inline]
    pub(crate) fn recorder(&self) -> Option<Self> {
        if self.0.recording.is_some() {
            return Some(self.clone());
        }
        if live_work() == LiveWork::Allowed {
            return None;
        }
        FRAMES.with_borrow(|frames| {
            let is_this = |queue: &Arc<Queue>| Arc::ptr_eq(queue, self.queue());
            let frame = frames.iter().find(|frame| frame.captured.as_ref().is_some_and(is_this));
            frame.map(|frame| frame.origin.clone())
        })
    }

    /// The capture that a recording stream belongs to.
    pub(crate) fn recording(&self) -> Option<&Arc<dyn Recording>> {
        self.0.recording.as_ref()
    }

    /// The handle of a recording stream. Unlike `as_raw`, this does not make the driver start capturing.
    pub(crate) fn recording_handle(&self) -> CUstream {
        self.0.raw.0
    }

    /// Whether it is a recording stream with no clone, and no branch of its capture is left.
    pub(crate) fn is_sole_recorder(&self) -> bool {
        Arc::strong_count(&self.0) == 1 && self.recording().map(Arc::strong_count) == Some(1)
    }

    /// Fails if this stream is capturing, and in a forked child. `what` names the operation.
    #[inline]
    #[track_caller]
    pub(crate) fn check_live(&self, what: &str) -> Result<()> {
        if self.is_capturing() {
            return Err(Error::refused(
                ErrorKind::Capture,
                format!("{what} cannot be captured; do it before or after the capture"),
            ));
        }
        check_not_forked()
    }
}

impl Context {
    /// Lends out a raw stream that has no work, for a capture. Streams are reused, since the driver
    /// sometimes waits for the whole device when it makes one.
    pub(crate) fn take_spare_stream(&self) -> Result<(CUstream, Ownership)> {
        struct GiveBack(Handle<CUstream>, Arc<RawContext>);
        impl Drop for GiveBack {
            fn drop(&mut self) {
                _ = checked_lock(&self.1.spare_streams).map(|mut spare| spare.push(self.0));
            }
        }
        let spare = checked_lock(&self.raw().spare_streams)?.pop();
        let raw = spare.map_or_else(|| self.create_stream(StreamOptions::new()), |s| Ok(s.0))?;
        Ok((raw, Ownership::borrowed(GiveBack(Handle(raw), Arc::clone(self.raw())))))
    }
}

impl LockedQueue<'_> {
    /// Sends later work to `raw`, after the work so far. Returns the handle that was in use, of
    /// which threads that are waiting for the stream hold clones.
    ///
    /// # Safety
    ///
    /// `raw` must be a stream of the same context that stays live while it is in use.
    pub(crate) unsafe fn switch_handle(&mut self, raw: CUstream) -> Result<Arc<QueueHandle>> {
        let earlier = self.record_fence()?;
        // SAFETY: the caller's promise, and the event is live.
        unsafe { driver!(cuStreamWaitEvent(raw, earlier.as_raw(), 0))? };
        Ok(mem::replace(&mut self.handle, QueueHandle::new(raw)))
    }
}

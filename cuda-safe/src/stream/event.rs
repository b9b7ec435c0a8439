//! Events.
#![allow(unsafe_code)]

use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fmt, ptr};

use cuda_sys::driver::{
    CU_EVENT_BLOCKING_SYNC, CU_EVENT_DISABLE_TIMING, CU_EVENT_INTERPROCESS, CUevent, cuEventQuery,
};

use super::{Blocker, Recording, StreamState};
use crate::context::Context;
use crate::error::{Error, ErrorKind, Result, ready, report};
use crate::raw::{Handle, Mutex, Ownership, driver, lock, rank};

/// A point in a stream's work, to wait for or to time. A stream [records](crate::Stream::record) it.
///
/// You need no events to order the uses of a buffer. An event that was never recorded counts as done.
/// An event that was last recorded inside a capture can be waited for only by the streams of that
/// capture.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// let ctx = cuda_safe::Context::primary(0)?;
/// let (stream, start, end) = (ctx.new_stream()?, ctx.new_event()?, ctx.new_event()?);
/// let mut x = stream.zeros::<f32>(256)?;
/// stream.record(&start)?;
/// stream.fill(&mut x, 1.0)?;
/// stream.record(&end)?;
/// println!("the fill took {:?}", end.elapsed_since(&start)?);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[doc(alias("CUevent", "cudaEvent_t", "cuEventDestroy", "cudaEventDestroy"))]
#[doc(alias = "hipEventDestroy")]
pub struct Event {
    raw: Handle<CUevent>,
    pub(crate) state: Mutex<rank::Event, EventState>,
    ownership: Ownership,
    ctx: Context,
}

/// What is known of an event's latest recording.
#[derive(Clone, Default)]
pub(crate) struct EventState {
    /// The capture that it was in, and the event that stands in for it there. A capture never gets
    /// the real handle, through which it could draw in other streams.
    pub(crate) captured: Option<(Weak<dyn Recording>, Handle<CUevent>)>,
    /// The waits on flags that it is behind.
    pub(crate) blocker: Option<Arc<dyn Blocker>>,
    /// The stream that it was on.
    pub(crate) stream: Weak<StreamState>,
    /// Later recordings on that stream have larger numbers.
    pub(crate) number: u64,
}

/// How to make an [`Event`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EventOptions {
    timing: bool,
    sleeping: bool,
    shareable: bool,
}

impl EventOptions {
    /// Returns the defaults: the event can be timed, and a wait for it does not sleep.
    pub fn new() -> Self {
        Self { timing: true, sleeping: false, shareable: false }
    }

    /// Sets whether it takes a timestamp. Without one it is cheaper to record and to wait for.
    #[must_use]
    pub fn timing(self, timing: bool) -> Self {
        Self { timing, ..self }
    }

    /// Sets whether [`Event::synchronize`] sleeps. That frees a core, and wakes later than spinning.
    #[doc(alias("CU_EVENT_BLOCKING_SYNC", "cudaEventBlockingSync"))]
    #[must_use]
    pub fn sleeping(self, sleeping: bool) -> Self {
        Self { sleeping, ..self }
    }

    /// Sets whether it can be [exported](Event::export) to another process. If so it has no timing.
    #[doc(alias("CU_EVENT_INTERPROCESS", "cudaEventInterprocess"))]
    #[must_use]
    pub fn shareable(self, shareable: bool) -> Self {
        Self { shareable, ..self }
    }
}

impl Default for EventOptions {
    fn default() -> Self {
        Self::new()
    }
}

impl Context {
    /// Creates an event that can be timed.
    ///
    /// # Errors
    ///
    /// It fails only as [any call can](crate::Error#failures-that-every-call-shares).
    #[doc(alias("cuEventCreate", "cudaEventCreate", "hipEventCreate"))]
    #[track_caller]
    pub fn new_event(&self) -> Result<Event> {
        self.new_event_with(EventOptions::new())
    }

    /// Creates an event with flags.
    ///
    /// # Errors
    ///
    /// It fails only as [any call can](crate::Error#failures-that-every-call-shares).
    #[doc(alias("cudaEventCreateWithFlags", "hipEventCreateWithFlags"))]
    #[track_caller]
    pub fn new_event_with(&self, options: EventOptions) -> Result<Event> {
        let untimed =
            if options.timing && !options.shareable { 0 } else { CU_EVENT_DISABLE_TIMING.0 };
        let shareable = if options.shareable { CU_EVENT_INTERPROCESS.0 } else { 0 };
        let sleeping = if options.sleeping { CU_EVENT_BLOCKING_SYNC.0 } else { 0 };
        self.scope(|| {
            let mut raw = ptr::null_mut();
            // SAFETY: `raw` is a valid output.
            unsafe { driver!(cuEventCreate(&mut raw, (untimed | sleeping | shareable) as _))? };
            Event::wrap(self, raw, Ownership::owned())
        })
    }
}

impl Event {
    #[track_caller]
    fn wrap(ctx: &Context, raw: CUevent, ownership: Ownership) -> Result<Self> {
        if raw.is_null() {
            return Err(Error::invalid("the event handle is null"));
        }
        Ok(Self { raw: Handle(raw), state: Mutex::default(), ownership, ctx: ctx.clone() })
    }

    /// Returns the context that it belongs to.
    pub fn context(&self) -> &Context {
        &self.ctx
    }

    /// Calls `ask` with the context current, and fails if the event's work has no valid results.
    #[track_caller]
    fn observe<R>(&self, ask: impl FnOnce() -> Result<R>) -> Result<R> {
        self.ctx.scope(|| {
            let EventState { captured: None, blocker, .. } = lock(&self.state).clone() else {
                let text = "the event was last recorded inside a capture, so the host cannot wait for \
                            it or query it; record it again outside the capture";
                return Err(Error::refused(ErrorKind::Capture, text));
            };
            let answer = ask()?;
            blocker.map_or(Ok(()), |blocker| blocker.check())?;
            self.ctx.check_poison().map(|()| answer)
        })
    }

    /// Returns whether the work before the event's last recording has run. It does not wait.
    ///
    /// # Errors
    ///
    /// It fails as [`synchronize`](Self::synchronize) does.
    #[doc(alias("cuEventQuery", "cudaEventQuery", "hipEventQuery"))]
    #[track_caller]
    pub fn is_done(&self) -> Result<bool> {
        // SAFETY: `self` keeps the handle live.
        self.observe(|| ready(unsafe { cuEventQuery(self.as_raw()) }, "cuEventQuery"))
    }

    /// Waits until the work before the event's last recording has run.
    ///
    /// # Errors
    ///
    /// It fails with [`Capture`](crate::ErrorKind::Capture) if the event was last recorded inside a
    /// capture. It also reports a [failure of the work](crate::Error#failures-of-queued-work).
    #[doc(alias("cuEventSynchronize", "cudaEventSynchronize", "hipEventSynchronize"))]
    #[track_caller]
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: `self` keeps the handle live.
        self.observe(|| unsafe { driver!(cuEventSynchronize(self.as_raw())) })
    }

    /// Waits for both events, and returns the GPU's time from `start` to this one, to about half a
    /// microsecond.
    ///
    /// # Errors
    ///
    /// It fails as [`synchronize`](Self::synchronize) does, with the driver's error if either event has
    /// no timing or was never recorded, and with [`InvalidArgument`](crate::ErrorKind::InvalidArgument)
    /// if `start` came later.
    #[doc(alias("cuEventElapsedTime", "cudaEventElapsedTime", "hipEventElapsedTime"))]
    #[track_caller]
    pub fn elapsed_since(&self, start: &Event) -> Result<Duration> {
        start.synchronize()?;
        self.synchronize()?;
        self.ctx.scope(|| {
            let mut millis = 0.0;
            // SAFETY: both handles are live and the output valid.
            unsafe { driver!(cuEventElapsedTime(&mut millis, start.as_raw(), self.as_raw()))? };
            Duration::try_from_secs_f64(f64::from(millis) / 1e3).map_err(|_| {
                Error::invalid(
                    "the start event came after the end event; call `end.elapsed_since(&start)`",
                )
            })
        })
    }

    /// Returns the handle, for the driver and the runtime alike. It is valid while this event lives.
    pub fn as_raw(&self) -> CUevent {
        self.raw.0
    }

    /// Gives up ownership. The handle does not keep its context alive.
    ///
    /// # Errors
    ///
    /// It never fails. It returns a `Result` to match the other types' `into_raw`.
    pub fn into_raw(self) -> Result<CUevent> {
        self.ownership.disown();
        Ok(self.as_raw())
    }

    /// Takes ownership of an event.
    ///
    /// # Errors
    ///
    /// It fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `raw` is null.
    ///
    /// # Safety
    ///
    /// `raw` must be a live event of `ctx` that nobody else will destroy.
    #[track_caller]
    pub unsafe fn from_raw(ctx: &Context, raw: CUevent) -> Result<Self> {
        Self::wrap(ctx, raw, Ownership::owned())
    }

    /// Uses an event that something else owns, and holds `owner` for as long as it is needed.
    ///
    /// # Errors
    ///
    /// It fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `raw` is null, and then
    /// drops `owner`.
    ///
    /// # Safety
    ///
    /// `raw` must be an event of `ctx` that stays live until `owner` is dropped.
    #[track_caller]
    pub unsafe fn borrow_raw(
        ctx: &Context,
        raw: CUevent,
        owner: impl Send + Sync + 'static,
    ) -> Result<Self> {
        Self::wrap(ctx, raw, Ownership::borrowed(owner))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if self.ownership.is_owned() {
            // SAFETY: we own it, and the driver keeps a pending event until it completes.
            report(self.ctx.scope(|| unsafe { driver!(cuEventDestroy(self.as_raw())) }));
        }
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Event").field(&self.as_raw()).finish()
    }
}

//! Streams. What they can do is added by the file of each resource.
#![allow(unsafe_code)]

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, RwLock};
use std::{fmt, ptr};

use cuda_sys::driver::{
    CU_STREAM_LEGACY, CU_STREAM_NON_BLOCKING, CU_STREAM_PER_THREAD, CUstream, cuStreamQuery,
};

use crate::callback::{Line, Sides, Ticket};
use crate::check::{driver, ready};
use crate::drop_hook::report;
use crate::order::{Capture, Legs, Turnstile};
use crate::ownership::{Handle, Ownership};
use crate::staging::Ring;
use crate::{Context, Error, Result};

/// A queue of work that the GPU runs in order. A clone is the same stream.
///
/// Calls return once their work is queued, unless they say otherwise. Dropping a stream does not
/// wait, and its work still runs, unless it is the last holder of its [`Context`].
#[doc(alias("CUstream", "cudaStream_t", "cuStreamDestroy", "cudaStreamDestroy"))]
#[doc(alias = "hipStreamDestroy")]
#[derive(Clone)]
pub struct Stream(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    raw: Handle<CUstream>,
    /// Unlike the handle, never used again for another stream.
    pub(crate) number: u64,
    /// Shared by each operation that takes an allocation's shortcut.
    pub(crate) gate: RwLock<()>,
    pub(crate) legs: Legs,
    pub(crate) turnstile: Arc<Turnstile>,
    /// A stream is made for a capture, and never serves anything else.
    pub(crate) capture: Option<Arc<Capture>>,
    pub(crate) line: OnceLock<Arc<Line>>,
    pub(crate) sides: Sides,
    /// How many of the user's events have been recorded here.
    pub(crate) recordings: AtomicU64,
    pub(crate) ring: Ring,
    ownership: Ownership,
    ctx: Context,
}

/// How to make a [`Stream`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StreamOptions {
    priority: i32,
    blocking: bool,
}

impl StreamOptions {
    /// Priority 0, and no ordering against the default stream.
    pub fn new() -> Self {
        Self::default()
    }

    /// Kernels with lower numbers are started first where the GPU can choose; copies ignore it.
    /// The driver clamps it to [`Context::stream_priorities`].
    #[must_use]
    pub fn priority(self, priority: i32) -> Self {
        Self { priority, ..self }
    }

    /// Whether the stream and the [default stream](Context::default_stream) wait for each other.
    #[must_use]
    pub fn blocking(self, blocking: bool) -> Self {
        Self { blocking, ..self }
    }
}

impl Context {
    /// Creates a stream that runs independently of all others, the default stream included.
    ///
    /// Whenever the number of live streams has grown by some forty, the driver waits for the device.
    #[doc(alias("cuStreamCreate", "cudaStreamCreate", "hipStreamCreate"))]
    #[track_caller]
    pub fn new_stream(&self) -> Result<Stream> {
        self.new_stream_with(StreamOptions::new())
    }

    /// Creates a stream with a priority or flags.
    #[doc(alias("cuStreamCreateWithPriority", "cudaStreamCreateWithPriority"))]
    #[doc(alias("cudaStreamCreateWithFlags", "hipStreamCreateWithPriority"))]
    #[track_caller]
    pub fn new_stream_with(&self, options: StreamOptions) -> Result<Stream> {
        self.create_stream(options, None)
    }

    #[track_caller]
    pub(crate) fn create_stream(
        &self,
        options: StreamOptions,
        capture: Option<Arc<Capture>>,
    ) -> Result<Stream> {
        let flags = if options.blocking { 0 } else { CU_STREAM_NON_BLOCKING.0 as _ };
        self.scope(|| {
            let mut raw = ptr::null_mut();
            // SAFETY: `raw` is a valid output.
            unsafe { driver!(cuStreamCreateWithPriority(&mut raw, flags, options.priority))? };
            Ok(Stream::wrap(self, raw, Ownership::owned(), capture))
        })
    }

    /// Stream 0, which C code uses when it names none.
    #[doc(alias("CU_STREAM_LEGACY", "cudaStreamLegacy"))]
    pub fn default_stream(&self) -> Stream {
        let new = || Stream::wrap(self, CU_STREAM_LEGACY, Ownership::borrowed(()), None);
        // Its callbacks and its waits on flags must be known through every handle.
        let Ok(mut known) = crate::fork::checked_lock(&self.0.default_stream) else { return new() };
        let stream = known.upgrade().map_or_else(new, Stream);
        *known = Arc::downgrade(&stream.0);
        stream
    }

    /// The priorities that differ from each other, from the most urgent to the least.
    #[doc(alias("cuCtxGetStreamPriorityRange", "hipDeviceGetStreamPriorityRange"))]
    #[track_caller]
    pub fn stream_priorities(&self) -> Result<RangeInclusive<i32>> {
        let (mut least, mut greatest) = (0, 0);
        // SAFETY: both outputs are valid.
        self.scope(|| unsafe { driver!(cuCtxGetStreamPriorityRange(&mut least, &mut greatest)) })?;
        Ok(greatest..=least)
    }
}

impl Stream {
    fn wrap(
        ctx: &Context,
        raw: CUstream,
        ownership: Ownership,
        capture: Option<Arc<Capture>>,
    ) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        ctx.0.live_streams.fetch_add(1, Ordering::Relaxed);
        Self(Arc::new(Shared {
            raw: Handle(raw),
            number: MADE.fetch_add(1, Ordering::Relaxed),
            gate: RwLock::new(()),
            legs: Legs::default(),
            turnstile: Arc::new(Turnstile::new()),
            capture,
            line: OnceLock::new(),
            sides: Sides::default(),
            recordings: AtomicU64::new(0),
            ring: Ring::default(),
            ownership,
            ctx: ctx.clone(),
        }))
    }

    /// The context that it belongs to.
    #[inline]
    pub fn context(&self) -> &Context {
        &self.0.ctx
    }

    /// Waits until all the work queued so far has run, callbacks too, and reports a failure of it.
    #[doc(alias("cuStreamSynchronize", "cudaStreamSynchronize", "hipStreamSynchronize"))]
    #[track_caller]
    pub fn synchronize(&self) -> Result<()> {
        let callbacks = self.ticket();
        self.wait_for_gpu()?;
        callbacks.into_iter().for_each(Ticket::wait);
        self.context().check_alarms()
    }

    /// As [`synchronize`](Self::synchronize), but not for callbacks.
    #[track_caller]
    pub(crate) fn wait_for_gpu(&self) -> Result<()> {
        self.check_live("a wait")?;
        // SAFETY: `self` keeps the handle live.
        self.context().scope(|| unsafe { driver!(cuStreamSynchronize(self.as_raw())) })
    }

    /// Whether all the work queued so far has run, callbacks too. It does not wait.
    #[doc(alias("cuStreamQuery", "cudaStreamQuery", "hipStreamQuery"))]
    #[track_caller]
    pub fn is_done(&self) -> Result<bool> {
        let done = self.gpu_is_done()? && self.ticket().is_none_or(|callbacks| callbacks.is_done());
        self.context().check_alarms().map(|()| done)
    }

    #[track_caller]
    pub(crate) fn gpu_is_done(&self) -> Result<bool> {
        self.check_live("a query")?;
        // SAFETY: `self` keeps the handle live.
        self.context().scope(|| ready(unsafe { cuStreamQuery(self.as_raw()) }, "cuStreamQuery"))
    }

    /// Makes a call that queues something here. Those inside [`submit`](Self::submit) need not.
    pub(crate) fn queueing<R>(&self, call: impl FnOnce() -> R) -> R {
        self.0.turnstile.pass(call)
    }

    /// Its priority, after clamping.
    #[doc(alias("cuStreamGetPriority", "cudaStreamGetPriority", "hipStreamGetPriority"))]
    #[track_caller]
    pub fn priority(&self) -> Result<i32> {
        let mut value = 0;
        let raw = self.as_raw();
        // SAFETY: the handle is live and the output valid.
        self.context().scope(|| unsafe { driver!(cuStreamGetPriority(raw, &mut value)) })?;
        Ok(value)
    }

    /// Whether it and the default stream wait for each other.
    #[doc(alias("cuStreamGetFlags", "cudaStreamGetFlags", "hipStreamGetFlags"))]
    #[track_caller]
    pub fn is_blocking(&self) -> Result<bool> {
        let mut flags = 0;
        // SAFETY: the handle is live and the output valid.
        self.context().scope(|| unsafe { driver!(cuStreamGetFlags(self.as_raw(), &mut flags)) })?;
        Ok(u64::from(flags) & CU_STREAM_NON_BLOCKING.0 as u64 == 0)
    }

    /// The handle, for the driver and the runtime alike. It is valid while this stream lives.
    #[inline]
    pub fn as_raw(&self) -> CUstream {
        self.0.raw.0
    }

    /// Gives up ownership. The handle does not keep its context alive.
    ///
    /// Memory and modules remember the streams that used them. Do not destroy the handle while
    /// any of those, or a clone of this stream, is alive.
    #[track_caller]
    pub fn into_raw(self) -> Result<CUstream> {
        self.check_live("giving up a stream")?;
        self.0.ownership.disown();
        Ok(self.as_raw())
    }

    /// Takes ownership of a stream. The per-thread default stream is refused.
    ///
    /// # Safety
    ///
    /// `raw` must be a live stream of `ctx` that nobody else will destroy, and must not be
    /// capturing while this crate uses it.
    #[track_caller]
    pub unsafe fn from_raw(ctx: &Context, raw: CUstream) -> Result<Self> {
        Self::adopt(ctx, raw, Ownership::owned())
    }

    /// Uses a stream that something else owns, and holds `owner` for as long as it is needed.
    /// Null means the default stream. The per-thread default stream is refused.
    ///
    /// # Safety
    ///
    /// `raw` must be a stream of `ctx` that stays live until `owner` is dropped, and must not be
    /// capturing while this crate uses it.
    #[track_caller]
    pub unsafe fn borrow_raw(
        ctx: &Context,
        raw: CUstream,
        owner: impl Send + Sync + 'static,
    ) -> Result<Self> {
        Self::adopt(ctx, raw, Ownership::borrowed(owner))
    }

    #[track_caller]
    fn adopt(ctx: &Context, raw: CUstream, ownership: Ownership) -> Result<Self> {
        if raw == CU_STREAM_PER_THREAD {
            return Err(Error::invalid(
                "the per-thread default stream is another stream on each thread, so it cannot be tracked",
            ));
        }
        if raw.addr() == usize::MAX {
            return Err(Error::invalid("the stream is -1, which in DLPack means none"));
        }
        if raw.is_null() || raw == CU_STREAM_LEGACY {
            ownership.disown();
            return Ok(Self::wrap(ctx, CU_STREAM_LEGACY, ownership, None));
        }
        Ok(Self::wrap(ctx, raw, ownership, None))
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.ctx.0.live_streams.fetch_sub(1, Ordering::Relaxed);
        report(self.ctx.scope(|| {
            report(self.ring.retire(&self.ctx));
            if self.ownership.is_owned() {
                // SAFETY: this was the last user, and the driver lets queued work finish.
                unsafe { driver!(cuStreamDestroy(self.raw.0))? };
            }
            Ok(())
        }));
    }
}

impl PartialEq for Stream {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || (self.0.raw == other.0.raw && self.0.ctx == other.0.ctx)
    }
}

impl Eq for Stream {}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Stream").field(&self.as_raw()).finish()
    }
}

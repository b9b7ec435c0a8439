//! Streams and events. Each higher module adds its own methods to [`Stream`].
#![allow(unsafe_code)]

mod event;
mod green;
mod per_thread;
mod queue;
mod recording;
mod timeout;

use std::any::Any;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::panic::Location;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock, Weak};
use std::{fmt, mem, ptr};

use cuda_sys::driver::{
    CU_STREAM_LEGACY, CU_STREAM_NON_BLOCKING, CU_STREAM_PER_THREAD, CUstream, cuStreamQuery,
};

pub(crate) use self::event::EventState;
pub use self::event::{Event, EventOptions};
pub(crate) use self::green::GreenContext;
pub(crate) use self::queue::{Blocker, Lifetime, LockedQueue, Queue, Segment};
pub use self::recording::outside_capture;
pub(crate) use self::recording::{
    CaptureFrame, LiveWork, Recording, as_transfer, capture_frames, inside_capture, live_work,
};
use crate::context::{Context, Fence, HostJobs, Watermark};
use crate::error::{Error, Result, ready, report};
use crate::raw::{
    Handle, Mutex, Ownership, Slots, checked_lock, driver, is_forked_child, lock, rank,
};

/// The waits that a context's default stream was behind when its last wrapper was dropped. The next
/// wrapper is the same stream, and must know of them.
static DEFAULT_BLOCKERS: Mutex<rank::List, BTreeMap<usize, Arc<dyn Blocker>>> =
    Mutex::new(BTreeMap::new());

/// The state of every stream, by the handles of its context and of itself.
static STREAMS: Mutex<rank::List, BTreeMap<[usize; 2], Weak<StreamState>>> =
    Mutex::new(BTreeMap::new());

/// A queue of work that the GPU runs in order. A clone is the same stream.
///
/// Calls return once their work is queued, unless they say otherwise. Dropping a stream does not
/// wait, and its work still runs, unless it is the last holder of its [`Context`].
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// let ctx = cuda_safe::Context::primary(0)?;
/// let (first, second) = (ctx.new_stream()?, ctx.new_stream()?);
/// let x = first.upload(&[1, 2, 3])?;
/// let mut y = second.zeros::<i32>(3)?;
/// second.copy(&x, &mut y)?; // The GPU runs this after the upload, with no event in your code.
/// assert_eq!(second.download(&y)?, [1, 2, 3]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[doc(alias("CUstream", "cudaStream_t", "cuStreamDestroy", "cudaStreamDestroy"))]
#[doc(alias = "hipStreamDestroy")]
#[derive(Clone)]
pub struct Stream(Arc<Wrapper>);

/// One claim on a raw stream. Several may borrow the same handle.
struct Wrapper {
    raw: Handle<CUstream>,
    queue: Arc<Queue>,
    /// Present if the stream was made for a capture, and so never runs anything.
    recording: Option<Arc<dyn Recording>>,
    /// Taken by the destructor, since it must go before the handle does.
    state: Option<Arc<StreamState>>,
    ownership: Ownership,
    ctx: Context,
}

/// What the wrappers of one raw stream share, for as long as any of them lives.
pub(crate) struct StreamState {
    /// Its place in [`STREAMS`].
    key: [usize; 2],
    queue: Arc<Queue>,
    host_jobs: OnceLock<Arc<HostJobs>>,
    slots: Slots<6>,
}

/// How to make a [`Stream`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StreamOptions {
    priority: i32,
    blocking: bool,
}

impl StreamOptions {
    /// Returns the defaults: priority 0, and no ordering against the default stream.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the priority. Kernels with lower numbers start first where the GPU can choose; copies
    /// ignore it. The driver clamps it to [`Context::stream_priorities`].
    #[must_use]
    pub fn priority(self, priority: i32) -> Self {
        Self { priority, ..self }
    }

    /// Sets whether the stream and the [default stream](Context::default_stream) wait for each other.
    #[must_use]
    pub fn blocking(self, blocking: bool) -> Self {
        Self { blocking, ..self }
    }

    /// Creates a raw stream in the current context.
    fn create(self) -> Result<CUstream> {
        let flags = if self.blocking { 0 } else { CU_STREAM_NON_BLOCKING.0 as _ };
        let mut raw = ptr::null_mut();
        // SAFETY: `raw` is a valid output.
        unsafe { driver!(cuStreamCreateWithPriority(&mut raw, flags, self.priority)) }.map(|()| raw)
    }
}

impl Context {
    /// Creates a stream that runs independently of all others, the default stream included.
    ///
    /// Whenever the number of live streams has grown by some forty, the driver waits for the device.
    ///
    /// # Errors
    ///
    /// It fails only as [any call can](crate::Error#failures-that-every-call-shares).
    #[doc(alias("cuStreamCreate", "cudaStreamCreate", "hipStreamCreate"))]
    #[track_caller]
    pub fn new_stream(&self) -> Result<Stream> {
        self.new_stream_with(StreamOptions::new())
    }

    /// Creates a stream with a priority or flags.
    ///
    /// # Errors
    ///
    /// It fails only as [any call can](crate::Error#failures-that-every-call-shares). A priority out of
    /// range is clamped, and is not an error.
    #[doc(alias("cuStreamCreateWithPriority", "cudaStreamCreateWithPriority"))]
    #[doc(alias("cudaStreamCreateWithFlags", "hipStreamCreateWithPriority"))]
    #[track_caller]
    pub fn new_stream_with(&self, options: StreamOptions) -> Result<Stream> {
        Ok(Stream::wrap(self, self.create_stream(options)?, Ownership::owned()))
    }

    #[track_caller]
    fn create_stream(&self, options: StreamOptions) -> Result<CUstream> {
        self.scope(|| options.create())
    }

    /// Returns the legacy default stream, stream 0, which C code uses when it names none.
    #[doc(alias("CU_STREAM_LEGACY", "cudaStreamLegacy"))]
    pub fn default_stream(&self) -> Stream {
        Stream::wrap(self, CU_STREAM_LEGACY, Ownership::borrowed(()))
    }

    /// Returns the range of stream priorities, from the most urgent to the least.
    ///
    /// # Errors
    ///
    /// It fails only as [any call can](crate::Error#failures-that-every-call-shares).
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
    /// Wraps `raw`, and shares the state of any other wrapper that it has.
    fn wrap(ctx: &Context, raw: CUstream, ownership: Ownership) -> Self {
        let (key, fresh) = ([ctx.as_raw().addr(), raw.expose_provenance()], Queue::new(ctx, raw));
        let mut state = None;
        if !is_forked_child() {
            // It is opened first, since another thread may use it as soon as it is listed.
            let mut queue = fresh.lock();
            if raw == CU_STREAM_LEGACY {
                let earlier = lock(&DEFAULT_BLOCKERS).get(&key[0]).cloned();
                queue.blocker = earlier.filter(|blocker| blocker.is_pending());
            }
            queue.open_segment();
            drop(queue);
            ctx.raw().live_streams.fetch_add(1, Ordering::Relaxed);
            let (queue, (host_jobs, slots)) = (Arc::clone(&fresh), Default::default());
            let (new, mut all) =
                (Arc::new(StreamState { key, queue, host_jobs, slots }), lock(&STREAMS));
            let known = all.entry(key).or_default();
            let shared = known.upgrade().unwrap_or_else(|| Arc::clone(&new));
            *known = Arc::downgrade(state.insert(shared));
            drop(all);
        }
        let queue = state.as_ref().map_or(fresh, |state| Arc::clone(&state.queue));
        let (raw, ctx) = (Handle(raw), ctx.clone());
        Self(Arc::new(Wrapper { raw, queue, recording: None, state, ownership, ctx }))
    }

    /// Wraps `raw` as one of the streams of a capture.
    pub(crate) fn wrap_recording(
        ctx: &Context,
        (raw, ownership): (CUstream, Ownership),
        recording: Arc<dyn Recording>,
    ) -> Self {
        let (queue, recording) = (Queue::new(ctx, raw), Some(recording));
        let (raw, ctx) = (Handle(raw), ctx.clone());
        Self(Arc::new(Wrapper { raw, queue, recording, state: None, ownership, ctx }))
    }

    #[inline]
    pub(crate) fn queue(&self) -> &Arc<Queue> {
        &self.0.queue
    }

    /// The state of a stream that has passed [`check_live`](Self::check_live).
    #[inline]
    pub(crate) fn state(&self) -> &Arc<StreamState> {
        self.0.state.as_ref().expect("only a recording stream has no state")
    }

    /// Returns the state that a higher module keeps in this stream. That is dropped with the
    /// context current, while the stream still takes work.
    #[inline]
    pub(crate) fn slot<T: Any + Default + Send + Sync>(&self) -> &T {
        self.state().slot()
    }

    /// The count of its callbacks, which [`synchronize`](Self::synchronize) waits for.
    pub(crate) fn host_jobs(&self) -> &Arc<HostJobs> {
        self.state().host_jobs.get_or_init(|| self.context().new_host_jobs())
    }

    fn watermark(&self) -> Option<Watermark> {
        self.0.state.as_ref()?.host_jobs.get()?.watermark()
    }

    /// Returns the context that it belongs to.
    #[inline]
    pub fn context(&self) -> &Context {
        &self.0.ctx
    }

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

    /// Returns whether all the work queued so far has run, callbacks too. It does not wait.
    ///
    /// # Errors
    ///
    /// It fails as [`synchronize`](Self::synchronize) does.
    #[doc(alias("cuStreamQuery", "cudaStreamQuery", "hipStreamQuery"))]
    #[track_caller]
    pub fn is_done(&self) -> Result<bool> {
        // SAFETY: the handle is live.
        let query = |raw| ready(unsafe { cuStreamQuery(raw) }, "cuStreamQuery");
        let (done, blocker) = self.observe("a query", query)?;
        self.check_results(blocker)?;
        Ok(done && self.watermark().is_none_or(|callbacks| callbacks.is_done()))
    }

    /// Records a fence after the work so far. The stream must not be capturing.
    pub(crate) fn record_fence(&self) -> Result<Fence> {
        self.queue().lock().record_fence()
    }

    /// Holds later work back until `fence` has passed. The context must be current.
    pub(crate) fn wait_fence(&self, fence: &Fence) -> Result<()> {
        self.queue().lock().wait_fence(fence)
    }

    /// Calls `queue` with the stream locked, for work that uses no tracked memory. The context must
    /// be current, and the stream not capturing.
    #[inline]
    pub(crate) fn submit_untracked<R>(&self, queue: impl FnOnce(CUstream) -> R) -> R {
        let locked = self.queue().lock();
        queue(locked.raw())
    }

    /// Returns its priority, after clamping.
    ///
    /// # Errors
    ///
    /// It fails only as [any call can](crate::Error#failures-that-every-call-shares).
    #[doc(alias("cuStreamGetPriority", "cudaStreamGetPriority", "hipStreamGetPriority"))]
    #[track_caller]
    pub fn priority(&self) -> Result<i32> {
        let mut value = 0;
        // SAFETY: the handle is live and the output valid.
        let ask = |raw| unsafe { driver!(cuStreamGetPriority(raw, &mut value)) };
        self.context().scope(|| self.submit_untracked(ask))?;
        Ok(value)
    }

    /// Returns whether it and the default stream wait for each other.
    ///
    /// # Errors
    ///
    /// It fails only as [any call can](crate::Error#failures-that-every-call-shares).
    #[doc(alias("cuStreamGetFlags", "cudaStreamGetFlags", "hipStreamGetFlags"))]
    #[track_caller]
    pub fn is_blocking(&self) -> Result<bool> {
        // Asking the driver about a capturing handle would spoil the capture. A recording stream
        // waits for nothing, and any other is asked through the handle that takes its live work.
        if self.recording().is_some() {
            return Ok(false);
        }
        let mut flags = 0;
        // SAFETY: the handle is live and the output valid.
        let ask = |raw| unsafe { driver!(cuStreamGetFlags(raw, &mut flags)) };
        self.context().scope(|| self.submit_untracked(ask))?;
        Ok(u64::from(flags) & CU_STREAM_NON_BLOCKING.0 as u64 == 0)
    }

    /// Returns the handle, for the driver and the runtime alike. It is valid while this stream lives.
    ///
    /// While a thread [captures](Self::capture) the stream, raw calls on the handle are recorded,
    /// whichever thread makes them.
    #[inline]
    pub fn as_raw(&self) -> CUstream {
        if let Some(recording) = &self.0.recording {
            recording.begin();
        }
        if self.queue().is_per_thread() { CU_STREAM_PER_THREAD } else { self.0.raw.0 }
    }

    /// Gives up ownership. The handle does not keep its context alive.
    ///
    /// A buffer keeps a clone of the stream that made it. Do not destroy the handle while any clone
    /// is alive.
    ///
    /// # Errors
    ///
    /// It fails with [`Capture`](crate::ErrorKind::Capture) if this thread is capturing the stream.
    #[track_caller]
    pub fn into_raw(self) -> Result<CUstream> {
        self.check_live("giving up a stream")?;
        if !self.queue().is_per_thread() {
            self.0.ownership.disown();
        }
        Ok(self.as_raw())
    }

    /// Takes ownership of a stream.
    ///
    /// # Errors
    ///
    /// It fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `raw` is -1, which
    /// DLPack uses for "no stream".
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
    /// Null means the default stream, and `CU_STREAM_PER_THREAD` the [calling thread's](Context::per_thread_stream).
    ///
    /// # Errors
    ///
    /// It fails as [`from_raw`](Self::from_raw) does, and then drops `owner`.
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
            return ctx.per_thread_stream();
        }
        if raw.addr() == usize::MAX {
            return Err(Error::invalid("the stream is -1, which in DLPack means none"));
        }
        if raw.is_null() || raw == CU_STREAM_LEGACY {
            ownership.disown();
            return Ok(Self::wrap(ctx, CU_STREAM_LEGACY, ownership));
        }
        Ok(Self::wrap(ctx, raw, ownership))
    }
}

impl StreamState {
    /// Calls `f` with the stream's own handle, and with its context current.
    #[cfg(feature = "nvtx")]
    pub(crate) fn with_handle(&self, f: impl FnOnce(CUstream)) -> Result<()> {
        self.queue.ctx.scope(|| {
            f(ptr::with_exposed_provenance_mut(self.key[1]));
            Ok(())
        })
    }

    #[inline]
    pub(crate) fn slot<T: Any + Default + Send + Sync>(&self) -> &T {
        self.slots.get()
    }
}

fn synchronize(live: CUstream) -> Result<()> {
    // SAFETY: each caller keeps the handle live.
    unsafe { driver!(cuStreamSynchronize(live)) }
}

impl Drop for Wrapper {
    fn drop(&mut self) {
        drop(self.state.take());
        if self.ownership.is_owned() {
            // SAFETY: this was the last user, and the driver lets queued work finish.
            report(self.ctx.scope(|| unsafe { driver!(cuStreamDestroy(self.raw.0)) }));
        }
    }
}

impl Drop for StreamState {
    fn drop(&mut self) {
        // They are leaked if the context cannot be entered, as in a forked child.
        let slots = mem::ManuallyDrop::new(mem::take(&mut self.slots));
        report(self.queue.ctx.scope(|| {
            drop(mem::ManuallyDrop::into_inner(slots));
            Ok(())
        }));
        let Ok(mut all) = checked_lock(&STREAMS) else { return };
        let was_last = all.get(&self.key).is_some_and(|known| known.strong_count() == 0);
        if was_last {
            all.remove(&self.key);
        }
        drop(all);
        let blocker = self.queue.lock().blocker.clone().filter(|blocker| blocker.is_pending());
        if was_last && self.key[1] == CU_STREAM_LEGACY.addr() {
            let mut all = lock(&DEFAULT_BLOCKERS);
            all.remove(&self.key[0]);
            all.extend(blocker.map(|blocker| (self.key[0], blocker)));
        }
        self.queue.ctx.live_streams.fetch_sub(1, Ordering::Relaxed);
        self.queue.lock().retire();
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
        f.debug_tuple("Stream").field(&self.0.raw.0).finish()
    }
}

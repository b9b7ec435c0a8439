//! Streams and events. Each higher module adds its own methods to [`Stream`].
#![allow(unsafe_code)]

mod create;
mod event;
mod green;
mod per_thread;
mod queue;
mod recording;
mod timeout;
mod wait;

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock, Weak};
use std::{fmt, mem};

use cuda_sys::driver::{CU_STREAM_LEGACY, CU_STREAM_PER_THREAD, CUstream};

pub use self::create::StreamOptions;
pub(crate) use self::event::EventState;
pub use self::event::{Event, EventOptions};
pub(crate) use self::green::GreenContext;
pub(crate) use self::queue::{Blocker, Lifetime, LockedQueue, Queue, Segment};
pub use self::recording::outside_capture;
pub(crate) use self::recording::{
    CaptureFrame, LiveWork, Recording, as_transfer, capture_frames, inside_capture, live_work,
};
use crate::context::{Context, Fence, HostJobs};
use crate::error::{Error, Result, report};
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

    /// Returns the context that it belongs to.
    #[inline]
    pub fn context(&self) -> &Context {
        &self.0.ctx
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
            f(std::ptr::with_exposed_provenance_mut(self.key[1]));
            Ok(())
        })
    }

    #[inline]
    pub(crate) fn slot<T: Any + Default + Send + Sync>(&self) -> &T {
        self.slots.get()
    }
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

//! Contexts, and which one is current.
#![allow(unsafe_code)]

mod captures;
mod fence;
mod handle;
mod host_jobs;
mod limit;
mod peers;
mod poison;
mod printf;
pub mod runtime;

pub(crate) use self::captures::{Activity, CAPTURE_PATIENCE};
pub(crate) use self::fence::{Fence, create_event};
pub(crate) use self::handle::RawContext;
pub(crate) use self::host_jobs::{HostJobs, Watermark};
pub(crate) use self::peers::PeerAccess;
pub(crate) use self::poison::{Poison, Reach};
use std::any::Any;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::{fmt, mem, ptr};

use cuda_sys::driver::CUcontext;

use self::handle::pop;
use self::peers::Peers;
use self::poison::Poisons;
use crate::device::{Attribute, Device};
use crate::error::{Error, Result, report};
use crate::raw::{Handle, Mutex, Ownership, Slots, compat, driver, lock, rank};

/// The contexts in use that are not primary.
#[cfg(feature = "cupti")]
static OTHERS: Mutex<rank::List, Vec<Weak<ContextState>>> = Mutex::new(Vec::new());

/// The primary contexts in use, so that all who ask for one share its staging memory.
static PRIMARIES: Mutex<rank::Primaries, Vec<(Device, Weak<ContextState>)>> =
    Mutex::new(Vec::new());

/// The owner of a GPU's streams, memory and modules. It lives as long as any of them, and a clone is
/// the same context.
///
/// When its last owner is dropped, a context from [`Device::new_context`] waits for its work. A primary
/// context is reset, with any work that is left, unless the runtime or another library still holds it.
///
/// Every call makes its own context current for as long as it runs, and restores any other that
/// it found. On a thread that had none, a primary context stays current, as with the runtime API.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// let ctx = cuda_safe::Context::primary(0)?;
/// let stream = ctx.new_stream()?;
/// assert_eq!(stream.context(), &ctx);
/// println!("{} has {} bytes free", ctx.device().name()?, ctx.memory_info()?.free);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[doc(alias("CUcontext", "cuCtxDestroy", "cuDevicePrimaryCtxRelease"))]
#[derive(Clone)]
pub struct Context(Arc<ContextState>);

struct ContextState {
    has_pools: bool,
    is_checked: OnceLock<bool>,
    peers: Peers,
    poisons: Poisons,
    host_jobs: Mutex<rank::List, Vec<Weak<HostJobs>>>,
    slots: Slots<14>,
    raw: Arc<RawContext>,
}

impl Device {
    /// Creates a separate context on this device, which shares nothing with other libraries.
    ///
    /// This takes a good part of a second, and hundreds of megabytes of device memory.
    /// [`Context::primary`] is the usual choice.
    ///
    /// # Errors
    ///
    /// It fails with [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the device has no room for
    /// another context.
    #[doc(alias("cuCtxCreate", "hipCtxCreate"))]
    #[track_caller]
    pub fn new_context(self) -> Result<Context> {
        let has_pools = self.has_pools()?;
        let raw = compat::create_context(self.as_raw())?;
        let ctx = Context::wrap(raw, self, false, has_pools, Ownership::owned());
        pop()?;
        Ok(ctx)
    }

    #[track_caller]
    fn has_pools(self) -> Result<bool> {
        Ok(self.attribute(Attribute::MEMORY_POOLS_SUPPORTED)? != 0)
    }

    /// Whether its primary context has been started.
    #[track_caller]
    fn has_primary(self) -> Result<bool> {
        let (mut flags, mut active) = (0, 0);
        // SAFETY: both outputs are valid.
        unsafe { driver!(cuDevicePrimaryCtxGetState(self.as_raw(), &mut flags, &mut active))? };
        Ok(active != 0)
    }

    /// Whether `raw` is this device's primary context. It never starts that context.
    #[track_caller]
    fn is_primary(self, raw: CUcontext) -> Result<bool> {
        let mut primary = ptr::null_mut();
        if self.has_primary()? {
            // SAFETY: the output is valid, and the release undoes the retain.
            unsafe {
                driver!(cuDevicePrimaryCtxRetain(&mut primary, self.as_raw()))?;
                driver!(cuDevicePrimaryCtxRelease(self.as_raw()))?;
            }
        }
        Ok(primary == raw)
    }
}

impl Context {
    /// Returns the context that this device shares with the runtime API, cuBLAS, PyTorch and the like.
    ///
    /// Starting it takes a good part of a second, so keep it while you need it.
    ///
    /// # Errors
    ///
    /// It fails as [`Device::new`] does if there is no driver or no such device, and with
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the device has no room to start the context.
    #[doc(alias("cuDevicePrimaryCtxRetain", "hipDevicePrimaryCtxRetain"))]
    #[track_caller]
    pub fn primary(device_index: usize) -> Result<Self> {
        let device = Device::new(device_index)?;
        let mut primaries = lock(&PRIMARIES);
        primaries.retain(|(_, state)| state.strong_count() > 0);
        let known = primaries.iter().find(|(of, _)| *of == device);
        if let Some(state) = known.and_then(|(_, state)| state.upgrade()) {
            return Ok(Self(state));
        }
        let has_pools = device.has_pools()?;
        let mut raw = ptr::null_mut();
        // SAFETY: `raw` is a valid output.
        unsafe { driver!(cuDevicePrimaryCtxRetain(&mut raw, device.as_raw()))? };
        let ctx = Self::wrap(raw, device, true, has_pools, Ownership::owned());
        primaries.insert(0, (device, Arc::downgrade(&ctx.0)));
        Ok(ctx)
    }

    fn wrap(
        raw: CUcontext,
        device: Device,
        primary: bool,
        has_pools: bool,
        ownership: Ownership,
    ) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let (spare_events, spare_streams, live_streams) = Default::default();
        let raw = Handle(raw);
        let raw = Arc::new(RawContext {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            raw,
            device,
            primary,
            spare_events,
            spare_streams,
            live_streams,
            ownership,
        });
        let (is_checked, peers, poisons, host_jobs, slots) = Default::default();
        let state = ContextState { has_pools, is_checked, peers, poisons, host_jobs, slots, raw };
        let ctx = Self(Arc::new(state));
        #[cfg(feature = "cupti")]
        if !primary {
            let mut others = lock(&OTHERS);
            others.retain(|other| other.strong_count() > 0);
            others.push(Arc::downgrade(&ctx.0));
        }
        ctx
    }

    /// Each primary context that anybody has started, and every other that this crate has.
    #[cfg(feature = "cupti")]
    pub(crate) fn all_live() -> Vec<Self> {
        let devices = Device::all().unwrap_or_default().into_iter();
        let started = devices.filter(|device| device.has_primary().unwrap_or(false));
        let others = lock(&OTHERS).clone();
        let others = others.iter().filter_map(Weak::upgrade).map(Self);
        started.filter_map(|device| Self::primary(device.index()).ok()).chain(others).collect()
    }

    /// Fails unless this is a primary context. `feature` names the caller in the error.
    #[track_caller]
    pub(crate) fn check_primary(&self, feature: &str) -> Result<()> {
        if self.0.raw.primary {
            return Ok(());
        }
        Err(Error::refused(
            crate::error::ErrorKind::WrongContext,
            format!("{feature} works only in a device's primary context; use `Context::primary`"),
        ))
    }

    /// Returns the GPU that it runs on.
    #[doc(alias("cuCtxGetDevice", "hipCtxGetDevice"))]
    pub fn device(&self) -> Device {
        self.0.raw.device
    }

    /// Waits for all of the context's streams, including those of other threads and libraries, and for
    /// their callbacks.
    ///
    /// Such a wait would invalidate a [capture](Self::capture). So it first waits up to two seconds for
    /// the captures that other threads have begun, and captures that begin later wait their turn.
    ///
    /// # Errors
    ///
    /// It fails with [`Capture`](crate::ErrorKind::Capture) if a capture of this context is still open.
    /// It also reports a [failure of the work](crate::Error#failures-of-queued-work).
    #[doc(alias("cuCtxSynchronize", "cudaDeviceSynchronize", "hipDeviceSynchronize"))]
    #[track_caller]
    pub fn synchronize(&self) -> Result<()> {
        let callbacks = self.watermarks()?;
        self.wait_for_gpu()?;
        callbacks.into_iter().for_each(Watermark::wait);
        self.check_poison_from(Reach::ContextWaits)
    }

    /// As [`synchronize`](Self::synchronize), but not for callbacks.
    #[track_caller]
    pub(crate) fn wait_for_gpu(&self) -> Result<()> {
        self.0.raw.wait_for_gpu()
    }

    #[inline]
    pub(crate) fn raw(&self) -> &Arc<RawContext> {
        &self.0.raw
    }

    /// Returns the state that a higher module keeps in this context. That is dropped with the
    /// context current, and must not hold a `Context` or a `Stream`.
    #[inline]
    pub(crate) fn slot<T: Any + Default + Send + Sync>(&self) -> &T {
        self.0.slots.get()
    }

    /// Whether its device has stream-ordered allocation.
    #[inline]
    pub(crate) fn has_pools(&self) -> bool {
        self.0.has_pools
    }

    /// Whether the simulator or compute-sanitizer checks its work. No shortcut that could hide a mistake
    /// from them is then taken.
    #[inline]
    pub(crate) fn is_checked(&self) -> bool {
        *self.0.is_checked.get_or_init(cuda_sys::checker::is_watching)
    }

    /// Runs `f` with this context current, which raw calls and other libraries may need.
    ///
    /// It also saves the calls inside from switching, if this is not the thread's usual context.
    ///
    /// # Errors
    ///
    /// It fails only as [any call can](crate::Error#failures-that-every-call-shares). If the context
    /// cannot be made current, `f` does not run.
    #[doc(alias("cuCtxPushCurrent", "cuCtxSetCurrent", "hipCtxSetCurrent"))]
    #[doc(alias("cuCtxPopCurrent", "hipCtxPushCurrent"))]
    #[track_caller]
    pub fn with_current<R>(&self, f: impl FnOnce() -> R) -> Result<R> {
        self.scope(|| Ok(f()))
    }

    /// Runs `f` as [`with_current`](Self::with_current) does, at a time when the context has no capture.
    /// Use it for a library's call that waits for the whole device, such as `cublasDestroy`, which
    /// would invalidate a capture.
    ///
    /// # Errors
    ///
    /// It fails with [`Capture`](crate::ErrorKind::Capture), and does not run `f`, if this thread is
    /// capturing, or if another thread's capture is still open after two seconds.
    #[track_caller]
    pub fn between_captures<R>(&self, f: impl FnOnce() -> R) -> Result<R> {
        let _waiting = Activity::wait_for(self.as_raw())?;
        self.with_current(f)
    }

    /// Runs `f` with this context current, and attributes its error to our caller.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn scope<R>(&self, f: impl FnOnce() -> Result<R>) -> Result<R> {
        self.0.raw.scope(f)
    }

    /// The ownership of a handle that `end` releases, in this context, after our last use.
    pub(crate) fn owning_until(
        &self,
        end: impl Fn() -> Result<()> + Send + Sync + 'static,
    ) -> Ownership {
        struct Ending<F: Fn() -> Result<()>>(Context, F);
        impl<F: Fn() -> Result<()>> Drop for Ending<F> {
            fn drop(&mut self) {
                report(self.0.scope(&self.1));
            }
        }
        Ownership::borrowed(Ending(self.clone(), end))
    }

    /// Returns the driver's handle, which is valid while this context lives.
    #[inline]
    pub fn as_raw(&self) -> CUcontext {
        self.0.raw.as_raw()
    }

    /// Gives up ownership: of the context, or of one reference to a primary one.
    ///
    /// Do not destroy it while a clone, or anything made from one, is alive.
    ///
    /// # Errors
    ///
    /// For a primary context it takes a new reference, which fails only as [any call
    /// can](crate::Error#failures-that-every-call-shares).
    #[track_caller]
    pub fn into_raw(self) -> Result<CUcontext> {
        if self.0.raw.primary {
            // Others share our reference, so the caller gets a new one.
            let mut raw = ptr::null_mut();
            // SAFETY: `raw` is a valid output.
            unsafe { driver!(cuDevicePrimaryCtxRetain(&mut raw, self.0.raw.device.as_raw()))? };
        } else {
            self.0.raw.ownership.disown();
        }
        Ok(self.as_raw())
    }

    /// Takes ownership of a context, or of one reference to a primary one.
    ///
    /// # Errors
    ///
    /// It fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `raw` is null, or its
    /// device is not visible to the process. The context is then still yours.
    ///
    /// # Safety
    ///
    /// `raw` must be a live context that nobody else will destroy, reset or release for you.
    #[track_caller]
    pub unsafe fn from_raw(raw: CUcontext) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::adopt(raw, Ownership::owned()) }
    }

    /// Uses a context that something else owns, and holds `owner` for as long as it is needed.
    ///
    /// # Errors
    ///
    /// It fails as [`from_raw`](Self::from_raw) does, and then drops `owner`.
    ///
    /// # Safety
    ///
    /// `raw` must stay live, and must not be reset, until `owner` is dropped.
    #[track_caller]
    pub unsafe fn borrow_raw(raw: CUcontext, owner: impl Send + Sync + 'static) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::adopt(raw, Ownership::borrowed(owner)) }
    }

    #[track_caller]
    unsafe fn adopt(raw: CUcontext, ownership: Ownership) -> Result<Self> {
        if raw.is_null() {
            return Err(Error::invalid("the context handle is null"));
        }
        let mut handle = 0;
        // SAFETY: the caller promises that `raw` is live, and the output is valid.
        let found = unsafe {
            driver!(cuCtxPushCurrent(raw))?;
            driver!(cuCtxGetDevice(&mut handle))
        };
        found.and(pop())?;
        let Some(device) = Device::all()?.into_iter().find(|device| device.as_raw() == handle)
        else {
            return Err(Error::invalid("the context's device is not one that the process can see"));
        };
        Ok(Self::wrap(raw, device, device.is_primary(raw)?, device.has_pools()?, ownership))
    }
}

impl Drop for ContextState {
    fn drop(&mut self) {
        // They are leaked if the context cannot be entered, as in a forked child.
        let slots = mem::ManuallyDrop::new(mem::take(&mut self.slots));
        report(self.raw.scope(|| {
            drop(mem::ManuallyDrop::into_inner(slots));
            Ok(())
        }));
    }
}

impl PartialEq for Context {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.as_raw() == other.as_raw()
    }
}

impl Eq for Context {}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("raw", &self.as_raw())
            .field("device", &self.0.raw.device.index())
            .field("primary", &self.0.raw.primary)
            .finish()
    }
}

//! Contexts, and which one is current.
#![allow(unsafe_code)]

use std::panic::Location;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::{fmt, mem, ptr};

use cuda_sys::driver::{CUcontext, CUevent};

use crate::callback::{Bell, Lines, Ticket};
use crate::check::driver;
use crate::copy::Mover;
use crate::drop_hook::report;
use crate::graph::Activity;
use crate::memory::{Pools, Words};
use crate::order::VariableOrder;
use crate::ownership::{Handle, Ownership};
use crate::peer::Peers;
use crate::role::check_may_call;
use crate::staging::Shelf;
use crate::{Attribute, Device, Error, Result, StagingOptions, compat, lock};

/// The contexts in use that are not primary.
#[cfg(feature = "cupti")]
static OTHERS: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());

/// The primary contexts in use, so that all who ask for one share its staging memory.
static PRIMARIES: Mutex<Vec<(Device, Weak<Shared>)>> = Mutex::new(Vec::new());

/// The owner of a GPU's streams, memory and modules. It lives as long as any of them, and a clone
/// is the same context. At its end a context of your own waits for its work. A primary one is
/// reset, with any work that is left, unless the runtime or another library still holds it.
///
/// Every call makes its own context current for as long as it runs, and restores any other that
/// it found. On a thread that had none, a primary context stays current, as with the runtime API.
#[doc(alias("CUcontext", "cuCtxDestroy", "cuDevicePrimaryCtxRelease"))]
#[derive(Clone)]
pub struct Context(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    raw: Handle<CUcontext>,
    device: Device,
    primary: bool,
    pub(crate) has_pools: bool,
    pub(crate) live_streams: AtomicUsize,
    pub(crate) default_stream: Mutex<Weak<crate::stream::Shared>>,
    pub(crate) spare_events: Mutex<Vec<Handle<CUevent>>>,
    pub(crate) shelf: Shelf,
    pub(crate) pools: Pools,
    pub(crate) words: Words,
    pub(crate) peers: Peers,
    pub(crate) mover: Mover,
    pub(crate) lines: Lines,
    pub(crate) bell: Bell,
    pub(crate) alarms: crate::alarm::Alarms,
    #[cfg(feature = "offload")]
    pub(crate) mappings: crate::offload::Mappings,
    /// Set once every linked kernel has been loaded.
    pub(crate) all_loaded: OnceLock<()>,
    pub(crate) variables: VariableOrder,
    pub(crate) profiler_ranges: Mutex<usize>,
    ownership: Ownership,
}

impl Device {
    /// Creates a context of its own, which shares nothing with other libraries.
    ///
    /// This takes a good part of a second, and hundreds of megabytes of device memory.
    /// [`Context::primary`] is the usual choice.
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
    /// The context that this device shares with the runtime API, cuBLAS, PyTorch and the like.
    ///
    /// Starting it takes a good part of a second, so keep it while you need it.
    #[doc(alias("cuDevicePrimaryCtxRetain", "hipDevicePrimaryCtxRetain"))]
    #[track_caller]
    pub fn primary(device_index: usize) -> Result<Self> {
        let device = Device::new(device_index)?;
        let mut primaries = lock(&PRIMARIES);
        primaries.retain(|(_, shared)| shared.strong_count() > 0);
        let known = primaries.iter().find(|(of, _)| *of == device);
        if let Some(shared) = known.and_then(|(_, shared)| shared.upgrade()) {
            return Ok(Self(shared));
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
        let ctx = Self(Arc::new(Shared {
            raw: Handle(raw),
            device,
            primary,
            has_pools,
            live_streams: AtomicUsize::new(0),
            default_stream: Mutex::default(),
            spare_events: Mutex::default(),
            shelf: Shelf::default(),
            pools: Pools::default(),
            words: Words::default(),
            peers: Peers::default(),
            mover: Mover::default(),
            lines: Lines::default(),
            bell: Bell::default(),
            alarms: Default::default(),
            #[cfg(feature = "offload")]
            mappings: Mutex::default(),
            all_loaded: OnceLock::new(),
            variables: VariableOrder::default(),
            profiler_ranges: Mutex::new(0),
            ownership,
        }));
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

    /// `user` is what knows no other kind.
    #[cfg(any(feature = "dlpack", feature = "nccl"))]
    #[track_caller]
    pub(crate) fn check_primary(&self, user: &str) -> Result<()> {
        if self.0.primary {
            return Ok(());
        }
        Err(Error::invalid(format!("{user} works only in a device's primary context")))
    }

    /// The GPU that it runs on.
    #[doc(alias("cuCtxGetDevice", "hipCtxGetDevice"))]
    pub fn device(&self) -> Device {
        self.0.device
    }

    /// Waits for all of its streams, those of other threads and libraries too, and for their callbacks.
    ///
    /// That would spoil a [capture](Self::capture). So it first waits up to two seconds for those
    /// of other threads to end, and fails if there still is one.
    #[doc(alias("cuCtxSynchronize", "cudaDeviceSynchronize", "hipDeviceSynchronize"))]
    #[track_caller]
    pub fn synchronize(&self) -> Result<()> {
        check_may_call()?;
        let callbacks = self.0.lines.tickets();
        self.wait_for_gpu()?;
        callbacks.into_iter().for_each(Ticket::wait);
        self.check_alarms()
    }

    /// As [`synchronize`](Self::synchronize), but not for callbacks.
    #[track_caller]
    pub(crate) fn wait_for_gpu(&self) -> Result<()> {
        let _waiting = Activity::wait_for(self.as_raw())?;
        // SAFETY: it takes no arguments.
        self.scope(|| unsafe { driver!(cuCtxSynchronize()) })
    }

    /// Runs `f` with this context current, which raw calls and other libraries may need.
    ///
    /// It also saves the calls inside from switching, if this is not the thread's usual context.
    #[doc(alias("cuCtxPushCurrent", "cuCtxSetCurrent", "hipCtxSetCurrent"))]
    #[doc(alias("cuCtxPopCurrent", "hipCtxPushCurrent"))]
    #[track_caller]
    pub fn with_current<R>(&self, f: impl FnOnce() -> R) -> Result<R> {
        self.scope(|| Ok(f()))
    }

    /// Runs `f` with this context current, and attributes its error to our caller.
    #[inline]
    #[track_caller]
    pub(crate) fn scope<R>(&self, f: impl FnOnce() -> Result<R>) -> Result<R> {
        self.0.scope(f)
    }

    /// For what is ours to end with `end`, which runs in this context after our last use.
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

    /// The driver's handle, which is valid while this context lives.
    #[inline]
    pub fn as_raw(&self) -> CUcontext {
        self.0.raw.0
    }

    /// Gives up ownership: of the context, or of one reference to a primary one.
    ///
    /// Do not destroy it while a clone, or anything made from one, is alive.
    #[track_caller]
    pub fn into_raw(self) -> Result<CUcontext> {
        if self.0.primary {
            // Others share our reference, so the caller gets a new one.
            let mut raw = ptr::null_mut();
            // SAFETY: `raw` is a valid output.
            unsafe { driver!(cuDevicePrimaryCtxRetain(&mut raw, self.0.device.as_raw()))? };
        } else {
            self.0.ownership.disown();
        }
        Ok(self.as_raw())
    }

    /// Takes ownership of a context, or of one reference to a primary one.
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

impl Shared {
    #[inline]
    #[track_caller]
    fn scope<R>(&self, f: impl FnOnce() -> Result<R>) -> Result<R> {
        struct PopOnPanic;
        impl Drop for PopOnPanic {
            fn drop(&mut self) {
                report(pop());
            }
        }

        let caller = Location::caller();
        let pushed = self.enter()?.then(|| PopOnPanic);
        let outcome = f().map_err(|error| error.at(caller));
        if let Some(guard) = pushed {
            mem::forget(guard);
            let popped = pop();
            return outcome.and_then(|value| popped.map(|()| value));
        }
        outcome
    }

    /// Makes this context current, and says whether that must be undone.
    #[inline]
    #[track_caller]
    fn enter(&self) -> Result<bool> {
        // Other code may change the current context at any time, so it is never cached.
        let mut current = ptr::null_mut();
        // SAFETY: `current` is a valid output, and `self` keeps its own handle live.
        unsafe {
            driver!(cuCtxGetCurrent(&mut current))?;
            if current == self.raw.0 {
                Ok(false)
            } else if current.is_null() && self.primary {
                driver!(cuCtxSetCurrent(self.raw.0)).map(|()| false)
            } else {
                driver!(cuCtxPushCurrent(self.raw.0)).map(|()| true)
            }
        }
    }
}

#[track_caller]
fn pop() -> Result<()> {
    // SAFETY: the output is valid, and each caller has pushed.
    unsafe { driver!(cuCtxPopCurrent(&mut ptr::null_mut())) }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if crate::fork::is_child() {
            return self.ownership.leak();
        }
        let of_variables = self.variables.forget(None);
        let mut events = [&mem::take(&mut *lock(&self.spare_events))[..], &of_variables].concat();
        events.extend(self.bell.take());
        let pools = mem::take(&mut self.pools);
        report(self.scope(|| {
            // Others may keep the context, and whoever takes it up next knows nothing of these.
            for event in &of_variables {
                // SAFETY: the event is live.
                report(unsafe { driver!(cuEventSynchronize(event.0)) });
            }
            drop(pools);
            report(self.words.release());
            report(self.shelf.set_options(StagingOptions::off()));
            report(self.mover.unload(self.raw.0));
            for event in events {
                // SAFETY: the pool was the event's only owner.
                report(unsafe { driver!(cuEventDestroy(event.0)) });
            }
            if self.ownership.is_owned() && !self.primary {
                // SAFETY: it takes no arguments. Stream-ordered frees may still be queued.
                unsafe { driver!(cuCtxSynchronize())? };
            }
            Ok(())
        }));
        if self.ownership.is_owned() {
            // SAFETY: we own the context or one reference, and all that was made from it is gone.
            report(unsafe {
                if self.primary {
                    driver!(cuDevicePrimaryCtxRelease(self.device.as_raw()))
                } else {
                    driver!(cuCtxDestroy(self.raw.0))
                }
            });
        }
    }
}

impl PartialEq for Context {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.0.raw == other.0.raw
    }
}

impl Eq for Context {}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("raw", &self.as_raw())
            .field("device", &self.0.device.index())
            .field("primary", &self.0.primary)
            .finish()
    }
}

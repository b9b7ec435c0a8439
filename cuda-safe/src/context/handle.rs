//! The driver's context: making it current, and destroying it.
//!
//! This is apart from [`Context`](super::Context) so that the state in a context's slots can hold
//! events of that context without keeping itself alive.
#![allow(unsafe_code)]

use std::panic::Location;
use std::sync::atomic::AtomicUsize;
use std::{mem, ptr};

use cuda_sys::driver::{CUcontext, CUevent, CUstream};

use crate::device::Device;
use crate::error::{Result, report};
use crate::raw::{Handle, Mutex, Ownership, driver, is_forked_child, rank};

pub(crate) struct RawContext {
    /// Unlike its handle, this is never used again. It is not 0.
    pub(crate) id: u64,
    pub(super) raw: Handle<CUcontext>,
    pub(super) device: Device,
    pub(super) primary: bool,
    pub(super) spare_events: Mutex<rank::EventPool, Vec<Handle<CUevent>>>,
    /// Streams that have only ever recorded captures, and so have no work.
    pub(crate) spare_streams: Mutex<rank::List, Vec<Handle<CUstream>>>,
    /// How many streams can run work.
    pub(crate) live_streams: AtomicUsize,
    pub(super) ownership: Ownership,
}

impl RawContext {
    #[inline]
    pub(crate) fn as_raw(&self) -> CUcontext {
        self.raw.0
    }

    /// Runs `f` with this context current, and attributes its error to our caller. It fails at
    /// once on a thread that [may not call CUDA](crate::raw::check_may_call).
    #[inline(always)]
    #[track_caller]
    pub(crate) fn scope<R>(&self, f: impl FnOnce() -> Result<R>) -> Result<R> {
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
    #[inline(always)]
    #[track_caller]
    fn enter(&self) -> Result<bool> {
        // Other code may change the current context at any time, so it is never cached.
        let mut current = ptr::null_mut();
        // SAFETY: `current` is a valid output.
        unsafe { driver!(cuCtxGetCurrent(&mut current))? };
        if current == self.raw.0 { Ok(false) } else { self.replace(current) }
    }

    /// As [`enter`](Self::enter), when another context is current, or none.
    #[inline(never)]
    #[track_caller]
    fn replace(&self, current: CUcontext) -> Result<bool> {
        // SAFETY: `self` keeps its own handle live.
        unsafe {
            if current.is_null() && self.primary {
                driver!(cuCtxSetCurrent(self.raw.0)).map(|()| false)
            } else {
                driver!(cuCtxPushCurrent(self.raw.0)).map(|()| true)
            }
        }
    }

    /// Waits for the work of every stream, once no capture would be spoiled by that.
    #[track_caller]
    pub(crate) fn wait_for_gpu(&self) -> Result<()> {
        let _waiting = super::Activity::wait_for(self.as_raw())?;
        // SAFETY: it takes no arguments.
        self.scope(|| unsafe { driver!(cuCtxSynchronize()) })
    }
}

#[track_caller]
pub(super) fn pop() -> Result<()> {
    // SAFETY: the output is valid, and each caller has pushed.
    unsafe { driver!(cuCtxPopCurrent(&mut ptr::null_mut())) }
}

impl Drop for RawContext {
    fn drop(&mut self) {
        if is_forked_child() {
            return self.ownership.leak();
        }
        let events = mem::take(self.spare_events.get_mut());
        let streams = mem::take(self.spare_streams.get_mut());
        // SAFETY: the pools were the only owners of their handles.
        report(self.scope(|| unsafe {
            events.iter().for_each(|event| report(driver!(cuEventDestroy(event.0))));
            streams.iter().for_each(|stream| report(driver!(cuStreamDestroy(stream.0))));
            if self.ownership.is_owned() && !self.primary {
                // Stream-ordered frees may still be queued.
                driver!(cuCtxSynchronize())?;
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

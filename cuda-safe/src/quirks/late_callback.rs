//! A callback that follows a wait for another stream runs late.
//!
//! - Driver: 580.
//! - Symptom: the driver's thread sleeps until the stream's own last operation ends. If that is a
//!   wait for another stream, nothing wakes the thread, and it finds out up to 100 ms later.
//! - Test: the benchmark in benches/compare/callbacks.rs times such a callback.
//!
//! Recording an event with timing is the least work that does wake it.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::OnceLock;

use cuda_sys::driver::{CUevent, CUstream};

use crate::context::Context;
use crate::error::{Result, report};
use crate::raw::{Handle, driver};

/// A context's event, which nobody waits for.
#[derive(Default)]
struct WakeEvent(OnceLock<Event>);

struct Event(Handle<CUevent>);

/// Queues the wake-up, just before a callback or a host function. `ctx` must be current.
///
/// # Safety
///
/// `stream` must be a live stream of `ctx` that is not capturing.
pub(crate) unsafe fn wake_driver_thread(ctx: &Context, stream: CUstream) -> Result<()> {
    let (WakeEvent(known), mut raw) = (ctx.slot(), ptr::null_mut());
    // SAFETY: the output is valid, and the caller vouches for the stream.
    unsafe {
        if known.get().is_none() {
            driver!(cuEventCreate(&mut raw, 0))?;
            _ = known.set(Event(Handle(raw)));
        }
        driver!(cuEventRecord(known.wait().0.0, stream))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours, and its context is current.
        report(unsafe { driver!(cuEventDestroy(self.0.0)) });
    }
}

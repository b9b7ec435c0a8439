//! The events that order streams, and the pool that a context reuses them from.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::Arc;

use cuda_sys::driver::{CU_EVENT_DISABLE_TIMING, CUevent, CUstream, cuEventQuery};

use super::RawContext;
use crate::error::{Result, ready};
use crate::raw::{Handle, checked_lock, driver, lock};

/// An event that stands for the work that its stream had when it was recorded. It goes back to its
/// context's pool when the last clone is dropped.
#[derive(Clone)]
pub(crate) struct Fence(Arc<PooledEvent>);

struct PooledEvent {
    raw: Handle<CUevent>,
    ctx: Arc<RawContext>,
}

/// Creates an event without timing, in the current context.
pub(crate) fn create_event() -> Result<Handle<CUevent>> {
    let mut raw = ptr::null_mut();
    // SAFETY: `raw` is a valid output.
    unsafe { driver!(cuEventCreate(&mut raw, CU_EVENT_DISABLE_TIMING.0 as _))? };
    Ok(Handle(raw))
}

impl Fence {
    /// Records a fence on `stream`.
    ///
    /// # Safety
    ///
    /// `stream` must be a live stream of `ctx` that is not capturing.
    pub(crate) unsafe fn record(ctx: &Arc<RawContext>, stream: CUstream) -> Result<Self> {
        ctx.scope(|| {
            let spare = lock(&ctx.spare_events).pop();
            let event = PooledEvent { raw: spare.map_or_else(create_event, Ok)?, ctx: ctx.clone() };
            // SAFETY: both handles are live. Waits for an earlier recording are not affected.
            unsafe { driver!(cuEventRecord(event.raw.0, stream))? };
            Ok(Self(Arc::new(event)))
        })
    }

    pub(crate) fn as_raw(&self) -> CUevent {
        self.0.raw.0
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        // SAFETY: `self` keeps the handle live.
        self.0.ctx.scope(|| unsafe { driver!(cuEventSynchronize(self.as_raw())) })
    }

    pub(crate) fn is_done(&self) -> Result<bool> {
        // SAFETY: `self` keeps the handle live.
        self.0.ctx.scope(|| ready(unsafe { cuEventQuery(self.as_raw()) }, "cuEventQuery"))
    }
}

impl Drop for PooledEvent {
    fn drop(&mut self) {
        if let Ok(mut spare) = checked_lock(&self.ctx.spare_events) {
            spare.push(self.raw);
        }
    }
}

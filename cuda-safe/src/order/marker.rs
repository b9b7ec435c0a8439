//! The events that order streams, drawn from a pool in the context.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::Arc;

use cuda_sys::driver::{CU_EVENT_DISABLE_TIMING, CUevent, cuEventQuery};

use crate::check::{driver, ready};
use crate::drop_hook::report;
use crate::ownership::Handle;
use crate::{Context, Result, Stream, lock};

/// An event that was recorded once, and is not recorded again while any clone lives.
#[derive(Clone)]
pub(crate) struct Marker(Arc<Pooled>);

struct Pooled {
    raw: Handle<CUevent>,
    /// Such an event is never used again. See [`Capture::keep_event`](super::Capture::keep_event).
    captured: bool,
    ctx: Context,
}

/// Creates an event without timing, in the current context.
pub(crate) fn create_event() -> Result<Handle<CUevent>> {
    let mut raw = ptr::null_mut();
    // SAFETY: `raw` is a valid output.
    unsafe { driver!(cuEventCreate(&mut raw, CU_EVENT_DISABLE_TIMING.0 as _))? };
    Ok(Handle(raw))
}

impl Marker {
    /// Stands for all the work queued on `stream` so far.
    pub(crate) fn record(stream: &Stream) -> Result<Self> {
        let ctx = stream.context();
        ctx.scope(|| {
            let captured = stream.is_capturing();
            let spare = if captured { None } else { lock(&ctx.0.spare_events).pop() };
            let raw = spare.map_or_else(create_event, Ok)?;
            let marker = Self(Arc::new(Pooled { raw, captured, ctx: ctx.clone() }));
            stream.0.capture.iter().for_each(|capture| capture.keep_event(&marker));
            // SAFETY: both handles are live. Waits queued on an earlier recording are unaffected.
            stream
                .queueing(|| unsafe { driver!(cuEventRecord(raw.0, stream.as_raw())) })
                .map(|()| marker)
        })
    }

    /// Holds back later work on `stream`, whose context must be current.
    pub(crate) fn hold(&self, stream: &Stream) -> Result<()> {
        // SAFETY: both handles are live.
        stream.queueing(|| unsafe { driver!(cuStreamWaitEvent(stream.as_raw(), self.0.raw.0, 0)) })
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        // SAFETY: `self` keeps the handle live.
        self.0.ctx.scope(|| unsafe { driver!(cuEventSynchronize(self.0.raw.0)) })
    }

    pub(crate) fn is_done(&self) -> Result<bool> {
        // SAFETY: `self` keeps the handle live.
        self.0.ctx.scope(|| ready(unsafe { cuEventQuery(self.0.raw.0) }, "cuEventQuery"))
    }
}

impl PartialEq for Marker {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        if self.captured {
            // SAFETY: it is ours, and its capture has ended.
            report(self.ctx.scope(|| unsafe { driver!(cuEventDestroy(self.raw.0)) }));
        } else if let Ok(mut spare) = crate::fork::checked_lock(&self.ctx.0.spare_events) {
            spare.push(self.raw);
        }
    }
}

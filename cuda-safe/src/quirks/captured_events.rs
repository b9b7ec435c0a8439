//! An event that a capture has recorded must never be used for anything else.
//!
//! - Driver: 580.
//! - Symptom: the driver goes through a capture's events as it ends the capture, and takes no lock.
//!   If another thread records one of them meanwhile, that recording is lost or the process crashes.
//! - Test: `an_event_of_a_capture_lasts_until_its_end_and_is_never_used_again`.
//!
//! So a capture's events do not come from the context's pool, and are destroyed after its end.
#![allow(unsafe_code)]

use cuda_sys::driver::{CUevent, CUstream};
use rustc_hash::FxHashMap;

use crate::context::{Context, create_event};
use crate::error::{Result, report};
use crate::raw::{Handle, driver};

#[derive(Default)]
pub(crate) struct CapturedEvents {
    /// Each with whether it is in the graph that the driver is now recording.
    all: FxHashMap<Handle<CUevent>, bool>,
    current: Vec<Handle<CUevent>>,
}

impl CapturedEvents {
    /// Records a new event on a live stream of the capture, whose context must be current.
    pub(crate) fn record(&mut self, stream: CUstream) -> Result<Handle<CUevent>> {
        let event = create_event()?;
        self.all.insert(event, true);
        self.current.push(event);
        // SAFETY: both handles are live.
        unsafe { driver!(cuEventRecord(event.0, stream)) }.map(|()| event)
    }

    /// Notes that the driver has ended its capture at a conditional node, and will begin another.
    pub(crate) fn retire(&mut self) {
        self.all.extend(self.current.drain(..).map(|event| (event, false)));
    }

    /// Whether the event can still be waited for. All later work follows one that cannot.
    pub(crate) fn is_current(&self, event: Handle<CUevent>) -> bool {
        self.all.get(&event) == Some(&true)
    }

    /// Destroys them all, once the driver has ended the capture.
    pub(crate) fn destroy(self, ctx: &Context) {
        for event in self.all.into_keys() {
            // SAFETY: the event is ours.
            report(ctx.scope(|| unsafe { driver!(cuEventDestroy(event.0)) }));
        }
    }
}

//! What kernels print stays in a buffer until the host waits in the driver. A query does not count.
#![allow(unsafe_code)]

use std::sync::OnceLock;

use cuda_sys::driver::CUevent;

use super::{Context, create_event};
use crate::error::{Result, report};
use crate::raw::{Handle, driver};

/// An event that is never recorded, so that waiting for it waits for nothing.
#[derive(Default)]
struct IdleEvent(OnceLock<Handle<CUevent>>);

impl Context {
    /// Has the driver print what finished kernels have printed. A wait that polls ends with this.
    #[track_caller]
    pub(crate) fn flush_printf(&self) -> Result<()> {
        // SAFETY: the context keeps the event, and one that loses a race was never shared.
        self.scope(|| unsafe {
            let IdleEvent(event) = self.slot();
            if event.get().is_none()
                && let Err(spare) = event.set(create_event()?)
            {
                driver!(cuEventDestroy(spare.0))?;
            }
            event.get().map_or(Ok(()), |event| driver!(cuEventSynchronize(event.0)))
        })
    }
}

impl Drop for IdleEvent {
    fn drop(&mut self) {
        // SAFETY: it is ours, and a context is current while its slots are dropped.
        report(self.0.get().map_or(Ok(()), |event| unsafe { driver!(cuEventDestroy(event.0)) }));
    }
}

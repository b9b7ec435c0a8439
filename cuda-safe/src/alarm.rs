//! Failures that CUDA does not know of: work was given up, and ended as if it had succeeded.
//!
//! Its output may have flowed anywhere in the context since. So while an alarm stands, whatever
//! would show results to the host fails with it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, Weak};

use crate::{Context, Error, Result};

/// It stands for as long as it lives.
pub(crate) trait Alarm: Send + Sync {
    fn error(&self) -> Error;
}

#[derive(Default)]
pub(crate) struct Alarms {
    ever: AtomicBool,
    all: Mutex<Vec<Weak<dyn Alarm>>>,
}

impl Context {
    /// To be called before the work is made to end.
    #[cfg(feature = "nccl")]
    pub(crate) fn raise(&self, alarm: Weak<dyn Alarm>) {
        let mut all = crate::lock(&self.0.alarms.all);
        all.retain(|alarm| alarm.strong_count() > 0);
        all.push(alarm);
        self.0.alarms.ever.store(true, Ordering::SeqCst);
    }

    /// To be called after a wait.
    #[inline]
    #[track_caller]
    pub(crate) fn check_alarms(&self) -> Result<()> {
        if !self.0.alarms.ever.load(Ordering::SeqCst) {
            return Ok(());
        }
        let (first, caller) = (
            crate::fork::checked_lock(&self.0.alarms.all)?.iter().find_map(Weak::upgrade),
            std::panic::Location::caller(),
        );
        first.map_or(Ok(()), |alarm| Err(alarm.error().at(caller)))
    }
}

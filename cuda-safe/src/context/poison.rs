//! Failures that CUDA does not know of: work was given up, and ended as if it had succeeded.

use std::panic::Location;
use std::sync::Weak;
use std::sync::atomic::{AtomicBool, Ordering};

use super::Context;
use crate::error::{Error, Result};
use crate::raw::{Mutex, checked_lock, lock, rank};

/// Such a failure. It counts for as long as it lives.
pub(crate) trait Poison: Send + Sync {
    fn error(&self) -> Error;
}

/// Which calls a poison makes fail.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Reach {
    /// Waits for the whole context. The tracker follows the bad results themselves.
    ContextWaits,
    /// Whatever shows results to the host, since the bad ones may have flowed anywhere.
    Everything,
}

#[derive(Default)]
pub(super) struct Poisons {
    ever: AtomicBool,
    all: Mutex<rank::List, Vec<Entry>>,
}

impl Context {
    /// Adds a poison. This must come before the work is made to end.
    pub(crate) fn poison(&self, poison: Weak<dyn Poison>, reach: Reach) {
        let mut all = lock(&self.0.poisons.all);
        all.retain(|(known, _)| known.strong_count() > 0);
        all.push((poison, reach));
        self.0.poisons.ever.store(true, Ordering::SeqCst);
    }

    /// Fails if the results that the host has just waited for may be poisoned.
    #[inline]
    #[track_caller]
    pub(crate) fn check_poison(&self) -> Result<()> {
        self.check_poison_from(Reach::Everything)
    }

    #[inline]
    #[track_caller]
    pub(super) fn check_poison_from(&self, least: Reach) -> Result<()> {
        if !self.0.poisons.ever.load(Ordering::SeqCst) {
            return Ok(());
        }
        let (all, caller) = (checked_lock(&self.0.poisons.all)?.clone(), Location::caller());
        let first = all.iter().filter(|(_, reach)| *reach >= least).find_map(|(p, _)| p.upgrade());
        first.map_or(Ok(()), |poison| Err(poison.error().at(caller)))
    }
}

type Entry = (Weak<dyn Poison>, Reach);

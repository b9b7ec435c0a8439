//! Keeps captures and waits for a whole context apart. Such a wait would spoil the capture.

use std::sync::{Condvar, Mutex, PoisonError};
use std::thread::{self, ThreadId};
use std::time::Duration;

use cuda_sys::driver::CUcontext;

use crate::fork::checked_lock;
use crate::{Error, Result, lock};

/// A capture may be waiting for the very thread that waits for it, so that wait is bounded.
const PATIENCE: Duration = Duration::from_secs(2);

/// By the handle, since one context can have several wrappers.
static ACTIVE: Mutex<Vec<Entry>> = Mutex::new(Vec::new());
static ENTRY_REMOVED: Condvar = Condvar::new();

#[derive(Clone, Copy, PartialEq)]
struct Entry {
    ctx: usize,
    thread: ThreadId,
    capturing: bool,
}

/// While it lives, the other kind of activity does not start in its context.
pub(crate) struct Activity(Entry);

impl Activity {
    pub(super) fn capture(ctx: CUcontext) -> Self {
        let entry = Entry { ctx: ctx.addr(), thread: thread::current().id(), capturing: true };
        // Only the start of a wait spoils a capture, and that is soon over.
        let waited =
            ENTRY_REMOVED.wait_timeout_while(lock(&ACTIVE), PATIENCE, |all| entry.is_barred(all));
        waited.unwrap_or_else(PoisonError::into_inner).0.push(entry);
        Self(entry)
    }

    #[track_caller]
    pub(crate) fn wait_for(ctx: CUcontext) -> Result<Self> {
        let entry = Entry { ctx: ctx.addr(), thread: thread::current().id(), capturing: false };
        let own = Entry { capturing: true, ..entry };
        let barred = |all: &mut Vec<Entry>| entry.is_barred(all) && !all.contains(&own);
        let waited = ENTRY_REMOVED.wait_timeout_while(checked_lock(&ACTIVE)?, PATIENCE, barred);
        let (mut all, _) = waited.unwrap_or_else(PoisonError::into_inner);
        if entry.is_barred(&all) {
            return Err(Error::invalid(
                "a whole context cannot be waited for while it has a capture; wait for a stream",
            ));
        }
        all.push(entry);
        Ok(Self(entry))
    }
}

impl Entry {
    fn is_barred(self, all: &[Self]) -> bool {
        all.iter().any(|other| other.ctx == self.ctx && other.capturing != self.capturing)
    }
}

impl Drop for Activity {
    fn drop(&mut self) {
        let Ok(mut all) = checked_lock(&ACTIVE) else { return };
        if let Some(index) = all.iter().position(|entry| *entry == self.0) {
            all.swap_remove(index);
        }
        ENTRY_REMOVED.notify_all();
    }
}

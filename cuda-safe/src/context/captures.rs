//! Keeps captures and waits for a whole context apart, since such a wait spoils a capture.
//!
//! The two take turns in the order of their arrival, so that neither starves the other.

use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, ThreadId};
use std::time::Duration;

use cuda_sys::driver::CUcontext;

use crate::error::{Error, ErrorKind, Result};
use crate::raw::{Condvar, Mutex, checked_lock, rank};

/// A capture may be waiting for the very thread that waits for its end, so that wait is bounded.
pub(crate) const CAPTURE_PATIENCE: Duration = Duration::from_secs(2);

/// In the order of arrival. Contexts are known by their handles, as one can have several wrappers.
static ENTRIES: Mutex<rank::List, Vec<Entry>> = Mutex::new(Vec::new());
static ENTRY_REMOVED: Condvar = Condvar::new();

struct Entry {
    id: u64,
    ctx: usize,
    thread: ThreadId,
    is_capture: bool,
    started: bool,
}

/// A capture, or a wait for a whole context. The other kind does not start while this lives.
pub(crate) struct Activity(u64);

impl Activity {
    /// Lets the waits that came earlier go first. Only the start of a wait spoils a capture, so
    /// one that takes long is not waited for to its end.
    pub(crate) fn capture(ctx: CUcontext) -> Result<Self> {
        Self::take_turn(ctx, true)
    }

    /// Waits for the captures that came earlier, and fails if they do not end in time.
    #[track_caller]
    pub(crate) fn wait_for(ctx: CUcontext) -> Result<Self> {
        Self::take_turn(ctx, false)
    }

    #[track_caller]
    fn take_turn(ctx: CUcontext, is_capture: bool) -> Result<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let (ctx, thread, mut all) = (ctx.addr(), thread::current().id(), checked_lock(&ENTRIES)?);
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        let is_barred = |all: &[Entry]| {
            let mut others = all.iter().filter(|e| e.ctx == ctx && e.is_capture != is_capture);
            others.any(|other| other.started || other.id < id)
        };
        // Inside a capture of its own, this thread is what the others are waiting for.
        let nested = all.iter().any(|other| other.ctx == ctx && other.thread == thread);
        all.push(Entry { id, ctx, thread, is_capture, started: false });
        all.wait_while_for(&ENTRY_REMOVED, CAPTURE_PATIENCE, |all| !nested && is_barred(all));
        let refused = !is_capture && is_barred(&all);
        all.iter_mut().filter(|entry| entry.id == id).for_each(|own| own.started = !refused);
        drop(all);
        let activity = Self(id);
        if refused {
            return Err(Error::refused(
                ErrorKind::Capture,
                "a whole context cannot be waited for while it has a capture; wait for a stream, \
                 or end the capture first",
            ));
        }
        Ok(activity)
    }
}

impl Drop for Activity {
    fn drop(&mut self) {
        let Ok(mut all) = checked_lock(&ENTRIES) else { return };
        all.retain(|entry| entry.id != self.0);
        ENTRY_REMOVED.notify_all();
    }
}

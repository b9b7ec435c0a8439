//! The lock on one allocation's state, and a way round it for the commonest case.
//!
//! Locking each buffer of a launch costs about 4% of the launch. So an allocation publishes the
//! one stream that may use all of it with no change of state, and that stream takes a single lock
//! of its own, its *gate*. Whoever changes the state first withdraws the shortcut, and then waits
//! at the gate for any operation that took it.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::{Access, Uses};
use crate::Stream;

const MAY_READ: u64 = 1;
const MAY_WRITE: u64 = 2;

/// The ordering state of one allocation or module. It keeps the streams that it names alive.
pub(crate) struct Tracker {
    uses: RwLock<Uses>,
    bytes: usize,
    /// Zero, or the number of the stream of the last use, above the two flags.
    shortcut: AtomicU64,
}

pub(super) struct Locked<'a> {
    uses: RwLockWriteGuard<'a, Uses>,
    tracker: &'a Tracker,
}

impl Tracker {
    pub(crate) const fn new(bytes: usize) -> Self {
        Self { uses: RwLock::new(Uses::new()), bytes, shortcut: AtomicU64::new(0) }
    }

    /// For memory whose allocation, or other earlier work, is queued on `stream`.
    pub(crate) fn written_by(stream: &Stream, bytes: usize) -> Self {
        let tracker = Self::new(bytes);
        tracker.lock().add(stream, 0..bytes, true);
        tracker
    }

    pub(super) fn lock(&self) -> Locked<'_> {
        let uses = self.uses.write().unwrap_or_else(PoisonError::into_inner);
        // The gate orders this before the look that any later operation takes.
        if self.shortcut.swap(0, Ordering::Relaxed) != 0
            && let Some(stream) = uses.last_stream()
        {
            drop(stream.0.gate.write());
        }
        Locked { uses, tracker: self }
    }

    #[inline]
    pub(super) fn try_share(&self) -> Option<RwLockReadGuard<'_, Uses>> {
        self.uses.try_read().ok()
    }
}

impl Access<'_> {
    /// Whether it is settled. The answer holds for as long as the caller holds the stream's gate.
    #[inline]
    pub(super) fn has_shortcut(&self, stream: &Stream) -> bool {
        let shortcut = self.tracker.shortcut.load(Ordering::Acquire);
        let allowed = if self.write {
            shortcut & MAY_WRITE != 0 && self.end - self.start == self.tracker.bytes
        } else {
            shortcut & MAY_READ != 0
        };
        allowed && shortcut >> 2 == stream.0.number
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        let Some(stream) = self.uses.last_stream() else { return };
        let may = |write: bool, flag: u64| {
            flag * u64::from(self.is_settled(stream, &(0..self.tracker.bytes), write))
        };
        let flags = may(false, MAY_READ) | may(true, MAY_WRITE);
        if flags != 0 {
            self.tracker.shortcut.store(stream.0.number << 2 | flags, Ordering::Release);
        }
    }
}

impl Deref for Locked<'_> {
    type Target = Uses;

    fn deref(&self) -> &Uses {
        &self.uses
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut Uses {
        &mut self.uses
    }
}

#[test]
fn a_change_of_state_waits_for_an_operation_that_took_the_shortcut() {
    use std::sync::atomic::AtomicBool;
    use std::time::Duration;

    cuda_sim::install();
    let stream = crate::Context::primary(0).unwrap().new_stream().unwrap();
    let (tracker, queued) = (Tracker::written_by(&stream, 8), AtomicBool::new(false));
    let read = Access { end: 8, write: false, ..tracker.everything() };
    assert!(read.has_shortcut(&stream));
    std::thread::scope(|scope| {
        let slowly = || {
            scope.spawn(|| {
                let _locked = tracker.lock();
                assert!(queued.load(Ordering::SeqCst) && !read.has_shortcut(&stream));
            });
            std::thread::sleep(Duration::from_millis(100));
            queued.store(true, Ordering::SeqCst);
            Ok(())
        };
        stream.submit([Some(read)], &[], slowly).unwrap();
    });
}

//! The lock on one allocation's state, and a way round it for the commonest case.
//!
//! Locking each buffer of a launch costs about 4% of the launch. So an allocation publishes the
//! one stream that may use all of it with no change of state, and that stream takes a single lock
//! of its own, its *gate*. Whoever changes the state first withdraws the shortcut, and then waits
//! at the gate for any operation that took it.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard, Weak};

use super::leg::Leg;
use super::{Access, Loans, Permits, Uses};
use crate::Stream;

const MAY_READ: u64 = 1;
const MAY_WRITE: u64 = 2;

/// An allocation or a module, as a graph holds it.
pub(crate) trait Tracked: Send + Sync {
    fn tracker(&self) -> &Tracker;

    /// Present if the host can borrow it.
    fn loans(&self) -> Option<&Loans> {
        None
    }

    /// Whether holding it fails to keep its memory alive.
    fn is_borrowed(&self) -> bool {
        false
    }
}

/// Shares `value`, and lets an access to it lead back to it.
pub(crate) fn share<T: Tracked + 'static>(value: T) -> Arc<T> {
    let shared = Arc::new(value);
    _ = shared.tracker().owner.set(Arc::<T>::downgrade(&shared));
    shared
}

/// The ordering state of one allocation or module. It keeps the streams that it names alive.
pub(crate) struct Tracker {
    uses: RwLock<Uses>,
    bytes: usize,
    /// Zero, or the number of the leg of the last use, above the two flags.
    shortcut: AtomicU64,
    owner: OnceLock<Weak<dyn Tracked>>,
    /// Absent if all of it can always be used.
    pub(super) permits: Option<Box<Permits>>,
}

pub(super) struct Locked<'a> {
    uses: RwLockWriteGuard<'a, Uses>,
    tracker: &'a Tracker,
}

impl Tracker {
    pub(crate) fn new(bytes: usize) -> Self {
        let (shortcut, owner) = (AtomicU64::new(0), OnceLock::new());
        Self { uses: RwLock::new(Uses::new()), bytes, shortcut, owner, permits: None }
    }

    pub(crate) fn with_permits(bytes: usize, permits: Permits) -> Self {
        Self { permits: Some(Box::new(permits)), ..Self::new(bytes) }
    }

    /// For memory whose allocation, or other earlier work, is queued on `stream`.
    pub(crate) fn written_by(stream: &Stream, bytes: usize) -> Self {
        let tracker = Self::new(bytes);
        let mut uses = tracker.lock();
        uses.add(&Leg::new(stream, &stream.0.legs.current()), 0..bytes, true);
        uses.found();
        drop(uses);
        tracker
    }

    /// Says that the work queued so far, on `stream`, has initialised the memory.
    pub(crate) fn initialised_by(&self, stream: &Stream) {
        if stream.0.legs.is_held() {
            self.lock().found();
        }
    }

    /// For a tracker that was reached through a borrow of something [shared](share).
    pub(crate) fn owner(&self) -> Arc<dyn Tracked> {
        self.owner.get().and_then(Weak::upgrade).expect("whatever is captured has been shared")
    }

    pub(super) fn lock(&self) -> Locked<'_> {
        crate::fork::before_lock();
        let uses = self.uses.write().unwrap_or_else(PoisonError::into_inner);
        // The gate orders this before the look that any later operation takes.
        if self.shortcut.swap(0, Ordering::Relaxed) != 0
            && let Some(last) = uses.streams().next()
        {
            drop(last.stream.0.gate.write());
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
        allowed && shortcut >> 2 == stream.0.legs.number.load(Ordering::Relaxed)
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        let Some(last) = self.uses.streams().next() else { return };
        let may = |write: bool, flag: u64| {
            flag * u64::from(self.is_settled(|leg| leg == last, &(0..self.tracker.bytes), write))
        };
        let flags = may(false, MAY_READ) | may(true, MAY_WRITE);
        if flags != 0 {
            self.tracker.shortcut.store(last.number() << 2 | flags, Ordering::Release);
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

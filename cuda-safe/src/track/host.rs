//! Ordering the host against streams.

use std::collections::BTreeMap;
use std::panic::Location;
use std::sync::Arc;

use super::foreign::wait_for_foreign_call;
use super::tracker::Borrow;
use super::{Access, Capture, TrackerState};
use crate::error::Result;
use crate::raw::{check_may_call, check_not_forked};
use crate::stream::{Lifetime, Queue, Segment};

/// Keeps graphs off some bytes while the host uses them. Forgetting it bars those replays for good.
pub(crate) struct HostBorrow(Arc<Lifetime>);

impl Drop for HostBorrow {
    fn drop(&mut self) {
        self.0.end();
    }
}

impl Access<'_> {
    /// Blocks until the host may read or write the bytes, and keeps graphs off them from then on.
    ///
    /// This is the one way for the host to reach tracked memory, so it fails wherever that would be
    /// wrong: in a host function, against work that this thread's capture has recorded, and if the
    /// bytes were computed from data that was never produced.
    #[track_caller]
    pub(crate) fn borrow_on_host(&self) -> Result<HostBorrow> {
        check_may_call()?;
        let (borrow, caller) = (HostBorrow(Arc::default()), Location::caller());
        Capture::check_conflicts(&[*self]).map_err(|error| error.at(caller))?;
        let (range, lifetime) = (self.range(), Arc::clone(&borrow.0));
        self.tracker.lock().borrows.push(Borrow {
            range,
            write: self.write,
            by_host: true,
            lifetime,
        });
        self.wait_on_host()?;
        let produced =
            self.tracker.lock().deferred.as_ref().map_or(Ok(()), |uses| uses.check(self));
        produced.map(|()| borrow).map_err(|error| error.at(caller))
    }

    /// Blocks until the work that this access would race has run. The caller must keep new
    /// conflicts away.
    #[track_caller]
    pub(crate) fn wait_on_host(&self) -> Result<()> {
        check_not_forked()?;
        let caller = Location::caller();
        let wait = || loop {
            let mut state = self.tracker.lock();
            let running = state.borrows_against(self).find(|borrow| !borrow.by_host);
            if let Some(call) = running.map(|borrow| Arc::clone(&borrow.lifetime)) {
                drop(state);
                wait_for_foreign_call(&call)?;
                continue;
            }
            let mut segments = state.latest_conflicts(self);
            segments.retain(|_, segment| !segment.is_known_done());
            if let Some(latest) = segments.values().map(|segment| segment.id).max() {
                state.note_hand_over(latest);
            }
            // Other threads may go on queueing work while this one waits.
            drop(state);
            segments.values().try_for_each(|segment| segment.close())?;
            return segments.values().try_for_each(|segment| segment.synchronize());
        };
        wait().map_err(|error| error.at(caller))
    }
}

impl TrackerState {
    /// For each queue, by its id, the last segment that `access` would race.
    fn latest_conflicts(&self, access: &Access<'_>) -> BTreeMap<u64, Arc<Segment>> {
        let mut latest = BTreeMap::<u64, Arc<Segment>>::new();
        let mut note = |segment: &Arc<Segment>| {
            if latest.get(&segment.queue.id).is_none_or(|known| known.id < segment.id) {
                latest.insert(segment.queue.id, Arc::clone(segment));
            }
        };
        let deferred = self.deferred.iter().flat_map(|uses| uses.conflicts(access));
        deferred.for_each(|earlier| note(&earlier.segment));
        let Ok(()) = self.uses.conflicts(None, &access.range(), access.write, |segment| {
            note(segment);
            Ok::<_, std::convert::Infallible>(())
        });
        latest
    }

    /// The queue of a use that is blocked, or else that of the last use.
    pub(super) fn best_queue_for_free(&self, everything: &Access<'_>) -> Option<Arc<Queue>> {
        let segments = self.latest_conflicts(everything);
        let blocked = segments.values().find(|segment| segment.is_blocked());
        blocked.or(segments.get(&self.last_queue)).map(|segment| Arc::clone(&segment.queue))
    }
}

//! The ordering state of one allocation, and the slow path's work on it.

use std::collections::BTreeSet;
use std::num::NonZeroU64;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use super::uses::{Stamp, Uses};
use super::{
    Access, Capture, DeferredUses, Protections, Purpose, Request, Stop, close_or_stop, overlap,
};
use crate::error::{Error, ErrorKind};
use crate::raw::{Mutex, MutexGuard, lock, rank};
use crate::stream::{Lifetime, LockedQueue, Queue, Segment};

/// How many uses in a row must need no wait before events stop following each one.
const FIRST_PATIENCE: u32 = 16;

/// Up to this many entries, finished work is left in a tracker.
const FEW_ENTRIES: usize = 64;

/// An allocation or a module, as a graph holds it.
pub(crate) trait Tracked: Send + Sync {
    fn tracker(&self) -> &Tracker;

    fn tracker_mut(&mut self) -> &mut Tracker;

    /// Whether holding it fails to keep its memory alive.
    fn is_borrowed(&self) -> bool {
        false
    }
}

/// Shares `value`, and lets an access to it lead back to it.
pub(crate) fn share<T: Tracked + 'static>(mut value: T) -> Arc<T> {
    Arc::new_cyclic(|owner: &Weak<T>| {
        value.tracker_mut().owner = Some(owner.clone());
        value
    })
}

pub(crate) struct Tracker {
    /// The id of the segment that last used all of it, doubled, plus one if that wrote it.
    fast_owner: AtomicU64,
    /// Unlike its address, this is never used again.
    pub(super) id: u64,
    pub(crate) bytes: usize,
    /// The present size, of a buffer that grows.
    length: Option<AtomicUsize>,
    /// Whether its uses keep the order of their calls even behind a wait on a flag.
    pub(crate) strict: bool,
    /// Whether some of it may be unusable at times. If not, checking an access takes no lock.
    pub(super) has_protections: bool,
    /// How many captures had begun when it was made.
    pub(super) birth: u64,
    /// The number of the only capture that may use it, if it is a graph's condition.
    capture: Option<NonZeroU64>,
    owner: Option<Weak<dyn Tracked>>,
    /// How many graphs, textures and the like have been given its [owner](Self::owner).
    holders: AtomicUsize,
    state: Mutex<rank::Tracker, TrackerState>,
}

#[derive(Default)]
pub(crate) struct TrackerState {
    pub(crate) uses: Uses<Arc<Segment>>,
    /// Absent unless flags are involved.
    pub(crate) deferred: Option<Box<DeferredUses>>,
    /// Absent if all of it can always be used.
    pub(super) protections: Option<Box<Protections>>,
    pub(super) borrows: Vec<Borrow>,
    /// The id of the queue of the last use.
    pub(crate) last_queue: u64,
    /// Set for a buffer that shares its memory with a graph's temporaries, until the capture ends.
    pub(crate) recorded_work_only: bool,
    hand_overs: HandOvers,
    written_in_part: bool,
    /// How many entries were left when finished work was last forgotten.
    entries_kept: usize,
}

/// Bytes that are in use by the host, or by a `foreign` closure that is still running.
pub(super) struct Borrow {
    pub(super) range: Range<usize>,
    pub(super) write: bool,
    pub(super) by_host: bool,
    pub(super) lifetime: Arc<Lifetime>,
}

/// Notices an allocation that is being passed back and forth.
#[derive(Default)]
struct HandOvers {
    /// While this is above zero, each use closes its segment at once.
    eager: u32,
    /// It doubles each time that the passing starts again.
    patience: u32,
    /// The id of the segment that it was last taken from.
    last: u64,
}

impl Stamp for Arc<Segment> {
    #[inline]
    fn stream(&self) -> u64 {
        self.queue.id
    }
}

impl Tracker {
    #[inline]
    pub(crate) fn new(bytes: usize) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let (fast_owner, owner, holders, state) = Default::default();
        Self {
            fast_owner,
            id: MADE.fetch_add(1, Ordering::Relaxed),
            bytes,
            length: None,
            strict: false,
            has_protections: false,
            birth: Capture::count(),
            capture: None,
            owner,
            holders,
            state,
        }
    }

    /// For a resource whose uses keep the order of their calls even behind a wait on a flag.
    pub(crate) fn strict(bytes: usize) -> Self {
        Self { strict: true, ..Self::new(bytes) }
    }

    /// For a condition of the capture with this number.
    pub(super) fn of_capture(number: u64) -> Self {
        Self { capture: NonZeroU64::new(number), ..Self::new(1) }
    }

    /// Fails if it is a condition, unless the work is being recorded by its own capture.
    pub(super) fn check_capture(&self, number: Option<u64>) -> Result<(), Error> {
        if self.capture.is_none_or(|own| Some(own.get()) == number) {
            return Ok(());
        }
        let text = "a `Condition` can be used only in the capture that made it";
        Err(Error::refused(ErrorKind::Capture, text))
    }

    /// For memory of which nothing can be used until its protection is changed.
    pub(crate) fn with_protections(bytes: usize, protections: Protections) -> Self {
        let length = protections.grows.then(AtomicUsize::default);
        let mut tracker = Self { length, has_protections: true, ..Self::new(bytes) };
        tracker.state.get_mut().protections = Some(Box::new(protections));
        tracker
    }

    /// Gives a new tracker its first use: the memory's allocation, or other earlier work, which is in
    /// the open segment of `queue`.
    pub(crate) fn start_after(&mut self, queue: &LockedQueue<'_>) {
        let (state, segment, bytes) = (self.state.get_mut(), queue.segment(), self.bytes);
        state.last_queue = queue.queue.id;
        if queue.blocker.is_some() {
            state.deferred.get_or_insert_default().add(segment, 0..bytes, true, true);
        } else {
            state.uses.add(segment, 0..bytes, true);
            *self.fast_owner.get_mut() = segment.id << 1 | 1;
        }
    }

    /// Starts again as [`start_after`](Self::start_after) would, for memory that has been allocated anew.
    #[inline]
    pub(crate) fn renew(&mut self, queue: &LockedQueue<'_>) {
        if queue.blocker.is_some() || !self.is_followed_by(queue) {
            return self.rebuild(queue);
        }
        // Its one use is a write in the open segment, as a new one's is.
        let state = self.state.get_mut();
        (state.hand_overs, state.written_in_part, state.entries_kept) = Default::default();
        (self.birth, *self.holders.get_mut()) = (Capture::count(), 0);
    }

    #[inline(never)]
    fn rebuild(&mut self, queue: &LockedQueue<'_>) {
        *self = Self { owner: self.owner.take(), ..Self::new(self.bytes) };
        self.start_after(queue);
    }

    /// Whether all of its uses are on `queue`, and none is behind a flag.
    #[inline]
    pub(crate) fn is_used_only_on(&mut self, queue: &Queue) -> bool {
        let state = self.state.get_mut();
        state.deferred.is_none() && state.uses.are_all_on(queue.id) && !queue.is_per_thread()
    }

    /// The allocation or module, which must have been [shared](share) and be borrowed by the caller.
    pub(crate) fn owner(&self) -> Arc<dyn Tracked> {
        self.holders.fetch_add(1, Ordering::Relaxed);
        self.owner.as_ref().and_then(Weak::upgrade).expect("whatever is captured has been shared")
    }

    /// How many graphs, textures and the like have had its address built into them.
    pub(crate) fn holders(&self) -> usize {
        self.holders.load(Ordering::Relaxed)
    }

    /// Identifies it while it lives.
    pub(crate) fn key(&self) -> usize {
        ptr::from_ref(self).addr()
    }

    /// Its present size, if that is one that changes.
    #[inline]
    pub(crate) fn length(&self) -> Option<usize> {
        self.length.as_ref().map(|length| length.load(Ordering::Acquire))
    }

    pub(crate) fn set_length(&self, bytes: usize) {
        self.length.iter().for_each(|length| length.store(bytes, Ordering::Release));
    }

    #[cfg_attr(debug_assertions, track_caller)]
    pub(crate) fn lock(&self) -> MutexGuard<'_, TrackerState> {
        lock(&self.state)
    }
}

impl Access<'_> {
    /// Whether it only repeats a use in `segment`, which the caller keeps open by its queue's lock.
    #[inline]
    pub(super) fn repeats_use_in(&self, segment: u64) -> bool {
        // The queue's lock orders this after the store that it looks for.
        let owner = self.tracker.fast_owner.load(Ordering::Relaxed);
        match self.write {
            true => owner == segment << 1 | 1 && self.end - self.start == self.tracker.bytes,
            false => owner >> 1 == segment,
        }
    }
}

impl TrackerState {
    /// Makes `queue` wait for the uses that `access` would race, once the access is seen to be
    /// allowed. Returns whether the segment should be closed straight after the operation.
    pub(crate) fn wait_for_conflicts(
        &mut self,
        queue: &mut LockedQueue<'_>,
        access: &Access<'_>,
        request: &Request<'_>,
    ) -> Result<bool, Stop> {
        let (range, write) = (access.range(), access.write);
        if request.purpose == Purpose::Work {
            access.tracker.check_capture(None)?;
        }
        if request.purpose != Purpose::TakeOver {
            self.check_protection(access)?;
            if self.recorded_work_only {
                let text = "the buffer was made by a capture that has not succeeded yet, and shares \
                            its memory with that graph's temporaries; make a buffer that live work \
                            needs inside `cuda_safe::outside_capture`";
                return Err(Error::refused(ErrorKind::Capture, text).into());
            }
        }
        self.check_borrows(access, request)?;
        // A fence before the first write to a part lets other streams take the other parts.
        if write
            && !self.written_in_part
            && range.len() < access.tracker.bytes
            && self.uses.has_wider_write(queue.segment(), &range)
        {
            self.written_in_part = true;
            if queue.queue.ctx.live_streams.load(Ordering::Relaxed) > 1 {
                queue.close_segment()?;
                return Err(Stop::Restart);
            }
        }
        let mut latest = 0;
        self.uses.conflicts(
            Some(queue.queue.id),
            &range,
            write,
            |earlier| -> Result<(), Stop> {
                latest = latest.max(earlier.id);
                close_or_stop(earlier)?;
                Ok(queue.wait_for(earlier)?)
            },
        )?;
        if latest == 0 || latest == self.hand_overs.last {
            self.hand_overs.eager = self.hand_overs.eager.saturating_sub(1);
        } else if write {
            self.note_hand_over(latest);
        }
        if let Some(call) = request.foreign_call {
            self.borrows.push(Borrow { range, write, by_host: false, lifetime: Arc::clone(call) });
        }
        self.last_queue = queue.queue.id;
        let crowded = self.uses.len() > FEW_ENTRIES.max(2 * self.entries_kept);
        if crowded {
            self.forget_finished();
        }
        Ok(crowded || (self.hand_overs.eager > 0 && !queue.queue.has_dependent_launches()))
    }

    /// Notes a use in the open segment of `queue`, which has waited for its conflicts.
    pub(crate) fn note(&mut self, queue: &LockedQueue<'_>, access: &Access<'_>) {
        let (segment, tracker) = (queue.segment(), access.tracker);
        if !self.uses.has(segment, &access.range(), access.write) {
            self.uses.add(segment, access.range(), access.write);
        }
        // A use that has gone ahead of deferred ones does not follow them, as a free would have to.
        let follows_all = self.deferred.is_none() && access.range().len() == tracker.bytes;
        if follows_all && !access.repeats_use_in(segment.id) {
            tracker.fast_owner.store(segment.id << 1 | u64::from(access.write), Ordering::Relaxed);
        }
    }

    /// The borrows that `access` would race.
    pub(super) fn borrows_against(&mut self, access: &Access<'_>) -> impl Iterator<Item = &Borrow> {
        self.borrows.retain(|borrow| !borrow.lifetime.has_ended());
        let (range, write) = (access.range(), access.write);
        self.borrows.iter().filter(move |b| (b.write || write) && overlap(&b.range, &range))
    }

    fn check_borrows(&mut self, access: &Access<'_>, request: &Request<'_>) -> Result<(), Stop> {
        let is_own = |call| request.foreign_call.is_some_and(|own| Arc::ptr_eq(own, call));
        for Borrow { by_host, lifetime, .. } in self.borrows_against(access) {
            // Rust's own borrows keep all work but a graph's away from the host's.
            if *by_host && request.purpose == Purpose::Replay {
                let text = "the host is using memory that the graph needs; drop its guard first";
                return Err(Error::refused(ErrorKind::InUse, text).into());
            }
            if !by_host && !is_own(lifetime) {
                return Err(Stop::ForeignCall(Arc::clone(lifetime)));
            }
        }
        Ok(())
    }

    /// Notes that a write, or the host, has taken the memory from the segment with this id.
    pub(super) fn note_hand_over(&mut self, segment: u64) {
        let HandOvers { eager, patience, last } = &mut self.hand_overs;
        if *eager == 0 {
            *patience = patience.saturating_mul(2).max(FIRST_PATIENCE);
        }
        (*eager, *last) = (*patience, segment);
    }

    /// Forgets the segments that have run, and closes the open ones so that they can go next time.
    ///
    /// Writes go only if they must. With its writer forgotten a new reader waits for nothing, which
    /// is right, but compute-sanitizer's stream-order check cannot see that it is.
    fn forget_finished(&mut self) {
        let mut unfinished = BTreeSet::new();
        for writes in [false, true] {
            if self.uses.len() > FEW_ENTRIES / 2 {
                self.uses.forget(writes, |segment| {
                    // After a failure the use is kept, which is always safe.
                    let done = !unfinished.contains(&segment.id)
                        && matches!(segment.try_close().and_then(|_| segment.is_done()), Ok(true));
                    unfinished.extend((!done).then_some(segment.id));
                    done
                });
            }
        }
        self.entries_kept = self.uses.len();
    }
}

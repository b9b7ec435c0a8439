//! What is known of a flag that only streams write, and only upwards.
//!
//! A wait for a value that no queued write reaches is *pending*: it cannot end. A write may itself be
//! queued behind a pending wait, and then whoever waits for that write is pending too.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::context::Poison;
use crate::error::{Error, ErrorKind, Result};
use crate::raw::{Mutex, MutexGuard, lock, rank};
use crate::stream::{Lifetime, LockedQueue, Segment};
use crate::track::{Stop, close_or_stop};

/// While this is held no counter rises, so every pending wait stays pending.
pub(super) struct FlagGraphGuard(#[expect(dead_code)] MutexGuard<'static, ()>);

impl FlagGraphGuard {
    pub(super) fn new() -> Self {
        static LOCK: Mutex<rank::FlagGraph, ()> = Mutex::new(());
        Self(lock(&LOCK))
    }
}

#[derive(Default)]
pub(super) struct Counter(Mutex<rank::Counter, State>);

#[derive(Default)]
struct State {
    /// The highest value that has been queued for it.
    high: u64,
    /// The id of the queue of that write.
    writer: Option<u64>,
    /// No value above this one was really produced.
    abandoned_above: Option<u64>,
    /// The values above `high` that are waited for, each with the work that must come before it.
    awaited: BTreeMap<u64, Predecessors>,
    /// The writes that are behind pending waits, by value: the value before, and those waits.
    blocked_writes: BTreeMap<u64, (u64, Vec<PendingWait>)>,
}

/// Work that has gone ahead of whatever is behind one wait.
#[derive(Default)]
struct Predecessors {
    /// The latest such segment of each queue, by the queue's id.
    segments: BTreeMap<u64, Arc<Segment>>,
    foreign_calls: Vec<Arc<Lifetime>>,
}

/// A wait for a counter to reach a value.
#[derive(Clone)]
pub(super) struct PendingWait {
    counter: Arc<Counter>,
    value: u64,
}

impl PendingWait {
    pub(super) fn new(counter: &Arc<Counter>, value: u64) -> Self {
        Self { counter: Arc::clone(counter), value }
    }

    /// Tells its counter that it has been queued.
    pub(super) fn announce(&self) {
        let mut state = lock(&self.counter.0);
        if self.value > state.high {
            state.awaited.entry(self.value).or_default();
        }
    }

    /// Whether it cannot end until some write that is yet to be queued. Once false, it stays so.
    pub(super) fn is_pending(&self) -> bool {
        !self.resolve().0.is_empty()
    }

    /// Whether it has ended, or will end, without its value having been produced.
    pub(super) fn is_abandoned(&self) -> bool {
        self.resolve().1
    }

    /// Whether work behind it needs any special care.
    pub(super) fn matters(&self) -> bool {
        let (roots, abandoned) = self.resolve();
        abandoned || !roots.is_empty()
    }

    /// Returns its *roots*, the waits that no write has been queued for: itself, or those that block
    /// its write. Also returns whether it is abandoned.
    fn resolve(&self) -> (Vec<Self>, bool) {
        let state = lock(&self.counter.0);
        let mut abandoned = state.abandoned_above.is_some_and(|last| self.value > last);
        if self.value > state.high {
            return (vec![self.clone()], abandoned);
        }
        let write = state.blocked_writes.range(self.value..).next();
        let write = write.filter(|(_, (before, _))| *before < self.value);
        let Some((value, (before, waits))) = write.map(|(value, write)| (*value, write.clone()))
        else {
            return (Vec::new(), abandoned);
        };
        drop(state);
        let (mut roots, mut spoiled) = (Vec::new(), false);
        for (theirs, lost) in waits.iter().map(Self::resolve) {
            spoiled |= lost;
            roots.extend(theirs);
        }
        let roots = strongest(roots);
        let mut state = lock(&self.counter.0);
        if spoiled {
            abandoned = true;
            state.abandon_above(before);
        }
        // The shorter way is kept, so that a long chain of writes is followed only once.
        if roots.is_empty() {
            state.blocked_writes.remove(&value);
        } else if let Some((_, known)) = state.blocked_writes.get_mut(&value) {
            known.clone_from(&roots);
        }
        (roots, abandoned)
    }

    /// Whether `other` cannot end unless this does.
    pub(super) fn is_implied_by(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.counter, &other.counter) && self.value <= other.value
    }

    /// Has a write that it needs come after `segment`, and after the `foreign` call that is adding to
    /// that. Returns false if it is not pending.
    pub(super) fn put_after(
        &self,
        _: &FlagGraphGuard,
        segment: &Arc<Segment>,
        foreign_call: Option<&Arc<Lifetime>>,
    ) -> bool {
        let Some(root) = self.resolve().0.pop() else { return false };
        let mut state = lock(&root.counter.0);
        let first = state.awaited.entry(root.value).or_default();
        first.segments.insert(segment.queue.id, Arc::clone(segment));
        first.foreign_calls.retain(|call| !call.has_ended());
        first.foreign_calls.extend(foreign_call.cloned());
        true
    }
}

/// Keeps only the wait for the highest value of each counter.
pub(super) fn strongest(mut waits: Vec<PendingWait>) -> Vec<PendingWait> {
    waits.sort_by_key(|wait| (Arc::as_ptr(&wait.counter), u64::MAX - wait.value));
    waits.dedup_by(|weaker, stronger| weaker.is_implied_by(stronger));
    waits
}

impl State {
    fn abandon_above(&mut self, value: u64) {
        self.abandoned_above = Some(self.abandoned_above.map_or(value, |known| known.min(value)));
    }
}

impl Counter {
    /// The value of its last write, if that was on another queue than this one. Waiting for that
    /// value makes writes land in the order of their calls.
    pub(super) fn last_write_elsewhere(&self, queue: u64) -> Option<u64> {
        let state = lock(&self.0);
        state.writer.is_some_and(|writer| writer != queue).then_some(state.high)
    }

    /// Fails if writing `value`, after `floor` and the queued writes and behind `waits`, would lower
    /// the counter or could never run.
    pub(super) fn check_write(
        self: &Arc<Self>,
        _: &FlagGraphGuard,
        [floor, value]: [u64; 2],
        waits: &[PendingWait],
    ) -> Result<()> {
        let high = lock(&self.0).high.max(floor);
        if value < high {
            return Err(Error::invalid(format!(
                "a `Flag` only counts up, and {value} is below {high}; a `HostFlag` takes any value"
            )));
        }
        let mut roots = waits.iter().flat_map(|wait| wait.resolve().0);
        match roots.find(|root| Arc::ptr_eq(&root.counter, self)) {
            Some(PendingWait { value: awaited, .. }) => Err(Error::refused(
                ErrorKind::Deadlock,
                format!(
                    "this write could never run: its stream is held up until the same flag reaches \
                 {awaited}, by a wait of its own or by work that it must follow"
                ),
            )),
            None => Ok(()),
        }
    }

    /// Makes `queue` wait for the work that has gone ahead of the waits that `value` ends.
    pub(super) fn prepare_write(
        &self,
        _: &FlagGraphGuard,
        queue: &mut LockedQueue<'_>,
        value: u64,
    ) -> Result<(), Stop> {
        let state = lock(&self.0);
        for (_, first) in state.awaited.range(..=value) {
            if let Some(call) = first.foreign_calls.iter().find(|call| !call.has_ended()) {
                return Err(Stop::ForeignCall(Arc::clone(call)));
            }
            for segment in first.segments.values() {
                // Even this queue's own segment is closed, since its next work no longer goes ahead.
                if segment == queue.segment() {
                    queue.close_segment()?;
                }
                close_or_stop(segment)?;
                queue.wait_for(segment)?;
            }
        }
        Ok(())
    }

    /// Notes that a write of `value` has been queued on `queue`, behind `waits`.
    pub(super) fn note_write(
        self: &Arc<Self>,
        _: &FlagGraphGuard,
        queue: u64,
        value: u64,
        mut waits: Vec<PendingWait>,
    ) {
        waits.retain(PendingWait::matters);
        let mut state = lock(&self.0);
        if value > state.high && !waits.is_empty() {
            let before = state.high;
            state.blocked_writes.insert(value, (before, waits));
        }
        (state.high, state.writer) = (state.high.max(value), Some(queue));
        state.awaited = state.awaited.split_off(&(value + 1));
        drop(state);
        self.forget_unblocked_writes();
    }

    /// Lets go of the other counters that its writes were behind.
    fn forget_unblocked_writes(self: &Arc<Self>) {
        let first = || lock(&self.0).blocked_writes.keys().next().copied();
        while first().is_some_and(|value| !PendingWait::new(self, value).is_pending()) {}
    }

    /// Notes that no more values will be produced. Returns the highest that is still waited for.
    pub(super) fn abandon(&self) -> Option<u64> {
        let mut state = lock(&self.0);
        let (awaited, high) = (*state.awaited.last_key_value()?.0, state.high);
        state.abandon_above(high);
        Some(awaited)
    }
}

impl Poison for Counter {
    fn error(&self) -> Error {
        abandoned()
    }
}

pub(super) fn abandoned() -> Error {
    Error::refused(
        ErrorKind::Abandoned,
        "this depends on work that waited for a `Flag` which was dropped before the value was \
         written, so that work ran without its input; drop the streams that ran it, and overwrite or \
         drop the buffers that it wrote",
    )
}

//! What is known of a flag that only streams write, and only upwards.
//!
//! A wait for a value that no queued write reaches cannot pass. Work that would race what lies
//! behind that wait therefore goes *first*, and the write that ends the wait is made to follow it.
//! Waiting the other way round, in the order of the calls, would be a deadlock.
//!
//! A write may itself be queued behind such a wait, and then so is whoever waits for that write.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};

use super::Marker;
use crate::{Error, Result, Stream, lock};

/// While one of these lives no counter rises, so every closed [`Hold`] stays closed.
pub(crate) struct Standstill(#[expect(dead_code)] MutexGuard<'static, ()>);

impl Standstill {
    pub(crate) fn new() -> Self {
        static LOCK: Mutex<()> = Mutex::new(());
        Self(lock(&LOCK))
    }
}

#[derive(Default)]
pub(crate) struct Counter(Mutex<State>);

#[derive(Default)]
struct State {
    /// The highest value that has been queued for it.
    high: u64,
    /// For each value that is waited for, the work that went first, by the number of its stream.
    awaited: BTreeMap<u64, BTreeMap<u64, Marker>>,
    /// The writes that were held up, by their value: what they raise it from, and what holds them.
    held: BTreeMap<u64, (u64, Vec<Hold>)>,
    /// Follows the last write, so that writes land in the order of their calls.
    written: Option<Marker>,
}

/// A wait for a counter to reach a value.
#[derive(Clone)]
pub(crate) struct Hold {
    counter: Arc<Counter>,
    value: u64,
}

impl Hold {
    /// For a wait that is about to be queued. `None` if nothing keeps it from ending.
    pub(crate) fn new(counter: &Arc<Counter>, value: u64) -> Option<Self> {
        let mut state = lock(&counter.0);
        if value > state.high {
            state.awaited.entry(value).or_default();
        }
        drop(state);
        Some(Self { counter: Arc::clone(counter), value }).filter(Self::is_closed)
    }

    /// Whether it cannot end until some write that is yet to be queued. Once false, it stays so.
    pub(crate) fn is_closed(&self) -> bool {
        !self.roots().is_empty()
    }

    /// The waits behind it that no write has been queued for: itself, or those that hold its write.
    fn roots(&self) -> Vec<Self> {
        let state = lock(&self.counter.0);
        if self.value > state.high {
            return vec![self.clone()];
        }
        let write =
            state.held.range(self.value..).next().filter(|(_, (from, _))| *from < self.value);
        let Some((value, holds)) = write.map(|(value, (_, holds))| (*value, holds.clone())) else {
            return Vec::new();
        };
        drop(state);
        let roots: Vec<Self> = holds.iter().flat_map(Self::roots).collect();
        if roots.is_empty() {
            lock(&self.counter.0).held.remove(&value);
        }
        roots
    }

    /// Whether `other` cannot end unless it does.
    pub(crate) fn is_implied_by(&self, other: &Self) -> bool {
        self.is_ended_by(&other.counter, other.value)
    }

    pub(crate) fn is_ended_by(&self, counter: &Arc<Counter>, value: u64) -> bool {
        Arc::ptr_eq(&self.counter, counter) && self.value <= value
    }

    /// Has a write that it needs follow `marker`, the latest on `stream`. It must be closed.
    pub(super) fn follow(&self, _: &Standstill, stream: &Stream, marker: &Marker) {
        let Some(root) = self.roots().pop() else { return };
        let mut state = lock(&root.counter.0);
        state.awaited.entry(root.value).or_default().insert(stream.0.number, marker.clone());
    }
}

impl Counter {
    /// What holds up its last write, and so the next.
    pub(crate) fn last_hold(self: &Arc<Self>) -> Option<Hold> {
        let value = lock(&self.0).high;
        Hold::new(self, value)
    }

    /// Makes `stream`, whose context is current, wait for all that a write of `value` must follow.
    pub(crate) fn prepare_write(&self, _: &Standstill, stream: &Stream, value: u64) -> Result<()> {
        let state = lock(&self.0);
        let first = state.awaited.range(..=value).flat_map(|(_, first)| first.values());
        first.chain(&state.written).try_for_each(|marker| marker.hold(stream))
    }

    /// Fails if writing `value`, after `floor` and the queued writes and behind `holds`, would lower
    /// the counter or could never run. Otherwise returns the roots of those holds.
    pub(crate) fn check_write(
        self: &Arc<Self>,
        _: &Standstill,
        [floor, value]: [u64; 2],
        holds: &[Hold],
    ) -> Result<Vec<Hold>> {
        let high = lock(&self.0).high.max(floor);
        if value < high {
            return Err(Error::invalid(format!(
                "a `Flag` only counts up, and {value} is below {high}; a `HostFlag` takes any value"
            )));
        }
        let roots: Vec<Hold> = holds.iter().flat_map(Hold::roots).collect();
        match roots.iter().find(|root| Arc::ptr_eq(&root.counter, self)) {
            Some(Hold { value: awaited, .. }) => Err(Error::invalid(format!(
                "this write could never run: its stream is held up until the same flag reaches \
                 {awaited}, by a wait of its own or by work that it must follow"
            ))),
            None => Ok(roots),
        }
    }

    /// Notes that the write has been queued behind `holds`. `after` follows it, if that could be
    /// recorded.
    pub(crate) fn note_write(
        &self,
        _: &Standstill,
        value: u64,
        holds: Vec<Hold>,
        after: Option<&Marker>,
    ) {
        let mut state = lock(&self.0);
        if value > state.high && !holds.is_empty() {
            let from = state.high;
            state.held.insert(value, (from, holds));
        }
        state.high = state.high.max(value);
        if let Some(after) = after {
            state.awaited.retain(|awaited, _| *awaited > value);
            state.written = Some(after.clone());
        }
    }

    /// Forgets the writes that are no longer held, and so lets go of other counters.
    pub(crate) fn tidy(self: &Arc<Self>) {
        let first = || lock(&self.0).held.keys().next().copied();
        while first().is_some_and(|value| Hold::new(self, value).is_none()) {}
    }

    /// The values that are waited for, and that no write has been queued for.
    pub(crate) fn unwritten(&self) -> BTreeSet<u64> {
        let state = lock(&self.0);
        state.awaited.keys().copied().filter(|value| *value > state.high).collect()
    }
}

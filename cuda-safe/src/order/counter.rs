//! What is known of a flag that only streams write, and only upwards.
//!
//! A wait for a value that no queued write reaches cannot pass. Work that would race what lies
//! behind that wait therefore goes *first*, and the write that ends the wait is made to follow it.
//! Waiting the other way round, in the order of the calls, would be a deadlock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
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
pub(crate) struct Counter {
    /// The highest value that has been queued for it.
    high: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// For each value that is waited for, the work that went first, by the number of its stream.
    awaited: BTreeMap<u64, BTreeMap<u64, Marker>>,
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
    /// `None` if a write for it has been queued already.
    pub(crate) fn new(counter: &Arc<Counter>, value: u64) -> Option<Self> {
        let hold = Self { counter: Arc::clone(counter), value };
        hold.is_closed().then(|| _ = lock(&counter.state).awaited.entry(value).or_default())?;
        Some(hold)
    }

    pub(super) fn is_closed(&self) -> bool {
        self.value > self.counter.high.load(Relaxed)
    }

    /// Has the write that opens it follow `marker`, the latest on `stream`.
    pub(super) fn follow(&self, _: &Standstill, stream: &Stream, marker: &Marker) {
        let mut state = lock(&self.counter.state);
        state.awaited.entry(self.value).or_default().insert(stream.0.number, marker.clone());
    }
}

impl Counter {
    /// Makes `stream`, whose context is current, wait for all that a write of `value` must follow.
    pub(crate) fn prepare_write(&self, _: &Standstill, stream: &Stream, value: u64) -> Result<()> {
        let state = lock(&self.state);
        let first = state.awaited.range(..=value).flat_map(|(_, first)| first.values());
        first.chain(&state.written).try_for_each(|marker| marker.hold(stream))
    }

    /// Fails if writing `value` after `floor` and the queued writes would lower it.
    pub(crate) fn check_rise(&self, _: &Standstill, floor: u64, value: u64) -> Result<()> {
        let high = self.high.load(Relaxed).max(floor);
        if value >= high {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "a `Flag` only counts up, and {value} is below {high}; a `HostFlag` takes any value"
        )))
    }

    /// Notes that the write may have been queued. `after` follows it, if that could be recorded.
    pub(crate) fn note_write(&self, _: &Standstill, value: u64, after: Option<&Marker>) {
        self.high.fetch_max(value, Relaxed);
        if let Some(after) = after {
            let mut state = lock(&self.state);
            state.awaited.retain(|awaited, _| *awaited > value);
            state.written = Some(after.clone());
        }
    }

    /// The values that are waited for, and that no write has been queued for.
    pub(crate) fn unwritten(&self) -> BTreeSet<u64> {
        let high = self.high.load(Relaxed);
        lock(&self.state).awaited.keys().copied().filter(|value| *value > high).collect()
    }
}

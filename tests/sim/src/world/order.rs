//! Which operations are ordered after which.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Id, short};

/// For some streams, a count of their first operations.
pub(super) type Clock = Arc<BTreeMap<Id, u64>>;

/// The stream of an operation that the host does itself.
pub(super) const HOST: Id = 0;

/// Something queued on a stream, or done by the host.
pub(super) struct Op {
    pub(super) what: String,
    pub(super) stream: Id,
    /// Its place in its stream, from 1.
    pub(super) tick: u64,
    pub(super) sequence: u64,
    /// What it must wait for in other streams, less what the host had seen finish.
    pub(super) after: Clock,
    /// The sequence number at which the host learned that it had finished.
    pub(super) seen_at: AtomicU64,
    /// It follows whatever the host had seen by this sequence number. That is its own, unless a
    /// wait for a value has held it up.
    pub(super) starts_after: AtomicU64,
}

impl Op {
    /// Whether CUDA guarantees that `earlier` finishes before this starts.
    pub(super) fn follows(&self, earlier: &Self) -> bool {
        (earlier.stream == self.stream && earlier.tick <= self.tick)
            || earlier.seen_before(self.starts_after.load(Relaxed))
            || self.after.get(&earlier.stream).is_some_and(|tick| *tick >= earlier.tick)
    }

    /// Whether a wait for a value has held it up.
    pub(super) fn was_behind_a_wait(&self) -> bool {
        self.starts_after.load(Relaxed) != self.sequence
    }

    /// All that it follows.
    pub(super) fn before(&self) -> Clock {
        let mut clock = (*self.after).clone();
        clock.insert(self.stream, self.tick - 1);
        Arc::new(clock)
    }

    pub(super) fn seen_before(&self, sequence: u64) -> bool {
        self.seen_at.load(Relaxed) < sequence
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.stream {
            HOST => write!(f, "{} on the host", self.what),
            stream => {
                write!(f, "{} (operation {} of stream {})", self.what, self.tick, short(stream))
            }
        }
    }
}

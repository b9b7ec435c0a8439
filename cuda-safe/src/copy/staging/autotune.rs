//! Finds out which kind of store suits this machine's largest uploads.
//!
//! With enough threads the blocks may stay in their caches, and then cached stores win by a fifth.
//! On a host where they do not, those can be much the slower, and only trying tells.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::store::Store;

/// So many uploads take the kinds in turn. The first pays for the threads and the blocks, and any
/// other may be unlucky.
const OPENING: u64 = 7;

/// After those, one upload in this many takes the slower kind, in case that has changed.
const RETRY: u64 = 16;

pub(super) static UPLOADS: Autotune = Autotune::new();

/// Threads may overwrite each other's results, which costs at most some speed.
pub(super) struct Autotune {
    begun: AtomicU64,
    /// The best recent speeds, in bytes a microsecond.
    cached: AtomicU64,
    streaming: AtomicU64,
}

impl Autotune {
    const fn new() -> Self {
        Self { begun: AtomicU64::new(0), cached: AtomicU64::new(0), streaming: AtomicU64::new(0) }
    }

    pub(super) fn choose(&self) -> Store {
        let ahead = self.cached.load(Relaxed) >= self.streaming.load(Relaxed);
        let cached = match self.begun.fetch_add(1, Relaxed) {
            turn @ ..OPENING => turn.is_multiple_of(2),
            turn => ahead != turn.is_multiple_of(RETRY),
        };
        if cached { Store::Cached } else { Store::Streaming }
    }

    /// A busy stream makes any upload look slow, so one bad result counts for little.
    pub(super) fn report(&self, store: Store, bytes: usize, took: Duration) {
        let best = if store == Store::Cached { &self.cached } else { &self.streaming };
        let speed = bytes as u64 / (took.as_micros() as u64).max(1);
        best.store(speed.max(best.load(Relaxed) * 15 / 16), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of so many uploads are cached, if the two kinds take these milliseconds.
    fn cached(trials: &Autotune, uploads: usize, [cached, streaming]: [u64; 2]) -> usize {
        let upload = |_: &usize| {
            let store = trials.choose();
            let took = if store == Store::Cached { cached } else { streaming };
            trials.report(store, 256 << 20, Duration::from_millis(took));
            store == Store::Cached
        };
        (0..uploads).filter(upload).count()
    }

    #[test]
    fn the_faster_kind_is_kept_after_a_slow_start_and_a_busy_stream() {
        for (times, expected) in [([5, 6], 30), ([16, 11], 2)] {
            let trials = Autotune::new();
            cached(&trials, 1, [30, 30]);
            cached(&trials, 7, times);
            cached(&trials, 1, [500, 500]);
            assert_eq!(cached(&trials, 32, times), expected);
        }
    }

    #[test]
    fn a_change_in_either_kind_is_followed() {
        for later in [[16, 6], [5, 3]] {
            let trials = Autotune::new();
            cached(&trials, 100, [5, 6]);
            cached(&trials, 16, later);
            assert_eq!(cached(&trials, 32, later), 2);
        }
    }
}

//! Finds out which kind of store suits this machine's largest uploads, from slices and from files.
//!
//! With enough threads the blocks may stay in their caches, and then cached stores win by a fifth.
//! On a host where they do not, those can be much the slower, and only trying tells.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use super::store::Store;

/// So many uploads take the kinds in turn. The first pays for the threads and the blocks, and any
/// other may be unlucky.
const OPENING: u64 = 7;

/// After those, one upload in this many takes the slower kind, in case that has changed.
const RETRY: u64 = 16;

/// The least that is worth timing. It is several times what the blocks hold.
pub(super) const TRIAL_BYTES: usize = 128 << 20;

pub(super) static UPLOADS: Autotune = Autotune::new();
pub(super) static FILE_READS: Autotune = Autotune::new();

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

    fn is_cached_ahead(&self) -> bool {
        self.cached.load(Relaxed) >= self.streaming.load(Relaxed)
    }

    pub(super) fn choose(&self) -> Store {
        let cached = match self.begun.fetch_add(1, Relaxed) {
            turn @ ..OPENING => turn.is_multiple_of(2),
            turn => self.is_cached_ahead() != turn.is_multiple_of(RETRY),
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

/// Chooses the kind of store anew, and times it, for every [`TRIAL_BYTES`] of one long copy. A program
/// often loads just one checkpoint, so the faster kind must be found during that copy.
pub(super) struct RunningTrials<'a> {
    results: &'a Autotune,
    is_streaming: AtomicBool,
    /// The place in the copy, and the time, at which the present trial began.
    began: Cell<(usize, Instant)>,
}

impl<'a> RunningTrials<'a> {
    /// A copy that is too short for a trial takes the kind that has been faster so far.
    pub(super) fn new(results: &'a Autotune, len: usize) -> Self {
        let is_streaming = match len {
            ..TRIAL_BYTES => !results.is_cached_ahead(),
            _ => results.choose() == Store::Streaming,
        };
        Self { results, is_streaming: is_streaming.into(), began: Cell::new((0, Instant::now())) }
    }

    /// The kind for the next piece. Any thread may ask.
    pub(super) fn store(&self) -> Store {
        if self.is_streaming.load(Relaxed) { Store::Streaming } else { Store::Cached }
    }

    /// Notes that the copy has reached `place`. Only the thread that began the copy may call it.
    pub(super) fn advance(&self, place: usize, now: Instant) {
        let (start, began) = self.began.get();
        if place - start >= TRIAL_BYTES {
            self.results.report(self.store(), place - start, now - began);
            self.is_streaming.store(self.results.choose() == Store::Streaming, Relaxed);
            self.began.set((place, now));
        }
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
    fn one_long_copy_settles_on_the_faster_kind_and_short_ones_then_take_it() {
        for (micros, faster) in [([80, 95], Store::Cached), ([190, 140], Store::Streaming)] {
            let (results, block) = (Autotune::new(), 4 << 20);
            let trials = RunningTrials::new(&results, 1024 * block);
            let (mut now, mut with_faster) = (Instant::now(), 0);
            for blocks in 1..=1024 {
                with_faster += usize::from(trials.store() == faster);
                now += Duration::from_micros(micros[usize::from(trials.store() != Store::Cached)]);
                trials.advance(blocks * block, now);
            }
            assert!(with_faster >= 27 * 32, "{with_faster} blocks of 1,024 were {faster:?}");
            assert_eq!(RunningTrials::new(&results, block).store(), faster);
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

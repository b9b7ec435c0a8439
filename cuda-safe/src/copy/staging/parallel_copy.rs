//! The host's side of a pipeline: pieces that any thread may claim, in order.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

use super::plan::Plan;
use super::store::Undrained;
use super::transfer::HostHalf;
use super::workers::{self, Helpers};

/// A helper that has had no piece for this long goes back to sleep: the stream is busy.
const PATIENCE: Duration = Duration::from_millis(2);

/// With this many helpers at work, the caller does more good by keeping the GPU fed.
const ENOUGH_HELPERS: usize = 4;

/// What the threads share.
struct Board<'a> {
    half: HostHalf<'a>,
    plan: &'a Plan,
    /// A ring, with room for the pieces of all the blocks that can be open.
    slots: Vec<Slot>,
    allowed: AtomicUsize,
    claimed: AtomicUsize,
    closed: AtomicBool,
}

#[derive(Default)]
struct Slot {
    staged: AtomicPtr<u8>,
    /// One more than the last piece that was finished here.
    finished: AtomicUsize,
}

impl Board<'_> {
    fn slot(&self, piece: usize) -> &Slot {
        &self.slots[piece % self.slots.len()]
    }

    /// Moves the next piece, if one is allowed. Returns its number, and the start and the length of its
    /// staged bytes.
    fn move_one(&self) -> Option<(usize, *mut u8, usize)> {
        let claim = |next: usize| (next < self.allowed.load(Acquire)).then_some(next + 1);
        let piece = self.claimed.fetch_update(Relaxed, Relaxed, claim).ok()?;
        let (slot, bytes) = (self.slot(piece), self.plan.bytes(piece..piece + 1));
        let (staged, len) = (slot.staged.load(Relaxed), bytes.len());
        // SAFETY: only this thread has claimed the piece, and `allow` was promised its memory.
        unsafe { self.half.stage(bytes, staged, self.plan.store) };
        slot.finished.store(piece + 1, Release);
        Some((piece, staged, len))
    }

    fn help(&self) -> Undrained {
        let (mut idle_since, mut undrained) = (None, Undrained::default());
        while !self.closed.load(Relaxed) && self.claimed.load(Relaxed) < self.plan.pieces {
            if let Some((piece, staged, len)) = self.move_one() {
                if self.plan.drains_later(piece) {
                    undrained.add(staged, len);
                }
                idle_since = None;
            } else if idle_since.get_or_insert_with(Instant::now).elapsed() < PATIENCE {
                thread::yield_now();
            } else {
                break;
            }
        }
        undrained
    }
}

/// The calling thread's view of the board.
pub(super) struct ParallelCopy<'a> {
    board: &'a Board<'a>,
    helpers: Option<&'a Helpers>,
    /// All pieces before this one are known to be finished.
    finished: usize,
}

impl ParallelCopy<'_> {
    /// Runs `lead`, and returns when no other thread touches the copy's memory any more.
    pub(super) fn run<R>(
        half: HostHalf<'_>,
        plan: &Plan,
        lead: impl FnOnce(ParallelCopy<'_>) -> R,
    ) -> R {
        let slots = plan.pieces.min(plan.blocks * plan.pieces_per_block());
        let board = &Board {
            half,
            plan,
            slots: (0..slots).map(|_| Slot::default()).collect(),
            allowed: AtomicUsize::new(0),
            claimed: AtomicUsize::new(0),
            closed: AtomicBool::new(false),
        };
        if plan.threads == 1 {
            return lead(ParallelCopy { board, helpers: None, finished: 0 });
        }
        workers::with_helpers(&|| board.help(), |helpers| {
            lead(ParallelCopy { board, helpers: Some(helpers), finished: 0 })
        })
    }

    /// Wakes the helpers that are missing.
    pub(super) fn wake_helpers(&self) {
        if let Some(helpers) = self.helpers {
            helpers.hire(self.board.plan.threads, self.board.plan.all_threads);
        }
    }

    /// The first piece that may not be moved yet.
    pub(super) fn allowed(&self) -> usize {
        self.board.allowed.load(Relaxed)
    }

    /// Lets the pieces up to `end` be moved. They lie in the block that starts at `block`.
    ///
    /// # Safety
    ///
    /// Nothing else may use their bytes of the block until they are finished, or `run` returns.
    pub(super) unsafe fn allow(&mut self, end: usize, block: *mut u8) {
        let (board, first) = (self.board, self.allowed());
        assert!(end <= board.plan.end_of_block(first) && end - self.finished <= board.slots.len());
        for piece in first..end {
            let staged = block.wrapping_add(board.plan.offset_in_block(piece));
            board.slot(piece).staged.store(staged, Relaxed);
        }
        board.allowed.store(end, Release);
        self.wake_helpers();
    }

    /// Whether the threads will soon have claimed all that is allowed.
    pub(super) fn is_short_of_work(&self) -> bool {
        self.allowed() < self.board.claimed.load(Relaxed) + 2 * self.board.plan.threads
    }

    /// The first piece that is not finished.
    pub(super) fn finished(&mut self) -> usize {
        while self.board.slot(self.finished).finished.load(Acquire) == self.finished + 1 {
            self.finished += 1;
        }
        self.finished
    }

    /// For a caller with nothing else to do: moves a piece, or lets another thread run.
    pub(super) fn help_or_yield(&self) {
        let wanted = self.helpers.is_none_or(|helpers| helpers.at_work() < ENOUGH_HELPERS);
        if !(wanted && self.board.move_one().is_some()) {
            thread::yield_now();
        }
    }
}

impl Drop for ParallelCopy<'_> {
    fn drop(&mut self) {
        self.board.closed.store(true, Relaxed);
    }
}

//! How a copy is divided. The numbers come from measurements; docs/performance.md has the reasons.

use std::ops::Range;

use super::block::Size;
use super::pages::HUGE;
use super::store::Store;
use super::{Direction, StagingOptions, Transfer, workers};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// Up to this size, waking a thread takes about as long as it would save.
const ALONE: usize = MIB;

#[derive(Debug)]
pub(super) struct Plan {
    range: Range<usize>,
    /// How much the first piece lacks, so that the others start on huge pages of the destination.
    skew: usize,
    /// What a thread moves at a time. It divides the size of a block.
    piece: usize,
    pub(super) pieces: usize,
    pub(super) size: Size,
    /// The most blocks to hold at once, and the most that the context may have.
    pub(super) blocks: usize,
    pub(super) capacity: usize,
    /// For this copy, and for all that run at once. Both count the callers.
    pub(super) threads: usize,
    pub(super) all_threads: usize,
    pub(super) store: Store,
}

impl Plan {
    pub(super) fn new(of: &Transfer<'_>, range: Range<usize>, options: StagingOptions) -> Self {
        let (len, up) = (range.len(), of.direction == Direction::Up);
        let size = options.size_for(len);
        let untouched = of.untouched.filter(|_| size == Size::Large);
        let all_threads = if len <= ALONE { 1 } else { options.threads.min(workers::cores()) };
        // Twelve fill a PCIe 5 link, unless they also fault pages in or wait for main memory.
        let useful = if untouched.is_some() || (up && len >= 128 * MIB) { usize::MAX } else { 12 };
        let piece = match untouched {
            // Two threads in one huge page would each wait for the same fault.
            Some(_) => HUGE,
            None if len <= ALONE => 32 * KIB,
            None if len <= 32 * MIB => 128 * KIB,
            None => 256 * KIB,
        };
        let threads = all_threads.min(useful).min(len.div_ceil(piece.max(512 * KIB)));
        let streaming = match of.direction {
            // Many threads keep the blocks in their caches, from where the GPU reads them.
            Direction::Up => threads <= 12,
            // The system has just cleared an untouched page, which left it in the cache.
            Direction::Down => untouched.is_none() && len >= MIB,
        };
        let skew = untouched.map_or(0, |address| (address + range.start) % HUGE / 4096 * 4096);
        let held = if untouched.is_some() { 48 * MIB } else { 32 * MIB };
        Self {
            range,
            skew,
            piece,
            pieces: (skew + len).div_ceil(piece),
            size,
            blocks: if len <= size.bytes() { 8 } else { held / size.bytes() },
            capacity: options.capacity(size),
            threads,
            all_threads,
            store: if streaming { Store::Streaming } else { Store::Cached },
        }
    }

    pub(super) fn pieces_per_block(&self) -> usize {
        self.size.bytes() / self.piece
    }

    /// The piece after the last one in the block of `piece`.
    pub(super) fn end_of_block(&self, piece: usize) -> usize {
        (piece + 1).next_multiple_of(self.pieces_per_block()).min(self.pieces)
    }

    /// The bytes of the copy that some pieces hold.
    pub(super) fn bytes(&self, pieces: Range<usize>) -> Range<usize> {
        let at = |piece: usize| {
            (self.range.start + (piece * self.piece).saturating_sub(self.skew)).min(self.range.end)
        };
        at(pieces.start)..at(pieces.end)
    }

    /// Where a piece starts in its block.
    pub(super) fn offset_in_block(&self, piece: usize) -> usize {
        (piece * self.piece).max(self.skew) % self.size.bytes()
    }

    /// Where the transfer that starts at piece `first` should end.
    ///
    /// Each transfer costs microseconds, so they are large in the middle. They are small at the
    /// ends, where only one of the host and the GPU has anything to do.
    pub(super) fn end_of_transfer(&self, direction: Direction, first: usize) -> usize {
        let (len, left) = (self.range.len(), self.pieces - first);
        let count = match (direction, len <= ALONE) {
            (Direction::Up, true) if first == 0 => left * 3 / 4,
            (Direction::Down, true) if first == 0 && len > 64 * KIB => left / 4,
            (Direction::Down, true) if first > 0 && len > 256 * KIB => first,
            (_, true) => left,
            (Direction::Up, false) => first.min(left) / 2,
            (Direction::Down, false) => (2 * first + 4).min(left / 2),
        };
        (first + count.max(1)).min(self.end_of_block(first))
    }
}

//! How a copy is divided. The numbers come from measurements; docs/performance.md has the reasons.

use std::ops::Range;

use super::block::Size;
use super::pages::HUGE;
use super::store::Store;
use super::{Direction, StagingOptions, Transfer, autotune, single, workers};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// The most that a thread moves to or from a file at a time. It fits in a core's own cache.
pub(super) const FILE_PIECE: usize = 256 * KIB;

/// About how much of a large upload is still in its threads' own caches when they finish.
const CACHED_END: usize = 16 * MIB;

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
    /// Whether the store is on trial, so that the copy should be timed.
    pub(super) trial: bool,
    /// How many pieces a download may ask for beyond those that are finished.
    pub(super) lead: usize,
}

impl Plan {
    pub(super) fn new(of: &Transfer<'_>, range: Range<usize>, options: StagingOptions) -> Self {
        let (len, up) = (range.len(), of.direction == Direction::Up);
        let size = options.size_for(len);
        let untouched = of.untouched.filter(|_| size == Size::Large);
        let all_threads = options.threads.min(workers::cores());
        // More than it takes to fill a PCIe 5 link only compete with the GPU for the memory bus.
        let useful = match untouched {
            Some(_) => len / HUGE,
            None if len > 16 * MIB || (up && len >= 4 * MIB) => 14,
            None if len <= single::LARGEST => 1,
            None => (2 + len / (512 * KIB)).min(12),
        };
        let threads = all_threads.min(useful).max(1);
        let piece = match untouched {
            // Two threads in one huge page would each wait for the same fault.
            Some(_) => HUGE,
            None if !up && len <= 2 * MIB => 64 * KIB,
            None if threads > 12 && (!up || len < 128 * MIB) => 64 * KIB,
            None => 128 * KIB,
        };
        let trial = up && threads >= 12 && len >= autotune::TRIAL_BYTES;
        let store = match of.direction {
            Direction::Up if trial => autotune::UPLOADS.choose(),
            Direction::Up => Store::Streaming,
            // The system has just cleared an untouched page, which left it in the cache.
            Direction::Down if untouched.is_some() => Store::Cached,
            Direction::Down if threads > 2 && len <= 16 * MIB => Store::DrainingLater,
            Direction::Down if threads >= 8 => Store::Draining,
            Direction::Down => Store::Streaming,
        };
        let skew = untouched.map_or(0, |address| (address + range.start) % HUGE / 4096 * 4096);
        let held = if untouched.is_some() { 48 * MIB } else { 32 * MIB };
        // What the GPU has only just written is still in the shared cache.
        let lead = match untouched {
            Some(_) => held,
            None if threads <= 2 => 4 * MIB,
            None => 16 * MIB,
        };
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
            store,
            trial,
            lead: lead / piece,
        }
    }

    /// For a file. Each piece is a system call, which is slower than a copy and may wait for a disk,
    /// so pieces are larger and a read uses all the threads. A write uses only the calling thread: the
    /// system lets one thread at a time write to a file, and the others would spin on its lock.
    pub(super) fn for_file(
        of: &Transfer<'_>,
        range: Range<usize>,
        options: StagingOptions,
    ) -> Self {
        let (len, plain) = (range.len(), Self::new(of, range, options));
        let share = (len / (4 * plain.all_threads)).next_power_of_two();
        let piece = share.clamp(128 * KIB, FILE_PIECE).min(plain.size.bytes());
        let (pieces, held) = (len.div_ceil(piece), 32 * MIB);
        let threads = if of.direction == Direction::Up { plain.all_threads.min(pieces) } else { 1 };
        let blocks = held / Size::Large.bytes();
        Self { piece, pieces, threads, blocks, lead: held / piece, trial: false, ..plain }
    }

    /// Whether a helper should push a piece out of its cache, once the copy no longer waits for it.
    ///
    /// The end of an upload is sent when its threads have gone to sleep, and what those have left in
    /// their caches reaches the GPU at a quarter of the link's speed.
    pub(super) fn drains_later(&self, piece: usize) -> bool {
        let is_near_end = (self.pieces - piece) * self.piece <= CACHED_END;
        self.store == Store::DrainingLater
            || (self.trial && self.store == Store::Cached && is_near_end)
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
    /// start, and at the end of a download, where only one of the host and the GPU has anything to do.
    pub(super) fn end_of_transfer(&self, direction: Direction, first: usize) -> usize {
        let left = self.pieces - first;
        let count = match direction {
            // A lone thread pays for each transfer itself.
            Direction::Up if self.threads == 1 => left * 3 / 4,
            // Two threads are slower than the link, so the last transfer is all that the caller waits for.
            Direction::Up if self.threads == 2 => first.min(left) / 2,
            Direction::Up => (first * 3 / 4).min(left),
            Direction::Down => (2 * first + 4).min(left / 2).min(self.lead / 2),
        };
        let end = first + count.max(1);
        // Less than a piece is not worth a transfer of its own.
        let takes_the_rest = self.bytes(end..self.pieces).len() < self.piece;
        if takes_the_rest { self.pieces } else { end }.min(self.end_of_block(first))
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;

    fn upload(len: usize, piece: usize, threads: usize) -> Plan {
        Plan {
            range: 0..len,
            skew: 0,
            piece,
            pieces: len.div_ceil(piece),
            size: Size::Large,
            blocks: 8,
            capacity: 24,
            threads,
            all_threads: 16,
            store: Store::Cached,
            trial: true,
            lead: 16,
        }
    }

    #[test]
    fn only_the_end_of_a_cached_upload_is_pushed_out_of_the_cache() {
        let upload = upload(128 * MIB, MIB, 14);
        let drained = [0, 111, 112, 127].map(|piece| upload.drains_later(piece));
        assert_eq!(drained, [false, false, true, true]);
        assert!(!Plan { store: Store::Streaming, ..upload }.drains_later(127));
    }

    #[test]
    fn a_short_end_joins_the_transfer_before_it_unless_that_fills_a_block() {
        let ends_in_kib = |kib: usize| {
            let plan = upload(kib * KIB, 128 * KIB, 1);
            let next = |first: &usize| {
                (*first < plan.pieces).then(|| plan.end_of_transfer(Direction::Up, *first))
            };
            let ends = iter::successors(Some(0), next).skip(1);
            Vec::from_iter(ends.map(|end| plan.bytes(0..end).end / KIB))
        };
        assert_eq!(ends_in_kib(257), [257]);
        assert_eq!(ends_in_kib(384), [256, 384]);
        assert_eq!(ends_in_kib(4097), [3072, 3840, 4096, 4097]);
    }
}

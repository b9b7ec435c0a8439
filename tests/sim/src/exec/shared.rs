//! A block's shared memory, which notes who last used each word so that it can find races.

use std::collections::HashMap;
use std::ops::Range;

use cuda_sys::driver::CUDA_ERROR_ILLEGAL_ADDRESS;

use super::barriers::MemoryBarriers;
use super::clocks::{Clock, Clocks};
use super::grid::POISON;
use super::{Fault, Touch};
use crate::FindingKind;

/// The size of the part that the driver sets aside for cooperative groups.
const RESERVED_BYTES: usize = 1024;

/// How an instruction is qualified.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Strength {
    #[default]
    Plain,
    Volatile,
    /// An atomic, or a load or store with a scope. Two of those never race, and they pass order on.
    Atomic,
}

/// One access to a cell.
#[derive(Clone, Copy, Default)]
pub(super) struct Stamp {
    time: u64,
    pub(super) pc: u32,
    pub(super) thread: u16,
    strength: Strength,
    pub(super) writes: bool,
}

#[derive(Clone, Copy, Default)]
struct Cell {
    write: Stamp,
    /// The latest read, and an earlier one by another thread, of another warp if possible.
    reads: [Stamp; 2],
    /// Whether the write is an asynchronous copy that nobody has waited for.
    in_flight: bool,
    /// Whether several threads have written the same value, so that their order does not matter.
    agreed: bool,
    /// Whether a strong write has left a clock here.
    published: bool,
    /// The time of the last write that did not depend on the old value.
    written_at: u64,
}

/// An earlier access that the present one should have waited for.
pub(super) struct Conflict {
    pub(super) kind: FindingKind,
    pub(super) offset: usize,
    pub(super) accesses: [Stamp; 2],
}

pub(crate) struct Shared {
    pub(super) bytes: Vec<u8>,
    /// How many of them the kernel has asked for. The reserved part lies well beyond.
    size: usize,
    /// One for each `1 << shift` bytes. They are split when a narrower access first comes.
    cells: Vec<Cell>,
    shift: u32,
    /// The time at which the present block began.
    began: u64,
    pub(super) clocks: Clocks,
    /// By offset.
    published: HashMap<usize, Clock>,
    /// For each thread, the time of its last fence, and that of its last access that was not strong.
    fenced_at: Vec<u64>,
    active_at: Vec<u64>,
    pub(super) barriers: MemoryBarriers,
    pub(super) conflict: Option<Conflict>,
}

/// Returns where the reserved part starts, in a block that has `size` bytes.
pub(super) fn reserved_offset(size: usize) -> usize {
    size.next_multiple_of(RESERVED_BYTES) + RESERVED_BYTES
}

impl Shared {
    pub(super) fn new(size: usize, reserved: bool, threads: usize) -> Self {
        let len = if reserved { reserved_offset(size) + RESERVED_BYTES } else { size };
        Self {
            bytes: vec![0; len],
            size,
            cells: vec![Cell::default(); len.div_ceil(4)],
            shift: 2,
            began: 0,
            clocks: Clocks::new(if len == 0 { 0 } else { threads }),
            published: HashMap::new(),
            fenced_at: vec![0; threads],
            active_at: vec![0; threads],
            barriers: MemoryBarriers::default(),
            conflict: None,
        }
    }

    /// Makes it ready for the next block. The cells' old stamps are all before the new floor.
    pub(super) fn reset(&mut self) {
        self.bytes.fill(POISON);
        self.clocks.sync_block();
        self.began = self.clocks.now;
        self.published.clear();
        self.barriers = MemoryBarriers::default();
    }

    #[inline]
    pub(super) fn check_bounds(&self, offset: usize, len: usize) -> Result<Range<usize>, Fault> {
        let (end, size) = (offset + len, self.size);
        if end <= size || (offset >= reserved_offset(size) && end <= self.bytes.len()) {
            return Ok(offset..end);
        }
        let message =
            format!("it touches {len} bytes at offset {offset} of shared memory, which has {size}");
        Err(Fault::new(FindingKind::OutOfBounds, CUDA_ERROR_ILLEGAL_ADDRESS, message))
    }

    #[inline]
    fn cells_of(&mut self, bytes: &Range<usize>) -> Range<usize> {
        while (bytes.start | bytes.end) & ((1 << self.shift) - 1) != 0 {
            self.cells = self.cells.iter().flat_map(|cell| [*cell; 2]).collect();
            self.shift -= 1;
        }
        bytes.start >> self.shift..bytes.end >> self.shift
    }

    /// Whether none of some bytes, which have just been accessed, has been given a value.
    #[inline]
    pub(super) fn is_unwritten(&self, bytes: Range<usize>) -> bool {
        let cells = &self.cells[bytes.start >> self.shift..bytes.end.div_ceil(1 << self.shift)];
        bytes.start < self.size && cells.iter().all(|cell| cell.written_at < self.began)
    }

    pub(super) fn fence(&mut self, thread: usize) {
        self.fenced_at[thread] = self.clocks.now;
    }

    /// Checks and notes an access to bytes that are in bounds. A store passes its `new` bytes.
    #[inline]
    pub(super) fn access(
        &mut self,
        (thread, pc): (usize, usize),
        bytes: Range<usize>,
        (touch, mut strength): (Touch, Strength),
        new: Option<&[u8]>,
    ) {
        let (cells, writes) = (self.cells_of(&bytes), touch != Touch::Read);
        // A fence and then a volatile store is the older way to write a flag.
        if strength == Strength::Volatile && writes && self.fenced_at[thread] >= self.clocks.floor {
            strength = Strength::Atomic;
        }
        if strength != Strength::Plain && touch != Touch::Write && self.cells[cells.start].published
        {
            self.acquire(thread, bytes.start);
        }
        let now =
            Stamp { time: self.clocks.now, pc: pc as u32, thread: thread as u16, strength, writes };
        let (clocks, shift) = (&self.clocks, self.shift);
        let races = |old: &Stamp| {
            !clocks.follows(thread, old.thread.into(), old.time) && !old.tolerates(&now)
        };
        for index in cells.clone() {
            let (cell, offset) = (&mut self.cells[index], index << shift);
            let mut found = None;
            if cell.in_flight && cell.write.time >= self.began {
                let kind = if writes { FindingKind::Race } else { FindingKind::EarlyRead };
                found = Some((kind, cell.write));
            } else if races(&cell.write) {
                let old = &self.bytes[offset..offset + (1 << shift)];
                cell.agreed = match new {
                    Some(new) => new[offset - bytes.start..].starts_with(old),
                    None => !writes && cell.agreed,
                };
                found = (!cell.agreed).then_some((FindingKind::Race, cell.write));
            } else if writes {
                cell.agreed = false;
            }
            if writes {
                let read = cell.reads.iter().find(|read| !cell.agreed && races(read));
                found = found.or(read.map(|read| (FindingKind::Race, *read)));
                cell.written_at = if touch == Touch::Write { now.time } else { cell.written_at };
                (cell.write, cell.in_flight) = (now, false);
            } else {
                cell.note_read(now, clocks.floor);
            }
            if let Some((kind, earlier)) = found {
                self.conflict.get_or_insert(Conflict { kind, offset, accesses: [earlier, now] });
            }
        }
        if strength != Strength::Atomic {
            self.active_at[thread] = now.time;
        } else if writes {
            self.release(thread, bytes.start, cells.start);
        }
    }

    #[cold]
    fn acquire(&mut self, thread: usize, offset: usize) {
        if let Some(clock) = self.published.get(&offset) {
            self.clocks.acquire(thread / 32, 1 << (thread % 32), clock);
            self.active_at[thread] = self.clocks.now;
        }
    }

    /// A warp that has only counted since the last barrier, as in a histogram, has no order to pass on.
    fn release(&mut self, thread: usize, offset: usize, cell: usize) {
        let warp = self.active_at.iter().skip(thread / 32 * 32).take(32);
        if warp.max() >= Some(&self.clocks.floor) || self.clocks.has_acquired(thread) {
            self.cells[cell].published = true;
            self.clocks.release(
                thread / 32,
                1 << (thread % 32),
                self.published.entry(offset).or_default(),
            );
        }
    }

    /// Notes a barrier for the whole block, which orders all that the published clocks would.
    pub(super) fn sync_block(&mut self) {
        self.clocks.sync_block();
        if !self.published.is_empty() {
            self.published.clear();
        }
    }

    /// Marks bytes that have just been written as the target of a copy that is still under way.
    pub(super) fn start_copy(&mut self, bytes: &Range<usize>) {
        let cells = self.cells_of(bytes);
        self.cells[cells].iter_mut().for_each(|cell| cell.in_flight = true);
    }

    /// From now on the copy counts as a write that `thread` has just made.
    pub(super) fn finish_copy(&mut self, bytes: &Range<usize>, thread: usize) {
        let (cells, time) = (self.cells_of(bytes), self.clocks.now);
        for cell in self.cells[cells].iter_mut().filter(|cell| cell.in_flight) {
            (cell.write, cell.in_flight) =
                (Stamp { time, thread: thread as u16, ..cell.write }, false);
        }
        self.active_at[thread] = time;
    }
}

impl Stamp {
    /// Whether the two may be unordered. Volatile accesses within a warp are the older form of a warp's
    /// reduction.
    fn tolerates(&self, other: &Self) -> bool {
        let is_strong = |one: &Self| {
            one.strength == Strength::Atomic || (one.strength == Strength::Volatile && !one.writes)
        };
        (is_strong(self) && is_strong(other))
            || (self.strength != Strength::Plain
                && other.strength != Strength::Plain
                && self.thread / 32 == other.thread / 32)
    }
}

impl Cell {
    #[inline]
    fn note_read(&mut self, now: Stamp, floor: u64) {
        let [latest, earlier] = self.reads;
        let is_near = |other: Stamp| other.thread / 32 == now.thread / 32;
        if latest.thread != now.thread
            && (!is_near(latest) || is_near(earlier) || earlier.time < floor)
        {
            self.reads[1] = latest;
        }
        self.reads[0] = now;
    }
}

//! `mbarrier` objects, and the asynchronous copies that threads wait for.
//!
//! A copy moves its bytes at once. Its target stays marked until a thread has waited for it.

use std::collections::{HashMap, VecDeque};
use std::mem;
use std::ops::Range;

use cuda_sys::driver::CUDA_ERROR_ILLEGAL_INSTRUCTION;

use super::Fault;
use super::clocks::Clock;
use super::shared::Shared;
use crate::FindingKind;

/// Ranges of shared memory.
type Targets = Vec<Range<usize>>;

#[derive(Default)]
pub(super) struct MemoryBarriers {
    /// By offset.
    objects: HashMap<usize, Barrier>,
    /// By thread.
    copies: HashMap<usize, Copies>,
}

/// One thread's `cp.async` copies.
#[derive(Default)]
struct Copies {
    /// The oldest first.
    committed: VecDeque<Targets>,
    open: Targets,
    /// Those that no barrier has been asked to follow.
    unannounced: Targets,
}

#[derive(Default)]
struct Barrier {
    expected: i64,
    pending: i64,
    /// Bytes that are expected, less those that have come.
    bytes: i64,
    /// How many phases have completed.
    phase: u64,
    arrivals: Clock,
    /// `arrivals`, as it was when the last phase completed.
    completed: Clock,
    copies: Targets,
    /// The copies of completed phases, until a thread waits for them.
    landed: Targets,
}

/// What one instruction does to a barrier.
#[derive(Default)]
pub(crate) struct Arrive {
    pub(crate) count: i64,
    /// Whether later phases expect that many fewer.
    pub(crate) drops: bool,
    /// How many more bytes the phase expects.
    pub(crate) bytes: i64,
    /// A bulk copy's target, whose bytes count as having come.
    pub(crate) copied: Option<Range<usize>>,
    /// Whether the phase includes the thread's `cp.async` copies so far.
    pub(crate) with_copies: bool,
}

fn misuse(what: &str, offset: usize) -> Fault {
    let message = format!("the mbarrier at offset {offset} of shared memory {what}");
    Fault::new(FindingKind::Fault, CUDA_ERROR_ILLEGAL_INSTRUCTION, message)
}

fn find(objects: &mut HashMap<usize, Barrier>, offset: usize) -> Result<&mut Barrier, Fault> {
    objects.get_mut(&offset).ok_or_else(|| misuse("is used before it is initialised", offset))
}

impl Shared {
    /// Creates a barrier that expects `count` arrivals in each phase, or ends one.
    pub(crate) fn set_barrier(&mut self, offset: usize, count: Option<i64>) {
        let new =
            count.map(|count| Barrier { expected: count, pending: count, ..Barrier::default() });
        self.barriers.objects.remove(&offset);
        self.barriers.objects.extend(new.map(|new| (offset, new)));
    }

    /// Returns the phase that the thread has arrived in.
    pub(crate) fn arrive(
        &mut self,
        thread: usize,
        offset: usize,
        arrive: Arrive,
    ) -> Result<u64, Fault> {
        let barrier = find(&mut self.barriers.objects, offset)?;
        self.clocks.release(thread / 32, 1 << (thread % 32), &mut barrier.arrivals);
        barrier.pending -= arrive.count;
        barrier.expected -= if arrive.drops { arrive.count } else { 0 };
        barrier.bytes += arrive.bytes - arrive.copied.as_ref().map_or(0, Range::len) as i64;
        barrier.copies.extend(arrive.copied);
        if arrive.with_copies {
            barrier.copies.append(&mut self.barriers.copies.entry(thread).or_default().unannounced);
        }
        let phase = barrier.phase;
        if barrier.pending < 0 {
            return Err(misuse("has more arrivals in one phase than it expects", offset));
        }
        if barrier.pending == 0 && barrier.bytes == 0 {
            (barrier.phase, barrier.pending) = (phase + 1, barrier.expected);
            barrier.completed = barrier.arrivals.clone();
            barrier.landed.append(&mut barrier.copies);
        }
        Ok(phase)
    }

    /// Says whether the phase with this number, or this parity, has completed.
    pub(crate) fn test_barrier(
        &mut self,
        thread: usize,
        offset: usize,
        phase: u64,
    ) -> Result<bool, Fault> {
        let (warp, mask) = (thread / 32, 1 << (thread % 32));
        let barrier = find(&mut self.barriers.objects, offset)?;
        if barrier.phase & 1 == phase & 1 {
            return Ok(false);
        }
        self.clocks.acquire(warp, mask, &barrier.completed);
        let landed = mem::take(&mut barrier.landed);
        if !landed.is_empty() {
            // The copies become writes of the first thread to wait, which the later ones then follow.
            landed.iter().for_each(|target| self.finish_copy(target, thread));
            let barrier = find(&mut self.barriers.objects, offset)?;
            self.clocks.release(warp, mask, &mut barrier.completed);
            self.clocks.release(warp, mask, &mut barrier.arrivals);
        }
        Ok(true)
    }

    /// Adds a `cp.async` to the thread's open group.
    pub(crate) fn add_copy(&mut self, thread: usize, target: Range<usize>) {
        let copies = self.barriers.copies.entry(thread).or_default();
        copies.open.push(target.clone());
        copies.unannounced.push(target);
    }

    pub(crate) fn commit_copies(&mut self, thread: usize) {
        let copies = self.barriers.copies.entry(thread).or_default();
        copies.committed.push_back(mem::take(&mut copies.open));
    }

    /// Finishes all but the thread's `newest` groups.
    pub(crate) fn wait_for_copies(&mut self, thread: usize, newest: usize) {
        let Copies { committed, open, unannounced } =
            self.barriers.copies.entry(thread).or_default();
        let done: Targets =
            committed.drain(..committed.len().saturating_sub(newest)).flatten().collect();
        let unfinished = committed.iter().map(Vec::len).sum::<usize>() + open.len();
        unannounced.drain(..unannounced.len().saturating_sub(unfinished));
        done.iter().for_each(|target| self.finish_copy(target, thread));
    }
}

//! The memory of the buffers that are made inside a capture.
//!
//! A graph's addresses are fixed when it is recorded, so its buffers cannot go back to the driver's
//! pool. They are cut from *blocks* that the graph keeps. Once the user has dropped a buffer, its bytes
//! serve later buffers of the same capture, whose work is ordered after that of the earlier one.
//!
//! Several graphs can share blocks. Each then counts as a writer of the blocks that it uses, so their
//! replays never overlap. A buffer that outlives such a capture is moved to memory of its own, by a
//! copy at the end of the graph.
#![allow(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::allocation::{Allocation, DRIVER_ALIGNMENT, Kind};
use crate::error::{Error, ErrorKind, Result};
use crate::raw::{Mutex, Ownership, checked_lock, driver, lock, rank};
use crate::stream::{Stream, outside_capture};
use crate::track::{Capture, Ranges, ResourceSet, share};

/// With up to this many buffers in use, every allocation looks for dropped ones.
const FEW: usize = 256;

/// A dropped buffer is held by its capture's resource set, and by the list here.
const HOLDERS_WHEN_DROPPED: usize = 2;

/// The blocks that several graphs share.
pub(crate) type SharedBlocks = Arc<Mutex<rank::List, Vec<Arc<Allocation>>>>;

#[derive(Default)]
pub(crate) struct Temporaries(Mutex<rank::Temporaries, Arena>);

#[derive(Default)]
struct Arena {
    shared: Option<SharedBlocks>,
    blocks: Vec<Block>,
    /// The free ranges by length, block and start, for finding the best fit.
    free: BTreeSet<(usize, usize, usize)>,
    /// Every buffer that the capture has made.
    buffers: Vec<Arc<Allocation>>,
    /// The buffers that were not yet dropped at the last look.
    in_use: Vec<Place>,
    allocations_since_look: usize,
    /// The index of the first buffer of the conditional body that is being recorded. A body may run
    /// many times, so it must not reuse an earlier buffer that it drops.
    first_of_body: usize,
    /// How often a buffer has been too large for every free range, although enough was free in all.
    outgrown: usize,
    free_bytes: usize,
}

struct Block {
    memory: Arc<Allocation>,
    /// The end of each free range, by its start.
    free: BTreeMap<usize, usize>,
    /// The index of the buffer that last had each byte.
    last_user: Ranges<usize>,
}

struct Place {
    buffer: usize,
    block: usize,
    range: Range<usize>,
}

/// Allocates zeroed memory now, whatever this thread is capturing.
#[track_caller]
fn new_block(live: &Stream, bytes: usize) -> Result<Arc<Allocation>> {
    let block = share(Allocation::device::<u8>(live, None, bytes)?);
    outside_capture(|| block.whole().clear(live)).map(|()| block)
}

impl Temporaries {
    pub(crate) fn of(recorder: &Stream) -> &Self {
        Capture::of(recorder).slots.get()
    }

    /// Has a capture that has made no buffer yet use these blocks, and add to them.
    pub(crate) fn share(&self, blocks: &SharedBlocks) {
        let (mut arena, known) = (lock(&self.0), lock(blocks).clone());
        known.into_iter().for_each(|block| arena.add_block(block));
        arena.shared = Some(Arc::clone(blocks));
    }

    /// Returns the memory for a new buffer on one branch of the capture.
    #[track_caller]
    pub(super) fn allocate(&self, branch: &Stream, bytes: usize) -> Result<Arc<Allocation>> {
        let (capture, ctx) = (Capture::of(branch), branch.context());
        let live = capture.live_stream()?;
        let mut arena = checked_lock(&self.0)?;
        arena.collect_dropped(live);
        if arena.best_fit(bytes).is_none() {
            // A full device is waited for, which must not happen under a lock.
            let size = arena.size_of_next_block(bytes);
            drop(arena);
            let block = new_block(live, size).or_else(|error| match error.kind() {
                ErrorKind::OutOfMemory if size > bytes => new_block(live, bytes),
                _ => Err(error),
            })?;
            arena = lock(&self.0);
            arena.shared.iter().for_each(|shared| lock(shared).push(Arc::clone(&block)));
            arena.add_block(block);
        }
        let (block, range) = arena.take(bytes);
        let Block { memory, last_user, .. } = &arena.blocks[block];
        let earlier = last_user.overlapping(&range).map(|(_, index)| &arena.buffers[*index]);
        let mut accesses: Vec<_> = earlier.filter_map(|old| old.whole().access(true)).collect();

        let kind = Kind::Temporary { home: live.clone(), block: Mutex::new(Arc::clone(memory)) };
        let address = memory.address() + range.start as u64;
        let new = share(Allocation::new(ctx, address, bytes, kind, Ownership::owned()).after(live));
        new.tracker.lock().recorded_work_only = arena.shared.is_some() || !accesses.is_empty();
        if arena.shared.is_some() {
            capture.note(memory.whole().access(true).as_slice())?;
        }
        accesses.extend(new.whole().access(true));
        capture.order(branch, &accesses)?;

        let buffer = arena.buffers.len();
        arena.blocks[block].last_user.insert(range.clone(), buffer);
        arena.buffers.push(Arc::clone(&new));
        arena.in_use.push(Place { buffer, block, range });
        Ok(new)
    }

    /// Runs `record`, which records one body of a conditional node.
    pub(crate) fn in_body<R>(&self, origin: &Stream, record: impl FnOnce() -> R) -> Result<R> {
        let live = Capture::of(origin).live_stream()?;
        let mut arena = checked_lock(&self.0)?;
        arena.free_dropped(live);
        let first = arena.buffers.len();
        let outer = mem::replace(&mut arena.first_of_body, first);
        drop(arena);
        let result = record();
        let mut arena = lock(&self.0);
        arena.free_dropped(live);
        arena.first_of_body = outer;
        if arena.in_use.iter().any(|place| place.buffer >= first) {
            return Err(Error::refused(
                ErrorKind::Capture,
                "a buffer that was made in the body of a conditional node is still alive after it, but \
                 the body may not run; make the buffer before the node, and write to it in the body",
            ));
        }
        Ok(result)
    }

    /// Fails if a child graph with these resources would overwrite this capture's temporaries.
    pub(crate) fn check_child(&self, child: &ResourceSet) -> Result<()> {
        let blocks = lock(&self.0).shared.as_ref().map(|shared| lock(shared).clone());
        let mut all = blocks.iter().flatten().filter_map(|block| block.whole().access(true));
        if all.any(|block| child.conflicts_with(&block)) {
            let text = "a graph cannot be a child of another that has the same `GraphPool`, since they \
                        would overwrite each other's buffers; capture one without the pool";
            return Err(Error::refused(ErrorKind::Capture, text));
        }
        Ok(())
    }

    /// Records moving the buffers that are still held out of the shared blocks.
    pub(crate) fn move_outputs(&self, origin: &Stream) -> Result<()> {
        let buffers = mem::take(&mut lock(&self.0).buffers);
        for output in buffers.iter().filter(|one| Arc::strong_count(one) > HOLDERS_WHEN_DROPPED) {
            if output.tracker.holders() > 1 {
                return Err(Error::refused(
                    ErrorKind::Capture,
                    "a texture or another graph uses a buffer that was made in a `GraphPool`, and so \
                     cannot move out of it; make that buffer before the capture",
                ));
            }
            let Kind::Temporary { home, block } = &output.kind else { continue };
            let (all, bytes) = (output.whole(), output.whole().bytes);
            let own = new_block(home, bytes)?;
            outside_capture(|| home.take_over(&output.tracker.everything()))?;
            // SAFETY: both have that many bytes, and the output's tracker stands for both.
            origin.submit([all.access(true)], &[], |raw| unsafe {
                driver!(cuMemcpyDtoDAsync(own.address(), all.address(), bytes, raw))
            })?;
            output.address.store(own.address(), Ordering::Relaxed);
            let _shared = mem::replace(&mut *lock(block), own);
        }
        buffers.iter().for_each(|buffer| buffer.tracker.lock().recorded_work_only = false);
        Ok(())
    }

    /// Lets go of everything when the capture ends.
    pub(crate) fn end(capture: &Capture) {
        let Some(Self(arena)) = capture.slots.find() else { return };
        let Ok(arena) = checked_lock(arena).map(|mut arena| mem::take(&mut *arena)) else {
            return;
        };
        for buffer in arena.buffers.iter().filter(|_| arena.shared.is_none()) {
            buffer.tracker.lock().recorded_work_only = false;
        }
    }
}

impl Arena {
    fn add_block(&mut self, memory: Arc<Allocation>) {
        let (index, bytes) = (self.blocks.len(), memory.whole().bytes);
        self.blocks.push(Block { memory, free: BTreeMap::new(), last_user: Ranges::default() });
        self.give_back(index, 0..bytes);
    }

    /// A block is as large as its first buffer. But if each buffer outgrows the last, that would give
    /// every one a block of its own, so then room is left for larger ones.
    fn size_of_next_block(&mut self, bytes: usize) -> usize {
        if self.free_bytes < bytes {
            return bytes;
        }
        self.outgrown += 1;
        if self.outgrown > 2 { self.free_bytes.min(bytes.saturating_mul(4)) } else { bytes }
    }

    fn best_fit(&self, bytes: usize) -> Option<(usize, usize, usize)> {
        self.free.range((bytes, 0, 0)..).next().copied()
    }

    /// Takes the start of the smallest free range that is large enough. There must be one.
    fn take(&mut self, bytes: usize) -> (usize, Range<usize>) {
        let (len, block, start) = self.best_fit(bytes).expect("a block has been added");
        let end = start + bytes.next_multiple_of(DRIVER_ALIGNMENT).min(len);
        self.remove_free(block, start);
        self.give_back(block, end..start + len);
        (block, start..end)
    }

    fn remove_free(&mut self, block: usize, start: usize) -> Option<usize> {
        let end = self.blocks[block].free.remove(&start)?;
        self.free.remove(&(end - start, block, start));
        self.free_bytes -= end - start;
        Some(end)
    }

    /// Frees a range, and joins it to its free neighbours.
    fn give_back(&mut self, block: usize, Range { mut start, end }: Range<usize>) {
        if start == end {
            return;
        }
        let end = self.remove_free(block, end).unwrap_or(end);
        let previous = self.blocks[block].free.range(..start).next_back();
        if let Some((&earlier, _)) = previous.filter(|(_, end)| **end == start) {
            self.remove_free(block, earlier);
            start = earlier;
        }
        self.blocks[block].free.insert(start, end);
        self.free.insert((end - start, block, start));
        self.free_bytes += end - start;
    }

    /// Frees the buffers that nothing but the capture holds. Among many, it looks only now and then.
    fn collect_dropped(&mut self, live: &Stream) {
        self.allocations_since_look += 1;
        if self.in_use.len() > FEW * self.allocations_since_look {
            return;
        }
        self.free_dropped(live);
    }

    fn free_dropped(&mut self, live: &Stream) {
        self.allocations_since_look = 0;
        let is_dropped = |place: &mut Place| {
            place.buffer >= self.first_of_body
                && Arc::strong_count(&self.buffers[place.buffer]) == HOLDERS_WHEN_DROPPED
        };
        for place in Vec::from_iter(self.in_use.extract_if(.., is_dropped)) {
            // Work that ran outside the capture may still be using it, and has left it dirty.
            if self.buffers[place.buffer].tracker.lock().last_queue == live.queue().id {
                self.give_back(place.block, place.range);
            }
        }
    }
}

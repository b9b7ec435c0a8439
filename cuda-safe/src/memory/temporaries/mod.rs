//! The memory of the buffers that are made inside a capture.
//!
//! A graph's addresses are fixed when it is recorded, so its buffers cannot go back to the driver's
//! pool. They are cut from *blocks* that the graph keeps. Once the user has dropped a buffer, its bytes
//! serve later buffers of the same capture, whose work is ordered after that of the earlier one.
//!
//! A buffer may be larger than every free range. Beyond the first few megabytes, blocks are therefore
//! mapped from single pages, and a new block takes over the pages that are free in the old ones.
//!
//! Several graphs can share a *stock* of blocks and pages. Each then counts as a writer of it, so their
//! replays never overlap. A buffer that outlives such a capture is moved to memory of its own, by a
//! copy at the end of the graph.
#![allow(unsafe_code)]

mod arena;

use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use self::arena::{Arena, Block, FreePage, Source};
use super::allocation::{Allocation, Kind};
use super::pages::{Page, Pages};
use crate::context::Context;
use crate::device::Attribute;
use crate::error::{Error, ErrorKind, Result};
use crate::raw::{Mutex, MutexGuard, Ownership, checked_lock, driver, lock, rank};
use crate::stream::{Stream, outside_capture};
use crate::track::{Capture, ResourceSet, Tracked, Tracker, share};

/// With up to this many buffers in use, every allocation looks for dropped ones.
const FEW: usize = 256;

/// A dropped buffer is held by its capture's resource set, and by the list here.
const HOLDERS_WHEN_DROPPED: usize = 2;

/// The memory that several graphs share. Each maps the pages in its own way.
pub(crate) struct Stock {
    tracker: Tracker,
    contents: Mutex<rank::List, Contents>,
}

#[derive(Clone, Default)]
struct Contents {
    blocks: Vec<Arc<Allocation>>,
    pages: Vec<Arc<Page>>,
}

impl Stock {
    pub(crate) fn new() -> Arc<Self> {
        share(Self { tracker: Tracker::new(1), contents: Mutex::default() })
    }

    pub(crate) fn bytes(&self) -> usize {
        checked_lock(&self.contents).map_or(0, |contents| {
            let blocks = contents.blocks.iter().map(|block| block.whole().bytes);
            blocks.chain(contents.pages.iter().map(|page| page.bytes)).sum()
        })
    }
}

impl Tracked for Stock {
    fn tracker(&self) -> &Tracker {
        &self.tracker
    }

    fn tracker_mut(&mut self) -> &mut Tracker {
        &mut self.tracker
    }
}

#[derive(Default)]
pub(crate) struct Temporaries(Mutex<rank::Temporaries, State>);

#[derive(Default)]
struct State {
    shared: Option<Arc<Stock>>,
    arena: Arena,
    /// Every buffer that the capture has made.
    buffers: Vec<Arc<Allocation>>,
    /// The buffers that were not yet dropped at the last look.
    in_use: Vec<Place>,
    allocations_since_look: usize,
    /// The index of the first buffer of the conditional body that is being recorded. A body may run
    /// many times, so it must not reuse an earlier buffer that it drops.
    first_of_body: usize,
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

/// Maps a block from the `reused` pages and `count` new ones, which it returns too.
#[track_caller]
fn new_paged_block(
    live: &Stream,
    reused: &[FreePage],
    count: usize,
    zeroed: bool,
) -> Result<(Arc<Allocation>, Vec<Arc<Page>>)> {
    let page = live.context().device().page_bytes()?;
    let new = Pages::create(live.context(), count, page)?;
    let all = Vec::from_iter(reused.iter().map(|free| &free.page).chain(&new).cloned());
    let block = share(Pages::map(live, &all)?);
    if zeroed {
        outside_capture(|| block.whole().part(reused.len() * page, count * page).clear(live))?;
    }
    Ok((block, new))
}

/// The size of a page, on a device whose blocks can be made of those.
fn page_size(ctx: &Context) -> Result<Option<usize>> {
    let can_map = ctx.device().attribute(Attribute::VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED)? != 0;
    (can_map && ctx.has_pools()).then(|| ctx.device().page_bytes()).transpose()
}

/// Copies a capture's buffer, which lies in a block, to an allocation of its own.
#[track_caller]
pub(super) fn copy_out(buffer: &Allocation, home: &Stream) -> Result<Arc<Allocation>> {
    let (from, bytes) = (buffer.whole(), buffer.whole().bytes);
    let own = share(Allocation::device::<u8>(home, None, bytes)?);
    // SAFETY: both have that many bytes, and are tracked.
    let copy =
        |raw| unsafe { driver!(cuMemcpyDtoDAsync(own.address(), from.address(), bytes, raw)) };
    outside_capture(|| home.submit([from.access(false), own.whole().overwrite()], &[], copy))?;
    Ok(own)
}

impl Temporaries {
    pub(crate) fn of(recorder: &Stream) -> &Self {
        Capture::of(recorder).slots.get()
    }

    /// Has a capture that has made no buffer yet use this stock, and add to it.
    pub(crate) fn share(&self, stock: &Arc<Stock>) {
        let (mut state, known) = (lock(&self.0), lock(&stock.contents).clone());
        known.blocks.into_iter().for_each(|block| state.arena.add_block(block, Vec::new()));
        state.arena.add_spare(known.pages.into_iter().map(FreePage::from));
        state.shared = Some(Arc::clone(stock));
    }

    /// Locks the state, once it has a free range of `bytes` bytes. If it must be `thrifty`, it takes
    /// no more new memory than those need.
    #[track_caller]
    fn with_room(
        &self,
        live: &Stream,
        bytes: usize,
        thrifty: bool,
    ) -> Result<MutexGuard<'_, State>> {
        let mut state = checked_lock(&self.0)?;
        state.collect_dropped(live);
        let may_map = !state.arena.has_room(bytes) && !state.arena.is_small(bytes);
        let page = may_map.then(|| page_size(live.context())).transpose()?.flatten();
        if page.is_some() {
            state.free_dropped(live);
        }
        let source = match page {
            _ if state.arena.has_room(bytes) => return Ok(state),
            Some(page) => state.arena.plan_from_pages(bytes, page, thrifty),
            None if thrifty => Source::Pool { bytes },
            None => state.arena.plan_from_pool(bytes),
        };
        let shared = state.shared.clone();
        // A full device is waited for, which must not happen under a lock.
        drop(state);
        let (block, pages) = match source {
            Source::Pool { bytes } => {
                let block = new_block(live, bytes)?;
                shared.inspect(|stock| lock(&stock.contents).blocks.push(Arc::clone(&block)));
                (block, Vec::new())
            }
            Source::Pages { mut reused, new } => {
                // Only recorded work can see a stock's pages, so those are not cleared.
                let made = new_paged_block(live, &reused, new, shared.is_none());
                let (block, new) = made.inspect_err(|_| {
                    lock(&self.0).arena.add_spare(reused.drain(..));
                })?;
                shared.inspect(|stock| lock(&stock.contents).pages.extend_from_slice(&new));
                reused.extend(new.into_iter().map(FreePage::from));
                (block, reused)
            }
        };
        state = lock(&self.0);
        state.arena.add_block(block, pages);
        Ok(state)
    }

    /// Returns the memory for a new buffer on one branch of the capture.
    #[track_caller]
    pub(super) fn allocate(&self, branch: &Stream, bytes: usize) -> Result<Arc<Allocation>> {
        let (capture, ctx) = (Capture::of(branch), branch.context());
        let live = capture.live_stream()?;
        let mut state = match self.with_room(live, bytes, false) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                self.with_room(live, bytes, true)
            }
            outcome => outcome,
        }?;
        let (block, range) = state.arena.take(bytes);
        let Block { memory, last_user, .. } = &state.arena.blocks[block];
        let earlier = last_user.overlapping(&range).map(|(_, index)| &state.buffers[*index]);
        let mut accesses: Vec<_> = earlier.filter_map(|old| old.whole().access(true)).collect();

        let kind = Kind::Temporary { home: live.clone(), block: Mutex::new(Arc::clone(memory)) };
        let address = memory.address() + range.start as u64;
        let new = share(Allocation::new(ctx, address, bytes, kind, Ownership::owned()).after(live));
        new.tracker.lock().recorded_work_only = state.shared.is_some() || !accesses.is_empty();
        if let Some(stock) = &state.shared {
            capture.note(&[stock.tracker.everything()])?;
            capture.note(memory.whole().access(true).as_slice())?;
        }
        accesses.extend(new.whole().access(true));
        capture.order(branch, &accesses)?;

        let buffer = state.buffers.len();
        state.arena.blocks[block].last_user.insert(range.clone(), buffer);
        state.buffers.push(Arc::clone(&new));
        state.in_use.push(Place { buffer, block, range });
        Ok(new)
    }

    /// Runs `record`, which records one body of a conditional node.
    pub(crate) fn in_body<R>(&self, origin: &Stream, record: impl FnOnce() -> R) -> Result<R> {
        let live = Capture::of(origin).live_stream()?;
        let mut state = checked_lock(&self.0)?;
        state.free_dropped(live);
        let first = state.buffers.len();
        let outer = mem::replace(&mut state.first_of_body, first);
        drop(state);
        let result = record();
        let mut state = lock(&self.0);
        state.free_dropped(live);
        state.first_of_body = outer;
        if state.in_use.iter().any(|place| place.buffer >= first) {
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
        let shared = lock(&self.0).shared.clone();
        if shared.is_some_and(|stock| child.conflicts_with(&stock.tracker.everything())) {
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
        let Some(Self(state)) = capture.slots.find() else { return };
        let Ok(state) = checked_lock(state).map(|mut state| mem::take(&mut *state)) else {
            return;
        };
        for buffer in state.buffers.iter().filter(|_| state.shared.is_none()) {
            buffer.tracker.lock().recorded_work_only = false;
        }
    }
}

impl State {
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
                self.arena.give_back(place.block, place.range);
            }
        }
    }
}

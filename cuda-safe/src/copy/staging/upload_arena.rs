//! Small uploads: one driver call each, and no wait for the stream.
#![allow(unsafe_code)]

use std::mem;
use std::sync::Arc;

use super::block::{Block, Size};
use super::block_pool::BlockPool;
use super::store::{self, Store};
use super::{Transfer, direct};
use crate::context::Context;
use crate::error::{Result, report};
use crate::raw::{Mutex, lock, rank, try_lock};
use crate::stream::Stream;

/// From this size the GPU reads main memory faster than it would the CPU's cache.
const STREAMED: usize = 64 << 10;

/// Each upload starts on a cache line of its own.
const ALIGNMENT: usize = 64;

/// The block that a stream appends its small uploads to. It goes back to the context's pool when it
/// is full, when the stream is dropped, and when the pool is short and the stream has gone quiet.
#[derive(Default)]
struct UploadArena(Arc<OpenBlock>);

#[derive(Default)]
pub(super) struct OpenBlock(Mutex<rank::UploadArena, State>);

#[derive(Default)]
struct State {
    /// With how many of its bytes are used, and the context whose pool it is from.
    block: Option<(Block, usize, Context)>,
    /// Whether it has had an upload since the pool last looked.
    active: bool,
    /// Whether a pool knows of it.
    listed: bool,
}

impl State {
    /// Returns the block to its pool. The context must be current.
    fn give_back(&mut self) -> Result<()> {
        self.block.take().map_or(Ok(()), |(block, _, ctx)| ctx.slot::<BlockPool>().put(block))
    }
}

impl Drop for UploadArena {
    fn drop(&mut self) {
        report(lock(&self.0.0).give_back());
    }
}

impl OpenBlock {
    /// Returns the block to its pool, unless it is in use, or is active and need not be `forced`.
    /// Says whether it now has none. It never waits for the arena's stream.
    pub(super) fn reclaim(&self, forced: bool) -> Result<bool> {
        let Some(mut state) = try_lock(&self.0) else { return Ok(false) };
        let keep = mem::take(&mut state.active) && !forced;
        if keep || !state.block.as_mut().map_or(Ok(true), |(block, ..)| block.try_fence())? {
            return Ok(false);
        }
        state.listed = false;
        state.give_back().map(|()| true)
    }
}

/// Makes a copy that fits in a small block.
pub(super) fn upload(transfer: &Transfer<'_>) -> Result<()> {
    let (stream, len) = (transfer.stream, transfer.device.bytes);
    assert!(len <= Size::Small.bytes());
    let (pool, UploadArena(arena)) = (stream.context().slot::<BlockPool>(), stream.slot());
    let mut state = lock(&arena.0);
    if pool.is_off()
        || state.block.as_ref().is_some_and(|(_, used, _)| used + len > Size::Small.bytes())
    {
        state.give_back()?;
    }
    if state.block.is_none() {
        state.block = idle_block(stream)?.map(|block| (block, 0, stream.context().clone()));
        if !mem::replace(&mut state.listed, true) {
            pool.list(arena);
        }
    }
    state.active = true;
    let Some((block, used, _)) = &mut state.block else {
        drop(state);
        return direct::copy(transfer, 0..len);
    };
    let staged = block.start().wrapping_add(*used);
    *used += len.next_multiple_of(ALIGNMENT);
    block.mark_queued(stream);
    let store = if len >= STREAMED { Store::Streaming } else { Store::Cached };
    // SAFETY: the block was idle when this stream took it, and these bytes have not been used since.
    unsafe {
        transfer.host_half().stage(0..len, staged, store);
        transfer.queue(0..len, staged)?;
    }
    if store == Store::Cached {
        // The next upload is likely to be of the same size, and the GPU has this one to get on with.
        store::prepare(block.start().wrapping_add(*used), len.min(Size::Small.bytes() - *used));
    }
    Ok(())
}

/// Finds an idle block. It waits for the stream only if no more can be pinned.
fn idle_block(stream: &Stream) -> Result<Option<Block>> {
    let pool = stream.context().slot::<BlockPool>();
    if let Some(block) = pool.take_idle(Size::Small)? {
        return Ok(Some(block));
    }
    let Some(mut block) = pool.take_own(Size::Small, stream, 1).pop() else { return Ok(None) };
    match block.wait() {
        Ok(()) => Ok(Some(block)),
        Err(error) => pool.put(block).and(Err(error)),
    }
}

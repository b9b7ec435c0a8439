//! Small uploads: one driver call each, and no wait for the stream.
#![allow(unsafe_code)]

use std::sync::Mutex;

use super::block::{Block, Size};
use super::store::{self, Store};
use super::{Transfer, direct};
use crate::{Context, Result, Stream, lock};

/// From this size the GPU reads main memory faster than it would the CPU's cache.
const STREAMED: usize = 64 << 10;

/// Each upload starts on a cache line of its own.
const ALIGNMENT: usize = 64;

/// The block that a stream is filling, and how much of it is used. A full one goes back to the
/// context's shelf, and comes round again once the GPU has read it.
#[derive(Default)]
pub(crate) struct Ring(Mutex<Option<(Block, usize)>>);

impl Ring {
    /// Returns the block, while its stream is still live and its context current.
    pub(crate) fn retire(&self, ctx: &Context) -> Result<()> {
        lock(&self.0).take().map_or(Ok(()), |(block, _)| ctx.0.shelf.put(block))
    }
}

/// The copy must fit in a small block.
pub(super) fn upload(transfer: &Transfer<'_>) -> Result<()> {
    let (stream, len) = (transfer.stream, transfer.device.bytes);
    assert!(len <= Size::Small.bytes());
    let shelf = &stream.context().0.shelf;
    let mut current = lock(&stream.0.ring.0);
    if let Some((spent, _)) =
        current.take_if(|(_, used)| *used + len > Size::Small.bytes() || shelf.is_off())
    {
        shelf.put(spent)?;
    }
    let (block, used) = match &mut *current {
        Some(current) => current,
        None => {
            let Some(block) = idle_block(stream)? else {
                drop(current);
                return direct::copy(transfer, 0..len);
            };
            current.insert((block, 0))
        }
    };
    let staged = block.start().wrapping_add(*used);
    *used += len.next_multiple_of(ALIGNMENT);
    block.lend(stream);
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

/// It waits for the stream only if no more can be pinned.
fn idle_block(stream: &Stream) -> Result<Option<Block>> {
    let shelf = &stream.context().0.shelf;
    if let Some(block) = shelf.take_idle(Size::Small)? {
        return Ok(Some(block));
    }
    let Some(mut block) = shelf.take_own(Size::Small, stream, 1).pop() else { return Ok(None) };
    match block.wait() {
        Ok(()) => Ok(Some(block)),
        Err(error) => shelf.put(block).and(Err(error)),
    }
}

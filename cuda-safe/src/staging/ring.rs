//! Small uploads: one driver call each, and no wait for the stream.
#![allow(unsafe_code)]

use std::sync::Mutex;

use super::blocks::Block;
use super::direct;
use crate::memory::Region;
use crate::{Context, Result, Stream, lock};

/// The size of a block for small copies.
pub(super) const BLOCK: usize = 256 << 10;

/// The largest upload that goes this way.
pub(super) const LARGEST: usize = BLOCK / 2;

/// Each upload starts on a cache line of its own.
const ALIGNMENT: usize = 64;

/// The block that a stream is filling, and how much of it is used. A full one goes back to the
/// context's pool, and comes round again once the GPU has read it.
#[derive(Default)]
pub(crate) struct Ring(Mutex<Option<(Block, usize)>>);

impl Ring {
    /// Returns the block, while its stream is still live and its context current.
    pub(crate) fn retire(&self, ctx: &Context) -> Result<()> {
        lock(&self.0).take().map_or(Ok(()), |(block, _)| ctx.0.blocks.put(block))
    }
}

pub(super) fn upload(stream: &Stream, src: &[u8], dst: Region<'_>) -> Result<()> {
    let pool = &stream.context().0.blocks;
    let mut current = lock(&stream.0.ring.0);
    if let Some((full, _)) = current.take_if(|(_, used)| *used + src.len() > BLOCK) {
        pool.put(full)?;
    }
    let (block, used) = match &mut *current {
        Some(current) => current,
        None => {
            let Some(mut block) = pool.take(BLOCK, stream, false)? else {
                drop(current);
                return direct::upload(stream, src, dst, 0);
            };
            if let Err(error) = block.wait() {
                return pool.put(block).and(Err(error));
            }
            current.insert((block, 0))
        }
    };
    let offset = *used;
    *used += src.len().next_multiple_of(ALIGNMENT);
    // SAFETY: the block was idle when this stream took it, and these bytes have not been used since.
    unsafe { block.send(offset, src, stream, dst, 0) }
}

//! Small downloads that wait in pinned blocks, so that many can share one wait.
#![allow(unsafe_code)]

use std::slice;

use super::BlockPool;
use super::block::{Block, Size};
use crate::error::{Result, report};
use crate::memory::Region;
use crate::quirks::EarlyDownload;
use crate::raw::driver;
use crate::stream::Stream;

/// Each download starts on a cache line of its own.
const ALIGNMENT: usize = 64;

/// Each block, with its stream and how much of it is used.
#[derive(Default)]
pub(crate) struct ReadbackBatch(Vec<(Block, Stream, usize)>);

/// Where one download is in its batch.
pub(crate) struct Readback {
    block: usize,
    offset: usize,
    len: usize,
}

impl ReadbackBatch {
    /// Queues downloading `src`, unless it is too large or there is no block to be had.
    pub(crate) fn order(&mut self, stream: &Stream, src: Region<'_>) -> Result<Option<Readback>> {
        let (ctx, len, room) = (stream.context(), src.bytes, Size::Small.bytes());
        if len > room {
            return Ok(None);
        }
        let early = EarlyDownload::begin();
        if !self.0.last().is_some_and(|(_, on, used)| on == stream && used + len <= room) {
            let Some(block) = ctx.scope(|| ctx.slot::<BlockPool>().take_idle(Size::Small))? else {
                return Ok(None);
            };
            self.0.push((block, stream.clone(), 0));
        }
        let index = self.0.len() - 1;
        let (block, _, used) = &mut self.0[index];
        let readback = Readback { block: index, offset: *used, len };
        let (to, from) = (block.start().wrapping_add(*used).cast(), src.address());
        *used += len.next_multiple_of(ALIGNMENT);
        block.mark_queued(stream);
        early.into_iter().for_each(EarlyDownload::wait);
        // SAFETY: the device's end is tracked, and those bytes of the block are this copy's alone.
        let queue = |raw| unsafe { driver!(cuMemcpyDtoHAsync(to, from, len, raw)) };
        stream.submit([src.access(false)], &[], queue).map(|()| Some(readback))
    }

    /// # Safety
    ///
    /// The readback must be of this batch, and the host must have seen its download finish.
    pub(crate) unsafe fn open(&self, readback: &Readback) -> &[u8] {
        // SAFETY: it lies in its block, and has been written.
        unsafe {
            slice::from_raw_parts(
                self.0[readback.block].0.start().add(readback.offset),
                readback.len,
            )
        }
    }

    /// Spares the blocks an event each.
    ///
    /// # Safety
    ///
    /// The host must have seen all of its downloads finish.
    pub(crate) unsafe fn set_idle(&mut self) {
        // SAFETY: the caller's promise.
        self.0.iter_mut().for_each(|(block, ..)| unsafe { block.set_idle() });
    }
}

impl Drop for ReadbackBatch {
    fn drop(&mut self) {
        for (block, stream, _) in self.0.drain(..) {
            let ctx = stream.context();
            report(ctx.scope(|| ctx.slot::<BlockPool>().put(block)));
        }
    }
}

//! Small downloads that wait in pinned blocks, so that many can share one wait.
#![allow(unsafe_code)]

use std::slice;

use super::block::{Block, Size};
use crate::check::driver;
use crate::drop_hook::report;
use crate::memory::Region;
use crate::{Result, Stream};

/// Each download starts on a cache line of its own.
const ALIGNMENT: usize = 64;

/// Each block, with its stream and how much of it is used.
#[derive(Default)]
pub(crate) struct Inbox(Vec<(Block, Stream, usize)>);

/// Where one download is in its inbox.
pub(crate) struct Parcel {
    block: usize,
    offset: usize,
    len: usize,
}

impl Inbox {
    /// Queues downloading `src`, unless it is too large or there is no block to be had.
    pub(crate) fn order(&mut self, stream: &Stream, src: Region<'_>) -> Result<Option<Parcel>> {
        let (ctx, len, room) = (stream.context(), src.bytes, Size::Small.bytes());
        if len > room {
            return Ok(None);
        }
        if !self.0.last().is_some_and(|(_, on, used)| on == stream && used + len <= room) {
            let Some(block) = ctx.scope(|| ctx.0.shelf.take_idle(Size::Small))? else {
                return Ok(None);
            };
            self.0.push((block, stream.clone(), 0));
        }
        let index = self.0.len() - 1;
        let (block, _, used) = &mut self.0[index];
        let parcel = Parcel { block: index, offset: *used, len };
        let (to, from) = (block.start().wrapping_add(*used).cast(), src.address());
        *used += len.next_multiple_of(ALIGNMENT);
        block.lend(stream);
        // SAFETY: the device's end is tracked, and those bytes of the block are this copy's alone.
        let queue = || unsafe { driver!(cuMemcpyDtoHAsync(to, from, len, stream.as_raw())) };
        stream.submit([src.access(false)], &[], queue).map(|()| Some(parcel))
    }

    /// # Safety
    ///
    /// The parcel must be of this inbox, and the host must have seen its download finish.
    pub(crate) unsafe fn open(&self, parcel: &Parcel) -> &[u8] {
        // SAFETY: it lies in its block, and has been written.
        unsafe {
            slice::from_raw_parts(self.0[parcel.block].0.start().add(parcel.offset), parcel.len)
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

impl Drop for Inbox {
    fn drop(&mut self) {
        for (block, stream, _) in self.0.drain(..) {
            let ctx = stream.context();
            report(ctx.scope(|| ctx.0.shelf.put(block)));
        }
    }
}

//! Copies from one device to another by way of pinned blocks, with both links busy at once.
#![allow(unsafe_code)]

use std::mem;

use super::lease::{Lease, Need};
use crate::error::Result;
use crate::memory::Region;
use crate::raw::driver;
use crate::stream::Stream;
use crate::track::{Access, Tracker};

/// One filling, one emptying, and one to take up the difference.
const BLOCKS: usize = 3;

/// Queues the copy, unless there is no block to be had. `stream`'s context must be current.
///
/// Each end gets a stream in its own context, which starts after `stream` and is joined by it.
pub(crate) fn relay(stream: &Stream, src: Region<'_>, dst: Region<'_>) -> Result<bool> {
    let options = stream.context().staging();
    let size = options.size_for(src.bytes);
    let mut lease = Lease::new(stream, size, BLOCKS, options.capacity(size));
    let chunks = src.bytes.div_ceil(size.bytes());
    while lease.open.len() < chunks && lease.open_next(Need::ForStream)? {}
    if lease.open.is_empty() {
        return Ok(false);
    }
    let (down, up) = (src.context().new_stream()?, dst.context().new_stream()?);
    down.follow(stream)?;

    // Its bytes stand for the blocks. If a flag holds one half up, the next must not go first.
    let blocks = Tracker::strict(BLOCKS);
    let queued = (0..chunks).try_for_each(|chunk| {
        let (index, offset) = (chunk % lease.open.len(), chunk * size.bytes());
        let (host, len) = (lease.open[index].start().cast(), size.bytes().min(src.bytes - offset));
        let (from, to) = (src.part(offset, len).address(), dst.part(offset, len).address());
        let block = |write: bool| {
            Some(Access { start: index, end: index + 1, write, ..blocks.everything() })
        };
        // SAFETY: both ends and the block are tracked, and hold `len` bytes.
        down.submit([src.access(false), block(true)], &[], |raw| unsafe {
            driver!(cuMemcpyDtoHAsync(host, from, len, raw))
        })?;

        // SAFETY: as above.
        up.submit([block(false), dst.overwrite()], &[], |raw| unsafe {
            driver!(cuMemcpyHtoDAsync(to, host, len, raw))
        })
    });

    let joined = stream.submit([Some(blocks.everything())], &[], |_| Ok(()));
    if joined.is_err() {
        // Nothing says when they are free again, so they are leaked.
        drop(mem::take(&mut lease.open));
    }
    lease.open.iter_mut().for_each(|block| block.mark_queued(stream));
    let closed = (0..lease.open.len()).try_for_each(|_| lease.close_first());
    queued.and(joined).and(closed).map(|()| true)
}

//! Small downloads: one transfer and one wait, with no event.
#![allow(unsafe_code)]

use super::block::Size;
use super::store::Store;
use super::{BlockPool, Transfer};
use crate::error::Result;
use crate::quirks::pause_before_download;

/// Up to this size, a copy is over before another thread could wake and help.
pub(super) const LARGEST: usize = 512 << 10;

/// Makes a copy of up to [`LARGEST`] bytes, unless there is no idle block to be had.
pub(super) fn download(transfer: &Transfer<'_>) -> Result<bool> {
    let (stream, all) = (transfer.stream, 0..transfer.device.bytes);
    let size = if all.end <= Size::Small.bytes() { Size::Small } else { Size::Large };
    assert!(all.end <= size.bytes());
    let pool = stream.context().slot::<BlockPool>();
    let Some(mut block) = pool.take_idle(size)? else { return Ok(false) };
    block.mark_queued(stream);
    pause_before_download();
    // SAFETY: the block is ours and large enough, and is read only after a successful wait.
    let copied = unsafe {
        transfer.queue(all.clone(), block.start()).and_then(|()| stream.wait_for_gpu()).map(|()| {
            block.set_idle();
            transfer.host_half().stage(all, block.start(), Store::Cached);
        })
    };
    copied.and(pool.put(block)).map(|()| true)
}

//! Copies between plain slices and the device, through pinned memory of our own.
//!
//! The driver stages such copies too, but on one thread. Here each of several *lanes* takes
//! pieces of the slice in turn, and moves one through a pinned block while the GPU works on its
//! other block. Every transfer is queued on the caller's stream.

mod blocks;
mod direct;
mod lanes;
mod ring;
mod store;
mod workers;

use std::mem::MaybeUninit;

pub(crate) use self::blocks::BlockPool;
pub(crate) use self::ring::Ring;
use crate::memory::Region;
use crate::{Result, Stream};

/// The stream's context must be current, and the two ends of one non-zero size.
pub(crate) fn upload(stream: &Stream, src: &[u8], dst: Region<'_>) -> Result<()> {
    if src.len() <= ring::LARGEST {
        ring::upload(stream, src, dst)
    } else {
        lanes::upload(stream, src, dst)
    }
}

/// As for [`upload`]. On success every byte of `dst` has been written.
pub(crate) fn download(
    stream: &Stream,
    src: Region<'_>,
    dst: &mut [MaybeUninit<u8>],
) -> Result<()> {
    lanes::download(stream, src, dst)
}

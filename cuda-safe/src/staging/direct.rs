//! The fallback when no memory can be pinned: the driver gets the slice itself.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;

use crate::check::driver;
use crate::memory::Region;
use crate::{Error, Result, Stream};

pub(super) fn upload(stream: &Stream, src: &[u8], dst: Region<'_>, offset: usize) -> Result<()> {
    let to = dst.part(offset, src.len()).address();
    // SAFETY: `dst` is tracked, and `finish` outlasts the use of `src`.
    let queued = stream.submit([dst.access(true)], &[], || unsafe {
        driver!(cuMemcpyHtoDAsync(to, src.as_ptr().cast(), src.len(), stream.as_raw()))
    });
    queued.and(finish(stream))
}

pub(super) fn download(
    stream: &Stream,
    src: Region<'_>,
    offset: usize,
    dst: &mut [MaybeUninit<u8>],
) -> Result<()> {
    let from = src.part(offset, dst.len()).address();
    // SAFETY: `src` is tracked, and `finish` outlasts the use of `dst`.
    let queued = stream.submit([src.access(false)], &[], || unsafe {
        driver!(cuMemcpyDtoHAsync(dst.as_mut_ptr().cast(), from, dst.len(), stream.as_raw()))
    });
    queued.and(finish(stream))
}

/// Returns only when the GPU has let go of the slice. The slice may itself be pinned, and then
/// the driver has not staged it.
fn finish(stream: &Stream) -> Result<()> {
    // A dead context transfers nothing more.
    let stopped = |outcome: &Result<()>| outcome.as_ref().err().is_none_or(Error::is_fatal);
    let outcome = stream.synchronize();
    if !stopped(&outcome)
        && !stopped(&stream.synchronize())
        && !stopped(&stream.context().synchronize())
    {
        // Borrowed memory cannot be leaked, and returning would let the caller free it.
        eprintln!(
            "cuda-safe: cannot tell whether the GPU still uses a borrowed slice: {outcome:?}"
        );
        std::process::abort();
    }
    outcome
}

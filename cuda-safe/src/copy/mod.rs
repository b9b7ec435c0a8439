//! Copies in every direction.
#![allow(unsafe_code)]

mod arrays;
mod batch;
mod batch_kernel;
mod ends;
mod files;
mod fill;
mod route;
mod staging;
mod strided;

use std::mem::MaybeUninit;
use std::panic::Location;
use std::{ptr, slice};

use bytemuck::Pod;

pub(crate) use self::batch_kernel::BatchCopyKernel;
use self::ends::sealed::{Reading, Writing};
pub use self::ends::{Destination, Source};
use self::ends::{End, Side};
pub(crate) use self::ends::{end, sealed};
pub use self::route::Route;
pub(crate) use self::staging::ReadbackBatch;
pub use self::staging::StagingOptions;
use self::staging::Transfer;
#[cfg(feature = "offload")]
pub(crate) use self::staging::{Readback, sync_or_abort};
use crate::error::{Error, Result};
use crate::memory::{Buffer, Region};
use crate::raw::{Handle, driver};
use crate::stream::{Stream, as_transfer, outside_capture};

const TO_PLAIN: &str = "a copy into a plain slice or a `Vec`, unlike one into pinned memory,";

impl Stream {
    /// Copies `src` into `dst`, which must have the same length.
    ///
    /// A *plain slice* is ordinary, pageable host memory: a slice, an array or a `Vec`.
    ///
    /// | between | the call returns |
    /// |---|---|
    /// | device memory, and device or pinned memory | at once, with the copy queued |
    /// | pinned memory, at both ends | after the stream's earlier work, and the copy |
    /// | a plain slice and device memory | when it has finished with the slice |
    /// | a plain slice and pinned memory | after the host has made the copy |
    ///
    /// A small upload from a plain slice does not wait for the stream's earlier work. A large copy
    /// of a plain slice is spread over a few threads, within the context's
    /// [bounds](crate::StagingOptions).
    ///
    /// Managed memory and [arrays](crate::texture::Array) count as device memory.
    /// Device memory must be of this stream's context, except in a copy between two buffers,
    /// which takes the best [`Route`].
    ///
    /// # Errors
    ///
    /// It fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the lengths differ, with
    /// [`Capture`](crate::ErrorKind::Capture) if a capture would have to write a plain slice, and if
    /// the stream [cannot use the memory](crate::Error#failures-of-calls-that-queue-work). After an
    /// error, `dst` may have been written in part.
    #[doc(alias("cuMemcpyAsync", "cuMemcpyHtoDAsync", "cuMemcpyDtoHAsync", "cuMemcpyDtoDAsync"))]
    #[doc(alias("cudaMemcpy", "cudaMemcpyAsync", "hipMemcpy", "hipMemcpyAsync"))]
    #[inline]
    #[track_caller]
    pub fn copy<S, D>(&self, src: &S, dst: &mut D) -> Result<()>
    where
        S: Source + ?Sized,
        D: Destination<Item = S::Item> + ?Sized,
    {
        self.copy_ends(src.reading(), dst.writing())
    }

    #[inline]
    #[track_caller]
    fn copy_ends<T: Pod>(&self, src: Reading<'_, T>, dst: Writing<'_, T>) -> Result<()> {
        check_lengths(src, &dst)?;
        match (src, dst) {
            (Reading::Tracked(src), Writing::Tracked(dst)) => {
                self.copy_tracked(src.region, dst.0.region)
            }
            (Reading::Plain(src), Writing::Tracked(dst)) => self.copy_in(bytes(src), dst.0.region),
            (Reading::Tracked(src), Writing::Plain(dst)) => {
                // SAFETY: any bytes are a valid `Pod`, and only initialised ones are written.
                let dst =
                    unsafe { slice::from_raw_parts_mut(dst.as_mut_ptr().cast(), size_of_val(dst)) };
                self.copy_out(src.region, dst, false)
            }
            (Reading::Plain(src), Writing::Plain(dst)) => {
                self.check_live(TO_PLAIN)?;
                dst.copy_from_slice(src);
                Ok(())
            }
            // SAFETY: both are borrowed, the second exclusively, and they have one length.
            (src, dst) => unsafe {
                self.copy_whole_array([src.side(), dst.side()], size_of::<T>())
            },
        }
    }

    /// Allocates a device buffer and [copies](Self::copy) `src` into it. It returns when it has
    /// finished with a plain slice, and the transfer may still be queued.
    ///
    /// # Errors
    ///
    /// It fails as [`zeros`](Self::zeros) and [`copy`](Self::copy) do, most often with
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory).
    #[track_caller]
    pub fn upload<S: Source + ?Sized>(&self, src: &S) -> Result<Buffer<S::Item>> {
        let src = src.reading();
        // Code that does not know of the capture may keep the buffer, and use it before any replay.
        let at_once =
            matches!(src, Reading::Plain(_)) && self.recording().is_none() && self.is_capturing();
        // SAFETY: the buffer is handed out only if the copy has covered all of it.
        let new = || unsafe { self.uninit(src.len()) };
        let caller = std::panic::Location::caller();
        let buffer = if at_once { outside_capture(new) } else { new() };
        buffer.map_err(|error| error.at(caller))?.initialise(|buffer| {
            if at_once {
                outside_capture(|| self.copy_ends(src, buffer.writing()))?;
            }
            self.copy_ends(src, buffer.writing())
        })
    }

    /// [Copies](Self::copy) `src` into a new `Vec`, and so waits for the work that writes it.
    ///
    /// # Errors
    ///
    /// It fails as [`copy`](Self::copy) into a plain slice does, and with
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the `Vec` cannot be allocated. It also reports
    /// a [failure of the work](crate::Error#failures-of-queued-work).
    #[track_caller]
    pub fn download<S: Source + ?Sized>(&self, src: &S) -> Result<Vec<S::Item>> {
        let src = src.reading();
        let (len, element) = (src.len(), size_of::<S::Item>());
        let mut vec = Vec::<S::Item>::new();
        if vec.try_reserve_exact(len).is_err() {
            return Err(Error::out_of_host_memory(len * element));
        }
        let start = vec.as_mut_ptr();
        // SAFETY: the capacity is at least that many elements, and nothing else refers to it.
        unsafe {
            match src {
                Reading::Tracked(src) => {
                    self.copy_out(
                        src.region,
                        slice::from_raw_parts_mut(start.cast(), len * element),
                        true,
                    )?;
                }
                Reading::Array(level) => {
                    let spare = Side::Flat(End::Plain(Handle(start.cast())));
                    self.copy_whole_array([Side::Array(level), spare], element)?;
                }
                Reading::Plain(src) => {
                    self.check_live(TO_PLAIN)?;
                    start.copy_from_nonoverlapping(src.as_ptr(), len);
                }
            }
        }
        // SAFETY: the copy has written every element.
        unsafe { vec.set_len(len) };
        Ok(vec)
    }

    #[track_caller]
    pub(crate) fn copy_tracked(&self, src: Region<'_>, dst: Region<'_>) -> Result<()> {
        if src.bytes == 0 {
            return self.note_empty([src.access(false), dst.access(true)]);
        }
        if !src.is_pinned() && !dst.is_pinned() {
            return self.copy_on_devices(src.context().route_to(dst.context())?, src, dst);
        }
        let (to, from, bytes) = (dst.address(), src.address(), src.bytes);
        // SAFETY: the regions are live, of one size and disjoint, and stay so until the copy has run.
        let copy = |raw| unsafe {
            match (src.is_pinned(), dst.is_pinned()) {
                (true, false) => driver!(cuMemcpyHtoDAsync(to, src.host(), bytes, raw)),
                (false, true) => driver!(cuMemcpyDtoHAsync(dst.host(), from, bytes, raw)),
                _ => driver!(cuMemcpyAsync(to, from, bytes, raw)),
            }
        };
        let accesses = [src.access(false), dst.overwrite()];
        if src.is_pinned() {
            let caller = Location::caller();
            return as_transfer(|| self.submit(accesses, &[], copy)).map_err(|e| e.at(caller));
        }
        self.submit(accesses, &[], copy)
    }

    #[track_caller]
    pub(crate) fn copy_in(&self, src: &[u8], dst: Region<'_>) -> Result<()> {
        if src.is_empty() {
            return self.note_empty([dst.access(true)]);
        }
        if !dst.is_pinned() || self.is_capturing() {
            return Transfer::upload(self, src, dst);
        }
        let _borrow = dst.borrow_on_host(true)?;
        // SAFETY: `dst` is as long as `src`, exclusively borrowed, and no longer in use by the GPU.
        unsafe { ptr::copy_nonoverlapping(src.as_ptr(), dst.host().cast(), src.len()) };
        Ok(())
    }

    #[track_caller]
    pub(crate) fn copy_out(
        &self,
        src: Region<'_>,
        dst: &mut [MaybeUninit<u8>],
        fresh: bool,
    ) -> Result<()> {
        self.check_live(TO_PLAIN)?;
        if dst.is_empty() {
            return Ok(());
        }
        if !src.is_pinned() {
            return Transfer::download(self, src, dst, fresh);
        }
        let _borrow = src.borrow_on_host(false)?;
        // SAFETY: `src` is as long as `dst`, borrowed, and no longer being written by the GPU.
        unsafe { ptr::copy_nonoverlapping(src.host().cast(), dst.as_mut_ptr(), dst.len()) };
        Ok(())
    }
}

#[inline]
#[track_caller]
fn check_lengths<T>(src: Reading<'_, T>, dst: &Writing<'_, T>) -> Result<()> {
    let (src_len, dst_len) = (src.len(), dst.as_reading().len());
    if src_len == dst_len {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "cannot copy {src_len} elements into {dst_len}; slice one end so that the lengths match"
    )))
}

fn bytes<T: Pod>(elements: &[T]) -> &[u8] {
    if size_of::<T>() == 0 { &[] } else { bytemuck::cast_slice(elements) }
}

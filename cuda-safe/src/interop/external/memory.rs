//! Imported memory, and the buffers and arrays that lie in it.
#![allow(unsafe_code)]

use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};
use std::{fmt, ptr};

use bytemuck::Pod;
use cuda_sys::driver::*;

use crate::context::Context;
use crate::error::{Error, ErrorKind, Refused, Result, report};
use crate::memory::{Allocation, Buffer, Kind, bytes_of};
use crate::raw::{Handle, Mutex, Ownership, adopters, checked_lock, driver, rank};
use crate::texture::{Array, RawArray, Shape, Texel};

/// One allocation of another API, such as Vulkan. It lasts as long as any buffer or array that lies in
/// it. The [module's example](crate::external) shows it in use.
#[doc(alias("cuDestroyExternalMemory", "cudaDestroyExternalMemory", "hipDestroyExternalMemory"))]
pub struct ExternalMemory {
    shared: Arc<Import>,
    /// The bytes of each buffer, for as long as it lives.
    taken: Mutex<rank::External, Vec<Weak<Range<usize>>>>,
}

struct Import {
    raw: Handle<CUexternalMemory>,
    bytes: usize,
    ownership: Ownership,
    ctx: Context,
}

impl Context {
    /// Imports an allocation of `bytes` bytes. `dedicated` says whether it was made for one image
    /// or buffer alone, as with `VkMemoryDedicatedAllocateInfo`.
    ///
    /// # Errors
    ///
    /// It fails with `Io` if the process is within 256 of its limit on file descriptors, and with the
    /// driver's error if the driver refuses the descriptor or the size. The error gives the descriptor
    /// back, still open.
    ///
    /// # Safety
    ///
    /// The descriptor must be an opaque one, of memory that is as described. Whatever is read here
    /// must have been written. Each use here must be ordered against the other parties' uses, as by
    /// [`acquire`](crate::Stream::acquire) and [`release`](crate::Stream::release).
    #[doc(alias("cuImportExternalMemory", "cudaImportExternalMemory", "hipImportExternalMemory"))]
    #[track_caller]
    pub unsafe fn import_memory(
        &self,
        descriptor: OwnedFd,
        bytes: usize,
        dedicated: bool,
    ) -> Result<ExternalMemory, Refused<OwnedFd>> {
        super::descriptor::consume(self, descriptor, |number| {
            let mut described = CUDA_EXTERNAL_MEMORY_HANDLE_DESC {
                type_: CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD,
                size: bytes as u64,
                flags: if dedicated { CUDA_EXTERNAL_MEMORY_DEDICATED } else { 0 },
                ..Default::default()
            };
            described.handle.fd = number;
            let mut raw = ptr::null_mut();
            // SAFETY: the output is valid, and the caller vouches for the description.
            unsafe { driver!(cuImportExternalMemory(&mut raw, &described))? };
            ExternalMemory::adopt(self, raw, bytes, Ownership::owned())
        })
    }
}

impl ExternalMemory {
    /// Maps the `len` elements that start `offset` bytes in as a buffer.
    ///
    /// The offset and the size must be aligned as the exporting API asks; for other parts, map one
    /// buffer and slice it. Dropping the buffer waits for its last use, and the driver may wait for the
    /// rest of the device too.
    ///
    /// # Errors
    ///
    /// It fails with `OutOfBounds` if the range is empty or does not fit, with `InUse` if it overlaps a
    /// buffer that is still alive, and with `InvalidArgument` if it is misaligned.
    #[doc(alias("cuExternalMemoryGetMappedBuffer", "cudaExternalMemoryGetMappedBuffer"))]
    #[doc(alias = "hipExternalMemoryGetMappedBuffer")]
    #[track_caller]
    pub fn buffer<T: Pod>(&self, offset: usize, len: usize) -> Result<Buffer<T>> {
        let (ctx, bytes) = (self.context(), bytes_of::<T>(len)?);
        let (end, all) = (offset.saturating_add(bytes), self.bytes());
        if bytes == 0 || end > all {
            return Err(Error::refused(
                ErrorKind::OutOfBounds,
                format!(
                    "the byte range {offset}..{end} is empty, or not within the imported 0..{all}"
                ),
            ));
        }
        let mut taken = checked_lock(&self.taken)?;
        taken.retain(|other| other.strong_count() > 0);
        if taken
            .iter()
            .filter_map(Weak::upgrade)
            .any(|other| other.start < end && offset < other.end)
        {
            return Err(Error::refused(
                ErrorKind::InUse,
                format!("another buffer has some of the bytes {offset}..{end}; slice that one"),
            ));
        }
        let held = (Arc::clone(&self.shared), Arc::new(offset..end));
        taken.push(Arc::downgrade(&held.1));
        drop(taken);
        ctx.scope(|| {
            let (mut address, offset, size) = (0, offset as u64, bytes as u64);
            let part = CUDA_EXTERNAL_MEMORY_BUFFER_DESC { offset, size, ..Default::default() };
            // SAFETY: the handle is live, the output valid, and the part within the memory.
            unsafe {
                driver!(cuExternalMemoryGetMappedBuffer(&mut address, self.as_raw(), &part))?
            };
            let mapping = ctx.owning_until(move || {
                let _held = &held;
                // SAFETY: this undoes the mapping, after the last use.
                unsafe { driver!(cuMemFree(address)) }
            });
            Ok(Buffer::wrap(
                Allocation::foreign::<T>(ctx, address, len, Kind::Mapped, mapping)?,
                len,
            ))
        })
    }

    /// Maps the image that starts `offset` bytes in as an array.
    ///
    /// # Errors
    ///
    /// It fails with `InvalidArgument` if `shape` is not a valid one, and with `OutOfBounds` if the
    /// image's first level cannot fit.
    ///
    /// # Safety
    ///
    /// The other API must have bound an image there with optimal tiling, and with this format and
    /// shape. No other buffer or array that is in use here may overlap it.
    #[doc(alias(
        "cuExternalMemoryGetMappedMipmappedArray",
        "cudaExternalMemoryGetMappedMipmappedArray"
    ))]
    #[doc(alias = "hipExternalMemoryGetMappedMipmappedArray")]
    #[track_caller]
    pub unsafe fn array<T: Texel>(&self, offset: usize, shape: Shape) -> Result<Array<T>> {
        let mut image = CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC {
            offset: offset as u64,
            arrayDesc: shape.describe::<T>()?,
            numLevels: shape.level_count().unwrap_or(1) as u32,
            ..Default::default()
        };
        image.arrayDesc.Flags |= CUDA_ARRAY3D_SURFACE_LDST;
        let (least, all) =
            (shape.extent().iter().product::<usize>() * size_of::<T>(), self.bytes());
        if offset.saturating_add(least) > all {
            return Err(Error::refused(
                ErrorKind::OutOfBounds,
                format!(
                    "the image's {least} bytes at offset {offset} are not within the imported 0..{all}"
                ),
            ));
        }
        let (ctx, held, mut raw) = (self.context(), Arc::clone(&self.shared), ptr::null_mut());
        ctx.scope(|| {
            // SAFETY: the handle is live, the output valid, and the caller vouches for the image.
            unsafe {
                driver!(cuExternalMemoryGetMappedMipmappedArray(&mut raw, self.as_raw(), &image))?
            };
            let raw = RawArray::Mipmapped(raw);
            let mapping = ctx.owning_until(move || {
                let _held = &held;
                // SAFETY: this undoes the mapping, after the last use.
                unsafe { raw.destroy() }
            });
            let array = Array::wrap(ctx, raw, mapping)?;
            if shape.level_count().is_some() { Ok(array) } else { array.level(0) }
        })
    }

    /// Returns its size in bytes.
    pub fn bytes(&self) -> usize {
        self.shared.bytes
    }

    /// Returns the context that it belongs to.
    pub fn context(&self) -> &Context {
        &self.shared.ctx
    }

    /// Returns the handle, which is valid while this lives.
    pub fn as_raw(&self) -> CUexternalMemory {
        self.shared.raw.0
    }

    /// Gives up ownership. Do not destroy the handle while a buffer or an array lies in it.
    ///
    /// # Errors
    ///
    /// It never fails. It returns a `Result` as the other types' `into_raw` does.
    pub fn into_raw(self) -> Result<CUexternalMemory> {
        self.shared.ownership.disown();
        Ok(self.as_raw())
    }

    adopters! {
        /// `raw` must be live, of `ctx` and of that size, with all that [`Context::import_memory`] asks.
        (ctx: &Context, raw: CUexternalMemory, bytes: usize)
    }

    #[track_caller]
    fn adopt(
        ctx: &Context,
        raw: CUexternalMemory,
        bytes: usize,
        ownership: Ownership,
    ) -> Result<Self> {
        if raw.is_null() {
            return Err(Error::invalid("the memory handle is null"));
        }
        let shared = Arc::new(Import { raw: Handle(raw), bytes, ownership, ctx: ctx.clone() });
        Ok(Self { shared, taken: Mutex::default() })
    }
}

impl Drop for Import {
    fn drop(&mut self) {
        if self.ownership.is_owned() {
            // SAFETY: we own it, and all that lay in it is gone.
            report(self.ctx.scope(|| unsafe { driver!(cuDestroyExternalMemory(self.raw.0)) }));
        }
    }
}

impl fmt::Debug for ExternalMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExternalMemory")
            .field("raw", &self.as_raw())
            .field("bytes", &self.bytes())
            .finish()
    }
}

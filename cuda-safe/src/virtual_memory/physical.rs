//! Device memory that has no address.
#![allow(unsafe_code)]

use std::fmt;
#[cfg(unix)]
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use cuda_sys::driver::*;

use crate::context::Context;
use crate::error::{Error, Result, report};
use crate::memory::{bytes_of, page_properties};
use crate::raw::{Ownership, adopters, driver};

/// Device memory with no address, to [map](super::Reservation::map) into a reservation. It keeps
/// its contents from one mapping to the next.
#[doc(alias("cuMemRelease", "hipMemRelease"))]
pub struct Physical {
    raw: CUmemGenericAllocationHandle,
    bytes: usize,
    /// It has never been mapped, and so has not been cleared.
    pub(super) fresh: bool,
    ownership: Ownership,
    ctx: Context,
}

impl Context {
    /// Allocates at least `bytes` bytes, in whole [pages](crate::Device::page_bytes). They read as zero.
    ///
    /// # Errors
    ///
    /// It fails with [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the device is full, and with
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `bytes` is 0 or more than
    /// `isize::MAX`.
    #[doc(alias("cuMemCreate", "hipMemCreate"))]
    #[track_caller]
    pub fn new_physical(&self, bytes: usize) -> Result<Physical> {
        let bytes = bytes_of::<u8>(bytes)?.next_multiple_of(self.device().page_bytes()?);
        let by_descriptor = CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED;
        Physical::create(self, bytes, self.device().attribute(by_descriptor.into())? != 0)
    }

    /// Takes a share of the memory that [`export`](super::Reservation::export) gave `descriptor`
    /// for, which has `bytes` bytes. The descriptor stays yours, and can be closed at once. The
    /// memory lasts until every party has let go of it, or has died.
    ///
    /// # Errors
    ///
    /// It fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) unless `bytes` is one or
    /// more whole pages, and with the driver's error if the descriptor is not one of exported memory.
    ///
    /// # Safety
    ///
    /// Each use here must be ordered against the other parties' uses, as by [`acquire`] and
    /// [`release`]. Each import is a party, even within one process.
    ///
    /// [`acquire`]: crate::Stream::acquire
    /// [`release`]: crate::Stream::release
    #[cfg(unix)]
    #[doc(alias("cuMemImportFromShareableHandle", "hipMemImportFromShareableHandle"))]
    #[track_caller]
    pub unsafe fn import_physical(
        &self,
        descriptor: BorrowedFd<'_>,
        bytes: usize,
    ) -> Result<Physical> {
        check_pages(self, bytes)?;
        let number = std::ptr::without_provenance_mut(descriptor.as_raw_fd() as usize);
        let (mut raw, kind) = (0, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
        // SAFETY: the output is valid, and the descriptor open.
        self.scope(|| unsafe { driver!(cuMemImportFromShareableHandle(&mut raw, number, kind)) })?;
        Ok(Physical { raw, bytes, fresh: false, ownership: Ownership::owned(), ctx: self.clone() })
    }
}

#[track_caller]
fn check_pages(ctx: &Context, bytes: usize) -> Result<()> {
    let page = ctx.device().page_bytes()?;
    if bytes == 0 || !bytes.is_multiple_of(page) {
        return Err(Error::invalid(format!(
            "{bytes} bytes are not one or more pages of {page} bytes; pass the memory's whole size"
        )));
    }
    Ok(())
}

impl Physical {
    /// `bytes` must be whole pages.
    #[track_caller]
    pub(super) fn create(ctx: &Context, bytes: usize, exportable: bool) -> Result<Self> {
        if bytes == 0 {
            return Err(Error::invalid("physical memory cannot have 0 bytes"));
        }
        let (mut raw, mut wanted) = (0, page_properties(ctx.device()));
        if exportable {
            wanted.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
        }
        // SAFETY: the output and the description are valid.
        let create = || unsafe { driver!(cuMemCreate(&mut raw, bytes, &wanted, 0)) };
        ctx.scope(|| ctx.with_room(bytes, create))?;
        Ok(Self { raw, bytes, fresh: true, ownership: Ownership::owned(), ctx: ctx.clone() })
    }

    #[cfg(unix)]
    pub(super) fn export(&self) -> Result<OwnedFd> {
        let (mut number, kind) = (-1, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
        // SAFETY: the handle is live, and for this kind the output is a new descriptor.
        let inheritable = unsafe {
            driver!(cuMemExportToShareableHandle((&raw mut number).cast(), self.raw, kind, 0))?;
            OwnedFd::from_raw_fd(number)
        };
        // The duplicate is closed on `exec`, as Rust's descriptors are.
        inheritable.try_clone().map_err(|why| Error::io(format_args!("make a descriptor"), why))
    }

    /// Returns its size in bytes, which is a whole number of pages.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Returns the context that made it.
    pub fn context(&self) -> &Context {
        &self.ctx
    }

    /// Returns the handle, which is valid while this lives. Memory that was never mapped is
    /// uninitialised.
    pub fn as_raw(&self) -> CUmemGenericAllocationHandle {
        self.raw
    }

    /// Gives up ownership. Free the handle with `cuMemRelease`.
    ///
    /// # Errors
    ///
    /// It never fails. It returns a `Result` to match the other types' `into_raw`.
    pub fn into_raw(self) -> Result<CUmemGenericAllocationHandle> {
        self.ownership.disown();
        Ok(self.raw)
    }

    adopters! {
        /// `raw` must be live, and have `bytes` initialised bytes. You must order any other use of them.
        (ctx: &Context, raw: CUmemGenericAllocationHandle, bytes: usize)
    }

    #[track_caller]
    fn adopt(
        ctx: &Context,
        raw: CUmemGenericAllocationHandle,
        bytes: usize,
        ownership: Ownership,
    ) -> Result<Self> {
        check_pages(ctx, bytes)?;
        Ok(Self { raw, bytes, fresh: false, ownership, ctx: ctx.clone() })
    }
}

impl Drop for Physical {
    fn drop(&mut self) {
        if self.ownership.is_owned() {
            // SAFETY: we own the handle, and the driver keeps the memory while it is mapped.
            report(self.ctx.scope(|| unsafe { driver!(cuMemRelease(self.raw)) }));
        }
    }
}

impl fmt::Debug for Physical {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Physical").field("raw", &self.raw).field("bytes", &self.bytes).finish()
    }
}

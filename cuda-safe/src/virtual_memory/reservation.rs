//! Addresses whose memory the user maps.
#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::Pod;
use cuda_sys::driver::*;

use super::Physical;
use super::space::Space;
use crate::context::Context;
use crate::copy::end;
use crate::error::{Error, ErrorKind, Refused, Result, report};
use crate::memory::{bytes_of, check_alignment, memory};
use crate::raw::{Ownership, adopters};
use crate::stream::Stream;
#[cfg(unix)]
use crate::track::Access;
use crate::track::{Protection, Protections};

const ABSENCE: &str = "some of the memory is not mapped, or is protected against all use";

/// The addresses of an array, with memory behind only those where it has been mapped.
///
/// It is used as a buffer is, but work on elements that are not mapped is refused, so slice it.
/// Dropping it waits for its last use.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// let ctx = cuda_safe::Context::primary(0)?;
/// let (stream, page) = (ctx.new_stream()?, ctx.device().page_bytes()?);
/// let mut bytes = ctx.reserve::<u8>(2 * page)?;
/// bytes.map(&stream, 0, ctx.new_physical(page)?)?;
/// stream.fill(&mut bytes.slice_mut(..2)?, 7)?;
///
/// // Move the memory, with its contents, to the second page.
/// let memory = bytes.unmap(0)?;
/// bytes.map(&stream, page, memory)?;
/// assert_eq!(stream.download(&bytes.slice(page..page + 3)?)?, [7, 7, 0]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[doc(alias("cuMemAddressFree", "hipMemAddressFree"))]
pub struct Reservation<T> {
    space: Space,
    len: usize,
    element: PhantomData<T>,
}

impl Context {
    /// Reserves addresses for `len` elements. That takes no memory, so it may be far more than the
    /// device has.
    ///
    /// # Errors
    ///
    /// It fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the size in bytes
    /// overflows, and with the driver's error if there are not that many addresses or the device lacks
    /// virtual memory management.
    #[doc(alias("cuMemAddressReserve", "hipMemAddressReserve"))]
    #[track_caller]
    pub fn reserve<T: Pod>(&self, len: usize) -> Result<Reservation<T>> {
        Ok(Reservation {
            space: Space::reserve::<T>(self, len, Protections::new(ABSENCE))?,
            len,
            element: PhantomData,
        })
    }
}

impl<T: Pod> Reservation<T> {
    /// Maps `memory` at the elements from `index` on. New memory is cleared, on `stream`.
    ///
    /// The memory may be another device's, if this one can have peer access to that device.
    ///
    /// # Errors
    ///
    /// It fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) unless the element starts a
    /// [page](crate::Device::page_bytes), with [`OutOfBounds`](crate::ErrorKind::OutOfBounds) if the
    /// memory does not fit, and with [`InUse`](crate::ErrorKind::InUse) if it would overlap another
    /// mapping. It also refuses a stream that is capturing or is of another context. Every error gives
    /// `memory` back.
    #[doc(alias("cuMemMap", "hipMemMap"))]
    #[track_caller]
    pub fn map(
        &mut self,
        stream: &Stream,
        index: usize,
        mut memory: Physical,
    ) -> Result<(), Refused<Physical>> {
        let caller = std::panic::Location::caller();
        let checked =
            self.space.check_stream(stream).and_then(|()| self.free_range(index, &memory));
        let range = match checked {
            Ok(range) => range,
            Err(error) => return Err(Refused::new(error.at(caller), memory)),
        };
        let fresh = std::mem::replace(&mut memory.fresh, false);
        let mut memory = Some(memory);
        let mapped = stream.context().scope(|| self.install(stream, range, fresh, &mut memory));
        match (mapped, memory) {
            (Err(error), Some(mut memory)) => {
                memory.fresh = fresh;
                Err(Refused::new(error, memory))
            }
            // It is in place, and only restoring the thread's context can have failed.
            (outcome, _) => {
                report(outcome);
                Ok(())
            }
        }
    }

    /// Takes the memory if it succeeds.
    fn install(
        &mut self,
        stream: &Stream,
        range: Range<usize>,
        fresh: bool,
        memory: &mut Option<Physical>,
    ) -> Result<()> {
        self.space.map(range.start, memory)?;
        if !fresh {
            self.space.access(range).protect(Protection::ReadWrite);
            return Ok(());
        }
        // SAFETY: it has just been mapped, and after a failure is still not permitted.
        unsafe {
            self.space.clear(stream, range.clone()).inspect_err(|_| {
                let unmapped = self.space.unmap(range.clone());
                let stuck = |error: Error| {
                    report(Err(error));
                    self.space.mapped_mut().remove(&range.start)
                };
                *memory = unmapped.map_or_else(stuck, Some);
            })
        }
    }

    fn free_range(&self, index: usize, memory: &Physical) -> Result<Range<usize>> {
        let (start, page, all) = (bytes_of::<T>(index)?, self.space.page, self.space.bytes());
        let end = start.saturating_add(memory.bytes());
        let mapped = self.space.mapped();
        let before = mapped.range(..end).next_back();
        let (kind, text) = if !start.is_multiple_of(page) {
            (
                ErrorKind::InvalidArgument,
                format!(
                    "element {index} is at byte {start}, which does not start a page of {page} bytes"
                ),
            )
        } else if end > all {
            (
                ErrorKind::OutOfBounds,
                format!("bytes {start}..{end} are not within the {all} that are reserved"),
            )
        } else if before.is_some_and(|(offset, other)| offset + other.bytes() > start) {
            (
                ErrorKind::InUse,
                format!("some of bytes {start}..{end} are mapped already; unmap them first"),
            )
        } else {
            return Ok(start..end);
        };
        Err(Error::refused(kind, text))
    }

    /// The bytes of the mapping that starts at `index`.
    fn mapping(&self, index: usize) -> Result<Range<usize>> {
        let start = bytes_of::<T>(index)?;
        let bytes = self.space.mapped().get(&start).map(Physical::bytes);
        let absent = || {
            Error::invalid(format!(
                "no mapping starts at element {index}; pass the index that `map` got"
            ))
        };
        bytes.map(|bytes| start..start + bytes).ok_or_else(absent)
    }

    /// Waits for the work on the memory that was mapped at `index`, unmaps it, and returns it.
    ///
    /// # Errors
    ///
    /// It fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if no mapping starts at
    /// `index`. If the wait or the driver fails, the memory is still mapped, with [no
    /// access](Protection::NoAccess).
    #[doc(alias("cuMemUnmap", "hipMemUnmap"))]
    #[track_caller]
    pub fn unmap(&mut self, index: usize) -> Result<Physical> {
        self.context().clone().scope(|| {
            let range = self.mapping(index)?;
            self.space.access(range.clone()).withdraw()?;
            // SAFETY: it is a whole mapping, just withdrawn.
            unsafe { self.space.unmap(range) }
        })
    }

    /// Waits for the work on the memory that was mapped at `index`, and sets what may be done to it.
    /// Work that declares more is refused, and a kernel that does more faults.
    ///
    /// # Errors
    ///
    /// It fails as [`unmap`](Self::unmap) does.
    #[doc(alias("cuMemSetAccess", "hipMemSetAccess"))]
    #[track_caller]
    pub fn protect(&mut self, index: usize, protection: Protection) -> Result<()> {
        let flags = match protection {
            Protection::NoAccess => CU_MEM_ACCESS_FLAGS_PROT_NONE,
            Protection::ReadOnly => CU_MEM_ACCESS_FLAGS_PROT_READ,
            Protection::ReadWrite => CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
        };
        self.context().scope(|| {
            let bytes = self.space.access(self.mapping(index)?);
            bytes.withdraw()?;
            // SAFETY: it is a whole mapping, just withdrawn.
            unsafe { self.space.set_access(bytes.range(), flags) }
                .map(|()| bytes.protect(protection))
        })
    }

    /// Waits for the work that writes the memory that was mapped at `index`, and returns a new
    /// descriptor for it, which another process can [import](Context::import_physical).
    ///
    /// # Errors
    ///
    /// It fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if no mapping starts at
    /// `index`, and with the driver's error if the memory cannot be exported as a file descriptor.
    #[cfg(unix)]
    #[doc(alias("cuMemExportToShareableHandle", "hipMemExportToShareableHandle"))]
    #[track_caller]
    pub fn export(&self, index: usize) -> Result<std::os::fd::OwnedFd> {
        self.context().scope(|| {
            let bytes = self.space.access(self.mapping(index)?);
            Access { write: false, ..bytes }.borrow_on_host()?;
            self.space.mapped()[&bytes.start].export()
        })
    }

    /// Returns the context that it belongs to.
    pub fn context(&self) -> &Context {
        self.space.context()
    }

    /// Returns the first address, which stays reserved while this lives.
    pub fn as_raw(&self) -> CUdeviceptr {
        self.space.start()
    }

    /// Waits for all work, drops whatever is mapped, and gives up the addresses. Free them with
    /// `cuMemAddressFree`, and their size in whole pages.
    ///
    /// # Errors
    ///
    /// It fails with [`InUse`](crate::ErrorKind::InUse) while a graph or a texture uses the addresses.
    /// The reservation is then dropped.
    #[track_caller]
    pub fn into_raw(self) -> Result<CUdeviceptr> {
        self.space.release()
    }

    adopters! {
        /// `raw` must start a reservation of `len` elements, rounded up to pages, with nothing mapped.
        (ctx: &Context, raw: CUdeviceptr, len: usize)
    }

    #[track_caller]
    fn adopt(ctx: &Context, raw: CUdeviceptr, len: usize, ownership: Ownership) -> Result<Self> {
        let page = ctx.device().page_bytes()?;
        let bytes = bytes_of::<T>(len)?.max(1).next_multiple_of(page);
        if raw == 0 || !raw.is_multiple_of(page as u64) {
            return Err(Error::invalid(format!("{raw:#x} does not start a page of {page} bytes")));
        }
        check_alignment::<T>(raw, bytes)?;
        let space = Space::wrap(ctx, raw, [bytes, page], ownership, Protections::new(ABSENCE));
        Ok(Self { space, len, element: PhantomData })
    }
}

memory!(mut Reservation<T>, |all| all.space.view(all.len));
end!(mut Reservation<T>);

impl<T> fmt::Debug for Reservation<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reservation")
            .field("address", &format_args!("{:#x}", self.space.start()))
            .field("len", &self.len)
            .field("mappings", &self.space.mapped().len())
            .finish()
    }
}

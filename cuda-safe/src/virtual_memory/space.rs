//! Reserved addresses and what is mapped there, in bytes. Mapping and permitting are separate steps.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use cuda_sys::driver::*;

use super::Physical;
use crate::context::Context;
use crate::error::{Error, ErrorKind, Result, close, report};
use crate::memory::{Allocation, Kind, Region, View, bytes_of};
use crate::raw::{Ownership, compat, driver};
use crate::stream::Stream;
use crate::track::{Access, Protection, Protections, Tracked, share};

/// Its methods need the context current.
pub(super) struct Space {
    allocation: Arc<Allocation>,
    addresses: Arc<Addresses>,
    pub(super) page: usize,
}

/// The allocation holds these until its last use has finished.
struct Addresses {
    start: CUdeviceptr,
    bytes: usize,
    /// By offset.
    /// Changed only through `&mut Space`, so a reader never waits, even in a forked child.
    mapped: RwLock<BTreeMap<usize, Physical>>,
    ownership: Ownership,
    ctx: Context,
}

impl Space {
    /// Room for `len` elements.
    #[track_caller]
    pub(super) fn reserve<T>(ctx: &Context, len: usize, protections: Protections) -> Result<Self> {
        let page = ctx.device().page_bytes()?;
        let (mut start, bytes) = (0, bytes_of::<T>(len)?.max(1).next_multiple_of(page));
        let alignment = page.max(align_of::<T>());
        // SAFETY: the output is valid.
        let reserve =
            || unsafe { driver!(cuMemAddressReserve(&mut start, bytes, alignment, 0, 0)) };
        ctx.scope(reserve)?;
        Ok(Self::wrap(ctx, start, [bytes, page], Ownership::owned(), protections))
    }

    pub(super) fn wrap(
        ctx: &Context,
        start: CUdeviceptr,
        [bytes, page]: [usize; 2],
        ownership: Ownership,
        protections: Protections,
    ) -> Self {
        let mapped = RwLock::default();
        let addresses = Arc::new(Addresses { start, bytes, mapped, ownership, ctx: ctx.clone() });
        let holder = Ownership::borrowed(Arc::clone(&addresses));
        let allocation =
            Allocation::new(ctx, start, bytes, Kind::Mapped, holder).protected(protections);
        Self { allocation: share(allocation), addresses, page }
    }

    pub(super) fn context(&self) -> &Context {
        &self.addresses.ctx
    }

    pub(super) fn start(&self) -> CUdeviceptr {
        self.addresses.start
    }

    pub(super) fn bytes(&self) -> usize {
        self.addresses.bytes
    }

    /// The first `len` elements, which the caller has checked to fit.
    #[inline]
    pub(super) fn view<T>(&self, len: usize) -> View<'_, T> {
        let open_ended = self.allocation.tracker().length().is_some();
        View::new(
            Region { open_ended, ..self.allocation.whole().part(0, len * size_of::<T>()) },
            len,
        )
    }

    pub(super) fn access(&self, Range { start, end }: Range<usize>) -> Access<'_> {
        Access { start, end, ..self.allocation.tracker().everything() }
    }

    pub(super) fn mapped(&self) -> RwLockReadGuard<'_, BTreeMap<usize, Physical>> {
        self.addresses.mapped.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn mapped_mut(&mut self) -> RwLockWriteGuard<'_, BTreeMap<usize, Physical>> {
        self.addresses.mapped.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits, unmaps everything, and leaves the addresses to the caller.
    #[track_caller]
    pub(super) fn release(self) -> Result<CUdeviceptr> {
        let Some(alone) = Arc::into_inner(self.allocation) else {
            return Err(Error::refused(
                ErrorKind::InUse,
                "a texture or a graph still uses the addresses; drop those before calling `into_raw`",
            ));
        };
        let start = self.addresses.start;
        self.addresses.ownership.disown();
        close((alone, self.addresses)).map(|()| start)
    }

    #[track_caller]
    pub(super) fn check_stream(&self, stream: &Stream) -> Result<()> {
        stream.check_live("a change of what is mapped")?;
        if stream.context() != self.context() {
            return Err(Error::refused(
                ErrorKind::WrongContext,
                "the addresses belong to another context than the stream; use a stream of the \
                 context that reserved them",
            ));
        }
        Ok(())
    }

    /// Takes the memory if it succeeds. That must fit there, and overlap no other.
    pub(super) fn map(&mut self, offset: usize, memory: &mut Option<Physical>) -> Result<()> {
        let Some(new) = memory else { return Ok(()) };
        let (address, bytes) = (self.start() + offset as u64, new.bytes());
        // SAFETY: the addresses are ours and free, and nothing may use them yet.
        unsafe {
            driver!(cuMemMap(address, bytes, 0, new.as_raw(), 0))?;
            self.set_access(offset..offset + bytes, CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
                .inspect_err(|_| report(driver!(cuMemUnmap(address, bytes))))?;
        }
        self.mapped_mut().extend(memory.take().map(|memory| (offset, memory)));
        Ok(())
    }

    /// # Safety
    ///
    /// `range` must be a whole mapping, which has been withdrawn.
    pub(super) unsafe fn set_access(
        &self,
        range: Range<usize>,
        flags: CUmemAccess_flags,
    ) -> Result<()> {
        let location = compat::location_of(self.context().device().as_raw());
        let (address, access) =
            (self.start() + range.start as u64, CUmemAccessDesc { location, flags });
        // SAFETY: the caller's promise, and there is one description.
        unsafe { driver!(cuMemSetAccess(address, range.len(), &access, 1)) }
    }

    /// # Safety
    ///
    /// `range` must be a whole mapping, which has been withdrawn.
    pub(super) unsafe fn unmap(&mut self, range: Range<usize>) -> Result<Physical> {
        // SAFETY: the caller's promise.
        unsafe { driver!(cuMemUnmap(self.start() + range.start as u64, range.len()))? };
        Ok(self.mapped_mut().remove(&range.start).expect("it was mapped"))
    }

    /// Queues clearing `range`, and permits the uses that follow it.
    ///
    /// # Safety
    ///
    /// It must be mapped, and have been withdrawn or never permitted.
    pub(super) unsafe fn clear(&self, stream: &Stream, range: Range<usize>) -> Result<()> {
        let (address, bytes) = (self.start() + range.start as u64, self.access(range.clone()));
        // SAFETY: the caller's promise, and the bytes are tracked, or waited for, straight after.
        stream.submit_untracked(|raw| unsafe {
            driver!(cuMemsetD8Async(address, 0, range.len(), raw))
        })?;
        stream.take_over(&bytes).inspect_err(|_| report(stream.wait_for_gpu()))?;
        bytes.protect(Protection::ReadWrite);
        Ok(())
    }
}

impl Drop for Addresses {
    fn drop(&mut self) {
        let mapped = mem::take(self.mapped.get_mut().unwrap_or_else(PoisonError::into_inner));
        // SAFETY: every use has finished. After a failure the addresses stay reserved.
        report(self.ctx.scope(|| unsafe {
            let unmap = |(offset, memory): (usize, Physical)| {
                driver!(cuMemUnmap(self.start + offset as u64, memory.bytes()))
            };
            mapped.into_iter().map(unmap).fold(Ok(()), Result::and)?;
            if self.ownership.is_owned() {
                driver!(cuMemAddressFree(self.start, self.bytes))?;
            }
            Ok(())
        }));
    }
}

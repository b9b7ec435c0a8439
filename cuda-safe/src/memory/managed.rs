//! Managed buffers, whose pages move to whichever processor uses them.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;
use cuda_sys::driver::{CU_MEM_ATTACH_GLOBAL, CUdeviceptr};

use super::allocation::{Allocation, Kind};
use super::owner::owner;
use super::{Memory, ReadGuard, WriteGuard};
use crate::context::Context;
use crate::device::{Attribute, Device};
use crate::error::Result;
use crate::raw::{Ownership, adopters, driver};

/// An array that the host and kernels use at one address, with no copy in your code.
///
/// Streams take it as they take a [`Buffer`](crate::Buffer). The host reaches it through
/// [`read`](Self::read) and [`write`](Self::write), which wait for the GPU first. Dropping it waits
/// for its own uses, and the driver may wait for the rest of the device too.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// use cuda_safe::{Context, Launch};
///
/// let ctx = Context::primary(0)?;
/// let mut x = ctx.managed::<i32>(2)?;
/// x.write()?.copy_from_slice(&[1, 2]);
/// // SAFETY: the kernel touches 2 elements, and the buffer has 2.
/// unsafe { cuda_kernels::increment(&ctx.new_stream()?, Launch::linear(2), &mut x, 10, 2)? };
/// assert_eq!(x.read()?, [11, 12]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
pub struct Managed<T> {
    pub(super) allocation: Arc<Allocation>,
    pub(super) len: usize,
    element: PhantomData<T>,
}

impl Context {
    /// Allocates `len` zeroed elements of managed memory.
    ///
    /// # Errors
    ///
    /// It fails with [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if there is no room, with
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the size in bytes overflows, and with
    /// the driver's error on a device without managed memory.
    #[doc(alias("cuMemAllocManaged", "cudaMallocManaged", "hipMallocManaged"))]
    #[track_caller]
    pub fn managed<T: Pod>(&self, len: usize) -> Result<Managed<T>> {
        let allocation = Allocation::aligned::<T>(self, len, self.managed_kind()?, |bytes| {
            let (mut address, flags) = (0, CU_MEM_ATTACH_GLOBAL.0 as _);
            // SAFETY: the output is valid.
            unsafe { driver!(cuMemAllocManaged(&mut address, bytes, flags)) }.map(|()| address)
        })?;
        let managed = Managed::wrap(allocation, len);
        let whole = managed.allocation.whole();
        if whole.is_host_accessible() {
            // SAFETY: the bytes are ours, and the host may touch them at any time.
            unsafe { whole.elements::<u8>().write_bytes(0, whole.bytes) };
        } else {
            whole.clear(&self.new_stream()?)?;
        }
        Ok(managed)
    }

    #[track_caller]
    fn managed_kind(&self) -> Result<Kind> {
        // A stream of any device may use it.
        let mut concurrent = true;
        for device in Device::all()? {
            concurrent &= device.attribute(Attribute::CONCURRENT_MANAGED_ACCESS)? != 0;
        }
        Ok(Kind::Managed { concurrent })
    }
}

impl<T: Pod> Managed<T> {
    /// Waits for queued work that writes the buffer, and returns a guard that derefs to its contents.
    ///
    /// # Errors
    ///
    /// It fails as [`Pinned::read`](crate::Pinned::read) does. It also fails with
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if any visible GPU lacks [concurrent
    /// access](Attribute::CONCURRENT_MANAGED_ACCESS), since a running kernel there bars the host from
    /// all managed memory; [copies](crate::Stream::copy) work everywhere.
    #[track_caller]
    pub fn read(&self) -> Result<ReadGuard<'_, T>> {
        self.view().region.check_host_accessible()?;
        // SAFETY: the device has concurrent access.
        unsafe { self.read_unchecked() }
    }

    /// Waits for queued work that reads or writes the buffer, and returns a guard to change it through.
    ///
    /// # Errors
    ///
    /// It fails as [`read`](Self::read) does.
    #[track_caller]
    pub fn write(&mut self) -> Result<WriteGuard<'_, T>> {
        self.view().region.check_host_accessible()?;
        // SAFETY: the device has concurrent access.
        unsafe { self.write_unchecked() }
    }

    /// Does what [`read`](Self::read) does, even on a device without concurrent access.
    ///
    /// # Errors
    ///
    /// It fails as [`Pinned::read`](crate::Pinned::read) does.
    ///
    /// # Safety
    ///
    /// Without concurrent access, the device must be idle while the guard is used; or only the one
    /// stream, if the buffer is [attached](crate::Stream::attach) to that.
    #[track_caller]
    pub unsafe fn read_unchecked(&self) -> Result<ReadGuard<'_, T>> {
        // SAFETY: the caller's promise.
        unsafe { ReadGuard::new(self.view(), false) }
    }

    /// Does what [`write`](Self::write) does, even on a device without concurrent access.
    ///
    /// # Errors
    ///
    /// It fails as [`Pinned::write`](crate::Pinned::write) does.
    ///
    /// # Safety
    ///
    /// As for [`read_unchecked`](Self::read_unchecked).
    #[track_caller]
    pub unsafe fn write_unchecked(&mut self) -> Result<WriteGuard<'_, T>> {
        // SAFETY: the caller's promise, and it is borrowed exclusively.
        unsafe { WriteGuard::new(self.view()) }
    }

    adopters! {
        /// `raw` must point to `len` initialised elements of managed memory, attached globally and
        /// used by nothing else. To be owned they must come from `cuMemAllocManaged` or
        /// `cudaMallocManaged` in `ctx`.
        (ctx: &Context, raw: *mut T, len: usize)
    }

    #[track_caller]
    fn adopt(ctx: &Context, raw: *mut T, len: usize, ownership: Ownership) -> Result<Self> {
        let (address, kind) = (raw.expose_provenance() as CUdeviceptr, ctx.managed_kind()?);
        Ok(Self::wrap(Allocation::foreign::<T>(ctx, address, len, kind, ownership)?, len))
    }
}

owner! {
    /// Free the address with `cuMemFree`.
    Managed on the host
}

//! Pinned host buffers.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;
use cuda_sys::driver::CUdeviceptr;

use super::allocation::{Allocation, Kind};
use super::owner::owner;
use super::{Memory, ReadGuard, WriteGuard};
use crate::context::Context;
use crate::error::Result;
use crate::raw::{Ownership, adopters};

/// An array in page-locked host memory, which the GPU copies asynchronously and at full speed.
///
/// Streams of any context may use it, and it is mapped, so kernels can take it as an argument. The
/// host reaches it through [`read`](Self::read) and [`write`](Self::write), which wait for the GPU
/// first. Dropping it waits for its own uses, and the driver may wait for the rest of the device
/// too.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// let ctx = cuda_safe::Context::primary(0)?;
/// let (stream, mut host) = (ctx.new_stream()?, ctx.pinned::<i32>(3)?);
/// let device = stream.upload(&[1, 2, 3])?;
/// stream.copy(&device, &mut host)?; // This only queues the copy,
/// assert_eq!(host.read()?, [1, 2, 3]); // and this waits for it.
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[doc(alias("cuMemFreeHost", "cudaFreeHost", "hipHostFree"))]
pub struct Pinned<T> {
    pub(super) allocation: Arc<Allocation>,
    pub(super) len: usize,
    element: PhantomData<T>,
}

impl Context {
    /// Allocates `len` zeroed elements of pinned memory. Pinning is slow, so keep and reuse them.
    ///
    /// # Errors
    ///
    /// It fails with [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the host cannot page-lock that
    /// much, and with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the size in bytes
    /// overflows.
    #[doc(alias("cuMemHostAlloc", "cudaMallocHost", "cudaHostAlloc", "hipHostMalloc"))]
    #[doc(alias("cuMemAllocHost", "hipMallocHost"))]
    #[track_caller]
    pub fn pinned<T: Pod>(&self, len: usize) -> Result<Pinned<T>> {
        Ok(Pinned::wrap(Allocation::pinned::<T>(self, len)?, len))
    }
}

impl<T: Pod> Pinned<T> {
    /// Waits for queued work that writes the buffer, and returns a guard that derefs to its contents.
    ///
    /// # Errors
    ///
    /// It fails with [`Capture`](crate::ErrorKind::Capture) if this thread's capture has recorded a
    /// write to the buffer. It also reports a [failure of the
    /// work](crate::Error#failures-of-queued-work).
    #[track_caller]
    pub fn read(&self) -> Result<ReadGuard<'_, T>> {
        // SAFETY: it is pinned.
        unsafe { ReadGuard::new(self.view(), false) }
    }

    /// Waits for queued work that reads or writes the buffer, and returns a guard to change it through.
    ///
    /// # Errors
    ///
    /// It fails with [`Capture`](crate::ErrorKind::Capture) if this thread's capture has recorded any
    /// use of the buffer. It also reports a [failure of the
    /// work](crate::Error#failures-of-queued-work).
    #[track_caller]
    pub fn write(&mut self) -> Result<WriteGuard<'_, T>> {
        // SAFETY: it is pinned, and borrowed exclusively.
        unsafe { WriteGuard::new(self.view()) }
    }

    adopters! {
        /// `raw` must point to `len` initialised elements that nothing else uses. They must be pinned,
        /// and mapped for writing at the same address in each context that will use them. To be owned
        /// they must come from `cuMemHostAlloc` or `cudaHostAlloc` in `ctx`, and not be write-combined.
        (ctx: &Context, raw: *mut T, len: usize)
    }

    #[track_caller]
    fn adopt(ctx: &Context, raw: *mut T, len: usize, ownership: Ownership) -> Result<Self> {
        let address = raw.expose_provenance() as CUdeviceptr;
        Ok(Self::wrap(Allocation::foreign::<T>(ctx, address, len, Kind::Pinned, ownership)?, len))
    }
}

owner! {
    /// Free the address with `cuMemFreeHost`. [Registered](Context::register) memory stays
    /// registered, and its owner is leaked.
    Pinned on the host
}

//! Pinning memory that already exists.
#![allow(unsafe_code)]

use std::any::{Any, TypeId};
use std::ffi::c_void;
use std::ops::DerefMut;
use std::sync::Arc;

use bytemuck::Pod;
use cuda_sys::driver::{CU_MEMHOSTREGISTER_DEVICEMAP, CU_MEMHOSTREGISTER_PORTABLE, CUdeviceptr};

use super::Pinned;
use super::allocation::{Allocation, Kind};
use crate::context::Context;
use crate::error::{Refused, Result, report};
use crate::raw::{Ownership, driver};

/// Whatever holds registered memory. It is not moved or touched while the memory is in use, as a
/// `Box` in its place would be. Dropping this leaks it.
pub(crate) struct Holder(*mut (dyn Any + Send + Sync), TypeId);

// SAFETY: it stands for a `Box` of something that is both.
unsafe impl Send for Holder {}
// SAFETY: as for `Send`.
unsafe impl Sync for Holder {}

impl Allocation {
    /// Waits for every use, and hands over the holder of registered memory. After an error that
    /// is leaked. Either way the allocation is good only for dropping.
    #[track_caller]
    pub(super) fn unregister(&mut self) -> Result<Option<Box<dyn Any + Send + Sync>>> {
        let Kind::Registered(holder) = &mut self.kind else { return Ok(None) };
        let Some(holder) = holder.take() else { return Ok(None) };
        let whole = self.whole();
        if whole.bytes > 0 {
            self.tracker.everything().wait_on_host()?;
            // SAFETY: we registered it, and every use has finished.
            whole.context().scope(|| unsafe { driver!(cuMemHostUnregister(whole.host())) })?;
        }
        // SAFETY: it came from `Box::into_raw`, and nothing uses its memory any more.
        Ok(Some(unsafe { Box::from_raw(holder.0) }))
    }
}

/// Returns the address that kernels use.
///
/// # Safety
///
/// The memory must stay valid until it is unregistered.
unsafe fn pin(host: *mut c_void, bytes: usize) -> Result<CUdeviceptr> {
    let mut address = 0;
    if bytes > 0 {
        let flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
        // SAFETY: the caller's promise, and the output is valid.
        unsafe {
            driver!(cuMemHostRegister(host, bytes, flags))?;
            driver!(cuMemHostGetDevicePointer(&mut address, host, 0))
                .inspect_err(|_| report(driver!(cuMemHostUnregister(host))))?;
        }
    }
    Ok(address)
}

impl Context {
    /// Pins and maps the memory of a `Vec`, a boxed slice or a writable file mapping, where it lies.
    ///
    /// It takes ownership, so that nothing can free the memory under the GPU, and drops `owner`
    /// with the result. [`Pinned::into_vec`] gives a `Vec` back. Registering costs more than one
    /// [copy](crate::Stream::copy) of the plain slice, so it pays only for memory that is reused.
    ///
    /// ```
    /// # cuda_sim::install_if_no_gpu();
    /// let ctx = cuda_safe::Context::primary(0)?;
    /// let mut pinned = ctx.register(vec![1, 2, 3])?;
    /// ctx.new_stream()?.fill(&mut pinned, 7)?;
    /// assert_eq!(pinned.into_vec()?, [7, 7, 7]);
    /// # Ok::<(), cuda_safe::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// It fails with the driver's error if the memory is registered already or cannot be page-locked,
    /// and gives `owner` back.
    #[doc(alias("cuMemHostRegister", "cudaHostRegister", "hipHostRegister"))]
    #[doc(alias("cudaHostGetDevicePointer", "hipHostGetDevicePointer"))]
    #[doc(alias = "cuMemHostGetDevicePointer")]
    #[track_caller]
    pub fn register<T, O>(&self, owner: O) -> Result<Pinned<T>, Refused<O>>
    where
        T: Pod,
        O: DerefMut<Target = [T]> + Send + Sync + 'static,
    {
        let owner = Box::into_raw(Box::new(owner));
        // SAFETY: the box is ours, and is left alone for as long as this borrow is relied on.
        let elements: &mut [T] = unsafe { (*owner).deref_mut() };
        let (len, bytes) = (elements.len(), size_of_val(elements));
        let host = elements.as_mut_ptr().cast();
        // SAFETY: the memory is ours until the holder is opened, which follows unregistering.
        match self.scope(|| unsafe { pin(host, bytes) }) {
            Ok(address) => {
                let kind = Kind::Registered(Some(Holder(owner, TypeId::of::<O>())));
                let allocation = Allocation::new(self, address, bytes, kind, Ownership::owned());
                Ok(Pinned::wrap(allocation.seen_by_host_at(host), len))
            }
            // SAFETY: the GPU has not seen the memory, and the borrow has ended.
            Err(error) => Err(Refused::new(error, *unsafe { Box::from_raw(owner) })),
        }
    }
}

impl<T: Pod> Pinned<T> {
    /// Waits for all work on the buffer, and returns its contents. A `Vec` that was
    /// [registered](Context::register) comes back itself, unless a graph uses it. Anything else
    /// is copied.
    ///
    /// # Errors
    ///
    /// It fails as [`read`](Self::read) does, and the buffer is then dropped.
    #[doc(alias("cuMemHostUnregister", "cudaHostUnregister", "hipHostUnregister"))]
    #[track_caller]
    pub fn into_vec(self) -> Result<Vec<T>> {
        let is_vec = |holder: &Holder| holder.1 == TypeId::of::<Vec<T>>();
        // With no other owner now, there can be none later.
        if Arc::strong_count(&self.allocation) == 1
            && matches!(&self.allocation.kind, Kind::Registered(Some(holder)) if is_vec(holder))
        {
            drop(self.read()?);
            let mut alone = Arc::into_inner(self.allocation).expect("it has no other owner");
            let owner = alone.unregister()?.and_then(|owner| owner.downcast().ok());

            return Ok(*owner.expect("it was just seen to hold a `Vec`"));
        }
        Ok(self.read()?.to_vec())
    }
}

//! Device buffers.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;
use cuda_sys::driver::CUdeviceptr;

use super::Temporaries;
use super::allocation::{Allocation, DRIVER_ALIGNMENT, Kind, bytes_of};
use super::cache::{self, Cacheable};
use super::owner::owner;
use super::pools::RawPool;
use crate::error::{Refused, Result};
use crate::raw::Ownership;
use crate::stream::{Stream, outside_capture};
use crate::track::{Capture, Tracked};

/// An array in device memory. Any stream of its context may use it.
///
/// Dropping it does not wait: the free is queued behind its last use. (Memory adopted with
/// `from_raw` or `borrow_raw`, or on a device without memory pools, does wait, and the driver may
/// then wait for the rest of the device too.)
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// let stream = cuda_safe::Context::primary(0)?.new_stream()?;
/// let x = stream.upload(&[1.0_f32, 2.0])?;
/// let mut y = stream.zeros::<f32>(2)?;
/// cuda_kernels::axpy(&stream, 3.0, &x, &mut y)?;
/// assert_eq!(stream.download(&y)?, [3.0, 6.0]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[doc(alias("cuMemFree", "cuMemFreeAsync", "cudaFree", "hipFree"))]
pub struct Buffer<T> {
    pub(super) allocation: Cacheable,
    pub(super) len: usize,
    element: PhantomData<T>,
}

impl Stream {
    /// Allocates `len` elements from the context's [pool](crate::Pool), and queues their clearing.
    ///
    /// If the device is full it waits for the context, in case dropped buffers then make room.
    ///
    /// # Errors
    ///
    /// It fails with [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the device is still full after
    /// that, and with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the size in bytes
    /// overflows.
    #[doc(alias("cuMemAlloc", "cuMemAllocAsync", "cudaMalloc", "cudaMallocAsync", "hipMalloc"))]
    #[doc(alias = "hipMallocAsync")]
    #[track_caller]
    pub fn zeros<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        Buffer::allocate(self, None, len)?.zeroed(self)
    }

    /// Allocates `len` elements as [`zeros`](Self::zeros) does, but does not clear them.
    ///
    /// # Errors
    ///
    /// It fails as [`zeros`](Self::zeros) does.
    ///
    /// # Safety
    ///
    /// No element may be read, by a kernel or by a copy, before it has been written. A buffer that is
    /// made in a capture is unwritten again at each replay, so make one that must keep its contents
    /// [outside](outside_capture) the capture.
    #[track_caller]
    pub unsafe fn uninit<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        Buffer::allocate(self, None, len)
    }
}

impl<T: Pod> Buffer<T> {
    /// The elements are uninitialised.
    #[track_caller]
    pub(super) fn allocate(
        stream: &Stream,
        pool: Option<&Arc<RawPool>>,
        len: usize,
    ) -> Result<Self> {
        let (bytes, recorder) = (bytes_of::<T>(len)?, stream.recorder());
        if pool.is_none() && bytes > 0 && align_of::<T>() <= DRIVER_ALIGNMENT {
            let reused = match &recorder {
                Some(recorder) => Some(Temporaries::of(recorder).allocate(recorder, bytes)?),
                None => cache::take(stream, bytes)?,
            };
            if let Some(allocation) = reused {
                return Ok(Self { allocation: allocation.into(), len, element: PhantomData });
            }
        }
        let Some(recorder) = recorder else {
            return Ok(Self::wrap(Allocation::device::<T>(stream, pool, len)?, len));
        };
        // What is to initialise it is only recorded, and it can be read before any replay.
        let live = Capture::of(&recorder).live_stream()?;
        outside_capture(|| Self::allocate(live, pool, len)?.zeroed(live))
    }

    /// Queues clearing a new buffer.
    #[track_caller]
    pub(crate) fn zeroed(self, stream: &Stream) -> Result<Self> {
        self.initialise(|buffer| buffer.allocation.whole().clear(stream))
    }

    pub(crate) fn allocation(&self) -> &Arc<Allocation> {
        &self.allocation
    }

    /// Hands a new buffer out only once `write` has queued writing all of it.
    #[inline]
    #[track_caller]
    pub(crate) fn initialise(
        mut self,
        write: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Self> {
        let caller = std::panic::Location::caller();
        write(&mut self).map_err(|error| error.at(caller))?;
        self.allocation.tracker().mark_initialised();
        Ok(self)
    }

    /// Reinterprets the buffer as another type, as when a file's bytes have been uploaded. Unlike
    /// [`cast`](Self::cast), it takes ownership. It makes no CUDA call.
    ///
    /// ```
    /// # cuda_sim::install_if_no_gpu();
    /// let stream = cuda_safe::Context::primary(0)?.new_stream()?;
    /// let weights = stream.upload(&1.5_f32.to_le_bytes())?.into_cast::<f32>()?;
    /// assert_eq!(stream.download(&weights)?, [1.5]);
    /// # Ok::<(), cuda_safe::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// It fails as [`cast`](Self::cast) does, and gives the buffer back.
    #[track_caller]
    pub fn into_cast<U: Pod>(self) -> Result<Buffer<U>, Refused<Self>> {
        match self.cast::<U>().map(|view| view.len) {
            Ok(len) => Ok(self.retyped(len)),
            Err(error) => Err(Refused::new(error, self)),
        }
    }

    /// The same bytes, which the caller has checked to be `len` aligned elements of `U`.
    pub(crate) fn retyped<U>(self, len: usize) -> Buffer<U> {
        assert_eq!(len * size_of::<U>(), self.allocation.whole().bytes);
        Buffer { allocation: self.allocation, len, element: PhantomData }
    }

    /// Returns the device address, which is valid while the buffer lives. It is 0 for an empty buffer.
    ///
    /// A buffer that is made in a capture with a [`GraphPool`](crate::GraphPool), and outlives that
    /// capture, moves to a new address when the capture ends.
    pub fn as_raw(&self) -> CUdeviceptr {
        self.allocation.whole().address()
    }

    /// Waits for all work on the buffer, and gives up ownership. Free the address with `cuMemFree`. The
    /// address does not keep its context alive. A buffer that was made in a capture lies among its
    /// graph's temporaries, so it is first copied to a new address.
    ///
    /// # Errors
    ///
    /// It fails with [`InUse`](crate::ErrorKind::InUse) while a graph or a texture uses the buffer, and
    /// with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the memory was imported or is
    /// only part of an allocation. The buffer is then dropped.
    #[track_caller]
    pub fn into_raw(self) -> Result<CUdeviceptr> {
        self.allocation.into_inner().release()
    }

    /// Takes ownership of device memory. Later uses follow what is now queued on `stream`.
    ///
    /// # Errors
    ///
    /// It fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `raw` is null or
    /// misaligned or the size overflows, and with [`Capture`](crate::ErrorKind::Capture) if this thread
    /// is capturing `stream`. The memory is then still yours.
    ///
    /// # Safety
    ///
    /// `raw` must start an allocation of the stream's context that `cuMemFree` can free, and hold
    /// `len` initialised elements once that work has run. Nothing else may use or free it.
    #[track_caller]
    pub unsafe fn from_raw(stream: &Stream, raw: CUdeviceptr, len: usize) -> Result<Self> {
        Self::adopt(stream, raw, len, Ownership::owned())
    }

    /// Uses device memory that something else owns, and drops `owner` after the last use has
    /// finished. Later uses follow what is now queued on `stream`.
    ///
    /// # Errors
    ///
    /// It fails as [`from_raw`](Self::from_raw) does, and then drops `owner`.
    ///
    /// # Safety
    ///
    /// `raw` must point to `len` elements in the stream's context, initialised once that work has
    /// run, and valid until `owner` is dropped. You must order any other use of them yourself.
    #[track_caller]
    pub unsafe fn borrow_raw(
        stream: &Stream,
        raw: CUdeviceptr,
        len: usize,
        owner: impl Send + Sync + 'static,
    ) -> Result<Self> {
        Self::adopt(stream, raw, len, Ownership::borrowed(owner))
    }

    #[track_caller]
    fn adopt(stream: &Stream, raw: CUdeviceptr, len: usize, ownership: Ownership) -> Result<Self> {
        stream.check_live("adopting memory")?;
        let allocation =
            Allocation::foreign::<T>(stream.context(), raw, len, Kind::Device, ownership)?;
        Ok(Self::wrap(allocation.after(stream), len))
    }
}

owner!(Buffer);

#[cfg(feature = "offload")]
impl<T: Pod> Buffer<T> {
    /// # Safety
    ///
    /// The device must be able to reach plain memory. The elements must be valid for each use of
    /// the buffer until that has run, and the host must go through it meanwhile.
    pub(crate) unsafe fn in_place(
        ctx: &crate::context::Context,
        start: *mut T,
        len: usize,
    ) -> Result<Self> {
        let (address, nobody) = (start.expose_provenance() as _, Ownership::borrowed(()));
        Ok(Self::wrap(Allocation::foreign::<T>(ctx, address, len, Kind::Plain, nobody)?, len))
    }
}

//! Memory pools, as users see them.
#![allow(unsafe_code)]

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Pod;
use cuda_sys::driver::{self, CUmemoryPool};

use super::pools::RawPool;
use super::{Buffer, Pools};
use crate::context::Context;
use crate::error::{Error, ErrorKind, Result};
use crate::raw::Ownership;
use crate::stream::Stream;

/// Device memory that is kept for reuse, so that allocating takes microseconds. A clone is the
/// same pool.
///
/// Each context has [one](Context::pool) that all its allocations use unless they name another.
/// The process's default pool, which other libraries share, is left alone. When the device is
/// full, every pool of this crate gives back what it is not using, and the allocation is tried
/// again. A pool lives as long as any buffer from it.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// let ctx = cuda_safe::Context::primary(0)?;
/// let (stream, pool) = (ctx.new_stream()?, ctx.new_pool()?);
/// drop(stream.zeros_in::<f32>(&pool, 1 << 20)?);
/// assert!(pool.usage()?.reserved >= 4 << 20);
/// pool.trim(0)?;
/// assert_eq!(pool.usage()?.reserved, 0);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[doc(alias("cuMemPoolDestroy", "cudaMemPool_t", "hipMemPool_t"))]
#[derive(Clone)]
pub struct Pool {
    raw: Arc<RawPool>,
    ctx: Context,
}

/// What a [`Pool`] holds, in bytes.
///
/// A context's own pool also counts the pages of graphs' temporaries. Their peak is added to that of
/// the other memory, even if the two came at different times.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolUsage {
    /// Taken from the device, in use or not.
    pub reserved: usize,
    /// In live buffers.
    pub used: usize,
    /// The bytes of dropped buffers that streams keep for their next allocations. They are not `used`.
    pub cached: usize,
    /// The most that `reserved` has been.
    pub peak_reserved: usize,
    /// The most that `used` has been.
    pub peak_used: usize,
}

impl Context {
    /// Returns the pool that [`Stream::zeros`], [`Stream::upload`] and the like allocate from.
    ///
    /// # Errors
    ///
    /// It fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) on a device without memory
    /// pools.
    #[track_caller]
    pub fn pool(&self) -> Result<Pool> {
        self.check_pools()?;
        Ok(Pool { raw: self.own_pool()?.clone(), ctx: self.clone() })
    }

    /// Creates an empty pool.
    ///
    /// # Errors
    ///
    /// It fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) on a device without memory
    /// pools.
    #[doc(alias("cuMemPoolCreate", "cudaMemPoolCreate", "hipMemPoolCreate"))]
    #[track_caller]
    pub fn new_pool(&self) -> Result<Pool> {
        self.check_pools()?;
        Ok(Pool {
            raw: self.scope(|| self.slot::<Pools>().create(self.device()))?,
            ctx: self.clone(),
        })
    }

    #[track_caller]
    fn check_pools(&self) -> Result<()> {
        if self.has_pools() {
            Ok(())
        } else {
            Err(Error::invalid(
                "the device has no memory pools; `Stream::zeros` and `upload` work without one",
            ))
        }
    }
}

impl Stream {
    /// Allocates `len` elements from `pool`, and queues their clearing.
    ///
    /// # Errors
    ///
    /// It fails as [`zeros`](Self::zeros) does, and with
    /// [`WrongContext`](crate::ErrorKind::WrongContext) if the pool is not of this stream's context.
    #[doc(alias("cuMemAllocFromPoolAsync", "cudaMallocFromPoolAsync", "hipMallocFromPoolAsync"))]
    #[track_caller]
    pub fn zeros_in<T: Pod>(&self, pool: &Pool, len: usize) -> Result<Buffer<T>> {
        // SAFETY: every element is written before the buffer is handed out.
        unsafe { self.uninit_in(pool, len)? }.zeroed(self)
    }

    /// Allocates `len` elements from `pool`, and does not clear them.
    ///
    /// # Errors
    ///
    /// It fails as [`zeros_in`](Self::zeros_in) does.
    ///
    /// # Safety
    ///
    /// No element may be read, by a kernel or by a copy, before it has been written.
    #[track_caller]
    pub unsafe fn uninit_in<T: Pod>(&self, pool: &Pool, len: usize) -> Result<Buffer<T>> {
        if pool.ctx != *self.context() {
            return Err(Error::refused(
                ErrorKind::WrongContext,
                "the pool belongs to another context than the stream; use a stream of `pool.context()`",
            ));
        }
        Buffer::allocate(self, Some(&pool.raw), len)
    }
}

impl Pool {
    /// Returns the context that it belongs to.
    pub fn context(&self) -> &Context {
        &self.ctx
    }

    /// Returns how much it holds now, and has held. It does not wait.
    ///
    /// # Errors
    ///
    /// It fails only as [any call can](crate::Error#failures-that-every-call-shares).
    #[doc(alias("cuMemPoolGetAttribute", "cudaMemPoolGetAttribute", "hipMemPoolGetAttribute"))]
    #[track_caller]
    pub fn usage(&self) -> Result<PoolUsage> {
        self.ctx.scope(|| {
            self.raw.pages.unmap_finished();
            let (cached, (paged, most_paged)) =
                (self.raw.caches.bytes(), self.raw.pages.bytes_and_peak());
            let ask = |attribute| self.raw.bytes(attribute);
            Ok(PoolUsage {
                reserved: ask(driver::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)? + paged,
                used: ask(driver::CU_MEMPOOL_ATTR_USED_MEM_CURRENT)?.saturating_sub(cached) + paged,
                cached,
                peak_reserved: ask(driver::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH)? + most_paged,
                peak_used: ask(driver::CU_MEMPOOL_ATTR_USED_MEM_HIGH)? + most_paged,
            })
        })
    }

    /// Gives unused memory back to the device, until about `keep` bytes are reserved.
    ///
    /// It first waits for the context, since a dropped buffer is freed in stream order.
    ///
    /// # Errors
    ///
    /// It fails with [`Capture`](crate::ErrorKind::Capture) if a capture of the context is still open
    /// after two seconds, as [`Context::synchronize`] does.
    #[doc(alias("cuMemPoolTrimTo", "cudaMemPoolTrimTo", "hipMemPoolTrimTo"))]
    #[track_caller]
    pub fn trim(&self, keep: usize) -> Result<()> {
        self.ctx.scope(|| self.raw.caches.empty())?;
        self.ctx.wait_for_gpu()?;
        self.ctx.scope(|| self.raw.trim(keep))
    }

    /// Returns how much may stay reserved when the host waits for the GPU. It starts as `usize::MAX`.
    ///
    /// # Errors
    ///
    /// It fails only as [any call can](crate::Error#failures-that-every-call-shares).
    #[track_caller]
    pub fn release_threshold(&self) -> Result<usize> {
        self.ctx.scope(|| self.raw.bytes(driver::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD))
    }

    /// Makes each wait for the GPU give unused memory back, while more than `bytes` are reserved. Any
    /// value but `usize::MAX` also turns the streams' [caches](PoolUsage::cached) off for good.
    ///
    /// # Errors
    ///
    /// It fails only as [any call can](crate::Error#failures-that-every-call-shares).
    #[doc(alias("cuMemPoolSetAttribute", "cudaMemPoolSetAttribute", "hipMemPoolSetAttribute"))]
    #[track_caller]
    pub fn set_release_threshold(&self, bytes: usize) -> Result<()> {
        // Whoever bounds the pool wants its memory back, so streams stop keeping any.
        self.raw.caches.enabled.fetch_and(bytes == usize::MAX, Relaxed);
        self.ctx.scope(|| self.raw.caches.empty().and(self.raw.set_release_threshold(bytes)))
    }

    /// Returns the driver's handle, which is valid while this pool lives.
    pub fn as_raw(&self) -> CUmemoryPool {
        self.raw.as_raw()
    }

    /// Gives up ownership. Do not destroy the handle while a clone, or a buffer from one, is
    /// alive; nor, if it is a context's own pool, while the context is.
    ///
    /// # Errors
    ///
    /// It never fails. It returns a `Result` to match the other types' `into_raw`.
    pub fn into_raw(self) -> Result<CUmemoryPool> {
        self.raw.ownership.disown();
        Ok(self.as_raw())
    }

    /// Takes ownership of a pool. Its settings stay as they are.
    ///
    /// # Errors
    ///
    /// It fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `raw` is null, and with
    /// the driver's error if the context's peers cannot be given access to the pool.
    ///
    /// # Safety
    ///
    /// `raw` must be a pool of memory on `ctx`'s device that nobody else will destroy.
    #[track_caller]
    pub unsafe fn from_raw(ctx: &Context, raw: CUmemoryPool) -> Result<Self> {
        Self::adopt(ctx, raw, Ownership::owned())
    }

    /// Uses a pool that something else owns, such as the default one, and holds `owner` for as
    /// long as it is needed. It is trimmed only on request.
    ///
    /// # Errors
    ///
    /// It fails as [`from_raw`](Self::from_raw) does, and then drops `owner`.
    ///
    /// # Safety
    ///
    /// `raw` must be a pool of memory on `ctx`'s device that stays live until `owner` is dropped.
    #[track_caller]
    pub unsafe fn borrow_raw(
        ctx: &Context,
        raw: CUmemoryPool,
        owner: impl Send + Sync + 'static,
    ) -> Result<Self> {
        Self::adopt(ctx, raw, Ownership::borrowed(owner))
    }

    #[track_caller]
    fn adopt(ctx: &Context, raw: CUmemoryPool, ownership: Ownership) -> Result<Self> {
        if raw.is_null() {
            return Err(Error::invalid("the pool handle is null"));
        }
        let raw = Arc::new(RawPool::wrap(raw, ctx.device(), ownership));
        // After a failure the handle is still the caller's.
        ctx.scope(|| ctx.slot::<Pools>().add(Arc::clone(&raw)))
            .inspect_err(|_| raw.ownership.disown())?;
        Ok(Self { raw, ctx: ctx.clone() })
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pool").field(&self.as_raw()).finish()
    }
}

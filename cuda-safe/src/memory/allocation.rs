//! Untyped allocations: how each kind is made, and how it is freed after its last use.
#![allow(unsafe_code)]

use std::any::Any;
use std::ffi::c_void;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::{mem, ptr};

use cuda_sys::driver::{CU_MEMHOSTALLOC_DEVICEMAP, CU_MEMHOSTALLOC_PORTABLE, CUdeviceptr};

use super::Region;
use super::pools::RawPool;
use super::registered::Holder;
use super::temporaries::copy_out;
use crate::context::Context;
use crate::error::{Error, ErrorKind, Result, close, report};
use crate::raw::{Mutex, Ownership, driver, is_forked_child, lock, rank};
use crate::stream::{LockedQueue, Stream, outside_capture};
use crate::track::{Protections, Tracked, Tracker};

pub(crate) struct Allocation {
    /// As devices see it. Zero if there are no bytes. It changes only when a graph's output is moved
    /// out of a pool of temporaries.
    pub(super) address: AtomicU64,
    /// As the host sees it. It differs only for registered memory, on some systems.
    pub(super) host: usize,
    /// How far `address` lies past what the driver gave, for an element with a large alignment.
    pub(super) padding: usize,
    pub(super) bytes: usize,
    pub(super) kind: Kind,
    pub(super) tracker: Tracker,
    pub(super) ownership: Ownership,
    pub(super) ctx: Context,
    /// Dropped before the memory is freed. It ends whatever is found by the memory's address.
    pub(crate) before_free: OnceLock<Box<dyn Any + Send + Sync>>,
}

/// The alignment that the driver promises for every allocation.
pub(super) const DRIVER_ALIGNMENT: usize = 256;

pub(crate) enum Kind {
    /// From a pool, which it keeps alive, on this stream. `None` is the context's own pool.
    Pooled {
        home: Stream,
        pool: Option<Arc<RawPool>>,
    },
    /// Pool memory in a stream's cache, which frees it.
    Cached,
    /// A buffer that a capture made in part of `block`. Its uses are handed to that on `home`.
    Temporary {
        home: Stream,
        block: Mutex<rank::List, Arc<Allocation>>,
    },
    /// Device memory that `give_back` takes, on a stream that follows all of its uses.
    Recycled {
        home: Stream,
        give_back: fn(&Context, &LockedQueue<'_>, CUdeviceptr) -> Result<()>,
    },
    /// Device memory that only the host can free.
    Device,
    /// Device memory that its owner has mapped, and will unmap. Peer access does not reach it.
    Mapped,
    /// As `Mapped`, but whoever lent it takes it back in stream order.
    #[cfg(feature = "opengl")]
    Lent,
    Pinned,
    /// Host memory that belongs to the holder. That is gone once it has been unregistered.
    Registered(Option<Holder>),
    /// With whether the host may touch it while kernels run.
    Managed {
        concurrent: bool,
    },
    /// A borrowed slice, on a device that can reach those. Whoever lent it waits for its uses.
    #[cfg(feature = "offload")]
    Plain,
}

impl Kind {
    #[inline]
    pub(super) fn is_mapped(&self) -> bool {
        #[cfg(feature = "opengl")]
        if let Self::Lent = self {
            return true;
        }
        matches!(self, Self::Mapped)
    }
}

/// The size of `len` elements, which must be small enough for a Rust slice.
#[track_caller]
pub(crate) fn bytes_of<T>(len: usize) -> Result<usize> {
    match len.checked_mul(size_of::<T>()) {
        Some(bytes) if isize::try_from(bytes).is_ok() => Ok(bytes),
        _ => Err(Error::invalid(format!(
            "the size of {len} elements of {} bytes overflows",
            size_of::<T>()
        ))),
    }
}

impl Allocation {
    /// Allocates room for `len` elements at their alignment. `allocate` is given a size that is not 0,
    /// and returns the address.
    #[inline]
    #[track_caller]
    pub(super) fn aligned<T>(
        ctx: &Context,
        len: usize,
        kind: Kind,
        allocate: impl FnOnce(usize) -> Result<CUdeviceptr>,
    ) -> Result<Self> {
        let (bytes, spare) =
            (bytes_of::<T>(len)?, align_of::<T>().saturating_sub(DRIVER_ALIGNMENT));
        let base = ctx.scope(|| if bytes == 0 { Ok(0) } else { allocate(bytes + spare) })?;
        let address = if spare == 0 { base } else { base.next_multiple_of(align_of::<T>() as u64) };
        let mut allocation = Self::new(ctx, address, bytes, kind, Ownership::owned());
        allocation.padding = (address - base) as usize;
        Ok(allocation)
    }

    /// Allocates uninitialised device memory, from `pool` or else from the context's own.
    #[track_caller]
    pub(crate) fn device<T>(
        stream: &Stream,
        pool: Option<&Arc<RawPool>>,
        len: usize,
    ) -> Result<Self> {
        let (ctx, mut address) = (stream.context(), 0);
        if len == 0 || size_of::<T>() == 0 || !ctx.has_pools() {
            return Self::aligned::<T>(ctx, len, Kind::Device, |bytes| {
                // SAFETY: the output is valid.
                ctx.with_room(bytes, || unsafe { driver!(cuMemAlloc(&mut address, bytes)) })?;
                Ok(address)
            });
        }
        let kind = Kind::Pooled { home: stream.clone(), pool: pool.cloned() };
        let pool = pool.map_or_else(|| ctx.own_pool(), Ok)?;
        let allocation = Self::aligned::<T>(ctx, len, kind, |bytes| {
            pool.pages.unmap_finished();
            // SAFETY: the output is valid, and both handles are live.
            ctx.with_room(bytes, || unsafe {
                let (pool, queue) = (pool.as_raw(), stream.queue().lock());
                driver!(cuMemAllocFromPoolAsync(&mut address, bytes, pool, queue.raw()))
            })?;
            Ok(address)
        })?;
        // The allocation is itself work, which other streams must wait for.
        Ok(allocation.after(stream))
    }

    /// Allocates zeroed pinned memory that every context can reach.
    #[track_caller]
    pub(crate) fn pinned<T>(ctx: &Context, len: usize) -> Result<Self> {
        Self::aligned::<T>(ctx, len, Kind::Pinned, |bytes| {
            let (mut host, flags) =
                (ptr::null_mut(), CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
            // SAFETY: the output is valid, and on success points to `bytes` bytes of our own.
            unsafe {
                driver!(cuMemHostAlloc(&mut host, bytes, flags))?;
                host.cast::<u8>().write_bytes(0, bytes);
            }
            Ok(host.expose_provenance() as CUdeviceptr)
        })
    }

    pub(crate) fn new(
        ctx: &Context,
        address: CUdeviceptr,
        bytes: usize,
        kind: Kind,
        ownership: Ownership,
    ) -> Self {
        let (host, tracker) = (address as usize, Tracker::new(bytes));
        let (address, ctx, before_free) = (address.into(), ctx.clone(), OnceLock::new());
        Self { address, host, bytes, kind, tracker, padding: 0, ownership, ctx, before_free }
    }

    pub(super) fn seen_by_host_at(mut self, host: *mut c_void) -> Self {
        self.host = if self.bytes == 0 { 0 } else { host.expose_provenance() };
        self
    }

    /// Wraps `len` elements that came from elsewhere. After an error they are still the caller's.
    #[track_caller]
    pub(crate) fn foreign<T>(
        ctx: &Context,
        address: CUdeviceptr,
        len: usize,
        kind: Kind,
        ownership: Ownership,
    ) -> Result<Self> {
        let bytes = bytes_of::<T>(len)?;
        if address == 0 && bytes > 0 {
            return Err(Error::invalid("the address is null"));
        }
        check_alignment::<T>(address, bytes)?;
        Ok(Self::new(ctx, address, bytes, kind, ownership))
    }

    /// Treats what is queued on `stream` as a write to all of it. It must not have been used yet.
    #[inline]
    pub(crate) fn after(mut self, stream: &Stream) -> Self {
        self.tracker.start_after(&stream.queue().lock());
        self
    }

    /// Makes all of it unusable until its protection is changed.
    pub(crate) fn protected(mut self, protections: Protections) -> Self {
        self.tracker = Tracker::with_protections(self.bytes, protections);
        self
    }

    #[inline]
    pub(super) fn address(&self) -> CUdeviceptr {
        self.address.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn whole(&self) -> Region<'_> {
        Region { allocation: self, offset: 0, bytes: self.bytes, open_ended: false }
    }

    /// Waits for every use, and leaves the freeing to the caller.
    #[track_caller]
    pub(crate) fn release(self: Arc<Self>) -> Result<CUdeviceptr> {
        if self.kind.is_mapped() {
            return Err(Error::invalid(
                "the memory is another API's or process's to free; use `as_raw`, and keep the buffer",
            ));
        }
        if self.padding > 0 {
            return Err(Error::invalid(
                "the element's alignment has put the buffer past the start of its allocation, so its \
                 address could not be freed; use `as_raw`, and keep the buffer",
            ));
        }
        let Some(alone) = Arc::into_inner(self) else {
            return Err(Error::refused(
                ErrorKind::InUse,
                "a texture or a graph still uses the memory, and will free it; drop those before \
                 calling `into_raw`",
            ));
        };
        if let Kind::Temporary { home, .. } = &alone.kind {
            let own = copy_out(&alone, home)?;
            return close(alone).and_then(|()| own.release());
        }
        let address = alone.address();
        alone.ownership.disown();
        close(alone).map(|()| address)
    }
}

impl Tracked for Allocation {
    fn tracker(&self) -> &Tracker {
        &self.tracker
    }

    fn tracker_mut(&mut self) -> &mut Tracker {
        &mut self.tracker
    }

    #[cfg(feature = "offload")]
    #[inline]
    fn is_borrowed(&self) -> bool {
        matches!(self.kind, Kind::Plain)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let address = self.address() - self.padding as u64;
        drop(self.before_free.take());
        if is_forked_child() {
            return self.ownership.leak();
        }
        #[cfg(feature = "opengl")]
        if let Kind::Lent = self.kind {
            return;
        }
        if let Kind::Cached = self.kind {
            return;
        }
        if let (Kind::Pooled { home, .. }, true) = (&self.kind, self.ownership.is_owned()) {
            // SAFETY: the memory is ours, and the stream follows every use of it.
            let free =
                |queue: &LockedQueue<'_>| unsafe { driver!(cuMemFreeAsync(address, queue.raw())) };
            return report(self.ctx.scope(|| self.tracker.free_after_uses(home, free)));
        }
        if let Kind::Temporary { home, block } = &self.kind {
            let block = Arc::clone(&lock(block));
            let hand_over = |tracker: &Tracker| home.take_over(&tracker.everything());
            let done = outside_capture(|| hand_over(&self.tracker).and(hand_over(&block.tracker)));
            return report(done.inspect_err(|_| mem::forget(block)));
        }
        if let Kind::Recycled { home, give_back } = &self.kind {
            let free = |queue: &LockedQueue<'_>| give_back(&self.ctx, queue, address);
            return report(self.ctx.scope(|| self.tracker.free_after_uses(home, free)));
        }
        if let (Kind::Registered(_), true) = (&self.kind, self.ownership.is_owned()) {
            return report(self.unregister().map(drop));
        }
        if self.ownership.may_free_after(self.tracker.everything().wait_on_host()) && address != 0 {
            // SAFETY: the memory is ours, and every use of it has finished.
            report(self.ctx.scope(|| unsafe {
                match self.kind {
                    Kind::Pinned => {
                        driver!(cuMemFreeHost(self.whole().host().byte_sub(self.padding)))
                    }
                    _ => driver!(cuMemFree(address)),
                }
            }));
        }
    }
}

#[track_caller]
pub(crate) fn check_alignment<T>(address: CUdeviceptr, bytes: usize) -> Result<()> {
    let alignment = align_of::<T>();
    if bytes == 0 || address.is_multiple_of(alignment as u64) {
        return Ok(());
    }
    let name = std::any::type_name::<T>();
    Err(Error::invalid(format!(
        "`{name}` needs an address divisible by {alignment}, not {address:#x}"
    )))
}

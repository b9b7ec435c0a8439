//! Blocks of device memory that are mapped from single pages, so that a page can serve several.
//!
//! They count as the memory of the context's own pool. The driver cannot unmap in stream order, so a
//! dropped block is kept with a fence, and unmapped by the first allocation, `usage` or `trim` of that
//! pool that finds its work finished. Dropping one therefore never waits.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use cuda_sys::driver::*;

use super::allocation::{Allocation, Kind};
use crate::context::{Context, Fence, RawContext};
use crate::device::Device;
use crate::error::{Result, check_status, report};
use crate::raw::{Mutex, Ownership, compat, driver, is_forked_child, lock, rank};
use crate::stream::{LockedQueue, Stream};

/// Describes ordinary physical memory on `device`.
pub(crate) fn page_properties(device: Device) -> CUmemAllocationProp {
    let location = compat::location_of(device.as_raw());
    CUmemAllocationProp { type_: CU_MEM_ALLOCATION_TYPE_PINNED, location, ..Default::default() }
}

impl Device {
    /// Returns the bytes in a page of [virtual memory](crate::virtual_memory), usually 2 MiB.
    ///
    /// # Errors
    ///
    /// It fails with the driver's error on a device without virtual memory management.
    #[doc(alias("cuMemGetAllocationGranularity", "hipMemGetAllocationGranularity"))]
    #[track_caller]
    pub fn page_bytes(self) -> Result<usize> {
        let (mut bytes, wanted) = (0, page_properties(self));
        let which = CU_MEM_ALLOC_GRANULARITY_MINIMUM;
        // SAFETY: the output and the description are valid.
        unsafe { driver!(cuMemGetAllocationGranularity(&mut bytes, &wanted, which))? };
        Ok(bytes.max(1))
    }
}

/// One page of physical memory.
pub(super) struct Page {
    raw: CUmemGenericAllocationHandle,
    pub(super) bytes: usize,
    /// The count of its pool, which includes it.
    total: Arc<AtomicUsize>,
    ctx: Arc<RawContext>,
}

impl Drop for Page {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Relaxed);
        if !is_forked_child() {
            // SAFETY: we own the handle, and the driver keeps the memory while it is mapped.
            report(self.ctx.scope(|| unsafe { driver!(cuMemRelease(self.raw)) }));
        }
    }
}

/// Reserved addresses, and the pages that are mapped from their start. If it is dropped and not
/// [unmapped](Self::unmap), the memory is leaked.
struct Mapping {
    start: CUdeviceptr,
    bytes: usize,
    pages: Vec<Arc<Page>>,
    ctx: Arc<RawContext>,
}

impl Mapping {
    fn map(&mut self, page: &Arc<Page>) -> Result<()> {
        let address = self.start + (self.pages.len() * page.bytes) as u64;
        // SAFETY: the addresses are ours and free, and nothing uses them yet.
        unsafe { driver!(cuMemMap(address, page.bytes, 0, page.raw, 0))? };
        self.pages.push(Arc::clone(page));
        Ok(())
    }

    fn open_to(&self, device: Device) -> Result<()> {
        let location = compat::location_of(device.as_raw());
        let access = CUmemAccessDesc { location, flags: CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
        // SAFETY: all of it is mapped, and there is one description.
        unsafe { driver!(cuMemSetAccess(self.start, self.bytes, &access, 1)) }
    }

    /// # Safety
    ///
    /// Every use of these addresses must have finished.
    unsafe fn unmap(self) -> Result<()> {
        let mapped: usize = self.pages.iter().map(|page| page.bytes).sum();
        // SAFETY: the caller's promise, and the addresses are ours.
        self.ctx.scope(|| unsafe {
            if mapped > 0 {
                driver!(cuMemUnmap(self.start, mapped))?;
            }
            driver!(cuMemAddressFree(self.start, self.bytes))
        })
    }
}

/// The pages of one pool, and the blocks that are made of them.
#[derive(Default)]
pub(super) struct Pages {
    bytes: Arc<AtomicUsize>,
    peak: AtomicUsize,
    blocks: Mutex<rank::List, Blocks>,
}

#[derive(Default)]
struct Blocks {
    live: BTreeMap<CUdeviceptr, Mapping>,
    /// Each with the fence that follows its last use.
    dropped: Vec<(Fence, Mapping)>,
    /// The other devices that can reach them.
    guests: Vec<Device>,
}

impl Pages {
    /// The memory that they take now, and the most that they have taken.
    pub(super) fn bytes_and_peak(&self) -> (usize, usize) {
        (self.bytes.load(Relaxed), self.peak.load(Relaxed))
    }

    /// Allocates `count` uninitialised pages of `bytes` bytes, or none.
    #[track_caller]
    pub(super) fn create(ctx: &Context, count: usize, bytes: usize) -> Result<Vec<Arc<Page>>> {
        let (own, wanted) = (&ctx.own_pool()?.pages, page_properties(ctx.device()));
        let create_one = |_| {
            let mut raw = 0;
            // SAFETY: the output and the description are valid.
            unsafe { driver!(cuMemCreate(&mut raw, bytes, &wanted, 0))? };
            own.peak.fetch_max(own.bytes.fetch_add(bytes, Relaxed) + bytes, Relaxed);
            let (total, ctx) = (Arc::clone(&own.bytes), Arc::clone(ctx.raw()));
            Ok(Arc::new(Page { raw, bytes, total, ctx }))
        };
        let (mut pages, all) = (Vec::new(), count.saturating_mul(bytes));
        let create_all = || {
            // Page by page, a request that is too large would fill the device before it failed.
            if all > ctx.memory_info()?.free {
                return check_status(CUDA_ERROR_OUT_OF_MEMORY, "cuMemCreate");
            }
            (0..count).map(create_one).collect::<Result<_>>().map(|new| pages = new)
        };
        own.unmap_finished();
        ctx.scope(|| ctx.with_room(all, create_all)).map(|()| pages)
    }

    /// Maps `pages`, of which there must be some, one after another at new addresses.
    #[track_caller]
    pub(super) fn map(home: &Stream, pages: &[Arc<Page>]) -> Result<Allocation> {
        let (ctx, bytes) = (home.context(), pages.iter().map(|page| page.bytes).sum());
        let (own, mut start) = (&ctx.own_pool()?.pages, 0);
        ctx.scope(|| {
            // SAFETY: the output is valid.
            unsafe { driver!(cuMemAddressReserve(&mut start, bytes, pages[0].bytes, 0, 0))? };
            let mut new = Mapping { start, bytes, pages: Vec::new(), ctx: Arc::clone(ctx.raw()) };
            let mapped = pages.iter().try_for_each(|page| new.map(page));
            let mapped = mapped.and_then(|()| new.open_to(ctx.device()));
            let mut blocks = lock(&own.blocks);
            let open = |()| blocks.guests.iter().try_for_each(|guest| new.open_to(*guest));
            if let Err(error) = mapped.and_then(open) {
                drop(blocks);
                // SAFETY: nothing has used it.
                report(unsafe { new.unmap() });
                return Err(error);
            }
            blocks.live.insert(start, new);
            Ok(())
        })?;
        let kind = Kind::Recycled { home: home.clone(), give_back };
        Ok(Allocation::new(ctx, start, bytes, kind, Ownership::owned()).after(home))
    }

    /// Lets another device reach these blocks, and those that are made later.
    pub(super) fn open_to(&self, guest: Device) -> Result<()> {
        let mut blocks = lock(&self.blocks);
        blocks.live.values().try_for_each(|block| block.open_to(guest))?;
        blocks.guests.push(guest);
        Ok(())
    }

    /// Unmaps the dropped blocks whose work has finished. It never waits for the GPU.
    #[inline]
    pub(super) fn unmap_finished(&self) {
        let dropped = mem::take(&mut lock(&self.blocks).dropped);
        for (last_use, block) in dropped {
            match last_use.is_done() {
                Ok(false) => lock(&self.blocks).dropped.push((last_use, block)),
                // SAFETY: the fence follows every use.
                done => report(done.and_then(|_| unsafe { block.unmap() })),
            }
        }
    }
}

/// Takes back a block, all of whose uses `queue` follows.
fn give_back(ctx: &Context, queue: &LockedQueue<'_>, start: CUdeviceptr) -> Result<()> {
    let last_use = queue.record_fence()?;
    let mut blocks = lock(&ctx.own_pool()?.pages.blocks);
    let block = blocks.live.remove(&start).expect("a block is live until it is given back");
    blocks.dropped.push((last_use, block));
    Ok(())
}

impl Drop for Pages {
    fn drop(&mut self) {
        for (last_use, block) in self.blocks.get_mut().dropped.drain(..) {
            if !is_forked_child() {
                // SAFETY: the fence follows every use.
                report(last_use.synchronize().and_then(|()| unsafe { block.unmap() }));
            }
        }
    }
}

//! Memory pools. They count bytes exactly, and never fragment.

use std::collections::BTreeSet;
use std::sync::Arc;

use cuda_sys::driver::*;

use super::order::Op;
use super::work::Work;
use super::{Id, Kind, Result, World, fail, invalid};

#[derive(Default)]
pub(crate) struct Pool {
    pub(crate) device: usize,
    /// The other devices whose kernels can reach its memory.
    pub(crate) guests: BTreeSet<usize>,
    pub(crate) threshold: usize,
    pub(super) reserved: usize,
    used: usize,
    peak_reserved: usize,
    peak_used: usize,
    /// Frees that the host has not seen finish. Their bytes can be used again, but not released.
    freeing: Vec<(Arc<Op>, usize)>,
    is_default: bool,
    destroyed: bool,
}

impl Pool {
    pub(super) fn is_users(&self) -> bool {
        !self.is_default && !self.destroyed
    }

    pub(super) fn spare(&self) -> usize {
        self.reserved - self.used
    }

    pub(super) fn take(&mut self, len: usize) {
        self.used += len;
        self.reserved = self.reserved.max(self.used);
        self.peak_used = self.peak_used.max(self.used);
        self.peak_reserved = self.peak_reserved.max(self.reserved);
    }

    pub(super) fn give_back(&mut self, len: usize, by: &Arc<Op>) {
        self.used -= len;
        self.freeing.push((by.clone(), len));
    }

    pub(crate) fn trim(&mut self, keep: usize) {
        self.freeing.retain(|(free, _)| !free.seen_before(u64::MAX));
        let held = self.used + self.freeing.iter().map(|(_, len)| len).sum::<usize>();
        self.reserved = self.reserved.min(held.max(keep));
    }

    pub(crate) fn attribute(&self, attribute: CUmemPool_attribute) -> Result<usize> {
        Ok(match attribute {
            CU_MEMPOOL_ATTR_RELEASE_THRESHOLD => self.threshold,
            CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT => self.reserved,
            CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH => self.peak_reserved,
            CU_MEMPOOL_ATTR_USED_MEM_CURRENT => self.used,
            CU_MEMPOOL_ATTR_USED_MEM_HIGH => self.peak_used,
            _ => return fail(CUDA_ERROR_NOT_SUPPORTED, "the simulator lacks that attribute"),
        })
    }
}

impl World {
    pub(crate) fn create_pool(&mut self, device: usize, is_default: bool) -> Result<Id> {
        if !self.config.memory_pools {
            return fail(CUDA_ERROR_NOT_SUPPORTED, "this device has no memory pools");
        }
        let id = self.new_id();
        self.pools.insert(id, Pool { device, is_default, ..Pool::default() });
        Ok(id)
    }

    pub(crate) fn default_pool(&mut self, device: usize) -> Result<Id> {
        let known = self.pools.iter().find(|(_, pool)| pool.is_default && pool.device == device);
        known.map(|(id, _)| *id).map_or_else(|| self.create_pool(device, true), Ok)
    }

    pub(crate) fn pool(&mut self, id: Id) -> Result<&mut Pool> {
        let pool = self.pools.get_mut(&id).filter(|pool| !pool.destroyed);
        pool.map_or_else(|| invalid("that is not a live pool"), Ok)
    }

    /// Its allocations stay valid.
    pub(crate) fn destroy_pool(&mut self, id: Id) -> Result {
        let pool = self.pool(id)?;
        if pool.is_default {
            return invalid("a default pool cannot be destroyed");
        }
        (pool.destroyed, pool.threshold) = (true, 0);
        pool.trim(0);
        Ok(())
    }

    /// From `pool`, or else from the default pool of the stream's device.
    pub(crate) fn allocate_on(
        &mut self,
        what: &str,
        stream: Id,
        pool: Option<Id>,
        len: usize,
    ) -> Result<u64> {
        self.refuse_in_capture(stream, "in the simulator, an allocation")?;
        let context = self.streams[&stream].context;
        let pool = pool.map_or_else(|| self.default_pool(self.contexts[&context].device), Ok)?;
        self.pool(pool)?;
        if len == 0 {
            return Ok(0);
        }
        self.place(context, Kind::Pooled(pool), len, |w| w.enqueue(stream, what, Work::Nothing))
    }

    /// What each wait by the host does.
    pub(super) fn release_pools(&mut self) {
        self.pools.values_mut().for_each(|pool| pool.trim(pool.threshold));
        self.pools.retain(|_, pool| !pool.destroyed || pool.reserved > 0);
    }
}

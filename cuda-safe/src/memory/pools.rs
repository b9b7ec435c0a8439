//! The pools that a context knows of, and what happens when its device is full.
//!
//! Nothing here holds a context, since the context holds these. Every call needs it current.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};

use cuda_sys::driver::*;

use super::cache::Caches;
use super::pages::Pages;
use crate::context::Context;
use crate::device::Device;
use crate::error::{ErrorKind, Result, report};
use crate::raw::{Handle, Mutex, Ownership, compat, driver, lock, rank};

/// The pools of every context, since any of them may be keeping what another needs.
static ALL: Mutex<rank::List, Vec<Weak<RawPool>>> = Mutex::new(Vec::new());

pub(crate) struct RawPool {
    raw: Handle<CUmemoryPool>,
    device: Device,
    pub(super) ownership: Ownership,
    pub(super) caches: Caches,
    pub(super) pages: Pages,
}

impl RawPool {
    pub(super) fn wrap(raw: CUmemoryPool, device: Device, ownership: Ownership) -> Self {
        Self {
            raw: Handle(raw),
            device,
            ownership,
            caches: Caches::default(),
            pages: Pages::default(),
        }
    }

    #[inline]
    pub(super) fn as_raw(&self) -> CUmemoryPool {
        self.raw.0
    }

    /// `attribute` must be one of those that count bytes.
    pub(super) fn bytes(&self, attribute: CUmemPool_attribute) -> Result<usize> {
        let mut value = 0_u64;
        // SAFETY: the pool is live, and no attribute is wider than the output.
        unsafe { driver!(cuMemPoolGetAttribute(self.raw.0, attribute, (&raw mut value).cast()))? };
        Ok(value as usize)
    }

    pub(super) fn set_release_threshold(&self, bytes: usize) -> Result<()> {
        let (attribute, mut value) = (CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, bytes as u64);
        // SAFETY: the pool is live, and this attribute has 64 bits.
        unsafe { driver!(cuMemPoolSetAttribute(self.raw.0, attribute, (&raw mut value).cast())) }
    }

    pub(super) fn trim(&self, keep: usize) -> Result<()> {
        self.pages.unmap_finished();
        // SAFETY: the pool is live, and memory in use stays.
        unsafe { driver!(cuMemPoolTrimTo(self.raw.0, keep)) }
    }

    fn open_to(&self, device: Device) -> Result<()> {
        let location = compat::location_of(device.as_raw());
        let access = CUmemAccessDesc { location, flags: CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
        // SAFETY: the pool is live, and there is one description.
        unsafe { driver!(cuMemPoolSetAccess(self.raw.0, &access, 1))? };
        self.pages.open_to(device)
    }
}

impl Drop for RawPool {
    fn drop(&mut self) {
        if self.ownership.is_owned() {
            // SAFETY: the pool is ours, and the driver keeps it until its queued frees have run.
            report(unsafe { driver!(cuMemPoolDestroy(self.raw.0)) });
        }
    }
}

#[derive(Default)]
pub(crate) struct Pools {
    own: OnceLock<Arc<RawPool>>,
    known: Mutex<rank::ContextResource, Known>,
}

#[derive(Default)]
struct Known {
    pools: Vec<Weak<RawPool>>,
    /// The other devices that can reach all of them.
    guests: Vec<Device>,
}

fn note(list: &mut Vec<Weak<RawPool>>, pool: &Arc<RawPool>) {
    list.retain(|known| known.strong_count() > 0);
    list.push(Arc::downgrade(pool));
}

impl Pools {
    /// A pool that keeps all its freed memory.
    pub(super) fn create(&self, device: Device) -> Result<Arc<RawPool>> {
        let properties = CUmemPoolProps {
            allocType: CU_MEM_ALLOCATION_TYPE_PINNED,
            location: compat::location_of(device.as_raw()),
            ..Default::default()
        };
        let mut raw = ptr::null_mut();
        // SAFETY: both pointers are valid.
        unsafe { driver!(cuMemPoolCreate(&mut raw, &properties))? };
        let pool = RawPool::wrap(raw, device, Ownership::owned());
        pool.set_release_threshold(usize::MAX)?;
        self.add(pool)
    }

    pub(super) fn add(&self, pool: impl Into<Arc<RawPool>>) -> Result<Arc<RawPool>> {
        let (pool, mut known) = (pool.into(), lock(&self.known));
        known.guests.iter().try_for_each(|guest| pool.open_to(*guest))?;
        note(&mut known.pools, &pool);
        note(&mut lock(&ALL), &pool);
        Ok(pool)
    }

    /// Lets another device reach these pools, and those that are made later.
    pub(crate) fn open_to(&self, guest: Device) -> Result<()> {
        let mut known = lock(&self.known);
        if !known.guests.contains(&guest) {
            known.pools.iter().filter_map(Weak::upgrade).try_for_each(|p| p.open_to(guest))?;
            known.guests.push(guest);
        }
        Ok(())
    }
}

impl Context {
    /// The pool that allocations use unless they name another.
    #[inline]
    #[track_caller]
    pub(super) fn own_pool(&self) -> Result<&Arc<RawPool>> {
        let pools = self.slot::<Pools>();
        match pools.own.get() {
            Some(own) => Ok(own),
            None => self.scope(|| {
                let made = pools.create(self.device())?;
                made.caches.enabled.store(!self.is_checked(), Relaxed);
                Ok(pools.own.get_or_init(|| made))
            }),
        }
    }

    /// Runs `allocate`. If the device is full, it makes room and tries again: first with what
    /// the pools have spare, and then with what is still waiting to be freed.
    #[inline]
    pub(crate) fn with_room(
        &self,
        bytes: usize,
        mut allocate: impl FnMut() -> Result<()>,
    ) -> Result<()> {
        let is_full = |outcome: &Result<()>| {
            outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::OutOfMemory)
        };
        let mut outcome = allocate();
        if !is_full(&outcome) {
            return outcome;
        }
        let total = self.memory_info()?.total;
        self.pools_of_device().iter().try_for_each(|pool| pool.caches.empty())?;
        for wait in [false, true].into_iter().filter(|_| bytes <= total) {
            match wait.then(|| self.wait_for_gpu()) {
                // It is refused during a capture, and then the device is simply full.
                Some(Err(error)) if error.code().is_some() => return Err(error),
                _ => {}
            }
            self.trim_pools()?;
            outcome = allocate();
            if !is_full(&outcome) {
                return outcome;
            }
        }
        // A failed attempt may have left a pool holding all that it could get.
        self.trim_pools()?;
        let free = self.memory_info()?.free;
        let note = format!("{bytes} bytes were asked for, and {free} of {total} are free");
        outcome.map_err(|error| error.with_note(note))
    }

    /// The pools of ours on this device, in any context.
    fn pools_of_device(&self) -> Vec<Arc<RawPool>> {
        let mut pools: Vec<_> = lock(&ALL).iter().filter_map(Weak::upgrade).collect();
        pools.retain(|pool| pool.device == self.device() && pool.ownership.is_owned());
        pools
    }

    fn trim_pools(&self) -> Result<()> {
        self.pools_of_device().iter().try_for_each(|pool| pool.trim(0))?;
        if self.has_pools() { self.trim_graph_memory() } else { Ok(()) }
    }
}

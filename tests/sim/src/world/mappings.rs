//! Virtual memory. Each mapping is an allocation. The physical memory's bytes, and the record of who
//! has touched them, are in whichever of its mappings was used last.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;

use cuda_sys::driver::*;

use super::allocation::{Allocation, Kind, Storage};
use super::ranges::Written;
use super::{Id, Result, World, bad_handle, fail, invalid, short};

pub(crate) const PAGE: usize = 2 << 20;

#[derive(Default)]
pub(super) struct Mappings {
    /// Their sizes.
    reserved: BTreeMap<u64, usize>,
    physical: BTreeMap<Id, Physical>,
    mapped: BTreeMap<u64, Mapped>,
}

struct Mapped {
    physical: Id,
    /// Those that have been given access.
    devices: Vec<usize>,
}

struct Physical {
    len: usize,
    device: usize,
    /// Absent while it is mapped.
    contents: Option<(Storage, Written)>,
    /// Where it is mapped. The first has the contents.
    mappings: Vec<u64>,
    released: bool,
}

impl Mappings {
    pub(super) fn alive(&self) -> impl Iterator<Item = String> {
        let reserved = self.reserved.keys().map(|start| format!("the reservation at {start:#x}"));
        reserved.chain(self.physical.keys().map(|id| format!("physical memory {}", short(*id))))
    }

    pub(super) fn taken_on(&self, device: usize) -> usize {
        self.physical
            .values()
            .filter(|memory| memory.device == device)
            .map(|memory| memory.len)
            .sum()
    }

    pub(super) fn is_open_to(&self, start: u64, device: usize) -> bool {
        self.mapped.get(&start).is_some_and(|mapped| mapped.devices.contains(&device))
    }

    /// The addresses that a pointer into `allocation` may lead to: for a mapping, its reservation.
    pub(super) fn extent(&self, allocation: &Allocation) -> Range<u64> {
        let reservation = self.reserved.range(..=allocation.address).next_back();
        match reservation.filter(|_| matches!(allocation.kind, Kind::Mapped(_))) {
            Some((&start, &len)) => start..start + len as u64,
            None => allocation.address..allocation.address + allocation.len as u64,
        }
    }
}

fn check_pages(len: usize) -> Result {
    if len > 0 && len.is_multiple_of(PAGE) {
        Ok(())
    } else {
        invalid("the size is not whole pages")
    }
}

impl World {
    pub(crate) fn reserve(&mut self, len: usize, alignment: usize) -> Result<u64> {
        check_pages(len)?;
        let start = self.memory.take_addresses(len, alignment.max(PAGE))?;
        self.mappings.reserved.insert(start, len);
        Ok(start)
    }

    pub(crate) fn unreserve(&mut self, start: u64, len: usize) -> Result {
        let Mappings { reserved, mapped, .. } = &mut self.mappings;
        if reserved.get(&start) != Some(&len)
            || mapped.range(start..start + len as u64).next().is_some()
        {
            return invalid("that is not a whole reservation with nothing mapped");
        }
        reserved.remove(&start);
        Ok(())
    }

    pub(crate) fn create_physical(&mut self, len: usize, device: usize) -> Result<Id> {
        check_pages(len)?;
        let storage = (len <= self.free_memory(device)).then(|| Storage::new(len, false)).flatten();
        let contents = Some((storage.ok_or(CUDA_ERROR_OUT_OF_MEMORY)?, Written::none(len)));
        let id = self.new_id();
        self.mappings
            .physical
            .insert(id, Physical { len, device, contents, mappings: Vec::new(), released: false });
        Ok(id)
    }

    fn physical(&mut self, id: Id) -> Result<&mut Physical> {
        let found = self.mappings.physical.get_mut(&id).filter(|memory| !memory.released);
        found.ok_or_else(|| bad_handle("physical allocation"))
    }

    pub(crate) fn release_physical(&mut self, id: Id) -> Result {
        self.physical(id)?.released = true;
        self.mappings.physical.retain(|_, memory| !memory.released || memory.contents.is_none());
        Ok(())
    }

    pub(crate) fn map(&mut self, what: &str, start: u64, len: usize, id: Id) -> Result {
        let (context, end) = (self.current()?, start + len as u64);
        let Mappings { reserved, mapped, physical } = &self.mappings;
        let inside =
            reserved.range(..=start).next_back().is_some_and(|(at, all)| end <= at + *all as u64);
        let taken = mapped
            .range(..end)
            .next_back()
            .is_some_and(|(at, other)| at + physical[&other.physical].len as u64 > start);
        if !inside || taken || !start.is_multiple_of(PAGE as u64) {
            return invalid("those are not free pages of a reservation");
        }
        let memory = self.physical(id)?;
        if memory.len != len {
            return fail(CUDA_ERROR_NOT_SUPPORTED, "the simulator maps physical memory whole");
        }
        let stand_in = || Some((Storage::new(len, false)?, Written::all()));
        let (storage, written) =
            memory.contents.take().or_else(stand_in).ok_or(CUDA_ERROR_OUT_OF_MEMORY)?;
        memory.mappings.push(start);
        let device = memory.device;
        let (kind, op) = (Kind::Mapped(CU_MEM_ACCESS_FLAGS_PROT_NONE), self.host_op(what));
        let allocation =
            Allocation { written, ..Allocation::new(start, kind, context, device, op, storage) };
        self.memory.allocations.insert(start, allocation);
        self.mappings.mapped.insert(start, Mapped { physical: id, devices: Vec::new() });
        Ok(())
    }

    /// Moves the contents to the mapping at `start`, if there is one. Returns false if they cannot
    /// be had, because the running operation is using them at another address.
    pub(super) fn bring_contents(&mut self, start: u64) -> bool {
        let Mappings { mapped, physical, .. } = &mut self.mappings;
        let memory = mapped.get(&start).and_then(|mapped| physical.get_mut(&mapped.physical));
        let Some(Physical { mappings, .. }) = memory.filter(|memory| memory.mappings[0] != start)
        else {
            return true;
        };
        let allocations = &mut self.memory.allocations;
        let Some(mut from) = allocations.remove(&mappings[0]) else { return false };
        let to = allocations.get_mut(&start).expect("it is mapped, and not in use");
        mem::swap(&mut from.storage, &mut to.storage);
        mem::swap(&mut from.written, &mut to.written);
        mem::swap(&mut from.history, &mut to.history);
        allocations.insert(from.address, from);
        mappings.sort_by_key(|address| *address != start);
        true
    }

    /// The starts of the mappings that make up these addresses.
    fn whole_mappings(&self, start: u64, len: usize) -> Result<Vec<u64>> {
        let (mut starts, mut at, end) = (Vec::new(), start, start.saturating_add(len as u64));
        while let Some(mapped) = self.mappings.mapped.get(&at).filter(|_| at < end) {
            starts.push(at);
            at += self.mappings.physical[&mapped.physical].len as u64;
        }
        if at == end && len > 0 { Ok(starts) } else { invalid("those are not whole mappings") }
    }

    /// Every device that has access has the same kind: the last that was set.
    pub(crate) fn set_access(
        &mut self,
        start: u64,
        len: usize,
        device: usize,
        flags: CUmemAccess_flags,
    ) -> Result {
        for start in self.whole_mappings(start, len)? {
            let mapping = self.memory.allocations.get_mut(&start).expect("it is mapped");
            if mapping.device != device && !self.config.peer_access {
                return Err(CUDA_ERROR_INVALID_DEVICE.into());
            }
            mapping.kind = Kind::Mapped(flags);
            self.mappings.mapped.entry(start).and_modify(|mapped| mapped.devices.push(device));
        }
        Ok(())
    }

    /// What was last set for the mapping that holds `at`.
    pub(crate) fn access(&self, at: u64) -> Result<CUmemAccess_flags> {
        match self.memory.allocations.range(..=at).next_back() {
            Some((start, Allocation { kind: Kind::Mapped(flags), len, .. }))
                if at - start < *len as u64 =>
            {
                Ok(*flags)
            }
            _ => invalid("that address is in no mapping"),
        }
    }

    /// CUDA *may* wait for the device first, so this never does.
    pub(crate) fn unmap(&mut self, what: &str, start: u64, len: usize) -> Result {
        let op = self.host_op(what);
        for start in self.whole_mappings(start, len)? {
            self.bring_contents(start);
            self.check_uses_precede(&op, start, false);
            let id = self.mappings.mapped[&start].physical;
            if let Some(&heir) = self.mappings.physical[&id].mappings.get(1) {
                self.bring_contents(heir);
            }
            self.mappings.mapped.remove(&start);
            let mapping = self.memory.allocations.remove(&start).expect("it is mapped");
            let memory = self.mappings.physical.get_mut(&id).expect("it is mapped");
            memory.mappings.retain(|address| *address != start);
            if memory.mappings.is_empty() {
                memory.contents = mapping.storage.map(|storage| (storage, mapping.written));
            }
        }
        self.mappings.physical.retain(|_, memory| !memory.released || memory.contents.is_none());
        Ok(())
    }
}

//! Virtual memory. Each mapping is an allocation, which has the physical memory's bytes meanwhile.

use std::collections::BTreeMap;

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
    mapped: BTreeMap<u64, Id>,
}

struct Physical {
    len: usize,
    device: usize,
    /// Absent while it is mapped.
    contents: Option<(Storage, Written)>,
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
        self.mappings.physical.insert(id, Physical { len, device, contents, released: false });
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
            .is_some_and(|(at, id)| at + physical[id].len as u64 > start);
        if !inside || taken || !start.is_multiple_of(PAGE as u64) {
            return invalid("those are not free pages of a reservation");
        }
        let memory = self.physical(id)?;
        let (device, whole) = (memory.device, memory.len == len);
        let Some((storage, written)) = memory.contents.take_if(|_| whole) else {
            return fail(
                CUDA_ERROR_NOT_SUPPORTED,
                "the simulator maps memory whole, and once at a time",
            );
        };
        let (kind, op) = (Kind::Mapped(CU_MEM_ACCESS_FLAGS_PROT_NONE), self.host_op(what));
        let allocation =
            Allocation { written, ..Allocation::new(start, kind, context, device, op, storage) };
        self.memory.allocations.insert(start, allocation);
        self.mappings.mapped.insert(start, id);
        Ok(())
    }

    fn mapping(&mut self, start: u64, len: usize) -> Result<&mut Allocation> {
        let whole =
            |found: &&mut Allocation| found.len == len && matches!(found.kind, Kind::Mapped(_));
        let found = self.memory.allocations.get_mut(&start).filter(whole);
        found.map_or_else(|| invalid("the simulator takes one whole mapping at a time"), Ok)
    }

    /// The access is that of whichever device has reserved the addresses.
    pub(crate) fn set_access(
        &mut self,
        start: u64,
        len: usize,
        device: usize,
        flags: CUmemAccess_flags,
    ) -> Result {
        let peers = self.config.peer_access;
        let mapping = self.mapping(start, len)?;
        if mapping.device != device && !peers {
            return Err(CUDA_ERROR_INVALID_DEVICE.into());
        }
        mapping.kind = Kind::Mapped(flags);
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
        self.mapping(start, len)?;
        let op = self.host_op(what);
        self.check_uses_precede(&op, start, false);
        let mapping = self.memory.allocations.remove(&start).expect("it was just found");
        let id = self.mappings.mapped.remove(&start).expect("it is a mapping");
        let contents = mapping.storage.map(|storage| (storage, mapping.written));
        self.mappings.physical.entry(id).and_modify(|memory| memory.contents = contents);
        self.mappings.physical.retain(|_, memory| !memory.released || memory.contents.is_none());
        Ok(())
    }
}

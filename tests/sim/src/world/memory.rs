//! Allocating and freeing.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use cuda_sys::driver::{
    CU_LIMIT_MALLOC_HEAP_SIZE, CUDA_ERROR_INVALID_VALUE, CUDA_ERROR_OUT_OF_MEMORY,
};

use super::allocation::{Allocation, Kind, Storage};
use super::order::Op;
use super::work::Work;
use super::{Id, Result, World, invalid};
use crate::FindingKind;

/// Device addresses start here, where the host faults as it would on a real one. They are never
/// reused, and have gaps between them, so a stale or stray pointer is always recognised.
const DEVICE_SPACE: u64 = 0x00d0 << 48;
const GAP: u64 = 1 << 16;

const MOST_PINNED: usize = 16 << 30;

/// Freed pinned memory is held back up to this much, so that its address is not soon reused.
const QUARANTINE: usize = 64 << 20;

#[derive(Default)]
pub(super) struct Memory {
    /// Freed ones too.
    pub(super) allocations: BTreeMap<u64, Allocation>,
    next_offset: u64,
    /// By device, and `None` for pinned memory. Pools count their own.
    used: BTreeMap<Option<usize>, usize>,
    /// Oldest first, with the sequence number of each one's free.
    quarantine: VecDeque<(u64, u64)>,
    quarantined_bytes: usize,
}

pub(super) fn is_device_address(address: u64) -> bool {
    address >> 48 == DEVICE_SPACE >> 48
}

impl Memory {
    /// The allocation that `address` lies in, or in the gap after.
    pub(super) fn near(&self, address: u64) -> Option<&Allocation> {
        let (_, found) = self.allocations.range(..=address).next_back()?;
        let reach = found.len as u64 + if found.kind == Kind::Pinned { 0 } else { GAP };
        (address - found.address < reach).then_some(found)
    }

    pub(super) fn take_addresses(&mut self, len: usize, alignment: usize) -> Result<u64> {
        let start = self.next_offset.next_multiple_of(alignment as u64);
        if start.saturating_add(len as u64) >> 47 != 0 {
            return Err(CUDA_ERROR_OUT_OF_MEMORY.into());
        }
        self.next_offset = start + len as u64 + GAP;
        Ok(DEVICE_SPACE + start)
    }

    /// Reads a word, with no check and no record.
    pub(super) fn peek(&mut self, address: u64, bytes: usize) -> Option<u64> {
        let start = self.near(address)?.address;
        let offset = (address - start) as usize;
        let word =
            self.allocations.get_mut(&start)?.storage.as_mut()?.bytes(offset..offset + bytes);
        Some(word.iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte)))
    }

    pub(super) fn alive(&self) -> impl Iterator<Item = String> {
        let all = self.allocations.values();
        all.filter(|a| a.freed_by.is_none() && a.kind != Kind::Variable).map(Allocation::to_string)
    }
}

fn account(kind: Kind, device: usize) -> Option<usize> {
    (kind != Kind::Pinned).then_some(device)
}

impl World {
    pub(crate) fn free_memory(&self, device: usize) -> usize {
        let pools = self.pools.values().filter(|pool| pool.device == device);
        let reserved: usize =
            pools.map(|pool| pool.reserved).sum::<usize>() + self.mappings.taken_on(device);
        self.config.memory - reserved - self.memory.used.get(&Some(device)).unwrap_or(&0)
    }

    pub(crate) fn is_pinned(&self, address: u64) -> bool {
        self.memory
            .near(address)
            .is_some_and(|allocation| allocation.outward_kind() == Kind::Pinned)
    }

    pub(crate) fn allocate(&mut self, what: &str, kind: Kind, len: usize) -> Result<u64> {
        let context = self.current()?;
        let op = self.host_op(what);
        self.place(context, kind, len, |_| op)
    }

    pub(super) fn place(
        &mut self,
        context: Id,
        kind: Kind,
        len: usize,
        made_by: impl FnOnce(&mut Self) -> Arc<Op>,
    ) -> Result<u64> {
        if len == 0 {
            return if kind == Kind::Pinned { Ok(0) } else { invalid("the size is zero") };
        }
        let (mut device, pinned) = (self.contexts[&context].device, kind == Kind::Pinned);
        let free = match kind {
            Kind::Pinned => MOST_PINNED - self.memory.used.get(&None).unwrap_or(&0),
            Kind::Pooled(pool) => {
                device = self.pools[&pool].device;
                self.free_memory(device) + self.pools[&pool].spare()
            }
            Kind::Device | Kind::Variable | Kind::Mapped(_) => self.free_memory(device),
        };
        let Some(storage) = (len <= free).then(|| Storage::new(len, pinned)).flatten() else {
            return Err(CUDA_ERROR_OUT_OF_MEMORY.into());
        };
        match kind {
            Kind::Pooled(pool) => self.pool(pool)?.take(len),
            _ => *self.memory.used.entry(account(kind, device)).or_default() += len,
        }
        let address =
            if pinned { storage.host_address() } else { self.memory.take_addresses(len, 512)? };
        let allocation = Allocation::new(address, kind, context, device, made_by(self), storage);
        self.memory.allocations.insert(address, allocation);
        Ok(address)
    }

    /// `malloc` in a kernel.
    pub(super) fn heap_allocate(&mut self, context: Id, len: usize) -> Option<u64> {
        let own = &self.contexts[&context];
        let limit =
            own.limits.get(&(CU_LIMIT_MALLOC_HEAP_SIZE.0 as _)).copied().unwrap_or(HEAP_BYTES);
        (own.heap_bytes.checked_add(len)? <= limit).then_some(())?;
        let address = self
            .place(context, Kind::Device, len, |world| world.host_op("`malloc` in a kernel"))
            .ok()?;
        let own = self.contexts.get_mut(&context)?;
        own.heap.insert(address, len);
        own.heap_bytes += len;
        Some(address)
    }

    /// `free` in a kernel. Says whether the address was that of a live block.
    pub(super) fn heap_free(&mut self, context: Id, address: u64) -> bool {
        let Some(own) = self.contexts.get_mut(&context) else { return false };
        let Some(len) = own.heap.remove(&address) else { return false };
        own.heap_bytes -= len;
        let op = self.host_op("`free` in a kernel");
        self.mark_freed(address, &op, true);
        true
    }

    /// Frees on `stream`, or at once. CUDA *may* wait for the device first, so this never does.
    pub(crate) fn free(
        &mut self,
        what: &str,
        address: u64,
        pinned: bool,
        stream: Option<Id>,
    ) -> Result {
        self.current()?;
        stream
            .map_or(Ok(()), |stream| self.refuse_in_capture(stream, "in the simulator, a free"))?;
        let found = self.memory.allocations.get(&address).filter(|a| !a.is_registered());
        let Some(allocation) = found.filter(|a| {
            (a.outward_kind() == Kind::Pinned) == pinned
                && !matches!(a.kind, Kind::Variable | Kind::Mapped(_))
        }) else {
            return if address == 0 {
                Ok(())
            } else {
                invalid(format!("{address:#x} does not start an allocation of that kind"))
            };
        };
        if let Some(first) = &allocation.freed_by {
            let message = format!("{what} frees {allocation}, which {first} has freed already");
            return Err(self.find(FindingKind::DoubleFree, CUDA_ERROR_INVALID_VALUE, message));
        }
        self.release(what, address, stream);
        Ok(())
    }

    pub(super) fn release(&mut self, what: &str, address: u64, stream: Option<Id>) {
        let op = match stream {
            Some(stream) => self.enqueue(stream, what, Work::Free(address)),
            None => self.host_op(what),
        };
        if !self.is_behind_a_wait(&op) {
            self.check_uses_precede(&op, address, stream.is_some());
        }
        self.mark_freed(address, &op, stream.is_none());
    }

    /// For `op`, which ends the allocation. Work that has not run yet is checked when it does.
    pub(super) fn check_uses_precede(&mut self, op: &Op, address: u64, queued: bool) {
        let allocation = &self.memory.allocations[&address];
        let own = allocation.history.iter().filter(|record| record.through == address);
        let users = own.map(|record| &record.op);
        let early =
            users.chain(queued.then_some(&allocation.made_by)).find(|user| !op.follows(user));
        if let Some(user) = early {
            let message = format!("{op} frees {allocation}, and nothing orders that after {user}");
            self.find(FindingKind::UseAfterFree, super::touch::FOUND, message);
        }
    }

    pub(super) fn mark_freed(&mut self, address: u64, op: &Arc<Op>, at_once: bool) {
        let memory = &mut self.memory;
        let Some(allocation) = memory.allocations.get_mut(&address) else { return };
        if allocation.is_registered() {
            // It is ordinary memory again.
            return drop(memory.allocations.remove(&address));
        }
        allocation.freed_by = Some(op.clone());
        let Allocation { kind, device, len, .. } = *allocation;
        match kind {
            Kind::Pooled(pool) => _ = self.pools.entry(pool).and_modify(|p| p.give_back(len, op)),
            _ => *memory.used.entry(account(kind, device)).or_default() -= len,
        }
        if allocation.kind == Kind::Pinned {
            memory.quarantine.push_back((address, op.sequence));
            memory.quarantined_bytes += allocation.len;
            self.empty_quarantine(QUARANTINE);
        } else if at_once {
            allocation.release_storage();
        }
    }

    pub(super) fn empty_quarantine(&mut self, down_to: usize) {
        let horizon = self.horizon();
        while self.memory.quarantined_bytes > down_to
            && let Some(&(address, freed_at)) = self.memory.quarantine.front()
            && freed_at < horizon
        {
            self.memory.quarantine.pop_front();
            self.memory.quarantined_bytes -=
                self.memory.allocations.remove(&address).map_or(0, |a| a.len);
        }
    }

    /// Checks one end of a copy or a fill as it is queued. `None` means ordinary host memory.
    pub(crate) fn check_span(
        &mut self,
        what: &str,
        address: u64,
        len: usize,
    ) -> Result<Option<Kind>> {
        let first = self.memory.near(address).map_or(len, |found| found.stretch(address, len));
        let kind = self.check_stretch(what, address, first)?;
        if first == len {
            Ok(kind)
        } else {
            self.check_span(what, address + first as u64, len - first)
        }
    }

    fn check_stretch(&mut self, what: &str, address: u64, len: usize) -> Result<Option<Kind>> {
        let Some(allocation) = self.memory.near(address) else {
            return if address == 0 || is_device_address(address) {
                invalid(format!("{address:#x} is not allocated"))
            } else {
                Ok(None)
            };
        };
        let offset = (address - allocation.address) as usize;
        let (kind, message) = match &allocation.freed_by {
            Some(free) => {
                (FindingKind::UseAfterFree, format!("{what} uses {allocation}, after {free}"))
            }
            None if offset.saturating_add(len) > allocation.len => (
                FindingKind::OutOfBounds,
                format!("{what} touches {len} bytes at offset {offset} of {allocation}"),
            ),
            None => return Ok(Some(allocation.outward_kind())),
        };
        Err(self.find(kind, CUDA_ERROR_INVALID_VALUE, message))
    }
}

/// What `malloc` in kernels can give until the limit is changed.
pub(crate) const HEAP_BYTES: usize = 8 << 20;

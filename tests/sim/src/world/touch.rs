//! One operation's way into memory, which checks each access and notes it.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use cuda_sys::driver::*;

use super::allocation::{Allocation, Kind, Record};
use super::memory::is_device_address;
use super::order::Op;
use super::ranges::Ranges;
use super::views::Views;
use super::{Id, World};
use crate::FindingKind;
use crate::exec::{Device, Fault, Launch, Misuse, Object, Touch};
use crate::ptx::Program;

/// What a call returns for a mistake that a GPU would not report. The context lives on.
pub(super) const FOUND: CUresult = CUDA_ERROR_ILLEGAL_STATE;

/// How far the clock jumps each time that a kernel reads it.
const TICK_NANOSECONDS: u64 = 100_000;

pub(super) struct Toucher<'a> {
    world: &'a mut World,
    op: &'a Arc<Op>,
    /// For a kernel, its context, which bounds what it can reach. A copy reaches all.
    context: Option<Id>,
    /// Taken out of the world until the end, which makes them quick to find.
    open: Vec<Open>,
    kernel: Option<(&'a Launch, &'a Program)>,
    /// For a dependent launch, the kernel that may still be running.
    predecessor: Option<Arc<Op>>,
    early: bool,
}

struct Open {
    allocation: Allocation,
    /// Indexed by [`Touch`].
    touched: [Ranges; 3],
    first_unwritten: Option<usize>,
    views: Views,
}

impl<'a> Toucher<'a> {
    pub(super) fn new(world: &'a mut World, op: &'a Arc<Op>, context: Option<Id>) -> Self {
        Self { world, op, context, open: Vec::new(), kernel: None, predecessor: None, early: false }
    }

    pub(super) fn for_kernel(
        world: &'a mut World,
        op: &'a Arc<Op>,
        context: Id,
        kernel: (&'a Launch, &'a Program),
    ) -> Self {
        let last = world.streams[&op.stream].last_kernel.clone();
        let mut toucher = Self::new(world, op, Some(context));
        toucher.kernel = Some(kernel);
        toucher.predecessor =
            last.filter(|last| kernel.0.shape.dependent && !last.seen_before(op.sequence));
        toucher
    }

    /// Says how an access, before the wait of a dependent launch, conflicts with the kernel ahead.
    #[cold]
    fn check_early(&self, address: u64, len: usize, touch: Touch) -> Option<Misuse> {
        let (predecessor, allocation) = (self.predecessor.as_ref()?, self.near(address)?);
        let (offset, mut bytes) = ((address - allocation.address) as usize, Ranges::default());
        bytes.add(offset..offset + len);
        let conflicts = |old: &&Record| {
            Arc::ptr_eq(&old.op, predecessor)
                && (old.touch != touch || touch == Touch::Write)
                && old.ranges.overlap(&bytes).is_some()
        };
        let verb = allocation.history.iter().find(conflicts)?.touch.verb();
        let action = format!(
            "{} {}, which {predecessor} {verb}\n  help: call `cudaGridDependencySynchronize()` first",
            touch.verb(),
            self.describe(address)
        );
        Some(Box::new((FindingKind::EarlyRead, action)))
    }

    /// Visits `len` bytes, which may lie in several mappings, with the offsets of each part.
    pub(super) fn each(
        &mut self,
        address: u64,
        len: usize,
        touch: Touch,
        mut visit: impl FnMut(Range<usize>, &mut [u8]),
    ) -> Result<(), Fault> {
        let mut start = 0;
        while start < len {
            let at = address + start as u64;
            let end =
                start + self.near(at).map_or(len - start, |found| found.stretch(at, len - start));
            visit(start..end, self.bytes(at, end - start, touch)?);
            start = end;
        }
        Ok(())
    }

    pub(super) fn read(&mut self, address: u64, len: usize) -> Result<Vec<u8>, Fault> {
        let mut all = Vec::with_capacity(len);
        self.each(address, len, Touch::Read, |_, bytes| all.extend_from_slice(bytes)).map(|()| all)
    }

    pub(super) fn write(&mut self, address: u64, new: &[u8]) -> Result<(), Fault> {
        self.each(address, new.len(), Touch::Write, |part, bytes| bytes.copy_from_slice(&new[part]))
    }

    fn near(&self, address: u64) -> Option<&Allocation> {
        let open = self.open.iter().map(|open| &open.allocation);
        let just_past = open.filter(|a| address.wrapping_sub(a.address) < a.len as u64 + (1 << 16));
        just_past.chain(self.world.memory.near(address)).max_by_key(|allocation| allocation.address)
    }

    /// Whether it is ordinary host memory, and within reach.
    fn is_pageable(&self, address: u64) -> bool {
        let World { config, memory, .. } = &*self.world;
        let on_host = address >= 1 << 16 && !is_device_address(address);
        config.pageable_access && on_host && memory.near(address).is_none()
    }

    #[cold]
    fn out_of_bounds(&self, address: u64, len: usize) -> Fault {
        let message = format!("it touches {len} bytes at {}", self.describe(address));
        Fault::new(FindingKind::OutOfBounds, CUDA_ERROR_ILLEGAL_ADDRESS, message)
    }

    #[cold]
    fn open(&mut self, address: u64, len: usize) -> Result<usize, Fault> {
        let inside = |a: &&Allocation| address - a.address < a.len as u64;
        let allocation = self
            .world
            .memory
            .near(address)
            .filter(inside)
            .ok_or_else(|| self.out_of_bounds(address, len))?;
        let fault = |kind: FindingKind, why: String| {
            Err(Fault::new(
                kind,
                CUDA_ERROR_ILLEGAL_ADDRESS,
                format!("it uses {allocation}, {why}"),
            ))
        };
        let comes_later = |free: &Op| free.follows(self.op) || self.world.is_behind_a_wait(free);
        if let Some(free) = allocation
            .freed_by
            .as_ref()
            .filter(|free| !comes_later(free) || allocation.storage.is_none())
        {
            return fault(
                FindingKind::UseAfterFree,
                format!("and nothing orders that before {free}"),
            );
        }
        if self.context.is_some_and(|context| !self.world.reaches(context, allocation)) {
            return fault(
                FindingKind::OutOfBounds,
                format!("on device {}, without peer access", allocation.device),
            );
        }
        let start = allocation.address;
        if matches!(allocation.kind, Kind::Pooled(_) | Kind::Mapped(_))
            && !self.op.follows(&allocation.made_by)
        {
            let message = format!(
                "{} uses {allocation}, and nothing orders that after {}",
                self.op, allocation.made_by
            );
            self.world.find(FindingKind::Race, FOUND, message);
        }
        if !self.world.bring_contents(start) {
            let why =
                format!("it uses {address:#x}, and the same physical memory at another address");
            return Err(Fault::new(FindingKind::Race, CUDA_ERROR_ILLEGAL_ADDRESS, why));
        }
        let allocation = self.world.memory.allocations.remove(&start).expect("it was just found");
        let extent = self.world.mappings.extent(&allocation);
        let views = self.kernel.map(|(launch, _)| Views::of(launch, extent)).unwrap_or_default();
        self.open.push(Open {
            allocation,
            touched: Default::default(),
            first_unwritten: None,
            views,
        });
        Ok(self.open.len() - 1)
    }

    /// Checks and notes an access, and returns its bytes with the views of their allocation.
    #[inline(always)]
    fn touch(
        &mut self,
        address: u64,
        len: usize,
        touch: Touch,
    ) -> Result<(&mut [u8], Option<&mut Views>), Fault> {
        let holds = |open: &Open| {
            address.wrapping_sub(open.allocation.address) < open.allocation.len as u64
        };
        let index = match self.open.iter().position(holds) {
            Some(index) => index,
            None if self.is_pageable(address) => {
                let start = std::ptr::with_exposed_provenance_mut(address as usize);
                // SAFETY: the promise of whoever launched the kernel.
                return Ok((unsafe { std::slice::from_raw_parts_mut(start, len) }, None));
            }
            None => self.open(address, len)?,
        };
        let offset = (address - self.open[index].allocation.address) as usize;
        let range = offset..offset + len;
        if range.end > self.open[index].allocation.len {
            return Err(self.out_of_bounds(address, len));
        }
        let Open { allocation, touched, first_unwritten, views } = &mut self.open[index];
        if let Kind::Mapped(allowed) = allocation.kind
            && allowed != CU_MEM_ACCESS_FLAGS_PROT_READWRITE
            && (allowed != CU_MEM_ACCESS_FLAGS_PROT_READ || touch != Touch::Read)
        {
            let why = "it uses memory that is protected against that";
            return Err(Fault::new(FindingKind::OutOfBounds, CUDA_ERROR_ILLEGAL_ADDRESS, why));
        }
        touched[touch as usize].add(range.clone());
        if touch != Touch::Write && first_unwritten.is_none() {
            *first_unwritten = allocation.written.gap(range.clone());
        }
        if touch != Touch::Read {
            allocation.written.mark(range.clone());
        }
        Ok((
            allocation.storage.as_mut().expect("it was checked on opening").bytes(range),
            Some(views),
        ))
    }
}

impl Device for Toucher<'_> {
    fn bytes(&mut self, address: u64, len: usize, touch: Touch) -> Result<&mut [u8], Fault> {
        if let Some(misuse) = self.early.then(|| self.check_early(address, len, touch)).flatten() {
            self.predecessor = None;
            self.report(
                misuse.0,
                format!("does not wait for the kernel ahead before it {}", misuse.1),
            );
        }
        self.touch(address, len, touch).map(|(bytes, _)| bytes)
    }

    fn through_pointer(
        &mut self,
        address: u64,
        len: usize,
        touch: Touch,
    ) -> Result<(&mut [u8], Option<Misuse>), Fault> {
        let early = if self.early { self.check_early(address, len, touch) } else { None };
        let (bytes, views) = self.touch(address, len, touch)?;
        Ok((bytes, early.or_else(|| views?.check(address, len, touch))))
    }

    fn set_early(&mut self, early: bool) {
        self.early = early && self.predecessor.is_some();
    }

    fn report(&mut self, kind: FindingKind, message: String) {
        let name =
            self.kernel.map(|(launch, program)| program.functions[launch.kernel].demangled());
        self.world.find(kind, FOUND, format!("kernel `{}` {message}", name.unwrap_or_default()));
    }

    fn malloc(&mut self, bytes: usize) -> u64 {
        self.context.and_then(|context| self.world.heap_allocate(context, bytes)).unwrap_or(0)
    }

    fn free(&mut self, address: u64) -> Result<(), Fault> {
        if let Some(index) = self.open.iter().position(|open| open.allocation.address == address) {
            let open = self.open.swap_remove(index);
            self.close(open);
        }
        if address == 0
            || self.context.is_some_and(|context| self.world.heap_free(context, address))
        {
            return Ok(());
        }
        let why =
            format!("it frees {}, which is not a live block from `malloc`", self.describe(address));
        Err(Fault::new(FindingKind::DoubleFree, CUDA_ERROR_ILLEGAL_ADDRESS, why))
    }

    fn set_condition(&mut self, handle: u64, value: u32) -> Result<(), Fault> {
        self.world.conditions.get_mut(&handle).map(|condition| *condition = value).ok_or_else(
            || {
                let why =
                    format!("it sets {handle:#x}, which is not a condition of a running graph");
                Fault::new(FindingKind::Fault, CUDA_ERROR_ILLEGAL_ADDRESS, why)
            },
        )
    }

    fn object(&self, handle: u64) -> Result<Arc<Object>, Fault> {
        self.world.arrays.objects.get(&(handle as Id)).cloned().ok_or_else(|| {
            let why = format!("it uses {handle:#x}, which is not a live texture or surface");
            Fault::new(FindingKind::UseAfterFree, CUDA_ERROR_ILLEGAL_ADDRESS, why)
        })
    }

    fn describe(&self, address: u64) -> String {
        match self.near(address) {
            Some(allocation) => format!("offset {} of {allocation}", address - allocation.address),
            None => format!("{address:#x}, which is in no allocation"),
        }
    }

    fn now(&mut self) -> u64 {
        self.world.nanoseconds += TICK_NANOSECONDS;
        self.world.nanoseconds
    }
}

impl Toucher<'_> {
    /// Puts an allocation back, with what was done to it.
    fn close(&mut self, Open { mut allocation, touched, first_unwritten, .. }: Open) {
        let (horizon, mut race) = (self.world.horizon(), None);
        for (mut ranges, touch) in
            touched.into_iter().zip([Touch::Read, Touch::Write, Touch::Atomic])
        {
            if !ranges.is_empty() {
                ranges.normalize();
                let record =
                    Record { op: self.op.clone(), touch, ranges, through: allocation.address };
                race = race.or(allocation.record(record, horizon));
            }
        }
        if let Some(race) = race {
            self.world.find(FindingKind::Race, FOUND, race);
        }
        if let Some(offset) = first_unwritten {
            let message = format!(
                "{} reads byte {offset} of {allocation}, which nothing has written before it",
                self.op
            );
            self.world.find(FindingKind::Uninitialized, FOUND, message);
        }
        self.world.memory.allocations.insert(allocation.address, allocation);
    }
}

impl Drop for Toucher<'_> {
    fn drop(&mut self) {
        std::mem::take(&mut self.open).into_iter().for_each(|open| self.close(open));
    }
}

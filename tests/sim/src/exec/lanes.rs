//! What one instruction can reach: its lanes' registers, and memory in every space.

use cuda_sys::driver::{CUDA_ERROR_ILLEGAL_ADDRESS, CUDA_ERROR_MISALIGNED_ADDRESS};

use super::{Condition, Device, Fault, Reg, Row, Touch};
use crate::FindingKind;
use crate::ptx::decode::Address;
use crate::ptx::types::Space;

/// The memory that the warps of a block have in common.
pub(super) struct Common<'a> {
    pub(super) shared: Vec<u8>,
    pub(super) params: Vec<u8>,
    pub(super) device: &'a mut dyn Device,
}

pub(crate) struct Lanes<'a> {
    /// The lanes that take this instruction.
    pub(crate) mask: u32,
    pub(super) frame: usize,
    pub(super) rows: &'a mut [Row],
    pub(super) local: &'a mut [Vec<u8>; 32],
    pub(super) shared: &'a mut [u8],
    pub(super) params: &'a mut [u8],
    pub(crate) device: &'a mut dyn Device,
}

#[inline]
pub(crate) fn lanes_of(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % 32);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

impl Lanes<'_> {
    #[inline]
    pub(crate) fn get(&self, reg: Reg, lane: usize) -> u64 {
        self.rows[reg.row(self.frame)][lane]
    }

    #[inline]
    pub(crate) fn set(&mut self, reg: Reg, lane: usize, value: u64) {
        self.rows[reg.row(self.frame)][lane] = value;
    }

    #[inline]
    pub(super) fn map<const N: usize, const M: usize>(
        &mut self,
        destinations: [Reg; M],
        sources: [Reg; N],
        f: impl Fn([u64; N]) -> [u64; M],
    ) {
        let (to, from) =
            (destinations.map(|r| r.row(self.frame)), sources.map(|r| r.row(self.frame)));
        for lane in lanes_of(self.mask) {
            let results = f(std::array::from_fn(|index| self.rows[from[index]][lane]));
            (0..M).for_each(|index| self.rows[to[index]][lane] = results[index]);
        }
    }

    /// Those of the lanes in which the condition holds.
    #[inline]
    pub(super) fn those_where(&self, condition: Condition) -> u32 {
        let row = &self.rows[condition.reg.row(self.frame)];
        lanes_of(self.mask)
            .fold(0, |mask, lane| mask | u32::from(condition.holds(row[lane])) << lane)
    }

    /// The `len` bytes that `address` stands for in one lane.
    #[inline]
    pub(crate) fn memory(
        &mut self,
        lane: usize,
        address: Address,
        len: usize,
        touch: Touch,
    ) -> Result<&mut [u8], Fault> {
        let at = self.get(address.base, lane).wrapping_add(address.offset);
        let generic = if address.space == Space::Generic {
            at
        } else {
            address.space.window() + (at & 0xffff_ffff)
        };
        self.generic(lane, generic, len, touch)
    }

    /// `len` must be a power of two, and the address a multiple of it.
    #[inline]
    pub(crate) fn generic(
        &mut self,
        lane: usize,
        address: u64,
        len: usize,
        touch: Touch,
    ) -> Result<&mut [u8], Fault> {
        if address & (len as u64 - 1) != 0 {
            return Err(self.misaligned(address, len));
        }
        let (name, memory): (&str, &mut [u8]) = match Space::of(address) {
            Space::Generic => return self.device.bytes(address, len, touch),
            Space::Shared => ("shared", self.shared),
            Space::Local => ("local", &mut self.local[lane]),
            Space::Param => ("parameter", self.params),
        };
        let (offset, size) = (address as u32 as usize, memory.len());
        memory.get_mut(offset..offset + len).ok_or_else(|| {
            let message = format!(
                "it touches {len} bytes at offset {offset} of {name} memory, which has {size}"
            );
            Fault::new(FindingKind::OutOfBounds, CUDA_ERROR_ILLEGAL_ADDRESS, message)
        })
    }

    #[cold]
    fn misaligned(&self, address: u64, len: usize) -> Fault {
        let place = match Space::of(address) {
            Space::Generic => self.device.describe(address),
            space => format!("offset {} of {space:?} memory", address as u32),
        };
        let message = format!("its {len}-byte access to {place} is misaligned");
        Fault::new(FindingKind::Misaligned, CUDA_ERROR_MISALIGNED_ADDRESS, message)
    }
}

//! What one instruction can reach: its lanes' registers, and memory in every space.

use std::ops::Range;

use cuda_sys::driver::{CUDA_ERROR_ILLEGAL_ADDRESS, CUDA_ERROR_MISALIGNED_ADDRESS};

use super::reports::Site;
use super::shared::Shared;
use super::unwritten::Origins;
use super::{Condition, Device, Fault, Reg, Row, Strength, Touch};
use crate::FindingKind;
use crate::ptx::decode::Address;
use crate::ptx::types::Space;

/// What the warps of a block have in common.
pub(super) struct Common<'a> {
    pub(super) shared: Shared,
    pub(super) origins: Origins,
    pub(super) site: Site<'a>,
    pub(super) params: Vec<u8>,
    /// Whether it has yet to wait for the kernel ahead of it.
    pub(super) early: bool,
}

pub(crate) struct Lanes<'a, 'p> {
    /// The lanes that take this instruction.
    pub(crate) mask: u32,
    pub(super) warp: usize,
    pub(super) pc: usize,
    pub(super) frame: usize,
    pub(super) rows: &'a mut [Row],
    pub(super) local: &'a mut [Vec<u8>; 32],
    pub(crate) shared: &'a mut Shared,
    pub(super) origins: &'a mut Origins,
    pub(super) site: &'a mut Site<'p>,
    pub(super) params: &'a mut [u8],
    pub(super) early: &'a mut bool,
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

impl Lanes<'_, '_> {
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

    /// A lane's index in its block.
    #[inline]
    pub(crate) fn thread(&self, lane: usize) -> usize {
        32 * self.warp + lane
    }

    /// The generic address that `address` stands for in one lane.
    #[inline]
    pub(crate) fn resolve(&self, lane: usize, address: Address) -> u64 {
        let at = self.get(address.base, lane).wrapping_add(address.offset);
        if address.space == Space::Generic {
            at
        } else {
            address.space.window() + (at & 0xffff_ffff)
        }
    }

    /// Fills `bytes` from a generic address.
    #[inline]
    pub(crate) fn read(
        &mut self,
        lane: usize,
        address: u64,
        bytes: &mut [u8],
        strength: Strength,
    ) -> Result<(), Fault> {
        self.access(lane, address, bytes.len(), (Touch::Read, strength), None, |old| {
            bytes.copy_from_slice(old)
        })
    }

    #[inline]
    pub(crate) fn write(
        &mut self,
        lane: usize,
        address: u64,
        new: &[u8],
        strength: Strength,
    ) -> Result<(), Fault> {
        self.access(lane, address, new.len(), (Touch::Write, strength), Some(new), |old| {
            old.copy_from_slice(new)
        })
    }

    /// Checks an access, and lends `visit` the bytes. `len` must be a power of two. A store passes what
    /// it will write as `new`.
    #[inline(always)]
    pub(crate) fn access<R>(
        &mut self,
        lane: usize,
        address: u64,
        len: usize,
        how: (Touch, Strength),
        new: Option<&[u8]>,
        visit: impl FnOnce(&mut [u8]) -> R,
    ) -> Result<R, Fault> {
        self.check_alignment(address, len)?;
        let offset = address as u32 as usize;
        let (name, memory): (&str, &mut [u8]) = match Space::of(address) {
            Space::Generic => {
                let (bytes, misuse) = self.device.through_pointer(address, len, how.0)?;
                let result = visit(bytes);
                misuse.into_iter().for_each(|misuse| self.report_misuse(lane, &misuse));
                return Ok(result);
            }
            Space::Shared => {
                let bytes = self.shared.check_bounds(offset, len)?;
                self.shared.access((self.thread(lane), self.pc), bytes.clone(), how, new);
                if self.shared.conflict.is_some() {
                    self.shared
                        .conflict
                        .take()
                        .into_iter()
                        .for_each(|found| self.report_conflict(found));
                }
                return Ok(visit(&mut self.shared.bytes[bytes]));
            }
            Space::Local => ("local", &mut self.local[lane]),
            Space::Param => ("parameter", self.params),
        };
        let size = memory.len();
        memory.get_mut(offset..offset + len).map(visit).ok_or_else(|| {
            let message = format!(
                "it touches {len} bytes at offset {offset} of {name} memory, which has {size}"
            );
            Fault::new(FindingKind::OutOfBounds, CUDA_ERROR_ILLEGAL_ADDRESS, message)
        })
    }

    /// Returns the offsets in shared memory of `len` bytes at a generic address, which must lie there.
    pub(crate) fn in_shared(
        &self,
        address: u64,
        len: usize,
        alignment: usize,
    ) -> Result<Range<usize>, Fault> {
        if Space::of(address) != Space::Shared {
            let message =
                format!("it needs shared memory, and is given {}", self.device.describe(address));
            return Err(Fault::new(FindingKind::OutOfBounds, CUDA_ERROR_ILLEGAL_ADDRESS, message));
        }
        self.check_alignment(address, alignment)?;
        self.shared.check_bounds(address as u32 as usize, len)
    }

    /// Writes the target of an asynchronous copy, in pieces of up to 16 bytes, and returns its offsets.
    pub(crate) fn start_copy(
        &mut self,
        lane: usize,
        address: u64,
        bytes: &[u8],
    ) -> Result<Range<usize>, Fault> {
        let target = self.in_shared(address, bytes.len(), 1)?;
        for (at, piece) in (address..).step_by(16).zip(bytes.chunks(16)) {
            self.write(lane, at, piece, Strength::Plain)?;
        }
        if self.follows_origins() {
            self.note_store(None, lane, address, bytes.len());
        }
        self.shared.start_copy(&target);
        Ok(target)
    }

    pub(crate) fn fence(&mut self) {
        lanes_of(self.mask).for_each(|lane| self.shared.fence(32 * self.warp + lane));
    }

    /// Waits for the kernel ahead. That counts for the whole block, since one thread often does it for all.
    pub(crate) fn wait_for_predecessor(&mut self) {
        *self.early = false;
        self.device.set_early(false);
    }

    #[inline]
    pub(crate) fn check_alignment(&self, address: u64, len: usize) -> Result<(), Fault> {
        if address & (len as u64 - 1) == 0 { Ok(()) } else { Err(self.misaligned(address, len)) }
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

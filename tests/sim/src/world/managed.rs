//! Managed memory. It never moves: hints are only checked and remembered, for a whole allocation.

use std::ffi::c_int;

use cuda_sys::driver::*;

use super::work::Work;
use super::{Id, Kind, Result, World, fail, invalid};

const HOST: c_int = -1;
const NOWHERE: c_int = -2;

#[derive(Clone, Copy)]
pub(super) struct Hints {
    read_mostly: bool,
    preferred: c_int,
    accessed_by: c_int,
    prefetched_to: c_int,
}

impl World {
    pub(crate) fn allocate_managed(&mut self, what: &str, len: usize, flags: u32) -> Result<u64> {
        if len == 0 || !matches!(flags, 1 | 2) {
            return invalid("the size is zero, or the flags are unknown");
        }
        let address = self.allocate(what, Kind::Pinned, len)?;
        let [preferred, accessed_by, prefetched_to] = [NOWHERE; 3];
        let hints = Hints { read_mostly: false, preferred, accessed_by, prefetched_to };
        self.memory.allocations.entry(address).and_modify(|made| made.hints = Some(hints));
        Ok(address)
    }

    fn hints(&mut self, what: &str, address: u64, len: usize) -> Result<&mut Hints> {
        self.check_span(what, address, len)?;
        let start = self.memory.near(address).map(|found| found.address).filter(|_| len > 0);
        let hints = start.and_then(|start| self.memory.allocations.get_mut(&start)?.hints.as_mut());
        hints.map_or_else(|| invalid("the range is empty, or is not managed memory"), Ok)
    }

    /// `location` is the kind of place, and its number.
    fn processor(&self, location: [c_int; 2]) -> Result<c_int> {
        match CUmemLocationType(location[0] as _) {
            CU_MEM_LOCATION_TYPE_HOST => Ok(HOST),
            CU_MEM_LOCATION_TYPE_DEVICE if self.config.concurrent_managed_access => {
                self.device(location[1]).map(|_| location[1])
            }
            _ => fail(CUDA_ERROR_INVALID_DEVICE, "managed memory cannot be sent there"),
        }
    }

    pub(crate) fn advise(
        &mut self,
        what: &str,
        (address, len): (u64, usize),
        advice: CUmem_advise,
        location: [c_int; 2],
    ) -> Result {
        let (place, hints) = (self.processor(location), self.hints(what, address, len)?);
        match advice {
            CU_MEM_ADVISE_SET_READ_MOSTLY => hints.read_mostly = true,
            CU_MEM_ADVISE_UNSET_READ_MOSTLY => hints.read_mostly = false,
            CU_MEM_ADVISE_SET_PREFERRED_LOCATION => hints.preferred = place?,
            CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION => hints.preferred = NOWHERE,
            CU_MEM_ADVISE_SET_ACCESSED_BY => hints.accessed_by = place?,
            CU_MEM_ADVISE_UNSET_ACCESSED_BY => hints.accessed_by = place.map(|_| NOWHERE)?,
            _ => return invalid("there is no such advice"),
        }
        Ok(())
    }

    pub(crate) fn prefetch(
        &mut self,
        what: &str,
        stream: Id,
        (address, len): (u64, usize),
        location: [c_int; 2],
    ) -> Result {
        self.refuse_in_capture(stream, what)?;
        self.hints(what, address, len)?.prefetched_to = self.processor(location)?;
        self.enqueue(stream, what, Work::Nothing);
        Ok(())
    }

    pub(crate) fn attach(&mut self, what: &str, stream: Id, address: u64, flags: u32) -> Result {
        self.refuse_in_capture(stream, what).and(self.hints(what, address, 1).map(drop))?;
        if !matches!(flags, 1 | 2 | 4) {
            return invalid("the flags are unknown");
        }
        self.enqueue(stream, what, Work::Nothing);
        Ok(())
    }

    pub(crate) fn range_attribute(
        &mut self,
        what: &str,
        (address, len): (u64, usize),
        attribute: CUmem_range_attribute,
    ) -> Result<c_int> {
        let hints = self.hints(what, address, len)?;
        match attribute {
            CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY => Ok(hints.read_mostly.into()),
            CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION => Ok(hints.preferred),
            CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY => Ok(hints.accessed_by),
            CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION => Ok(hints.prefetched_to),
            _ => fail(CUDA_ERROR_NOT_SUPPORTED, "the simulator does not keep that attribute"),
        }
    }
}

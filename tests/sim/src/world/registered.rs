//! Host memory that the program has pinned where it lies.
#![allow(unsafe_code)]

use cuda_sys::driver::{
    CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED,
};

use super::allocation::{Allocation, Storage};
use super::{Kind, Result, World, invalid};

impl World {
    /// # Safety
    ///
    /// The bytes must stay valid until they are unregistered.
    pub(crate) unsafe fn register(&mut self, what: &str, address: u64, len: usize) -> Result {
        let context = self.current()?;
        // SAFETY: the caller's promise.
        let Some(storage) = (unsafe { Storage::borrowed(address, len) }) else {
            return invalid("the address is null, or the size is zero");
        };
        let last = self.memory.allocations.range(..address + len as u64).next_back();
        match last.filter(|(start, other)| **start + other.len as u64 > address) {
            Some((_, other)) if other.is_registered() => {
                return Err(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED.into());
            }
            Some(_) => return invalid("the memory is CUDA's own"),
            None => {}
        }
        let (device, op) = (self.contexts[&context].device, self.host_op(what));
        let allocation = Allocation::new(address, Kind::Pinned, context, device, op, storage);
        self.memory.allocations.insert(address, allocation);
        Ok(())
    }

    /// Work that has not run yet finds the memory gone when it does.
    pub(crate) fn unregister(&mut self, what: &str, address: u64) -> Result {
        self.current()?;
        if !self.memory.allocations.get(&address).is_some_and(Allocation::is_registered) {
            return Err(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED.into());
        }
        self.release(what, address, None);
        Ok(())
    }

    /// Devices see pinned memory where the host does.
    pub(crate) fn mapped_address(&mut self, what: &str, address: u64) -> Result<u64> {
        match self.check_span(what, address, 1)? {
            Some(Kind::Pinned) => Ok(address),
            _ => invalid("the memory is not pinned"),
        }
    }
}

//! The memory that the driver keeps for graphs which allocate as they run.
#![allow(unsafe_code)]

use cuda_sys::driver::CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT;

use crate::context::Context;
use crate::error::Result;
use crate::raw::driver;

impl Context {
    /// Returns the bytes that its device has set aside for allocations inside graphs. Buffers are never
    /// among them, but a captured library may make such allocations.
    ///
    /// # Errors
    ///
    /// It fails only as [any call can](crate::Error#failures-that-every-call-shares).
    #[doc(alias("cuDeviceGetGraphMemAttribute", "cudaDeviceGetGraphMemAttribute"))]
    #[track_caller]
    pub fn graph_bytes(&self) -> Result<usize> {
        let (device, which, mut bytes) =
            (self.device().as_raw(), CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, 0_u64);
        // SAFETY: this attribute has 64 bits.
        self.scope(|| unsafe {
            driver!(cuDeviceGetGraphMemAttribute(device, which, (&raw mut bytes).cast()))
        })?;
        Ok(bytes as usize)
    }

    /// Frees the [graph memory](Self::graph_bytes) that no queued replay needs. An allocation that
    /// finds the device full does this for you.
    ///
    /// # Errors
    ///
    /// It fails only as [any call can](crate::Error#failures-that-every-call-shares).
    #[doc(alias("cuDeviceGraphMemTrim", "cudaDeviceGraphMemTrim", "hipDeviceGraphMemTrim"))]
    #[track_caller]
    pub fn trim_graph_memory(&self) -> Result<()> {
        // SAFETY: it takes no pointers, and memory in use stays.
        self.scope(|| unsafe { driver!(cuDeviceGraphMemTrim(self.device().as_raw())) })
    }
}

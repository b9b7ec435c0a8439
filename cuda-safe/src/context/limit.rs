//! A context's resource limits, and the memory left on its device.
#![allow(unsafe_code)]

use super::Context;
use crate::device::{Limit, MemoryInfo};
use crate::error::Result;
use crate::raw::driver;

impl Context {
    /// The present value of a limit.
    #[doc(alias("cuCtxGetLimit", "cudaDeviceGetLimit", "hipDeviceGetLimit"))]
    #[track_caller]
    pub fn limit(&self, limit: Limit) -> Result<usize> {
        let mut value = 0;
        // SAFETY: `value` is a valid output.
        self.scope(|| unsafe { driver!(cuCtxGetLimit(&mut value, limit.0)) })?;
        Ok(value)
    }

    /// Changes a limit. The driver may round the value, and may wait for running kernels. The
    /// sizes for `printf` and `malloc` can be set only before the first kernel that uses them.
    #[doc(alias("cuCtxSetLimit", "cudaDeviceSetLimit", "hipDeviceSetLimit"))]
    #[track_caller]
    pub fn set_limit(&self, limit: Limit, value: usize) -> Result<()> {
        // SAFETY: it takes no pointers.
        self.scope(|| unsafe { driver!(cuCtxSetLimit(limit.0, value)) })
    }

    /// The device's free and total memory.
    #[doc(alias("cuMemGetInfo", "cudaMemGetInfo", "hipMemGetInfo"))]
    #[track_caller]
    pub fn memory_info(&self) -> Result<MemoryInfo> {
        let mut info = MemoryInfo { free: 0, total: 0 };
        // SAFETY: both outputs are valid.
        self.scope(|| unsafe { driver!(cuMemGetInfo(&mut info.free, &mut info.total)) })?;
        Ok(info)
    }
}

//! A context's resource limits, and the memory left on its device.
#![allow(unsafe_code)]

use super::Context;
use crate::device::{Limit, MemoryInfo};
use crate::error::Result;
use crate::raw::driver;

impl Context {
    /// Returns the present value of a limit.
    ///
    /// # Errors
    ///
    /// It fails with the driver's error if the device does not have this limit.
    #[doc(alias("cuCtxGetLimit", "cudaDeviceGetLimit", "hipDeviceGetLimit"))]
    #[track_caller]
    pub fn limit(&self, limit: Limit) -> Result<usize> {
        let mut value = 0;
        // SAFETY: `value` is a valid output.
        self.scope(|| unsafe { driver!(cuCtxGetLimit(&mut value, limit.0)) })?;
        Ok(value)
    }

    /// Changes a limit. The driver may round the value, and may wait for running kernels.
    ///
    /// # Errors
    ///
    /// It fails with the driver's error if the device does not have this limit or cannot meet the
    /// value. The sizes for `printf` and `malloc` can be set only before the first kernel that uses
    /// them.
    #[doc(alias("cuCtxSetLimit", "cudaDeviceSetLimit", "hipDeviceSetLimit"))]
    #[track_caller]
    pub fn set_limit(&self, limit: Limit, value: usize) -> Result<()> {
        // SAFETY: it takes no pointers.
        self.scope(|| unsafe { driver!(cuCtxSetLimit(limit.0, value)) })
    }

    /// Returns the device's free and total memory.
    ///
    /// # Errors
    ///
    /// It fails only as [any call can](crate::Error#failures-that-every-call-shares).
    #[doc(alias("cuMemGetInfo", "cudaMemGetInfo", "hipMemGetInfo"))]
    #[track_caller]
    pub fn memory_info(&self) -> Result<MemoryInfo> {
        let mut info = MemoryInfo { free: 0, total: 0 };
        // SAFETY: both outputs are valid.
        self.scope(|| unsafe { driver!(cuMemGetInfo(&mut info.free, &mut info.total)) })?;
        Ok(info)
    }
}

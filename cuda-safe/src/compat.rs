//! Every difference between toolkit versions.
#![allow(unsafe_code)]

use std::ptr;

use cuda_sys::driver::{CU_MEM_LOCATION_TYPE_DEVICE, CUcontext, CUdevice, CUmemLocation};

use crate::Result;
use crate::check::driver;

/// Creates a context, and leaves it pushed on this thread's stack.
#[track_caller]
pub(crate) fn create_context(device: CUdevice) -> Result<CUcontext> {
    let mut raw = ptr::null_mut();
    // SAFETY: `raw` is a valid output, and the creation parameters may be null.
    unsafe {
        #[cfg(cuda_13)]
        driver!(cuCtxCreate(&mut raw, ptr::null_mut(), 0, device))?;
        #[cfg(not(cuda_13))]
        driver!(cuCtxCreate(&mut raw, 0, device))?;
    }
    Ok(raw)
}

/// From 13.2 the second field lies in a union, so it is not named.
pub(crate) fn location_of(device: CUdevice) -> CUmemLocation {
    // SAFETY: in every version it is the kind and then the number, and the sizes are checked.
    unsafe { std::mem::transmute([CU_MEM_LOCATION_TYPE_DEVICE.0 as CUdevice, device]) }
}

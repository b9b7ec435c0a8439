//! What only the runtime API has: the thread's device, and its last error.
//!
//! Streams, events and buffers serve both APIs, so they are not repeated here. These calls matter
//! when C++ or another library, which relies on that per-thread state, runs beside this crate.
#![allow(unsafe_code)]

use cuda_sys::runtime::{
    cudaDeviceProp, cudaDeviceSynchronize, cudaGetDevice, cudaGetDeviceProperties,
    cudaGetLastError, cudaPeekAtLastError, cudaSetDevice,
};

use super::Activity;
use crate::check;
use crate::device::Device;
use crate::error::Result;
use crate::raw::{check_may_call, driver};

/// Returns the device that runtime calls on this thread go to.
///
/// # Errors
///
/// It fails with [`NoDriver`](crate::ErrorKind::NoDriver) or [`NoDevice`](crate::ErrorKind::NoDevice)
/// on a machine without a usable GPU.
#[doc(alias("cudaGetDevice", "hipGetDevice"))]
#[track_caller]
pub fn current_device() -> Result<Device> {
    check_may_call()?;
    let mut index = 0;
    // SAFETY: `index` is a valid output.
    unsafe { check!(cudaGetDevice(&mut index))? };
    Device::new(index as usize)
}

/// Sends this thread's runtime calls to `device`, by making its primary context current.
///
/// # Errors
///
/// It fails with the runtime's error if the primary context cannot be started, as on a full device.
#[doc(alias("cudaSetDevice", "hipSetDevice"))]
#[track_caller]
pub fn set_current_device(device: Device) -> Result<()> {
    check_may_call()?;
    // SAFETY: it takes no pointers.
    unsafe { check!(cudaSetDevice(device.index() as i32)) }
}

/// Waits for all work in the thread's current context. If it has none, that becomes the primary
/// one of the [current device](current_device).
///
/// # Errors
///
/// It fails with [`Capture`](crate::ErrorKind::Capture) if one of this crate's captures in that context
/// is still open after two seconds. It also reports a kernel's fault.
#[doc(alias = "cudaDeviceSynchronize")]
#[track_caller]
pub fn synchronize() -> Result<()> {
    let mut current = std::ptr::null_mut();
    // SAFETY: the output is valid. The runtime would bind a context anyway, and we must know which.
    unsafe {
        if driver!(cuCtxGetCurrent(&mut current)).is_err() || current.is_null() {
            set_current_device(current_device()?)?;
            driver!(cuCtxGetCurrent(&mut current))?;
        }
    }
    let _waiting = Activity::wait_for(current)?;
    // SAFETY: it takes no arguments.
    unsafe { check!(cudaDeviceSynchronize()) }
}

/// Returns and clears the last failure of a runtime call on this thread. This is how a launch
/// made with `<<<>>>` reports. A [fatal](crate::Error::is_fatal) error is never cleared.
/// A library that has a static cudart of its own keeps its errors there.
///
/// # Errors
///
/// It returns the thread's last runtime error, if there is one.
#[doc(alias("cudaGetLastError", "hipGetLastError"))]
#[track_caller]
pub fn take_last_error() -> Result<()> {
    check_may_call()?;
    // SAFETY: it takes no arguments.
    unsafe { check!(cudaGetLastError()) }
}

/// Returns what [`take_last_error`] would, but leaves the error in place.
///
/// # Errors
///
/// It returns the thread's last runtime error, if there is one.
#[doc(alias("cudaPeekAtLastError", "hipPeekAtLastError"))]
#[track_caller]
pub fn peek_last_error() -> Result<()> {
    check_may_call()?;
    // SAFETY: it takes no arguments.
    unsafe { check!(cudaPeekAtLastError()) }
}

/// Returns all of a device's properties at once, as the C struct, whose fields vary between toolkits.
/// [`Device::attribute`] is faster, and the same everywhere.
///
/// # Errors
///
/// It fails only as [any call can](crate::Error#failures-that-every-call-shares).
#[doc(alias("cudaGetDeviceProperties", "hipGetDeviceProperties"))]
#[track_caller]
pub fn device_properties(device: Device) -> Result<cudaDeviceProp> {
    check_may_call()?;
    let mut properties = cudaDeviceProp::default();
    // SAFETY: `properties` is a valid output.
    unsafe { check!(cudaGetDeviceProperties(&mut properties, device.index() as i32))? };
    Ok(properties)
}

//! The driver's calls that describe devices.

use std::ffi::{c_char, c_int, c_uint};

use cuda_sys::driver::*;

use super::{of_device, put, put_text};
use crate::world::{MOST_SHARED_BYTES, MOST_THREADS, MULTIPROCESSORS, Result, World, invalid};

pub(super) const NAME: &str = "Simulated GPU";

pub(super) fn uuid(index: usize) -> CUuuid {
    let mut bytes = *b"cuda-sim device\0";
    bytes[15] = index as u8;
    CUuuid { bytes: bytes.map(|byte| byte as c_char) }
}

/// Features that are not modelled, and speeds, are 0.
pub(super) fn attribute(
    world: &World,
    index: usize,
    attribute: CUdevice_attribute,
) -> Result<c_int> {
    Ok(match attribute {
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => world.config.capability() as c_int / 10,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR => world.config.capability() as c_int % 10,
        CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT => MULTIPROCESSORS as c_int,
        CU_DEVICE_ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE
        | CU_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE
            if world.config.capability() >= 80 =>
        {
            16 << 20
        }
        CU_DEVICE_ATTRIBUTE_WARP_SIZE => 32,
        CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK
        | CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR
        | CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X
        | CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y => MOST_THREADS as c_int,
        CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z => 64,
        CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X => c_int::MAX,
        CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y | CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z => 65535,
        CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK => MOST_SHARED_BYTES as c_int,
        CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
        | CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR => {
            world.config.most_shared_bytes() as c_int
        }
        CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY | CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK => {
            1 << 16
        }
        CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT => 512,
        CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT => 32,
        CU_DEVICE_ATTRIBUTE_PCI_BUS_ID => index as c_int,
        CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED => world.config.memory_pools.into(),
        CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS => {
            world.config.concurrent_managed_access.into()
        }
        CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS => world.config.pageable_access.into(),
        CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED
        | CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY
        | CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR
        | CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH
        | CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT
        | CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING
        | CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY
        | CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED => 1,
        other if other.0 > 0 && other.0 < CU_DEVICE_ATTRIBUTE_MAX.0 => 0,
        _ => return invalid("there is no such attribute"),
    })
}

pub(super) fn can_access_peer(world: &World, from: usize, to: usize) -> bool {
    world.config.peer_access && from != to
}

fn capacity(len: c_int) -> usize {
    len.try_into().unwrap_or(0)
}

functions! { driver, CUresult, |w, what|
    cuInit(flags: c_uint) => if flags == 0 { w.check_driver() } else { invalid("the flags must be 0") };
    cuDriverGetVersion(out: *mut c_int) => put(out, w.config.driver_version as c_int);
    cuDeviceGetCount(out: *mut c_int) => put(out, w.config.devices as c_int);
    cuDeviceGet(out: *mut CUdevice, index: c_int) => put(out, w.device_handle(w.device(index)?));
    cuDeviceGetName(out: *mut c_char, len: c_int, device: CUdevice) on of_device(device) =>
        w.device(device).and_then(|_| put_text(out.cast(), capacity(len), NAME));
    cuDeviceGetPCIBusId(out: *mut c_char, len: c_int, device: CUdevice) on of_device(device) =>
        put_text(out.cast(), capacity(len), &format!("0000:{:02X}:00.0", w.device(device)?));
    cuDeviceGetUuid_v2(out: *mut CUuuid, device: CUdevice) on of_device(device) =>
        put(out, uuid(w.device(device)?));
    cuDeviceTotalMem(out: *mut usize, device: CUdevice) on of_device(device) =>
        w.device(device).and_then(|_| put(out, w.config.memory));
    cuDeviceGetAttribute(out: *mut c_int, which: CUdevice_attribute, device: CUdevice) on of_device(device) =>
        put(out, attribute(w, w.device(device)?, which)?);
    cuDeviceCanAccessPeer(out: *mut c_int, from: CUdevice, to: CUdevice) on of_device(from) =>
        put(out, can_access_peer(w, w.device(from)?, w.device(to)?).into());
}

//! The driver's calls on memory pools.

use std::ffi::{c_int, c_void};

use cuda_sys::driver::*;

use super::devices::can_access_peer;
use super::{handle, of, of_device, put};
use crate::world::{Result, World, fail, invalid};

/// The number follows the kind, under a name that depends on the toolkit.
fn device_at(location: &CUmemLocation) -> CUdevice {
    // SAFETY: it is two 32-bit fields.
    unsafe { std::ptr::from_ref(location).cast::<c_int>().add(1).read() }
}

fn device_of(world: &World, location: &CUmemLocation) -> Result<usize> {
    if location.type_ != CU_MEM_LOCATION_TYPE_DEVICE {
        return fail(CUDA_ERROR_NOT_SUPPORTED, "the simulator has pools of device memory only");
    }
    world.device(device_at(location))
}

fn set_access(world: &mut World, pool: CUmemoryPool, access: &CUmemAccessDesc) -> Result {
    let (guest, home) = (device_of(world, &access.location)?, world.pool(pool.addr())?.device);
    if guest != home && !can_access_peer(world, guest, home) {
        return Err(CUDA_ERROR_INVALID_DEVICE.into());
    }
    let guests = &mut world.pool(pool.addr())?.guests;
    if access.flags == CU_MEM_ACCESS_FLAGS_PROT_NONE {
        guests.remove(&guest);
    } else {
        guests.insert(guest);
    }
    Ok(())
}

functions! { driver, CUresult, |w, what|
    cuMemPoolCreate(out: *mut CUmemoryPool, properties: *const CUmemPoolProps) => {
        let Some(properties) = properties.as_ref() else { return invalid("the properties are null") };
        if properties.maxSize != 0 || properties.handleTypes != CU_MEM_HANDLE_TYPE_NONE {
            return fail(CUDA_ERROR_NOT_SUPPORTED, "the simulator's pools have no bound, and cannot be shared");
        }
        put(out, handle(w.create_pool(device_of(w, &properties.location)?, false)?))
    };
    cuDeviceGetDefaultMemPool(out: *mut CUmemoryPool, device: CUdevice) on of_device(device) =>
        put(out, handle(w.default_pool(w.device(device)?)?));
    cuMemPoolDestroy(pool: CUmemoryPool) on of(pool) => w.destroy_pool(pool.addr());
    cuMemPoolTrimTo(pool: CUmemoryPool, keep: usize) on of(pool) => w.pool(pool.addr()).map(|pool| pool.trim(keep));
    cuMemPoolGetAttribute(pool: CUmemoryPool, which: CUmemPool_attribute, out: *mut c_void) on of(pool) =>
        put(out.cast::<u64>(), w.pool(pool.addr())?.attribute(which)? as u64);
    cuMemPoolSetAttribute(pool: CUmemoryPool, which: CUmemPool_attribute, value: *mut c_void) on of(pool) => {
        if which != CU_MEMPOOL_ATTR_RELEASE_THRESHOLD {
            return fail(CUDA_ERROR_NOT_SUPPORTED, "the simulator sets only the release threshold");
        }
        let Some(value) = value.cast::<u64>().as_ref() else { return invalid("the value is null") };
        w.pool(pool.addr()).map(|pool| pool.threshold = *value as usize)
    };
    cuMemPoolSetAccess(pool: CUmemoryPool, list: *const CUmemAccessDesc, count: usize) on of(pool) =>
        (0..count).try_for_each(|index| set_access(w, pool, &*list.add(index)));
    cuMemAllocAsync(out: *mut CUdeviceptr, len: usize, s: CUstream) on of(s) =>
        w.stream(s).and_then(|s| put(out, w.allocate_on(what, s, None, len)?));
    cuMemAllocFromPoolAsync(out: *mut CUdeviceptr, len: usize, pool: CUmemoryPool, s: CUstream) on of(s) =>
        w.stream(s).and_then(|s| put(out, w.allocate_on(what, s, Some(pool.addr()), len)?));
}

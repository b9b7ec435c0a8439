//! The driver's calls for virtual memory.

use std::ffi::{c_int, c_ulonglong};
use std::mem;

use cuda_sys::driver::*;

use super::graphs::given;
use super::put;
use crate::world::{PAGE, Result, World, invalid};

fn device_of(world: &World, location: CUmemLocation) -> Result<usize> {
    // SAFETY: in every version it is the kind and then the number.
    match unsafe { mem::transmute::<CUmemLocation, [c_int; 2]>(location) } {
        [kind, device] if kind == CU_MEM_LOCATION_TYPE_DEVICE.0 as c_int => world.device(device),
        _ => invalid("the simulator's virtual memory is only on devices"),
    }
}

functions! { driver, CUresult, |w, what|
    cuMemGetAllocationGranularity(out: *mut usize, wanted: *const CUmemAllocationProp, which: CUmemAllocationGranularity_flags) =>
        put(out, PAGE);
    cuMemAddressReserve(out: *mut CUdeviceptr, len: usize, alignment: usize, hint: CUdeviceptr, flags: c_ulonglong) =>
        put(out, w.reserve(len, alignment)?);
    cuMemAddressFree(at: CUdeviceptr, len: usize) => w.unreserve(at, len);
    cuMemCreate(out: *mut CUmemGenericAllocationHandle, len: usize, wanted: *const CUmemAllocationProp, flags: c_ulonglong) =>
        put(out, w.create_physical(len, device_of(w, given(wanted)?.location)?)? as _);
    cuMemRelease(memory: CUmemGenericAllocationHandle) => w.release_physical(memory as _);
    cuMemMap(at: CUdeviceptr, len: usize, offset: usize, memory: CUmemGenericAllocationHandle, flags: c_ulonglong) =>
        if offset == 0 { w.map(what, at, len, memory as _) } else { invalid("the offset must be 0") };
    cuMemSetAccess(at: CUdeviceptr, len: usize, access: *const CUmemAccessDesc, count: usize) => match (given(access)?, count) {
        (access, 1) => w.set_access(at, len, device_of(w, access.location)?, access.flags),
        _ => invalid("the simulator takes one description"),
    };
    cuMemGetAccess(out: *mut c_ulonglong, location: *const CUmemLocation, at: CUdeviceptr) =>
        device_of(w, *given(location)?).and_then(|_| put(out, w.access(at)?.0 as _));
    cuMemUnmap(at: CUdeviceptr, len: usize) => w.unmap(what, at, len);
}

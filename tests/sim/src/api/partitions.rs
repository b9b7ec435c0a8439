//! Green contexts. One is only another name for the primary context here, since nothing is timed.

use std::ffi::c_uint;
use std::slice;

use cuda_sys::driver::*;

use super::graphs::given;
use super::{handle, of, of_device, put};
use crate::world::{MULTIPROCESSORS, invalid};

/// What each group's size is a multiple of.
const GRANULARITY: u32 = 2;

fn resource(count: u32) -> CUdevResource {
    let mut resource = CUdevResource { type_: CU_DEV_RESOURCE_TYPE_SM, ..Default::default() };
    resource.__bindgen_anon_1.sm.smCount = count;
    resource
}

functions! { driver, CUresult, |w, what|
    cuDeviceGetDevResource(device: CUdevice, out: *mut CUdevResource, kind: CUdevResourceType) on of_device(device) =>
        w.device(device).and_then(|_| put(out, resource(MULTIPROCESSORS)));
    cuDevSmResourceSplitByCount(
        out: *mut CUdevResource, groups: *mut c_uint, whole: *const CUdevResource, rest: *mut CUdevResource, flags: c_uint, least: c_uint
    ) => {
        let (total, size) = (given(whole)?.__bindgen_anon_1.sm.smCount, least.max(1).next_multiple_of(GRANULARITY));
        let count = if out.is_null() { total / size } else { (total / size).min(*given(groups)?) };
        if !out.is_null() {
            slice::from_raw_parts_mut(out, count as usize).fill(resource(size));
        }
        _ = put(rest, resource(total - count * size));
        put(groups, count)
    };
    cuDevResourceGenerateDesc(out: *mut CUdevResourceDesc, resources: *mut CUdevResource, count: c_uint) =>
        if count == 0 { invalid("there are no resources") } else { put(out, handle(w.new_id())) };
    cuGreenCtxCreate(out: *mut CUgreenCtx, resources: CUdevResourceDesc, device: CUdevice, flags: c_uint) on of_device(device) =>
        put(out, handle(w.retain_primary(w.device(device)?, false)));
    cuGreenCtxDestroy(green: CUgreenCtx) on of(green) =>
        w.device_of_primary(green.addr()).map_or(Err(CUDA_ERROR_INVALID_CONTEXT.into()), |device| w.release_primary(device));
    cuCtxFromGreenCtx(out: *mut CUcontext, green: CUgreenCtx) on of(green) =>
        w.context(green.addr()).and_then(|_| put(out, green.cast()));
}

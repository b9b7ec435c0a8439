//! The driver's calls that describe and launch kernels.

use std::ffi::{c_char, c_int, c_uint, c_void};

use cuda_sys::driver::*;

use super::{errors, of, put};
use crate::exec::Shape;
use crate::world::{Id, MULTIPROCESSORS, Result, World, fail, invalid};

fn attribute(
    world: &World,
    function: CUfunction,
    attribute: CUfunction_attribute,
) -> Result<c_int> {
    let facts = world.facts(function.addr())?;
    Ok(match attribute {
        CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK => facts.max_threads,
        CU_FUNC_ATTRIBUTE_PTX_VERSION | CU_FUNC_ATTRIBUTE_BINARY_VERSION => {
            facts.architecture as usize
        }
        CU_FUNC_ATTRIBUTE_NUM_REGS => facts.registers,
        CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES => facts.local_bytes,
        CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES => facts.static_shared,
        CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => facts.max_dynamic_shared,
        _ => return fail(CUDA_ERROR_NOT_SUPPORTED, "the simulator does not model this attribute"),
    } as c_int)
}

pub(super) fn set_attribute(
    world: &mut World,
    function: Id,
    attribute: CUfunction_attribute,
    value: c_int,
) -> Result {
    match attribute {
        CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => {
            world.allow_shared(function, value as usize)
        }
        CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT if (-1..=100).contains(&value) => {
            world.facts(function).map(drop)
        }
        _ => invalid("that attribute cannot have that value"),
    }
}

/// # Safety
///
/// As for `cuLaunchKernelEx`.
pub(super) unsafe fn launch(
    world: &mut World,
    config: &CUlaunchConfig,
    function: CUfunction,
    args: *mut *mut c_void,
    extra: *mut *mut c_void,
) -> Result {
    if !extra.is_null() {
        return fail(CUDA_ERROR_NOT_SUPPORTED, "the simulator takes arguments only one by one");
    }
    let mut shape = Shape {
        grid: [config.gridDimX, config.gridDimY, config.gridDimZ],
        block: [config.blockDimX, config.blockDimY, config.blockDimZ],
        dynamic_shared: config.sharedMemBytes as usize,
        ..Shape::default()
    };
    let stream = world.stream(config.hStream)?;
    // SAFETY: the caller's promise.
    unsafe {
        for attribute in (0..config.numAttrs as usize).map(|index| &*config.attrs.add(index)) {
            match attribute.id {
                CU_LAUNCH_ATTRIBUTE_COOPERATIVE => {
                    shape.workspace = (attribute.value.cooperative != 0).then_some(0)
                }
                CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION => {
                    shape.dependent = attribute.value.programmaticStreamSerializationAllowed != 0
                }
                CU_LAUNCH_ATTRIBUTE_PRIORITY | CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW => {}
                _ => {
                    return fail(
                        CUDA_ERROR_NOT_SUPPORTED,
                        "the simulator does not model this launch attribute",
                    );
                }
            }
        }
        world.launch(function.addr(), shape, stream, args)
    }
}

functions! { driver, CUresult, |w, what|
    cuFuncGetName(out: *mut *const c_char, f: CUfunction) on of(f) => put(out, errors::forever(&w.facts(f.addr())?.name));
    cuFuncGetParamInfo(f: CUfunction, index: usize, offset: *mut usize, size: *mut usize) on of(f) => {
        let slot = *w.params(w.function(f.addr())?)?.get(index).ok_or(CUDA_ERROR_INVALID_VALUE)?;
        _ = put(size, slot.size);
        put(offset, slot.offset)
    };
    cuFuncGetAttribute(out: *mut c_int, which: CUfunction_attribute, f: CUfunction) on of(f) =>
        put(out, attribute(w, f, which)?);
    cuFuncSetAttribute(f: CUfunction, which: CUfunction_attribute, value: c_int) on of(f) =>
        set_attribute(w, f.addr(), which, value);
    cuFuncSetCacheConfig(f: CUfunction, config: CUfunc_cache) on of(f) => w.facts(f.addr()).map(drop);
    cuOccupancyMaxActiveBlocksPerMultiprocessor(out: *mut c_int, f: CUfunction, threads: c_int, shared: usize) on of(f) => {
        let facts = w.facts(f.addr())?;
        put(out, (threads as usize <= facts.max_threads && shared <= facts.max_dynamic_shared).into())
    };
    cuOccupancyMaxPotentialBlockSize(
        blocks: *mut c_int, threads: *mut c_int, f: CUfunction, sizer: CUoccupancyB2DSize, shared: usize, most: c_int
    ) on of(f) => {
        let own = w.facts(f.addr())?.max_threads as c_int;
        put(blocks, MULTIPROCESSORS as c_int).and(put(threads, if most > 0 { own.min(most) } else { own }))
    };
    cuLaunchKernel(
        f: CUfunction, gridDimX: c_uint, gridDimY: c_uint, gridDimZ: c_uint,
        blockDimX: c_uint, blockDimY: c_uint, blockDimZ: c_uint,
        sharedMemBytes: c_uint, hStream: CUstream, args: *mut *mut c_void, extra: *mut *mut c_void
    ) on of(f) => {
        let config = CUlaunchConfig {
            gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes, hStream, ..Default::default()
        };
        launch(w, &config, f, args, extra)
    };
    cuLaunchKernelEx(config: *const CUlaunchConfig, f: CUfunction, args: *mut *mut c_void, extra: *mut *mut c_void) on of(f) =>
        launch(w, config.as_ref().ok_or(CUDA_ERROR_INVALID_VALUE)?, f, args, extra);
}

//! The driver's calls that load and launch kernels.

use std::ffi::{CStr, c_char, c_uint, c_void};

use cuda_sys::driver::*;

use super::{handle, of, put, put_text};
use crate::exec::Shape;
use crate::world::{Result, World, fail, invalid};

/// # Safety
///
/// `text` must be null or a C string.
unsafe fn bytes<'a>(text: *const c_char) -> Result<&'a [u8]> {
    if text.is_null() {
        return invalid("a string is null");
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { CStr::from_ptr(text) }.to_bytes())
}

/// Of the compiler's options, only the error log means anything here.
///
/// # Safety
///
/// As for `cuModuleLoadDataEx`.
unsafe fn load(
    world: &mut World,
    image: *const c_void,
    count: usize,
    options: *mut CUjit_option,
    values: *mut *mut c_void,
) -> Result<CUmodule> {
    // SAFETY: the caller's promise.
    unsafe {
        let value = |wanted: CUjit_option| {
            (0..count).find(|i| *options.add(*i) == wanted).map(|i| *values.add(i))
        };
        world.load_module(bytes(image.cast())?).map(handle).inspect_err(|failure| {
            if let (Some(log), Some(size)) =
                (value(CU_JIT_ERROR_LOG_BUFFER), value(CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES))
            {
                _ = put_text(
                    log.cast(),
                    size.addr() as u32 as usize,
                    failure.message.as_deref().unwrap_or(""),
                );
            }
        })
    }
}

functions! { driver, CUresult, |w, what|
    cuModuleLoad(out: *mut CUmodule, path: *const c_char) => {
        let image = std::fs::read(&*String::from_utf8_lossy(bytes(path)?)).or(Err(CUDA_ERROR_FILE_NOT_FOUND))?;
        put(out, handle(w.load_module(&image)?))
    };
    cuModuleLoadData(out: *mut CUmodule, image: *const c_void) => put(out, handle(w.load_module(bytes(image.cast())?)?));
    cuModuleLoadDataEx(out: *mut CUmodule, image: *const c_void, count: c_uint, options: *mut CUjit_option, values: *mut *mut c_void) =>
        put(out, load(w, image, count as usize, options, values)?);
    cuModuleUnload(module: CUmodule) on of(module) => w.unload_module(module.addr());
    cuModuleGetFunction(out: *mut CUfunction, module: CUmodule, name: *const c_char) on of(module) =>
        put(out, handle(w.module_function(module.addr(), &String::from_utf8_lossy(bytes(name)?))?));
    cuModuleGetGlobal(address: *mut CUdeviceptr, size: *mut usize, module: CUmodule, name: *const c_char) on of(module) => {
        let found = w.module_variable(module.addr(), &String::from_utf8_lossy(bytes(name)?))?;
        put(address, found.0).or(put(size, found.1))
    };
    cuFuncGetParamInfo(function: CUfunction, index: usize, offset: *mut usize, size: *mut usize) on of(function) => {
        let slot = *w.params(w.function(function.addr())?)?.get(index).ok_or(CUDA_ERROR_INVALID_VALUE)?;
        _ = put(size, slot.size);
        put(offset, slot.offset)
    };
    cuLaunchKernel(
        function: CUfunction, gx: c_uint, gy: c_uint, gz: c_uint, bx: c_uint, by: c_uint, bz: c_uint,
        shared: c_uint, s: CUstream, args: *mut *mut c_void, extra: *mut *mut c_void
    ) on of(function) => {
        if !extra.is_null() {
            return fail(CUDA_ERROR_NOT_SUPPORTED, "the simulator takes arguments only one by one");
        }
        let shape = Shape { grid: [gx, gy, gz], block: [bx, by, bz], dynamic_shared: shared as usize };
        w.stream(s).and_then(|s| w.launch(w.function(function.addr())?, shape, s, args))
    };
}

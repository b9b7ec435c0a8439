//! The driver's calls that load and link modules.

use std::ffi::{CStr, c_char, c_uint, c_void};

use cuda_sys::driver::*;

use super::{handle, of, put, put_text};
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
    cuModuleGetFunctionCount(out: *mut c_uint, module: CUmodule) on of(module) =>
        put(out, w.kernel_names(module.addr())?.len() as c_uint);
    cuModuleEnumerateFunctions(out: *mut CUfunction, count: c_uint, module: CUmodule) on of(module) => {
        let mut names = w.kernel_names(module.addr())?.into_iter().take(count as usize).enumerate();
        names.try_for_each(|(index, name)| put(out.wrapping_add(index), handle(w.module_function(module.addr(), &name)?)))
    };

    // A linker is the text of its inputs so far.
    cuLinkCreate(count: c_uint, options: *mut CUjit_option, values: *mut *mut c_void, out: *mut CUlinkState) =>
        w.current().and_then(|_| put(out, Box::into_raw(Box::new(vec![0_u8])).cast()));
    cuLinkAddData(
        linker: CUlinkState, kind: CUjitInputType, data: *mut c_void, len: usize, name: *const c_char,
        count: c_uint, options: *mut CUjit_option, values: *mut *mut c_void
    ) => {
        if kind != CU_JIT_INPUT_PTX {
            return fail(CUDA_ERROR_NOT_SUPPORTED, "the simulator links PTX, and not machine code");
        }
        let text = &mut *linker.cast::<Vec<u8>>();
        text.pop();
        text.extend([bytes(data.cast())?, b"\n\0"].concat());
        Ok(())
    };
    cuLinkComplete(linker: CUlinkState, out: *mut *mut c_void, len: *mut usize) => {
        let text = &mut *linker.cast::<Vec<u8>>();
        _ = put(len, text.len());
        put(out, text.as_mut_ptr().cast())
    };
    cuLinkDestroy(linker: CUlinkState) => {
        drop(Box::from_raw(linker.cast::<Vec<u8>>()));
        Ok(())
    };
}

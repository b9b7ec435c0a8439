//! Asks the installed driver which CUDA it runs.
#![allow(unsafe_code)]

use std::ffi::c_int;

use crate::Version;

/// Returns `None` if there is no driver. It does not start the GPU.
pub(crate) fn version() -> Option<Version> {
    let (name, mut raw) = (if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" }, 0);
    // SAFETY: the driver may be loaded at any time, and is never unloaded. The type is that in cuda.h.
    let status = unsafe {
        let library = Box::leak(Box::new(libloading::Library::new(name).ok()?));
        library.get::<unsafe extern "C" fn(*mut c_int) -> c_int>("cuDriverGetVersion").ok()?(
            &mut raw,
        )
    };
    (status == 0).then_some(Version::from_raw(raw as u32))
}

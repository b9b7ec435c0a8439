//! Asks the driver what there is, without the bindings, which may not build.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};

use cuda_sys_toolkit::Version;
use libloading::Library;

const LIBRARY: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
const NO_DEVICE: c_int = 100;
const CAPABILITY_MAJOR: c_int = 75;
const CAPABILITY_MINOR: c_int = 76;

pub(crate) struct Driver {
    pub(crate) version: Version,
    /// Never empty.
    pub(crate) devices: Vec<Device>,
}

pub(crate) struct Device {
    pub(crate) name: String,
    /// 90 for `sm_90`.
    pub(crate) architecture: c_int,
}

/// Calls a driver function, whose C types follow the arguments.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr => $ty:ty),*)) => {{
        let name = stringify!($name);
        let function = $library.get::<unsafe extern "C" fn($($ty),*) -> c_int>(name);
        match function.map_err(|_| format!("the NVIDIA driver has no {name}"))?($($argument),*) {
            0 => {}
            NO_DEVICE => return Err("the NVIDIA driver finds no GPU".into()),
            code => return Err(format!("the NVIDIA driver's {name} failed with code {code}")),
        }
    }};
}

/// The driver and its GPUs, or why there is no GPU to use.
pub(crate) fn probe() -> Result<Driver, String> {
    // SAFETY: the driver may be loaded at any time.
    let library = unsafe { Library::new(LIBRARY) }
        .map_err(|_| format!("there is no NVIDIA driver ({LIBRARY})"))?;
    // It starts threads, so it must never be unloaded.
    let library = Box::leak(Box::new(library));
    let (mut version, mut count) = (0, 0);
    // SAFETY: the types are those in cuda.h, and the outputs are valid.
    unsafe {
        call!(library, cuInit(0 => u32));
        call!(library, cuDriverGetVersion(&mut version => *mut c_int));
        call!(library, cuDeviceGetCount(&mut count => *mut c_int));
    }
    if count == 0 {
        return Err("the NVIDIA driver finds no GPU".into());
    }
    let devices = (0..count).map(|index| describe(library, index)).collect::<Result<_, _>>()?;
    Ok(Driver { version: Version::from_raw(version as u32), devices })
}

fn describe(library: &Library, device: c_int) -> Result<Device, String> {
    let (mut name, mut major, mut minor) = ([0_u8; 256], 0, 0);
    // SAFETY: the types are those in cuda.h, and the outputs are valid and as long as stated.
    unsafe {
        call!(library, cuDeviceGetName(name.as_mut_ptr().cast() => *mut c_char, 255 => c_int, device => c_int));
        for (value, attribute) in [(&mut major, CAPABILITY_MAJOR), (&mut minor, CAPABILITY_MINOR)] {
            call!(library, cuDeviceGetAttribute(value => *mut c_int, attribute => c_int, device => c_int));
        }
    }
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into();
    Ok(Device { name, architecture: major * 10 + minor })
}

/// Whether the tests will find one of the toolkit's optional libraries.
pub(crate) fn has_library(name: &str) -> bool {
    // SAFETY: NVIDIA's libraries may be loaded at any time, and this one is never unloaded.
    let load = |folder| unsafe { Library::new(format!("{folder}{name}")) }.map(std::mem::forget);
    load("").or_else(|_| load("/usr/local/cuda/lib64/")).is_ok()
}

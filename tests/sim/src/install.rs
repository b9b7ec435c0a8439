//! Puts the simulator in the driver's and the runtime's place.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_uint, c_void};
use std::io::Write;
use std::sync::OnceLock;

use cuda_sys::driver::{self, CUDA_ERROR_NO_DEVICE, CUDA_SUCCESS, CUresult};

use crate::{api, world};

/// The symbols left out, once installed.
static INSTALLED: OnceLock<Vec<String>> = OnceLock::new();

/// Sends every CUDA call of this process to the simulator. Calling it again does nothing.
///
/// # Panics
///
/// If a CUDA call has already gone to the real driver or runtime, or has failed to find them.
pub fn install() {
    install_once(&[]);
}

/// As [`install`], for a driver that lacks some functions, as an old one does.
///
/// The function table belongs to the whole process, so a test that calls this needs a process
/// of its own.
///
/// # Panics
///
/// As for [`install`]; if a name is not a CUDA function; or if it is installed otherwise already.
pub fn install_without(functions: &[&str]) {
    assert!(install_once(functions) == functions, "the simulator has been installed already");
}

fn install_once(missing: &[&str]) -> &'static [String] {
    INSTALLED.get_or_init(|| {
        if let Err(why) = api::install(missing) {
            panic!("cannot install the simulator: {why}");
        }
        // SAFETY: the handler is a plain function.
        unsafe { atexit(fail_if_anything_was_found) };
        missing.iter().map(|name| (*name).into()).collect()
    })
}

/// Whether CUDA calls go to the simulator.
pub fn is_installed() -> bool {
    INSTALLED.get().is_some()
}

/// [Installs](install) the simulator unless there is a GPU to use, and then says why there is none.
///
/// # Panics
///
/// As for [`install`].
pub fn install_if_no_gpu() -> Option<&'static str> {
    static WHY: OnceLock<Option<String>> = OnceLock::new();
    let why = WHY.get_or_init(|| {
        if is_installed() { Some("the simulator was asked for".into()) } else { why_no_gpu() }
    });
    why.as_deref().inspect(|_| install())
}

/// Asks the real driver without filling the table, which can be done only once.
fn why_no_gpu() -> Option<String> {
    let real = driver::TABLE.default_resolver();
    let Some(init) = real.ok().map(|resolve| resolve(c"cuInit")).filter(|init| !init.is_null())
    else {
        return Some("there is no NVIDIA driver".into());
    };
    // SAFETY: that is the signature of `cuInit`, which takes no pointers.
    match unsafe {
        std::mem::transmute::<*const c_void, unsafe extern "C" fn(c_uint) -> CUresult>(init)(0)
    } {
        CUDA_SUCCESS => None,
        CUDA_ERROR_NO_DEVICE => Some("the NVIDIA driver finds no GPU".into()),
        code => Some(format!(
            "the NVIDIA driver fails to start with {} ({})",
            code.name().unwrap_or("a code"),
            code.0
        )),
    }
}

unsafe extern "C" {
    fn atexit(handler: extern "C" fn()) -> c_int;
    safe fn _exit(status: c_int) -> !;
}

extern "C" fn fail_if_anything_was_found() {
    let findings = world::finish_all();
    for finding in &findings {
        _ = writeln!(std::io::stderr(), "cuda-sim: {finding}");
    }
    if !findings.is_empty() {
        _exit(1);
    }
}

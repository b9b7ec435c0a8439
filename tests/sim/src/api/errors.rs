//! The names and texts of codes, and the one other call that returns no status.

use std::collections::BTreeSet;
use std::ffi::{CString, c_char, c_int, c_void};
use std::sync::Mutex;

use cuda_sys::driver::{CUDA_ERROR_INVALID_VALUE, CUDA_SUCCESS, CUresult};
use cuda_sys::runtime::{cudaChannelFormatDesc, cudaChannelFormatKind, cudaError};

use super::{Entry, put};
use crate::lock;
use crate::world::{Failure, Thread};

/// Makes the failure's message this thread's text for its code, so that it reaches the user's error.
pub(super) fn explain(failure: Failure) -> CUresult {
    let code = failure.code;
    Thread::with(|thread| thread.explained = Some(failure));
    code
}

/// CUDA's strings last for ever, so ours must too.
pub(super) fn forever(text: &str) -> *const c_char {
    static TEXTS: Mutex<BTreeSet<CString>> = Mutex::new(BTreeSet::new());
    let text = CString::new(text.replace('\0', " ")).unwrap_or_default();
    let mut texts = lock(&TEXTS);
    texts.insert(text.clone());
    texts.get(&text).map_or(std::ptr::null(), |kept| kept.as_ptr())
}

fn text(code: CUresult) -> Option<String> {
    let name = code.name().or(cudaError(code.0).name())?;
    let explained =
        Thread::with(|thread| thread.explained.clone().filter(|failure| failure.code == code));
    let from_name = || name.trim_start_matches("CUDA_ERROR_").replace('_', " ").to_lowercase();
    Some(explained.and_then(|failure| failure.message).unwrap_or_else(from_name))
}

unsafe fn answer(output: *mut *const c_char, text: Option<&str>) -> CUresult {
    // SAFETY: the callers' callers give a valid output, or null.
    let written = unsafe { put(output, text.map_or(std::ptr::null(), forever)) };
    if written.is_ok() && text.is_some() { CUDA_SUCCESS } else { CUDA_ERROR_INVALID_VALUE }
}

pub(super) fn driver() -> [Entry; 2] {
    unsafe extern "C" fn name(code: CUresult, output: *mut *const c_char) -> CUresult {
        // SAFETY: the caller's promise.
        unsafe { answer(output, code.name()) }
    }
    unsafe extern "C" fn string(code: CUresult, output: *mut *const c_char) -> CUresult {
        // SAFETY: the caller's promise.
        unsafe { answer(output, code.name().and(text(code)).as_deref()) }
    }
    [("cuGetErrorName", name as *const c_void), ("cuGetErrorString", string as *const c_void)]
}

pub(super) fn runtime() -> [Entry; 3] {
    const UNKNOWN: &str = "an unknown code";
    extern "C" fn name(code: cudaError) -> *const c_char {
        forever(code.name().unwrap_or(UNKNOWN))
    }
    extern "C" fn string(code: cudaError) -> *const c_char {
        forever(text(CUresult(code.0)).as_deref().unwrap_or(UNKNOWN))
    }
    extern "C" fn channel(
        x: c_int,
        y: c_int,
        z: c_int,
        w: c_int,
        f: cudaChannelFormatKind,
    ) -> cudaChannelFormatDesc {
        cudaChannelFormatDesc { x, y, z, w, f }
    }
    [
        ("cudaGetErrorName", name as *const c_void),
        ("cudaGetErrorString", string as *const c_void),
        ("cudaCreateChannelDesc", channel as *const c_void),
    ]
}

//! The default resolver: opens a shared library and looks each name up.

use std::error::Error as _;
use std::ffi::{CStr, c_void};
use std::ptr;

use libloading::Library;

/// The address of each of `names` in the first of `files` that opens, or why each did not.
pub(crate) fn open(
    files: &[impl AsRef<str>],
    names: &[&CStr],
) -> Result<Vec<*const c_void>, Vec<String>> {
    let mut tried = Vec::new();
    for file in files.iter().map(AsRef::as_ref) {
        // SAFETY: NVIDIA's libraries may be loaded at any time, from any thread.
        match unsafe { Library::new(file) } {
            Ok(library) => {
                // The driver starts threads and exit handlers, so it must never be unloaded.
                let library = Box::leak(Box::new(library));
                return Ok(names.iter().map(|name| address(library, name)).collect());
            }
            Err(error) => {
                let why = error.source().map_or_else(|| error.to_string(), ToString::to_string);
                tried.push(if why.starts_with(file) { why } else { format!("{file}: {why}") });
            }
        }
    }
    Err(tried)
}

fn address(library: &Library, name: &CStr) -> *const c_void {
    // SAFETY: the symbol is read as a bare address, which is right for any symbol.
    unsafe { library.get::<*const c_void>(name) }.map_or(ptr::null(), |symbol| *symbol)
}

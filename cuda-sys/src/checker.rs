//! Tells the layers above whether a tool is checking each CUDA call.
//!
//! A cache of freed memory would hide a use after free from such a tool, and polling for a result
//! would change when its work runs. So cuda-safe takes neither shortcut while one is watching.

use std::env;
use std::sync::OnceLock;

static TOOL: OnceLock<fn() -> bool> = OnceLock::new();

/// Registers a tool in this process. `is_watching` says whether it checks the current context.
///
/// Returns false, and does nothing, if another is registered already.
pub fn register(is_watching: fn() -> bool) -> bool {
    TOOL.set(is_watching).is_ok()
}

/// Whether a registered tool, or compute-sanitizer, checks the current context.
pub fn is_watching() -> bool {
    let is_sanitizers =
        |name: &std::ffi::OsStr| name.as_encoded_bytes().starts_with(b"NV_SANITIZER_");
    TOOL.get().is_some_and(|tool| tool()) || env::vars_os().any(|(name, _)| is_sanitizers(&name))
}

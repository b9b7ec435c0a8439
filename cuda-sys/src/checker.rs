//! Connects the layers above to a tool that checks each CUDA call, so that neither knows the other.
//!
//! A cache of freed memory would hide a use after free from such a tool, and polling for a result
//! would change when its work runs. So cuda-safe takes neither shortcut while one is watching.
//!
//! A kernel's pointer arguments reach the driver as bare addresses. So cuda-safe also tells the tool
//! which bytes each launch was given.

use std::env;
use std::ops::Range;
use std::sync::OnceLock;

static TOOL: OnceLock<Tool> = OnceLock::new();

/// A checker in this process.
#[derive(Clone, Copy, Debug)]
pub struct Tool {
    /// Says whether it checks the current context.
    pub is_watching: fn() -> bool,
    /// Takes the views of the next kernel that this thread launches, or adds to a graph.
    pub expect_launch: fn(Vec<View>),
}

/// Some bytes that a launch may use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct View {
    /// Their device addresses.
    pub bytes: Range<u64>,
    /// Whether the kernel may write them.
    pub writable: bool,
    /// The index of the argument that stands for them, unless the launch only names them.
    pub argument: Option<usize>,
}

/// Registers a tool. Returns false, and does nothing, if another is registered already.
pub fn register(tool: Tool) -> bool {
    TOOL.set(tool).is_ok()
}

/// Returns the registered tool. This is one load from memory.
#[inline]
pub fn registered() -> Option<&'static Tool> {
    TOOL.get()
}

/// Returns whether a registered tool, or compute-sanitizer, checks the current context.
pub fn is_watching() -> bool {
    let is_sanitizers =
        |name: &std::ffi::OsStr| name.as_encoded_bytes().starts_with(b"NV_SANITIZER_");
    TOOL.get().is_some_and(|tool| (tool.is_watching)())
        || env::vars_os().any(|(name, _)| is_sanitizers(&name))
}

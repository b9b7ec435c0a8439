//! Describes linked kernels to a resolver that stands in for the runtime.
//!
//! The real runtime learns of them from code that nvcc adds to each object. Anything else sees
//! only a host address in `cudaLaunchKernel`, and so `cuda-kernels-build` gives each file a [`Unit`].

use std::ffi::c_void;
use std::sync::{Once, OnceLock};

static LISTENER: OnceLock<fn(&'static Unit)> = OnceLock::new();

/// A function that returns the host address of a kernel or a variable, and its name in the PTX.
type Item = (extern "C" fn() -> *const c_void, &'static str);

/// The kernels and variables of one `.cu` file.
#[derive(Debug)]
pub struct Unit {
    ptx: &'static str,
    items: &'static [Item],
    announced: Once,
}

impl Unit {
    /// For generated code.
    #[doc(hidden)]
    pub const fn new(ptx: &'static str, items: &'static [Item]) -> Self {
        Self { ptx, items, announced: Once::new() }
    }

    /// For generated code, which calls it before it hands out a host address.
    #[doc(hidden)]
    #[inline]
    pub fn announce(&'static self) {
        if let Some(listener) = LISTENER.get() {
            self.announced.call_once(|| listener(self));
        }
    }

    /// The file as PTX, for the oldest architecture that it was built for.
    pub fn ptx(&self) -> &'static str {
        self.ptx
    }

    /// Each kernel's and variable's host address, and its name in the PTX.
    pub fn items(&self) -> impl Iterator<Item = (*const c_void, &'static str)> {
        self.items.iter().map(|(address, name)| (address(), *name))
    }
}

/// Has `listener` called with each unit, once, when one of its kernels is next used.
///
/// There can be one listener. Returns whether this is it.
pub fn listen(listener: fn(&'static Unit)) -> bool {
    LISTENER.set(listener).is_ok()
}

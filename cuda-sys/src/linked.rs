//! Describes linked kernels to a resolver that stands in for the runtime.
//!
//! The real runtime learns of them from code that nvcc adds to each object. Anything else sees
//! only a host address in `cudaLaunchKernel`, and so `cuda-kernels-build` gives each file a [`Unit`].

use std::ffi::c_void;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

struct Registry {
    units: Vec<&'static Unit>,
    listener: Option<fn(&'static Unit)>,
}

fn registry() -> MutexGuard<'static, Registry> {
    static REGISTRY: Mutex<Registry> = Mutex::new(Registry { units: Vec::new(), listener: None });
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One file's PTX for one architecture.
#[derive(Debug)]
pub struct Ptx {
    /// The compute capability that it was compiled for, such as 90.
    pub architecture: u32,
    /// The text, compressed with DEFLATE.
    pub deflated: &'static [u8],
}

/// The kernels and variables of one `.cu` file.
#[derive(Debug)]
pub struct Unit {
    ptx: &'static [Ptx],
    /// The name in the PTX of each kernel and variable, with a kernel's parameters' names.
    names: &'static [(&'static str, &'static str)],
    /// The host address for each name. They are filled in before `main`, as the file registers.
    addresses: &'static [AtomicPtr<c_void>],
}

impl Unit {
    /// For generated code.
    #[doc(hidden)]
    pub const fn new(
        ptx: &'static [Ptx],
        names: &'static [(&'static str, &'static str)],
        addresses: &'static [AtomicPtr<c_void>],
    ) -> Self {
        Self { ptx, names, addresses }
    }

    /// Adds the unit to the program's list. Generated code calls this once, before `main`.
    #[doc(hidden)]
    pub fn enrol(&'static self) {
        let mut registry = registry();
        registry.units.push(self);
        let listener = registry.listener;
        drop(registry);
        listener.inspect(|listener| listener(self));
    }

    /// Returns the host address of one of the [`items`](Self::items), for generated code.
    #[doc(hidden)]
    #[inline]
    pub fn address(&self, index: usize) -> *const c_void {
        self.addresses[index].load(Ordering::Relaxed)
    }

    /// Returns the file's PTX for each architecture. The first is the oldest that has the most kernels.
    pub fn ptx(&self) -> &'static [Ptx] {
        self.ptx
    }

    /// Returns each kernel's and variable's host address, and its name in the PTX.
    pub fn items(&self) -> impl Iterator<Item = (*const c_void, &'static str)> {
        self.names.iter().enumerate().map(|(index, name)| (self.address(index), name.0))
    }

    /// Returns the names of a kernel's parameters. One that has no name is empty.
    pub fn parameters(&self, kernel: &str) -> impl Iterator<Item = &'static str> {
        let found = self.names.binary_search_by_key(&kernel, |(name, _)| name);
        found.map_or("", |index| self.names[index].1).split(',')
    }
}

/// Returns every unit in the program.
pub fn units() -> Vec<&'static Unit> {
    registry().units.clone()
}

/// Has `listener` called once with each unit: now for those in the program, and later for any
/// that are loaded later.
///
/// There can be one listener. Returns whether this is it.
pub fn listen(listener: fn(&'static Unit)) -> bool {
    let mut registry = registry();
    if registry.listener.is_some() {
        return false;
    }
    registry.listener = Some(listener);
    let units = registry.units.clone();
    drop(registry);
    units.into_iter().for_each(listener);
    true
}

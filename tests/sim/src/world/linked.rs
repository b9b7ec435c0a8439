//! The files that are linked into the program, and which of their code a device runs.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};

use cuda_sys::driver::{
    CUDA_ERROR_INVALID_PTX, CUDA_ERROR_NO_BINARY_FOR_GPU, CUDA_ERROR_NOT_SUPPORTED,
};
use cuda_sys::linked::Unit;

use super::{Result, fail};
use crate::lock;
use crate::ptx::{self, Program};

/// The linked kernels and variables, by host address, with their device names.
static LINKED: Mutex<BTreeMap<usize, (&'static Linked, &'static str)>> =
    Mutex::new(BTreeMap::new());

pub(super) struct Linked {
    pub(super) unit: &'static Unit,
    /// One for each of the unit's architectures.
    programs: Vec<OnceLock<std::result::Result<Arc<Program>, String>>>,
}

pub(crate) fn learn_linked(unit: &'static Unit) {
    let programs = unit.ptx().iter().map(|_| OnceLock::new()).collect();
    let linked: &'static Linked = Box::leak(Box::new(Linked { unit, programs }));
    lock(&LINKED).extend(unit.items().map(|(address, name)| (address.addr(), (linked, name))));
}

impl Linked {
    /// Returns the file and the device name of a kernel or a variable.
    pub(super) fn at(host_address: usize) -> Result<(&'static Self, &'static str)> {
        let why =
            "the simulator knows only the linked kernels that cuda-kernels-build has compiled";
        lock(&LINKED)
            .get(&host_address)
            .copied()
            .map_or_else(|| fail(CUDA_ERROR_NOT_SUPPORTED, why), Ok)
    }

    /// Returns the code that a GPU of this architecture would run, or else the fullest.
    pub(super) fn program(&self, architecture: Option<u32>) -> Result<Arc<Program>> {
        let mut all = self.unit.ptx().iter().zip(&self.programs);
        let chosen = match architecture {
            Some(own) => all
                .filter(|(ptx, _)| ptx.architecture <= own)
                .max_by_key(|(ptx, _)| ptx.architecture),
            None => all.next(),
        };
        let (ptx, program) = chosen.ok_or(CUDA_ERROR_NO_BINARY_FOR_GPU)?;
        let compile = || {
            let text = miniz_oxide::inflate::decompress_to_vec(ptx.deflated)
                .map_err(|error| error.to_string())?;
            ptx::compile(&String::from_utf8_lossy(&text))
                .map(Arc::new)
                .map_err(|error| error.to_string())
        };
        program.get_or_init(compile).clone().or_else(|why| fail(CUDA_ERROR_INVALID_PTX, why))
    }
}

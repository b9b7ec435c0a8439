//! The kernel behind batched copies. It is PTX, so that building this crate needs no nvcc.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::Mutex;

use cuda_sys::driver::{CUcontext, CUdeviceptr, CUfunction, CUmodule};

use crate::check::driver;
use crate::drop_hook::report;
use crate::graph::Activity;
use crate::ownership::Handle;
use crate::{Result, Stream, lock};

const PTX: &str = concat!(include_str!("mover.ptx"), "\0");
const THREADS: u32 = 128;

/// The destination, the source and the number of bytes.
pub(super) type Entry = [u64; 3];

/// Raw, because a `Module` would hold the context that holds it. Every call needs that current.
#[derive(Default)]
pub(crate) struct Mover(Mutex<Option<Loaded>>);

#[derive(Clone, Copy)]
struct Loaded {
    module: Handle<CUmodule>,
    function: Handle<CUfunction>,
}

impl Mover {
    pub(crate) fn function(&self) -> Result<CUfunction> {
        let mut loaded = lock(&self.0);
        if let Some(loaded) = *loaded {
            return Ok(loaded.function.0);
        }
        let (mut module, mut function) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the texts are terminated, the outputs valid, and the module not yet shared.
        unsafe {
            driver!(cuModuleLoadData(&mut module, PTX.as_ptr().cast()))?;
            driver!(cuModuleGetFunction(&mut function, module, c"move_pieces".as_ptr()))
                .inspect_err(|_| report(driver!(cuModuleUnload(module))))?;
        }
        *loaded = Some(Loaded { module: Handle(module), function: Handle(function) });
        Ok(function)
    }

    /// # Safety
    ///
    /// `function` must be this context's. `table` must hold `entries` entries, and the caller
    /// must order the stream after whatever they, and it, would race.
    pub(super) unsafe fn launch(
        function: CUfunction,
        stream: &Stream,
        mut table: CUdeviceptr,
        entries: u32,
    ) -> Result<()> {
        let (mut values, on) = ([(&raw mut table).cast()], stream.as_raw());
        let (values, extra) = (values.as_mut_ptr(), ptr::null_mut());
        // SAFETY: the caller's promise.
        unsafe {
            driver!(cuLaunchKernel(function, entries, 1, 1, THREADS, 1, 1, 0, on, values, extra))
        }
    }

    /// For the context's destructor.
    pub(crate) fn unload(&self, ctx: CUcontext) -> Result<()> {
        let Some(loaded) = lock(&self.0).take() else { return Ok(()) };
        let _waiting = Activity::wait_for(ctx)?;
        // SAFETY: nothing can launch the kernel any more, and the wait outlasts those queued.
        unsafe {
            driver!(cuCtxSynchronize())?;
            driver!(cuModuleUnload(loaded.module.0))
        }
    }
}

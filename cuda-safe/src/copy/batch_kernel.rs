//! The kernel behind batched copies. It is PTX, so that building this crate needs no nvcc.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::Arc;

use cuda_sys::driver::{CUdeviceptr, CUfunction, CUmodule, CUstream};

use crate::context::{Context, RawContext};
use crate::error::{Result, report};
use crate::memory::Memory;
use crate::raw::{Handle, Mutex, driver, lock, rank};
use crate::stream::outside_capture;

const PTX: &str = concat!(include_str!("batch_kernel.ptx"), "\0");
const THREADS: u32 = 128;

/// The destination, the source and the number of bytes.
pub(super) type Entry = [u64; 3];

/// Raw, because a `Module` would hold the context that holds it. Every call needs that current.
#[derive(Default)]
pub(crate) struct BatchCopyKernel(Mutex<rank::ContextResource, Option<Loaded>>);

struct Loaded {
    ctx: Arc<RawContext>,
    module: Handle<CUmodule>,
    function: Handle<CUfunction>,
}

impl BatchCopyKernel {
    /// Returns the kernel of `ctx`, and loads it first if need be.
    pub(crate) fn function(ctx: &Context) -> Result<CUfunction> {
        let mut loaded = lock(&ctx.slot::<Self>().0);
        if let Some(loaded) = &*loaded {
            return Ok(loaded.function.0);
        }
        let (mut module, mut function) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the texts are terminated, the outputs valid, and the module not yet shared.
        unsafe {
            driver!(cuModuleLoadData(&mut module, PTX.as_ptr().cast()))?;
            driver!(cuModuleGetFunction(&mut function, module, c"move_pieces".as_ptr()))
                .inspect_err(|_| report(driver!(cuModuleUnload(module))))?;
        }
        *loaded = Some(Loaded {
            ctx: Arc::clone(ctx.raw()),
            module: Handle(module),
            function: Handle(function),
        });
        Ok(function)
    }

    /// Runs the kernel once with nothing to copy, and then a small copy, and waits for both.
    ///
    /// With some modules loaded, a context's first kernel or small device copy waits for the whole
    /// device, and so never ends behind a flag. The tests in `flags::abandoned` showed that on R580.
    pub(crate) fn run_once(ctx: &Context) -> Result<()> {
        outside_capture(|| {
            let (function, stream) = (Self::function(ctx)?, ctx.new_stream()?);
            let table = stream.zeros::<Entry>(1)?;
            // SAFETY: the table has one entry, of no bytes.
            let launch = |raw| unsafe { Self::launch(function, raw, table.as_raw(), 1) };
            stream.submit([table.view().region.access(false)], &[], launch)?;
            stream.upload(&table).and_then(|_| stream.synchronize())
        })
    }

    /// # Safety
    ///
    /// `function` must be this context's. `table` must hold `entries` entries, and the caller
    /// must order the stream after whatever they, and it, would race.
    pub(super) unsafe fn launch(
        function: CUfunction,
        stream: CUstream,
        mut table: CUdeviceptr,
        entries: u32,
    ) -> Result<()> {
        let mut values = [(&raw mut table).cast()];
        let (values, extra) = (values.as_mut_ptr(), ptr::null_mut());
        // SAFETY: the caller's promise.
        unsafe {
            driver!(cuLaunchKernel(
                function, entries, 1, 1, THREADS, 1, 1, 0, stream, values, extra
            ))
        }
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // SAFETY: nothing can launch the kernel any more, and the wait outlasts those queued.
        report(
            self.ctx
                .wait_for_gpu()
                .and_then(|()| unsafe { driver!(cuModuleUnload(self.module.0)) }),
        );
    }
}

//! Kernels and variables that are linked into the program, and reached through the runtime API.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr;
use std::sync::OnceLock;

use bytemuck::Pod;
use cuda_sys::driver::CUstream;
use cuda_sys::linked::Unit;
use cuda_sys::runtime::{
    cudaGetFuncBySymbol, cudaGetLastError, cudaGetSymbolAddress, cudaLaunchKernel, dim3,
};

use super::args::{RawArg, lower};
use super::config::Shape;
use super::submit::Target;
use super::{Function, Launch, LaunchWith, Variable};
use crate::check;
use crate::context::Context;
use crate::copy::BatchCopyKernel;
use crate::error::Result;
use crate::raw::{Mutex, checked_lock, lock, rank};
use crate::stream::{Stream, outside_capture};
use crate::track::Globals;

/// Every file in the program.
static FILES: Mutex<rank::List, Vec<&'static LinkedFile>> = Mutex::new(Vec::new());

/// One compiled `.cu` file. Generated code calls its methods with the addresses of its own items.
#[derive(Debug)]
pub struct LinkedFile {
    unit: Unit,
    contents: &'static str,
    globals: OnceLock<Globals>,
}

struct Linked {
    file: &'static LinkedFile,
    name: &'static str,
    address: *const c_void,
}

/// A failure is reported here, so other code on this thread must not find it again.
#[inline]
fn forgetting(outcome: Result<()>) -> Result<()> {
    // SAFETY: it takes no arguments.
    outcome.inspect_err(|_| _ = unsafe { cudaGetLastError() })
}

impl LinkedFile {
    /// Wraps the file's description, and says in words what code it was built with.
    pub const fn new(unit: Unit, contents: &'static str) -> Self {
        Self { unit, contents, globals: OnceLock::new() }
    }

    /// Adds it to the list of the program's files. It is called once, before `main`.
    pub fn enrol(&'static self) {
        _ = checked_lock(&FILES).map(|mut files| files.push(self));
    }

    /// Loads every linked kernel into `ctx`, which each one's first launch would otherwise do.
    fn load_all(ctx: &Context) -> Result<()> {
        let files = lock(&FILES).clone();
        for file in files {
            file.announce();
            for (address, _) in file.unit.items() {
                // A variable, or a kernel with no code for this GPU, is refused and needs nothing.
                // SAFETY: the runtime knows the address, and the result is not used.
                match unsafe { Self::function(ctx, address) } {
                    Err(error) if error.is_fatal() => return Err(error),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// Must come before the use of any of its addresses.
    #[inline]
    pub fn announce(&'static self) {
        self.unit.announce();
    }

    fn key(&self) -> usize {
        ptr::from_ref(self).addr()
    }

    /// The body of every launcher.
    ///
    /// # Safety
    ///
    /// As for [`Kernel::launch`](crate::Kernel::launch). `address` must be one of this file's
    /// kernels, and `args` must hold one value of the right type for each of its parameters.
    #[inline]
    #[track_caller]
    pub unsafe fn launch<const N: usize>(
        &'static self,
        stream: &Stream,
        launch: &LaunchWith<'_>,
        name: &'static str,
        address: *const c_void,
        args: [RawArg<'_>; N],
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { launch.submit(stream, &Linked { file: self, name, address }, args, None) }
    }

    /// # Safety
    ///
    /// `address` must be a kernel's.
    #[track_caller]
    pub unsafe fn function(ctx: &Context, address: *const c_void) -> Result<Function> {
        let mut raw = ptr::null_mut();
        // SAFETY: the caller's promise, and the output is valid.
        ctx.scope(|| forgetting(unsafe { check!(cudaGetFuncBySymbol(&mut raw, address)) }))?;
        Ok(Function::new(ctx, raw, None))
    }

    /// # Safety
    ///
    /// `address` must be that of one of this file's variables, which holds `len` elements of `T`.
    #[track_caller]
    pub unsafe fn variable<T: Pod>(
        &'static self,
        ctx: &Context,
        address: *const c_void,
        len: usize,
    ) -> Result<Variable<T>> {
        self.announce();
        let mut on_device = ptr::null_mut();
        // SAFETY: the caller's promise, and the output is valid.
        ctx.scope(|| forgetting(unsafe { check!(cudaGetSymbolAddress(&mut on_device, address)) }))?;
        Ok(Variable::new(ctx, on_device.addr() as u64, len, self.key()))
    }

    /// As [`variable`](Self::variable), for a managed one. Taking its address on the host would
    /// start the real runtime, so a kernel is asked for it.
    ///
    /// # Safety
    ///
    /// `finder` must be one of this file's kernels, which only stores the variable's address.
    #[track_caller]
    pub unsafe fn managed_variable<T: Pod>(
        &'static self,
        ctx: &Context,
        finder: *const c_void,
        len: usize,
    ) -> Result<Variable<T>> {
        self.announce();
        let stream = ctx.new_stream()?;
        let (mut found, one) = (stream.zeros::<u64>(1)?, Launch::new(1, 1).into());
        let out = &mut found;
        // SAFETY: the caller's promise.
        outside_capture(|| unsafe {
            self.launch(&stream, &one, "", finder, [lower::<*mut u64>(&out).erase()])
        })?;
        Ok(Variable::new(ctx, stream.download(&found)?[0], len, self.key()))
    }
}

impl Context {
    /// Loads every kernel that could otherwise be loaded behind a wait, and wait for the whole device.
    #[track_caller]
    pub(crate) fn load_kernels(&self) -> Result<()> {
        #[derive(Default)]
        struct AllLoaded(OnceLock<()>);
        let AllLoaded(loaded) = self.slot();
        if loaded.get().is_none() {
            self.scope(|| {
                BatchCopyKernel::function(self).and_then(|_| LinkedFile::load_all(self))
            })?;
            _ = loaded.set(());
        }
        Ok(())
    }
}

impl Target for Linked {
    fn name(&self) -> &str {
        self.name
    }

    #[inline]
    fn globals(&self) -> (Globals, usize) {
        (*self.file.globals.get_or_init(|| Globals::of_ptx(self.file.unit.ptx())), self.file.key())
    }

    fn contents(&self) -> Option<&str> {
        Some(self.file.contents)
    }

    fn function(&self, stream: &Stream) -> Result<Function> {
        // SAFETY: `launch` was promised a kernel's address.
        unsafe { LinkedFile::function(stream.context(), self.address) }
    }

    #[inline]
    unsafe fn launch_plainly(
        &self,
        shape: &Shape,
        stream: CUstream,
        values: *mut *mut c_void,
    ) -> Result<()> {
        let [grid, block] = [shape.grid, shape.block].map(|[x, y, z]| dim3 { x, y, z });
        let shared = shape.shared_bytes as usize;
        // SAFETY: the stream is live, and the caller vouches for the kernel.
        forgetting(unsafe {
            check!(cudaLaunchKernel(self.address, grid, block, values, shared, stream))
        })
    }
}

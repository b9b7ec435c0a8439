//! Kernels and variables that are linked into the program, and found through the runtime API.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::OnceLock;

use bytemuck::Pod;
use cuda_sys::driver::CUfunction;
use cuda_sys::linked::{self, Unit};
use cuda_sys::runtime::{cudaGetFuncBySymbol, cudaGetLastError, cudaGetSymbolAddress};

use super::args::{RawArg, lower};
use super::submit::Target;
use super::{Function, Launch, LaunchWith, Variable, handles};
use crate::check;
use crate::context::Context;
use crate::copy::BatchCopyKernel;
use crate::error::Result;
use crate::raw::is_forked_child;
use crate::stream::{Stream, outside_capture};
use crate::track::Globals;

/// Variables whose uses are ordered together: those of one file, or those of all the files that
/// share relocatable device code. It must be a `static`, because its address identifies them.
#[derive(Debug)]
pub struct LinkedVariables(Globals);

impl LinkedVariables {
    /// Takes whether the code for any architecture uses a `__constant__` variable, and whether
    /// it uses one that kernels can write.
    pub const fn new(constant: bool, writable: bool) -> Self {
        Self(match (constant, writable) {
            (_, true) => Globals::Mutable,
            (true, false) => Globals::Constant,
            (false, false) => Globals::None,
        })
    }

    /// Returns the key that the variables are ordered under.
    pub(super) fn key(&self) -> usize {
        ptr::from_ref(self).addr()
    }
}

/// One compiled `.cu` file. Generated code names its kernels and variables by their index in it.
#[derive(Debug)]
pub struct LinkedFile {
    unit: Unit,
    contents: &'static str,
    variables: &'static LinkedVariables,
}

/// One kernel of a [`LinkedFile`].
#[derive(Clone, Copy, Debug)]
pub struct LinkedKernel {
    file: &'static LinkedFile,
    index: usize,
    name: &'static str,
}

/// A failure is reported here, so other code on this thread must not find it again.
#[inline]
fn forgetting(outcome: Result<()>) -> Result<()> {
    // SAFETY: it takes no arguments.
    outcome.inspect_err(|_| _ = unsafe { cudaGetLastError() })
}

/// Looks up the kernel that the runtime knows by `address`. Any other address is an error.
#[track_caller]
fn function_at(ctx: &Context, address: *const c_void) -> Result<Function> {
    let mut raw = ptr::null_mut();
    // SAFETY: the address is only a key, and the output is valid.
    ctx.scope(|| forgetting(unsafe { check!(cudaGetFuncBySymbol(&mut raw, address)) }))?;
    Ok(Function::new(ctx, raw, None))
}

impl LinkedFile {
    /// Wraps the file's description. `contents` says in words what code it was built with.
    pub const fn new(
        unit: Unit,
        contents: &'static str,
        variables: &'static LinkedVariables,
    ) -> Self {
        Self { unit, contents, variables }
    }

    /// Adds the file to the list of the program's files. It is called once, before `main`.
    pub fn enrol(&'static self) {
        if !is_forked_child() {
            self.unit.enrol();
        }
    }

    /// Loads every linked kernel into `ctx`, which each one's first launch would otherwise do.
    fn load_all(ctx: &Context) -> Result<()> {
        for (address, _) in linked::units().into_iter().flat_map(Unit::items) {
            // A variable, or a kernel with no code for this GPU, is refused and needs nothing.
            match function_at(ctx, address) {
                Err(error) if error.is_fatal() => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// Names the kernel at `index`. `name` is how errors refer to it.
    #[inline]
    pub fn kernel(&'static self, index: usize, name: &'static str) -> LinkedKernel {
        LinkedKernel { file: self, index, name }
    }

    /// Finds a variable in one context.
    ///
    /// # Errors
    ///
    /// It fails if the file has no code that this GPU can run.
    ///
    /// # Safety
    ///
    /// The item at `index` must be a variable that holds `len` elements of `T`.
    #[track_caller]
    pub unsafe fn variable<T: Pod>(
        &'static self,
        ctx: &Context,
        index: usize,
        len: usize,
    ) -> Result<Variable<T>> {
        let (address, mut on_device) = (self.unit.address(index), ptr::null_mut());
        // SAFETY: the caller's promise, and the output is valid.
        ctx.scope(|| forgetting(unsafe { check!(cudaGetSymbolAddress(&mut on_device, address)) }))?;
        Ok(Variable::new(ctx, on_device.addr() as u64, len, self.variables.key()))
    }

    /// Finds a managed variable, as [`variable`](Self::variable) finds any other. Taking its address on
    /// the host would start the real runtime, so this launches a kernel that stores the address, and
    /// waits for that kernel.
    ///
    /// # Errors
    ///
    /// It fails if the file has no code that this GPU can run.
    ///
    /// # Safety
    ///
    /// The item at `finder` must be a kernel that only stores the variable's address.
    #[track_caller]
    pub unsafe fn managed_variable<T: Pod>(
        &'static self,
        ctx: &Context,
        finder: usize,
        len: usize,
    ) -> Result<Variable<T>> {
        let stream = ctx.new_stream()?;
        let (mut found, one) = (stream.zeros::<u64>(1)?, Launch::new(1, 1).into());
        let (mut out, finder) = (&mut found, self.kernel(finder, ""));
        // SAFETY: the caller's promise.
        outside_capture(|| unsafe {
            finder.launch(&stream, &one, [lower::<*mut u64>(&mut out, &mut MaybeUninit::uninit())])
        })?;
        Ok(Variable::new(ctx, stream.download(&found)?[0], len, self.variables.key()))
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
                LinkedFile::load_all(self).and_then(|()| BatchCopyKernel::run_once(self))
            })?;
            _ = loaded.set(());
        }
        Ok(())
    }
}

impl LinkedKernel {
    /// Queues the kernel on `stream`. This is the body of every generated launcher.
    ///
    /// # Errors
    ///
    /// It fails as [`Kernel::launch`](crate::Kernel::launch) does, and if the file has no code that
    /// this GPU can run.
    ///
    /// # Safety
    ///
    /// As for [`Kernel::launch`](crate::Kernel::launch). `args` must hold one value of the right type
    /// for each of the kernel's parameters.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn launch<const N: usize>(
        &self,
        stream: &Stream,
        launch: &LaunchWith<'_>,
        args: [RawArg<'_>; N],
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { launch.submit(stream, self, args, None) }
    }

    /// Returns the address that the runtime knows the kernel by.
    #[inline]
    pub fn as_raw(&self) -> *const c_void {
        self.file.unit.address(self.index)
    }

    /// Looks the kernel up in one context.
    ///
    /// # Errors
    ///
    /// It fails if the file has no code that this GPU can run.
    #[track_caller]
    pub fn function_in(&self, ctx: &Context) -> Result<Function> {
        function_at(ctx, self.as_raw())
    }
}

impl Target for LinkedKernel {
    fn name(&self) -> &str {
        self.name
    }

    #[inline]
    fn globals(&self) -> (Globals, usize) {
        (self.file.variables.0, self.file.variables.key())
    }

    fn contents(&self) -> Option<&str> {
        Some(self.file.contents)
    }

    fn function(&self, stream: &Stream) -> Result<Function> {
        self.function_in(stream.context())
    }

    #[inline]
    fn handle(&self, ctx: &Context) -> Result<CUfunction> {
        let look_up = || self.function_in(ctx).map(|function| function.as_raw());
        handles::remembered((ctx.raw().id, self.as_raw()), look_up)
    }
}

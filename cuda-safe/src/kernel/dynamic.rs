//! Argument lists that are built at run time, for kernels that are.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::fmt;

use super::args::sealed::{Sizes, Start};
use super::args::{RawArg, lower};
use super::{Arg, Args, Kernel, LaunchWith, Param, Signature};
use crate::error::Result;
use crate::stream::Stream;

/// The parameters of a [`Kernel`] whose signature is not known when the program is compiled.
/// Such a kernel takes an [`ArgList`], whose count and sizes are checked at each launch.
#[derive(Debug)]
#[non_exhaustive]
pub struct Dynamic;

/// Arguments for a `Kernel<Dynamic>`. It holds their borrows.
#[derive(Default)]
pub struct ArgList<'a>(Vec<Box<dyn Entry + 'a>>);

trait Entry {
    /// Its size, and what the kernel receives.
    fn lowered(&mut self) -> (usize, Box<dyn Erased + '_>);
}

trait Erased {
    fn raw(&self) -> RawArg<'_>;
}

impl<P, A: Arg<P>> Entry for (A, std::marker::PhantomData<P>) {
    fn lowered(&mut self) -> (usize, Box<dyn Erased + '_>) {
        (size_of::<P>(), Box::new(lower(&mut self.0)))
    }
}

impl<P> Erased for super::args::sealed::Lowered<'_, P> {
    fn raw(&self) -> RawArg<'_> {
        self.erase()
    }
}

impl<'a> ArgList<'a> {
    /// An empty list.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the argument for a parameter of type `P`, as in `list.push::<*mut f32>(&mut buffer)`.
    pub fn push<P: Param + 'a>(&mut self, arg: impl Arg<P> + 'a) -> &mut Self {
        self.0.push(Box::new((arg, std::marker::PhantomData)));
        self
    }
}

impl fmt::Debug for ArgList<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ArgList").field("len", &self.0.len()).finish()
    }
}

impl Signature for Dynamic {}

impl Sizes for Dynamic {
    const SIZES: Option<&[usize]> = None;
}

impl Args<Dynamic> for ArgList<'_> {}

impl Start<Dynamic> for ArgList<'_> {
    unsafe fn start(
        &mut self,
        kernel: &Kernel<Dynamic>,
        stream: &Stream,
        launch: &LaunchWith<'_>,
    ) -> Result<()> {
        let (sizes, lowered): (Vec<usize>, Vec<_>) =
            self.0.iter_mut().map(|entry| entry.lowered()).unzip();
        kernel.check_sizes(&sizes)?;
        let mut values: Vec<*mut c_void> = lowered.iter().map(|arg| arg.raw().value).collect();
        let accesses = launch
            .accesses
            .iter()
            .copied()
            .chain(lowered.iter().filter_map(|arg| arg.raw().access));
        let launch = LaunchWith { launch: launch.launch, accesses: accesses.collect() };
        // SAFETY: the caller's promise, and there is a value of the right size for each parameter.
        unsafe { launch.submit(stream, kernel, [kernel.module_arg()], Some(&mut values)) }
    }
}

//! Argument lists that are built at run time, for kernels that are.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::fmt;

use super::args::sealed::{Lowered, Sizes, Start};
use super::args::{RawArg, by_value};
use super::{Arg, Args, Kernel, LaunchWith, Param, Signature};
use crate::error::Result;
use crate::stream::Stream;

/// The parameters of a [`Kernel`] whose signature is not known when the program is compiled.
/// Such a kernel takes an [`ArgList`], whose count and sizes are checked at each launch.
#[derive(Debug)]
#[non_exhaustive]
pub struct Dynamic;

/// The arguments for a `Kernel<Dynamic>`, gathered at run time. The list borrows its buffers until it
/// is launched or dropped.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// use cuda_safe::{ArgList, Context, Dynamic, Launch, Module};
///
/// let ctx = Context::primary(0)?;
/// let module = Module::from_ptx(&ctx, cuda_kernels::ELEMENTWISE_PTX)?;
/// let (kernel, stream) = (module.kernel::<Dynamic>("sum_self")?, ctx.new_stream()?);
/// let mut x = stream.upload(&[1, 2])?;
///
/// let mut args = ArgList::new();
/// args.push::<*mut i32>(&mut x).push::<i32>(2);
/// // SAFETY: the kernel is `sum_self(int *data, int n)`. It touches 2 elements, and `x` has 2.
/// unsafe { kernel.launch(&stream, Launch::linear(2), args)? };
/// assert_eq!(stream.download(&x)?, [2, 3]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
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
        (size_of::<P>(), Box::new(self.0.lower()))
    }
}

impl<P> Erased for Lowered<'_, P> {
    fn raw(&self) -> RawArg<'_> {
        RawArg { access: self.access, ..by_value(&self.value) }
    }
}

impl<'a> ArgList<'a> {
    /// Creates an empty list.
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

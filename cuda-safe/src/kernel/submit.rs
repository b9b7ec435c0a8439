//! The path of every launch.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr;

use cuda_sys::checker;
use cuda_sys::driver::*;
use smallvec::SmallVec;

use super::args::RawArg;
use super::config::Shape;
use super::limits::{self, Verdict};
use super::{Function, Launch, LaunchWith};
use crate::context::Context;
use crate::error::{Code, Error, Result};
use crate::quirks::note_launch;
use crate::raw::driver;
use crate::stream::Stream;
use crate::track::{Access, Capture, Globals, Length, NodeParams, Variables};

/// What differs between linked and loaded kernels.
pub(super) trait Target {
    fn name(&self) -> &str;

    /// What it does to its module's variables, and the key that they are ordered under.
    fn globals(&self) -> (Globals, usize);

    fn function(&self, stream: &Stream) -> Result<Function>;

    /// Its handle and the most threads in a block, if those are known without asking the driver.
    fn known_function(&self) -> Option<(CUfunction, u32)> {
        None
    }

    /// The code that it has, in words, unless that was checked when it was loaded.
    fn contents(&self) -> Option<&str> {
        None
    }

    /// Its handle in `ctx`, found as quickly as possible. The context must be current.
    fn handle(&self, ctx: &Context) -> Result<CUfunction>;
}

impl LaunchWith<'_> {
    /// Checks the shape, orders the stream, and launches.
    ///
    /// # Safety
    ///
    /// As for [`Kernel::launch`](crate::Kernel::launch). `values`, or else `args`, must start with
    /// one value for each parameter.
    #[inline(always)]
    #[track_caller]
    pub(super) unsafe fn submit<const N: usize>(
        &self,
        stream: &Stream,
        kernel: &impl Target,
        args: [RawArg<'_>; N],
        values: Option<&mut [*mut c_void]>,
    ) -> Result<()> {
        let (mut own_values, typed) = (args.map(|arg| arg.value), values.is_none());
        let values = values.unwrap_or(&mut own_values).as_mut_ptr();
        let (launch, named) = (&self.launch, &self.accesses[..]);
        let call = Call { launch, named, stream, kernel, args: &[], typed, values };
        note_launch();
        // SAFETY: the caller's promise.
        let outcome = stream.context().scope(
            #[inline(always)]
            || unsafe { call.start(kernel, args) },
        );
        outcome.map_err(|error| error.in_kernel(kernel.name()))
    }
}

/// One launch, without the types of its kernel and its arguments. Its `unsafe` methods need what
/// [`LaunchWith::submit`] does, and the context current.
#[derive(Clone, Copy)]
struct Call<'a> {
    launch: &'a Launch,
    /// The memory that the launch names, beside its arguments.
    named: &'a [Access<'a>],
    stream: &'a Stream,
    kernel: &'a dyn Target,
    args: &'a [RawArg<'a>],
    /// Whether `args` are the kernel's arguments, and not only its module.
    typed: bool,
    values: *mut *mut c_void,
}

impl Call<'_> {
    /// Launches at once if the shape is ordinary and nothing needs ordering, as is most often so.
    ///
    /// `self.args` is still empty, and `kernel` is `self.kernel` with its type. Only the rare branches
    /// copy the arguments to memory, with `&{ args }`, so the usual one does not pay for that.
    #[inline(always)]
    unsafe fn start<const N: usize>(
        self,
        kernel: &impl Target,
        args: [RawArg<'_>; N],
    ) -> Result<()> {
        let Self { launch, named, stream, typed, values, .. } = self;
        let is_ordinary = launch.is_ordinary() && kernel.globals().0 == Globals::None;
        let queue = match is_ordinary {
            true => stream.lock_if_ordered(args.map(|arg| arg.access), named),
            false => None,
        };
        let Some(queue) = queue else {
            // SAFETY: the caller's promise.
            return unsafe { Call { args: &{ args }, ..self }.submit() };
        };
        if let Some(tool) = checker::registered() {
            (tool.expect_launch)(views(&{ args }, named, typed));
        }
        let (shape, raw) = (launch.fitting_shape(), queue.raw());
        // SAFETY: the caller's promise.
        let attempt = |function| unsafe { launch_with(function, &shape, &mut [], values, raw) };
        let Err(error) = kernel.handle(stream.context()).and_then(attempt) else { return Ok(()) };
        // SAFETY: the caller's promise.
        unsafe { Call { args: &{ args }, ..self }.recover(error, &launch.fitting_shape(), raw) }
    }

    /// For memory that needs ordering, an unusual shape, a kernel whose module has variables, and a
    /// thread that is capturing.
    #[inline(never)]
    #[track_caller]
    unsafe fn submit(&self) -> Result<()> {
        let Self { stream, kernel, args, .. } = *self;
        let mut shape = self.launch.shape()?;
        if shape.grid.contains(&0) {
            return stream.note_empty(args.iter().map(|arg| arg.access));
        }
        if shape.attributes.dependent {
            stream.queue().note_dependent_launch();
        }
        let (globals, key) = kernel.globals();
        let variables =
            (globals != Globals::None).then(|| Variables::of(stream.context(), key)).transpose()?;
        let mut accesses = SmallVec::<[_; 8]>::new();
        for access in args.iter().filter_map(|arg| arg.access.as_ref()) {
            accesses.push(*access);
        }
        for access in self.named {
            accesses.push(*access);
        }
        if let Some(all) = &variables {
            accesses.push(all.access(globals == Globals::Mutable));
        }
        if let Some(recorder) = stream.recorder() {
            // A launch that the driver refuses may spoil the capture, so the limits are checked first.
            let (function, capture) =
                (limits::check(kernel, stream, &shape)?, Capture::of(&recorder));
            // The driver would let it start ahead of the other branch's kernel too.
            if shape.attributes.dependent && capture.waits_for_branch(&recorder, &accesses)? {
                shape.attributes.for_driver(&self.function()?)?;
                shape.attributes.dependent = false;
            }
            if shape.attributes.priority.is_some() {
                capture.note_priority()?;
            }
            let arguments = args.iter().map(|arg| (arg.value, arg.size));
            let describe = || {
                self.declare_views();
                // SAFETY: each argument points to a value of its size.
                unsafe { NodeParams::kernel(shape.node_params(function), arguments) }
            };
            if self.typed
                && !shape.has_attributes()
                && capture.record_as_node(&accesses, describe)?
            {
                return Ok(());
            }
        }
        // SAFETY: the caller's promise.
        let mut work = |raw| unsafe {
            self.attempt(&shape, raw).or_else(|error| self.recover(error, &shape, raw))
        };
        // An ordinary launch is here because the quick way has failed already.
        if shape.has_attributes() || variables.is_some() {
            stream.submit([], &accesses, work)
        } else {
            stream.submit_slowly(&accesses, &mut work)
        }
    }

    fn function(&self) -> Result<Function> {
        Ok(self.kernel.function(self.stream)?.on(self.stream))
    }

    /// Gives the launch to the driver.
    unsafe fn attempt(&self, shape: &Shape, raw: CUstream) -> Result<()> {
        self.declare_views();
        if !shape.has_attributes() {
            let function = self.kernel.handle(self.stream.context())?;
            // SAFETY: the caller's promise.
            return unsafe { launch_with(function, shape, &mut [], self.values, raw) };
        }
        let function = self.function()?;
        // A grid that the driver measured against the whole GPU would wait for itself in a partition.
        if shape.attributes.cooperative && function.is_in_partition() {
            limits::examine(&function, shape)?.into_result()?;
        }
        let mut attributes = shape.attributes.for_driver(&function)?;
        // SAFETY: the caller's promise.
        unsafe { launch_with(function.as_raw(), shape, &mut attributes, self.values, raw) }
    }

    /// Explains a launch that was refused, or tries it again once its kernel is allowed more shared memory.
    #[cold]
    unsafe fn recover(&self, error: Error, shape: &Shape, raw: CUstream) -> Result<()> {
        let code = error.code().and_then(Code::as_driver);
        let over_a_limit = matches!(
            code,
            Some(
                CUDA_ERROR_INVALID_VALUE
                    | CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES
                    | CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE
                    | CUDA_ERROR_NOT_SUPPORTED
                    | CUDA_ERROR_INVALID_CLUSTER_SIZE
            )
        );
        if over_a_limit {
            match self.function().and_then(|function| limits::examine(&function, shape)) {
                // SAFETY: the caller's promise.
                Ok(Verdict::TryAgain) => return unsafe { self.attempt(shape, raw) },
                Ok(Verdict::Broke(limit)) => return Err(error.with_note(limit)),
                Ok(Verdict::Unknown) | Err(_) => {}
            }
        } else if let (
            Some(CUDA_ERROR_NO_BINARY_FOR_GPU | CUDA_ERROR_UNSUPPORTED_PTX_VERSION),
            Some(contents),
        ) = (code, self.kernel.contents())
        {
            return Err(self.stream.context().with_mismatch(error, contents));
        }
        Err(error)
    }

    /// Tells a checker, if there is one, which memory the next kernel to reach the driver may use.
    #[inline]
    fn declare_views(&self) {
        if let Some(tool) = checker::registered() {
            (tool.expect_launch)(views(self.args, self.named, self.typed));
        }
    }
}

/// Makes the driver's call. Even with no attributes, it measures a little faster than `cuLaunchKernel`.
#[inline(always)]
unsafe fn launch_with(
    function: CUfunction,
    shape: &Shape,
    attributes: &mut [CUlaunchAttribute],
    values: *mut *mut c_void,
    raw: CUstream,
) -> Result<()> {
    // SAFETY: the handles are live, and the caller vouches for the kernel.
    shape.with_config(raw, attributes, |config| unsafe {
        driver!(cuLaunchKernelEx(config, function, values, ptr::null_mut()))
    })
}

/// Describes a launch's memory to a checker. Unless it is `typed`, `args` are not its arguments.
#[cold]
fn views(args: &[RawArg<'_>], named: &[Access<'_>], typed: bool) -> Vec<checker::View> {
    let args = (0..)
        .zip(args)
        .filter_map(|(index, arg)| Some((typed.then_some(index), arg.access.as_ref()?)));
    let view = |(argument, access): (_, &Access<'_>)| {
        let end = if access.length == Length::Followed { access.tracker.bytes } else { access.end };
        let bytes = access.address..access.address + (end - access.start) as u64;
        checker::View { bytes, writable: access.write, argument }
    };
    let all = args.chain(named.iter().map(|access| (None, access)));
    all.filter(|(_, access)| access.address != 0).map(view).collect()
}

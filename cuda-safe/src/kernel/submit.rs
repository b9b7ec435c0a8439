//! The path of every launch.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr;

use cuda_sys::checker;
use cuda_sys::driver::*;
use cuda_sys::runtime::cudaErrorInvalidConfiguration;
use smallvec::SmallVec;

use super::args::RawArg;
use super::config::Shape;
use super::limits::{self, Verdict};
use super::{Function, LaunchWith};
use crate::error::{Code, Error, Result};
use crate::raw::driver;
use crate::stream::Stream;
use crate::track::{Access, Capture, Globals, Length, NodeParams, Variables};

/// What differs between linked and loaded kernels.
pub(super) trait Target {
    fn name(&self) -> &str;

    /// What it does to its module's variables, and the key that they are ordered under.
    fn globals(&self) -> (Globals, usize);

    fn function(&self, stream: &Stream) -> Result<Function>;

    /// The code that it has, in words, unless that was checked when it was loaded.
    fn contents(&self) -> Option<&str> {
        None
    }

    /// Launches it with no attributes.
    ///
    /// # Safety
    ///
    /// As for [`LaunchWith::submit`].
    unsafe fn launch_plainly(
        &self,
        shape: &Shape,
        stream: CUstream,
        values: *mut *mut c_void,
    ) -> Result<()>;
}

impl LaunchWith<'_> {
    /// Checks the shape, orders the stream, and launches.
    ///
    /// # Safety
    ///
    /// As for [`Kernel::launch`](crate::Kernel::launch). `values`, or else `args`, must start with
    /// one value for each parameter.
    #[inline]
    #[track_caller]
    pub(super) unsafe fn submit<const N: usize>(
        &self,
        stream: &Stream,
        kernel: &impl Target,
        args: [RawArg<'_>; N],
        values: Option<&mut [*mut c_void]>,
    ) -> Result<()> {
        let shape = self.launch.shape().map_err(|error| error.in_kernel(kernel.name()))?;
        if shape.grid.contains(&0) {
            return stream.note_empty(args.map(|arg| arg.access));
        }
        let (mut own_values, typed) = (args.each_ref().map(|arg| arg.value), values.is_none());
        let values = values.unwrap_or(&mut own_values).as_mut_ptr();
        if shape.attributes.dependent {
            stream.queue().note_dependent_launch();
        }
        let launch = |raw, shape: &Shape| {
            // SAFETY: the caller's promise.
            let attempt = || unsafe {
                self.declare_views(&args, typed);
                if shape.has_attributes() {
                    launch_with_attributes(&kernel.function(stream)?.on(stream), shape, raw, values)
                } else {
                    kernel.launch_plainly(shape, raw, values)
                }
            };
            attempt().or_else(|error| recover(error, kernel, stream, shape, &attempt))
        };
        if kernel.globals().0 == Globals::None && stream.is_plain() {
            let accesses = args.each_ref().map(|arg| arg.access.as_ref());
            return stream
                .submit_borrowed(accesses, &self.accesses, |raw| launch(raw, &shape))
                .map_err(|error| error.in_kernel(kernel.name()));
        }
        let args = (&args[..], typed);
        // SAFETY: the caller's promise.
        stream
            .context()
            .scope(|| unsafe { self.submit_slowly(stream, kernel, shape, args, &launch) })
            .map_err(|error| error.in_kernel(kernel.name()))
    }

    /// For a kernel whose module has variables, and for a thread that is capturing.
    ///
    /// # Safety
    ///
    /// As for [`submit`](Self::submit). If `typed`, the arguments' values must be in `args`.
    #[inline(never)]
    unsafe fn submit_slowly(
        &self,
        stream: &Stream,
        kernel: &dyn Target,
        mut shape: Shape,
        (args, typed): (&[RawArg<'_>], bool),
        launch: &dyn Fn(CUstream, &Shape) -> Result<()>,
    ) -> Result<()> {
        let (globals, key) = kernel.globals();
        let variables =
            (globals != Globals::None).then(|| Variables::of(stream.context(), key)).transpose()?;
        let mut accesses: SmallVec<[_; 8]> = args.iter().filter_map(|arg| arg.access).collect();
        accesses.extend_from_slice(&self.accesses);
        accesses.extend(variables.as_ref().map(|all| all.access(globals == Globals::Mutable)));
        if let Some(recorder) = stream.recorder() {
            // A launch that the driver refuses may spoil the capture, so the limits are checked first.
            let (function, capture) = (kernel.function(stream)?.on(stream), Capture::of(&recorder));
            limits::check(&function, &shape)?;
            // The driver would let it start ahead of the other branch's kernel too.
            if shape.attributes.dependent && capture.waits_for_branch(&recorder, &accesses)? {
                shape.attributes.for_driver(&function)?;
                shape.attributes.dependent = false;
            }
            if shape.attributes.priority.is_some() {
                capture.note_priority()?;
            }
            let arguments = args.iter().map(|arg| (arg.value, arg.size));
            let describe = || {
                self.declare_views(args, typed);
                // SAFETY: each argument points to a value of its size.
                unsafe { NodeParams::kernel(shape.node_params(function.as_raw()), arguments) }
            };
            if typed && !shape.has_attributes() && capture.record_as_node(&accesses, describe)? {
                return Ok(());
            }
        }
        stream.submit([], &accesses, |raw| launch(raw, &shape))
    }

    /// Tells a checker, if there is one, which memory the next kernel to reach the driver may use.
    #[inline]
    fn declare_views(&self, args: &[RawArg<'_>], typed: bool) {
        if let Some(tool) = checker::registered() {
            (tool.expect_launch)(views(args, &self.accesses, typed));
        }
    }
}

/// Describes a launch's memory to a checker. Unless it is `typed`, `args` are not its arguments.
#[cold]
fn views(args: &[RawArg<'_>], named: &[Access<'_>], typed: bool) -> Vec<checker::View> {
    let args =
        (0..).zip(args).filter_map(|(index, arg)| Some((typed.then_some(index), arg.access?)));
    let view = |(argument, access): (_, Access<'_>)| {
        let end = if access.length == Length::Followed { access.tracker.bytes } else { access.end };
        let bytes = access.address..access.address + (end - access.start) as u64;
        checker::View { bytes, writable: access.write, argument }
    };
    let all = args.chain(named.iter().map(|access| (None, *access)));
    all.filter(|(_, access)| access.address != 0).map(view).collect()
}

/// # Safety
///
/// As for [`LaunchWith::submit`].
unsafe fn launch_with_attributes(
    function: &Function,
    shape: &Shape,
    stream: CUstream,
    values: *mut *mut c_void,
) -> Result<()> {
    // A grid that the driver measured against the whole GPU would wait for itself in a partition.
    if shape.attributes.cooperative && function.is_in_partition() {
        limits::check(function, shape)?;
    }
    // SAFETY: the handles are live, and the caller vouches for the kernel.
    shape.with_config(stream, &mut shape.attributes.for_driver(function)?, |config| unsafe {
        driver!(cuLaunchKernelEx(config, function.as_raw(), values, ptr::null_mut()))
    })
}

/// Explains a launch that was refused, or tries it again once its kernel is allowed more shared memory.
#[cold]
fn recover(
    error: Error,
    kernel: &dyn Target,
    stream: &Stream,
    shape: &Shape,
    attempt: &dyn Fn() -> Result<()>,
) -> Result<()> {
    const INVALID_CONFIGURATION: CUresult = CUresult(cudaErrorInvalidConfiguration.0 as _);
    let code = error.code().and_then(Code::as_driver);
    let over_a_limit = matches!(
        code,
        Some(
            CUDA_ERROR_INVALID_VALUE
                | INVALID_CONFIGURATION
                | CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES
                | CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE
                | CUDA_ERROR_NOT_SUPPORTED
                | CUDA_ERROR_INVALID_CLUSTER_SIZE
        )
    );
    if over_a_limit {
        match kernel
            .function(stream)
            .and_then(|function| limits::examine(&function.on(stream), shape))
        {
            Ok(Verdict::TryAgain) => return attempt(),
            Ok(Verdict::Broke(limit)) => return Err(error.with_note(limit)),
            Ok(Verdict::Unknown) | Err(_) => {}
        }
    } else if let (
        Some(CUDA_ERROR_NO_BINARY_FOR_GPU | CUDA_ERROR_UNSUPPORTED_PTX_VERSION),
        Some(contents),
    ) = (code, kernel.contents())
    {
        return Err(stream.context().with_mismatch(error, contents));
    }
    Err(error)
}

//! The path of every launch.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr;

use super::args::RawArg;
use super::config::Shape;
use super::limits::{self, Verdict};
use crate::check::driver;
use crate::order::Globals;
use crate::{Code, Error, Function, LaunchWith, Result, Stream};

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

    /// Launches it with no clusters and no cooperation.
    ///
    /// # Safety
    ///
    /// As for [`LaunchWith::submit`].
    unsafe fn launch_plainly(
        &self,
        shape: &Shape,
        stream: &Stream,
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
            return Ok(());
        }
        let mut own_values = args.map(|arg| arg.value);
        let values = values.unwrap_or(&mut own_values).as_mut_ptr();
        // SAFETY: the caller's promise.
        let attempt = || unsafe {
            if shape.cooperative || shape.cluster.is_some() {
                launch_with_attributes(&kernel.function(stream)?, &shape, stream, values)
            } else {
                kernel.launch_plainly(&shape, stream, values)
            }
        };
        let launch = || {
            if stream.is_capturing() {
                check_first(kernel, stream, &shape)?;
            }
            attempt().or_else(|error| recover(error, kernel, stream, &shape, &attempt))
        };
        let queue = || match kernel.globals() {
            (Globals::None, _) => launch(),
            (globals, key) => {
                stream.in_variable_order(&[(key, globals == Globals::Mutable)], launch)
            }
        };
        stream
            .submit(args.map(|arg| arg.access), &self.accesses, queue)
            .map_err(|error| error.in_kernel(kernel.name()))
    }
}

/// # Safety
///
/// As for [`LaunchWith::submit`].
unsafe fn launch_with_attributes(
    function: &Function,
    shape: &Shape,
    stream: &Stream,
    values: *mut *mut c_void,
) -> Result<()> {
    // SAFETY: the handles are live, and the caller vouches for the kernel.
    shape.with_config(stream.as_raw(), |config| unsafe {
        driver!(cuLaunchKernelEx(config, function.as_raw(), values, ptr::null_mut()))
    })
}

/// A launch that the driver refuses may spoil a capture, so there the limits are examined before.
#[cold]
fn check_first(kernel: &dyn Target, stream: &Stream, shape: &Shape) -> Result<()> {
    match limits::examine(&kernel.function(stream)?, shape)? {
        Verdict::Broke(limit) => Err(Error::invalid(limit)),
        Verdict::TryAgain | Verdict::Unknown => Ok(()),
    }
}

#[cold]
fn recover(
    error: Error,
    kernel: &dyn Target,
    stream: &Stream,
    shape: &Shape,
    attempt: &dyn Fn() -> Result<()>,
) -> Result<()> {
    // An invalid value or configuration, too few resources, or too large a grid or cluster.
    let over_a_limit =
        matches!(error.code().map(Code::number), Some(1 | 9 | 701 | 720 | 801 | 912));
    if over_a_limit {
        match kernel.function(stream).and_then(|function| limits::examine(&function, shape)) {
            Ok(Verdict::TryAgain) => return attempt(),
            Ok(Verdict::Broke(limit)) => return Err(error.with_note(limit)),
            Ok(Verdict::Unknown) | Err(_) => {}
        }
    } else if let (Some(209 | 222), Some(contents)) =
        (error.code().map(Code::number), kernel.contents())
    {
        // No code for this GPU, or PTX newer than the driver.
        return Err(stream.context().with_mismatch(error, contents));
    }
    Err(error)
}

//! Kernels that are linked into the program, which launch through the runtime API.
#![allow(unsafe_code)]

use std::ffi::c_void;

use cuda_sys::runtime::{cudaGetLastError, cudaLaunchKernel, dim3};

use super::args::RawArg;
use crate::{LaunchWith, Result, Stream, check};

/// The body of every generated launcher.
///
/// # Safety
///
/// As for [`Kernel::launch`](crate::Kernel::launch). `function` must be the host address of a
/// kernel, and `args` must hold one value of the right type for each of its parameters.
#[inline]
#[track_caller]
pub unsafe fn launch_linked<const N: usize>(
    stream: &Stream,
    launch: &LaunchWith<'_>,
    name: &'static str,
    function: *const c_void,
    args: [RawArg<'_>; N],
) -> Result<()> {
    launch.submit(stream, name, args, |shape, values| {
        let [grid, block] = [shape.grid, shape.block].map(|[x, y, z]| dim3 { x, y, z });
        let shared = shape.shared_bytes as usize;
        // SAFETY: the stream is live, and the caller vouches for the kernel.
        let outcome = unsafe {
            check!(cudaLaunchKernel(function, grid, block, values, shared, stream.as_raw()))
        };
        // The failure is reported here, so other code on this thread must not find it again.
        // SAFETY: it takes no arguments.
        outcome.inspect_err(|_| _ = unsafe { cudaGetLastError() })
    })
}

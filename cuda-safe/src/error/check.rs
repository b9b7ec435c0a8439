//! From status codes to `Result`s.

use cuda_sys::driver::{CUDA_ERROR_NOT_READY, CUDA_SUCCESS, CUresult};
use cuda_sys::runtime::{cudaError_t, cudaSuccess};

use super::{Code, Error, Result};

/// Turns a raw driver or runtime call into a [`Result`](crate::Result), as `checkCudaErrors` does
/// in C. The error names the function, the code, and this file and line.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// use cuda_safe::{check, sys::runtime::cudaGetDeviceCount};
///
/// let mut count = 0;
/// // SAFETY: `count` is a valid output.
/// unsafe { check!(cudaGetDeviceCount(&mut count))? };
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[macro_export]
#[doc(alias = "checkCudaErrors")]
macro_rules! check {
    ($call:expr $(,)?) => {
        $crate::__private::check_status($call, ::core::stringify!($call))
    };
}

/// A status code that `check!` understands.
#[diagnostic::on_unimplemented(message = "`check!` takes a `CUresult` or a `cudaError_t`")]
pub trait Status: Copy {
    /// The code, unless it means success.
    fn failure(self) -> Option<Code>;
}

impl Status for CUresult {
    #[inline]
    fn failure(self) -> Option<Code> {
        (self != CUDA_SUCCESS).then_some(Code::Driver(self))
    }
}

impl Status for cudaError_t {
    #[inline]
    fn failure(self) -> Option<Code> {
        (self != cudaSuccess).then_some(Code::Runtime(self))
    }
}

#[cfg(feature = "nvrtc")]
impl Status for cuda_sys::nvrtc::nvrtcResult {
    fn failure(self) -> Option<Code> {
        (self != cuda_sys::nvrtc::NVRTC_SUCCESS).then_some(Code::Nvrtc(self))
    }
}

#[cfg(feature = "cupti")]
impl Status for cuda_sys::cupti::CUptiResult {
    fn failure(self) -> Option<Code> {
        (self != cuda_sys::cupti::CUPTI_SUCCESS).then_some(Code::Cupti(self))
    }
}

#[cfg(feature = "nccl")]
impl Status for cuda_sys::nccl::ncclResult_t {
    fn failure(self) -> Option<Code> {
        (self != cuda_sys::nccl::ncclSuccess).then_some(Code::Nccl(self))
    }
}

/// The body of `check!`.
#[inline]
#[track_caller]
pub fn check_status(status: impl Status, expression: &'static str) -> Result<()> {
    match status.failure() {
        None => Ok(()),
        Some(code) => Err(Error::from_code(function_in(expression), code)),
    }
}

/// For queries, where "not ready" is an answer and any other code is a failure.
#[track_caller]
pub(crate) fn ready(status: CUresult, function: &'static str) -> Result<bool> {
    if status == CUDA_ERROR_NOT_READY {
        Ok(false)
    } else {
        check_status(status, function).map(|()| true)
    }
}

#[cold]
fn function_in(expression: &'static str) -> &'static str {
    let callee = expression.split('(').next().unwrap_or(expression);
    let mut words = callee.rsplit(|c: char| !c.is_alphanumeric() && c != '_');
    words.find(|word| !word.is_empty()).unwrap_or(expression)
}

//! From status codes to `Result`s.

use cuda_sys::Status;
use cuda_sys::driver::{CUDA_ERROR_NOT_READY, CUresult};

use super::{Code, Error, Result};

/// Turns a raw call of any library in [`sys`](crate::sys) into a [`Result`](crate::Result), as `checkCudaErrors` does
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

/// Turns a status code into a `Result`. This is the body of `check!`.
///
/// # Errors
///
/// It fails if the status is not success.
#[inline]
#[track_caller]
pub fn check_status(status: impl Status, expression: &'static str) -> Result<()> {
    match status.code().number() {
        0 => Ok(()),
        _ => Err(Error::from_code(function_in(expression), Code::of(status.code()))),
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

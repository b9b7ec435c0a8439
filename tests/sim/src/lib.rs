//! A simulated GPU. It runs your host code and your real kernels where there is no GPU, and it
//! reports the mistakes that a GPU hides. It is for tests, and gives no timings.
//!
//! ```
//! use cuda_safe::{Context, Launch};
//!
//! cuda_sim::install_if_no_gpu();
//! let stream = Context::primary(0)?.new_stream()?;
//! let mut a = stream.upload(&[1, 2, 3])?;
//! // SAFETY: the kernel touches 3 elements, and `a` has 3.
//! unsafe { cuda_kernels::sum_self(&stream, Launch::linear(3), &mut a, 3)? };
//! assert_eq!(stream.download(&a)?, [2, 3, 4]);
//! # Ok::<(), cuda_safe::Error>(())
//! ```
//!
//! Queued work runs as late as streams and events allow, and every access is checked for order,
//! bounds, alignment and lifetime. A [`Finding`] fails the call that brings it to light. Since a
//! result can be ignored, it also fails [`Machine::run`], or else the process as it exits, unless
//! the test has [taken](Machine::take_findings) it.
//!
//! A [`Machine`] gives one test its own devices, a log of calls, and failures on demand.
//!
//! What is not modelled returns "not supported". That includes clusters and `wgmma`.
//! C++ in the program reaches the simulator too, so `<<<>>>` runs any kernel that
//! `cuda-kernels-build` has compiled, and fails for other kernels.

mod api;
mod exec;
mod finding;
mod install;
mod machine;
mod ops;
mod ptx;
mod world;

pub use finding::{Finding, FindingKind};
pub use install::{install, install_if_no_gpu, install_without, is_installed};
pub use machine::{Call, Config, Machine};

/// The name of each PTX instruction that the simulator runs, without its modifiers. It is for the
/// project's own conformance test.
#[doc(hidden)]
pub fn instructions() -> impl Iterator<Item = &'static str> {
    ops::supported()
}

/// Lists each kernel of a PTX module, with what it needs that the simulator lacks. Such a kernel fails
/// only if it reaches that code.
///
/// # Errors
///
/// It fails, with the line and the reason, if the text is not PTX.
pub fn unsupported(ptx: &str) -> Result<Vec<(String, Vec<String>)>, String> {
    let program = ptx::compile(ptx).map_err(|error| error.to_string())?;
    let kernels = program.functions.iter().enumerate().filter(|(_, one)| one.layout.is_kernel);
    Ok(kernels.map(|(index, kernel)| (kernel.name.clone(), program.lacks(index))).collect())
}

/// Locks a mutex even if a test has panicked while holding it.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

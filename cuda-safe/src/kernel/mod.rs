//! Kernels: linking or loading them, compiling them at run time, and launching them.

mod args;
mod attributes;
mod config;
mod dynamic;
mod function;
mod handles;
mod host;
mod limits;
mod linked;
mod loaded;
mod module;
#[cfg(feature = "nvrtc")]
pub mod nvrtc;
mod submit;

pub(crate) use args::sealed::{Lower, Lowered};
pub use args::{Arg, Args, Null, Param, Signature, by_value, lower};
pub use config::{Dim3, Launch, LaunchWith};
pub use dynamic::{ArgList, Dynamic};
pub use function::{CachePreference, Function, FunctionAttributes};
pub use host::HostFunction;
pub use linked::{LinkedFile, LinkedKernel, LinkedVariables};
pub use loaded::Kernel;
pub use module::{Module, Variable};

//! Launching kernels, whether loaded at run time or linked in.

mod args;
mod config;
mod kernel;
mod linked;

pub use args::{Arg, Args, Param, Params, lower};
pub use config::{Dim3, Launch, LaunchWith};
pub use kernel::Kernel;
pub use linked::launch_linked;

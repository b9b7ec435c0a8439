//! Finds, or fetches, the CUDA toolkit and the libclang that a build needs.
//!
//! ```
//! let toolkit = cuda_sys_toolkit::Search::from_env().toolkit()?;
//! println!("CUDA {} in {}", toolkit.version(), toolkit.root().display());
//! # Ok::<(), cuda_sys_toolkit::Error>(())
//! ```

mod driver;
mod error;
mod fetch;
mod host_compiler;
mod libclang;
mod package;
mod search;
mod target;
mod toolkit;

pub use error::Error;
pub use host_compiler::HostCompiler;
pub use libclang::Libclang;
pub use package::Package;
pub use search::Search;
pub use toolkit::{Toolkit, Version};

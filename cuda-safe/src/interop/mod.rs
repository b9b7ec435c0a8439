//! Working with other libraries, processes and APIs.

#[cfg(feature = "dlpack")]
pub mod dlpack;
#[cfg(unix)]
pub mod external;
pub(crate) mod foreign;
pub(crate) mod handover;
pub mod ipc;
#[cfg(feature = "nccl")]
pub mod nccl;
#[cfg(feature = "opengl")]
pub mod opengl;

//! A thin, safe layer over CUDA, in which every call returns a [`Result`].
//!
//! ```
//! use cuda_safe::{Context, Launch, Result};
//!
//! fn main() -> Result<()> {
//! #   cuda_sim::install_if_no_gpu();
//!     let ctx = Context::primary(0)?;
//!     let stream = ctx.new_stream()?;
//!     let host: Vec<i32> = (0..16).collect();
//!
//!     let mut a = stream.upload(&host)?;
//!     // SAFETY: the kernel touches the first 16 elements, and `a` has 16.
//!     unsafe { cuda_kernels::sum_self(&stream, Launch::linear(16), &mut a, 16)? };
//!     println!("{:?}", stream.download(&a)?);
//!     Ok(())
//! }
//! ```
//!
//! A [`Context`] makes [`Stream`]s, and a stream does the work: it allocates [`Buffer`]s,
//! [copies](Stream::copy), [fills](Stream::fill) and runs kernels. Lengths count elements.
//!
//! # Ordering
//!
//! Each allocation remembers which streams have read and written which of its bytes. Work on
//! another stream first waits, on the GPU, for the work that it would race; host access waits on
//! the host; and a drop frees after the last use. Repeated use on one stream adds no CUDA call.
//! None of this rests on a destructor, so forgetting a value can only leak.
//!
//! # Raw handles
//!
//! Every type that owns one CUDA object has `as_raw`, `into_raw`, `from_raw` and `borrow_raw`, and
//! [`check!`] turns a call through [`sys`] into a [`Result`]. Work queued through raw handles is
//! tracked only inside [`Stream::foreign`].

mod alarm;
mod attribute;
mod callback;
mod check;
mod compat;
mod context;
mod copy;
#[cfg(feature = "cupti")]
pub mod cupti;
mod device;
#[cfg(feature = "dlpack")]
pub mod dlpack;
mod drop_hook;
mod error;
mod event;
#[cfg(unix)]
pub mod external;
mod flag;
mod foreign;
mod fork;
mod graph;
mod handover;
pub mod ipc;
mod launch;
mod limit;
mod memory;
mod module;
#[cfg(feature = "nccl")]
pub mod nccl;
#[cfg(feature = "nvrtc")]
pub mod nvrtc;
#[cfg(feature = "nvtx")]
pub mod nvtx;
#[cfg(feature = "offload")]
pub mod offload;
#[cfg(feature = "opengl")]
pub mod opengl;
mod order;
mod ownership;
mod peer;
mod profiler;
mod refused;
mod resource;
mod role;
pub mod runtime;
mod scalars;
mod staging;
mod stream;
pub mod texture;
mod version;
pub mod virtual_memory;
mod window;

pub use attribute::Attribute;
pub use bytemuck::{self, Pod};
pub use callback::Pending;
pub use context::Context;
pub use copy::{Destination, Route, Source};
pub use cuda_sys as sys;
pub use device::{ComputeCapability, Device, Uuid};
pub use drop_hook::{close, set_drop_hook};
pub use error::{Code, Error, ErrorKind, Result};
pub use event::{Event, EventOptions};
pub use flag::{Flag, HostFlag, Until, ValueOp, Word};
pub use foreign::{Foreign, Operands};
pub use graph::{Graph, Node};
pub use handover::Signal;
pub use launch::{
    Arg, ArgList, Args, CachePreference, Dim3, Dynamic, Function, FunctionAttributes, Kernel,
    Launch, LaunchWith, Param, Signature,
};
pub use limit::{Limit, MemoryInfo};
pub use memory::{
    Advice, Alias, Attach, Buffer, DevicePtr, Managed, Memory, MemoryMut, Pinned, Pool, PoolUsage,
    Processor, ReadGuard, View, ViewMut, WriteGuard,
};
pub use module::{Module, Variable};
pub use profiler::ProfilerRange;
pub use refused::Refused;
pub use resource::{Resource, ResourceMut};
pub use scalars::{BFloat16, Bool, Half, Void};
pub use staging::StagingOptions;
pub use stream::{Stream, StreamOptions};
pub use version::Version;
pub use window::{Axes, Window};

/// What macros and generated launchers call. It is not for use by hand.
#[doc(hidden)]
pub mod __private {
    pub use crate::check::check;
    pub use crate::launch::{LinkedFile, lower};
}

/// Locks a mutex whose contents are consistent at every point where a panic can start.
#[cfg_attr(test, track_caller)]
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    fork::before_lock();
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

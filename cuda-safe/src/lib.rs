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

// Each layer imports only from those before it; `cargo xtask layers` checks that.
mod error;

mod raw;

mod device;

mod context;
mod stream;

mod quirks;

mod track;

mod copy;
mod memory;

mod kernel;

mod flag;

mod callback;

mod graph;
mod interop;
#[cfg(feature = "offload")]
pub mod offload;
mod partition;
mod profiling;
pub mod tensor_map;
pub mod texture;
pub mod virtual_memory;

#[cfg(test)]
mod tests;

pub use bytemuck::{self, Pod};
pub use callback::Pending;
pub use context::{Context, runtime};
pub use copy::{Destination, Route, Source, StagingOptions};
pub use cuda_sys as sys;
pub use device::{Attribute, ComputeCapability, Device, Limit, MemoryInfo, Uuid, Version};
pub use error::{Code, Error, ErrorKind, Refused, Result, close, report_drop, set_drop_hook};
pub use flag::{Flag, HostFlag, Until, ValueOp, Word};
pub use graph::{Condition, ConditionHandle, Graph, GraphPool, KernelNode, Node, NodeKind};
#[cfg(feature = "dlpack")]
pub use interop::dlpack;
#[cfg(unix)]
pub use interop::external;
pub use interop::foreign::{Foreign, Operands};
pub use interop::handover::Signal;
pub use interop::ipc;
#[cfg(feature = "nccl")]
pub use interop::nccl;
#[cfg(feature = "opengl")]
pub use interop::opengl;
#[cfg(feature = "nvrtc")]
pub use kernel::nvrtc;
pub use kernel::{
    Arg, ArgList, Args, CachePreference, Dim3, Dynamic, Function, FunctionAttributes, Kernel,
    Launch, LaunchWith, Module, Null, Param, Signature, Variable,
};
pub use memory::{
    Advice, Alias, Attach, Axes, BFloat16, Bool, Buffer, DevicePtr, Half, Managed, Memory,
    MemoryMut, Pinned, Pool, PoolUsage, Processor, ReadGuard, Resource, ResourceMut, SharedBuffer,
    View, ViewMut, Void, Window, WriteGuard,
};
pub use partition::Partition;
#[cfg(feature = "cupti")]
pub use profiling::cupti;
#[cfg(feature = "nvtx")]
pub use profiling::nvtx;
pub use profiling::range::ProfilerRange;
pub use stream::{Event, EventOptions, Stream, StreamOptions, outside_capture};
pub use {float8, half, num_complex};

/// What macros and generated launchers call. It is not for use by hand.
#[doc(hidden)]
pub mod __private {
    pub use crate::error::check_status;
    pub use crate::kernel::{
        HostFunction, LinkedFile, LinkedKernel, LinkedVariables, by_value, lower,
    };
}

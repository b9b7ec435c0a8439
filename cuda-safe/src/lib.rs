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
//! A [`Context`] makes [`Stream`]s, and a stream does the work: it allocates [`Buffer`]s, copies, fills
//! and runs kernels. Lengths count elements. A call returns once its work is queued, unless it says
//! otherwise. `sum_self` above is a launcher that was generated from a `.cu` file at build time.
//!
//! # Where to look
//!
//! | to | use |
//! |---|---|
//! | find a GPU and its properties | [`Device`], [`Attribute`], [`Version`] |
//! | start using a GPU | [`Context::primary`], [`Context::new_stream`] |
//! | allocate device memory | [`Buffer`], from [`Stream::zeros`] or [`Stream::upload`]; [`Pool`] |
//! | allocate page-locked or managed memory | [`Pinned`], [`Managed`] |
//! | use part of a buffer | [`View`], [`ViewMut`] |
//! | share read-only memory between threads | [`SharedBuffer`] |
//! | pass your own tensor type to kernels and copies | [`Memory`], [`MemoryMut`] |
//! | grow a buffer in place, or map memory yourself | [`virtual_memory`] |
//! | copy or fill | [`Stream::copy`], [`Stream::download`], [`Stream::fill`] |
//! | copy many pieces, or in 2D and 3D | [`Stream::copy_batch`], [`Stream::copy_window`] |
//! | read or write a file | [`Stream::read_file`], [`Stream::write_file`] |
//! | use several GPUs | [`Route`], [`Context::enable_peer_access`] |
//! | load PTX or a cubin, and launch its kernels | [`Module`], [`Kernel`], [`Launch`] |
//! | read or write a `__device__` variable | [`Variable`] |
//! | start a kernel before the previous one has ended | [`Launch::dependent`] |
//! | describe an array to the tensor memory accelerator (TMA) | [`tensor_map`] |
//! | sample textures and write surfaces | [`texture`] |
//! | run streams on some of a GPU's multiprocessors | [`Partition`] |
//! | wait for work, or time it | [`Stream::synchronize`], [`Event`] |
//! | await work, or run host code after it | [`Pending`], [`Stream::add_callback`] |
//! | make a stream wait for a value in memory | [`Flag`], [`HostFlag`] |
//! | record work once and replay it | [`Stream::capture`], [`Graph`], [`GraphPool`] |
//! | branch or loop inside a graph | [`Condition`] |
//! | call another CUDA library on a stream | [`Stream::foreign`] |
//! | share memory with another process | [`ipc`] |
//! | share memory with Vulkan, on Unix | `external` |
//! | handle failures | [`Error`], [`ErrorKind`], [`set_drop_hook`] |
//!
//! Each of these modules needs the Cargo feature of the same name.
//!
//! | to | use |
//! |---|---|
//! | compile CUDA C++ while the program runs | `nvrtc::Program` |
//! | keep compiled kernels on disk between runs | `nvrtc::Cache` |
//! | run collectives between GPUs and machines | `nccl` |
//! | exchange tensors with PyTorch and the like | `dlpack` |
//! | use OpenGL's buffers and images | `opengl` |
//! | map host arrays to a device, as OpenMP's `target` does | `offload` |
//! | mark ranges for a profiler | `nvtx` |
//! | record a timeline of kernels and copies | `cupti` |
//!
//! # Ordering
//!
//! You need no events to use one buffer on several streams. Each allocation remembers which streams
//! have read and written which of its bytes:
//!
//! - Work on another stream first waits, on the GPU, for the work that it would race.
//! - Access from the host blocks until that work has run.
//! - Dropping a buffer frees it after its last use.
//!
//! Repeated use on one stream adds no CUDA call. None of this rests on a destructor, so forgetting a
//! value can only leak.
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

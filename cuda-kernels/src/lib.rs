//! The project's kernels, linked in, with launchers written by `cuda-kernels-build`.
//!
//! To do the same for your own `.cu` files, copy this crate's `build.rs`.

include!(concat!(env!("OUT_DIR"), "/kernels.rs"));

/// [`sum_self()`], [`increment()`] and [`add()`] as PTX, for [`cuda_safe::Module::from_ptx`].
pub const ELEMENTWISE_PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/elementwise.ptx"));

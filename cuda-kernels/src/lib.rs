//! The project's kernels, linked in, with launchers written by `cuda-kernels-build`.
//!
//! [`fill`], [`axpy`] and [`sum`] show how a launcher is wrapped in a safe function.
//!
//! To do the same for your own `.cu` files, copy this crate's `build.rs`.

mod vector;

pub use vector::{axpy, fill, sum};

include!(concat!(env!("OUT_DIR"), "/kernels.rs"));

/// [`sum_self()`], [`increment()`] and [`add()`] as PTX, for [`cuda_safe::Module::from_ptx`].
pub const ELEMENTWISE_PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/elementwise.ptx"));

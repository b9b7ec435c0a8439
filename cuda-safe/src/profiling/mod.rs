//! Timelines, annotations, and ranges for NVIDIA's profilers.

#[cfg(feature = "cupti")]
pub mod cupti;
#[cfg(feature = "nvtx")]
pub mod nvtx;
pub(crate) mod range;

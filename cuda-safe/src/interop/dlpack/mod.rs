//! Exchanging device memory with PyTorch, CuPy, JAX and the like, with no copy. It needs the
//! `dlpack` feature.
//!
//! ```
//! # cuda_sim::install_if_no_gpu();
//! use cuda_safe::{Context, dlpack::Tensor};
//!
//! let ctx = Context::primary(0)?;
//! let (ours, theirs) = (ctx.new_stream()?, ctx.new_stream()?);
//! let raw = theirs.export_tensor(ours.upload(&[1.0_f32; 6])?, &[2, 3])?.into_raw();
//!
//! // SAFETY: it is a versioned tensor that nobody else has, and is ready on that stream.
//! let tensor = unsafe { Tensor::from_raw(raw)? };
//! assert_eq!(tensor.shape(), [2, 3]);
//! let buffer = unsafe { theirs.import_tensor::<f32>(tensor)? };
//! assert_eq!(ours.download(&buffer)?, [1.0; 6]);
//! # Ok::<(), cuda_safe::Error>(())
//! ```
//!
//! Both calls are made on the stream of the side that *receives* the memory. DLPack's memory is of
//! the device's primary context.

mod abi;
mod deleter;
mod exchange;
mod tensor;

pub use self::abi::Element;
pub use self::tensor::Tensor;

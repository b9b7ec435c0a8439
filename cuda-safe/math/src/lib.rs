//! Safe calls of NVIDIA's math libraries, on cuda-safe's streams and memory.
//!
//! ```
//! # cuda_sim::install_if_no_gpu();
//! use cuda_math::{Blas, Matrix, MatrixMut};
//!
//! let ctx = cuda_safe::Context::primary(0)?;
//! let (stream, blas) = (ctx.new_stream()?, Blas::new(&ctx)?);
//! let a = stream.upload(&[1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
//! let mut c = stream.zeros::<f32>(4)?;
//!
//! let a = Matrix::row_major(&a, 2, 3);
//! blas.gemm(&stream, 1.0, a, a.transposed(), 0.0, MatrixMut::row_major(&mut c, 2, 2))?;
//! assert_eq!(stream.download(&c)?, [14.0, 32.0, 32.0, 77.0]);
//! # Ok::<(), cuda_safe::Error>(())
//! ```
//!
//! | type | library | what it does |
//! |---|---|---|
//! | [`Blas`] | cuBLAS, cuBLASLt | matrix products, with fused [epilogues](Matmul) and fp8; vector operations |
//! | [`Fft`], [`RealFft`] | cuFFT | Fourier transforms in one to three dimensions |
//! | [`Random`] | cuRAND | uniform, normal and log-normal numbers |
//!
//! Every call checks its shapes against its memory, queues its work and returns. That work is ordered,
//! and can be captured, as a kernel's is. A library is loaded when it is first used, and building needs
//! nothing of it.

mod blas;
mod fft;
mod handle;
mod level1;
mod matmul;
mod matrix;
mod random;
mod types;

pub use blas::{Blas, Compute};
pub use fft::{Fft, RealFft};
pub use matmul::{Activation, Matmul};
pub use matrix::{Matrix, MatrixMut};
pub use random::Random;
pub use types::{Element, Float, Product, Real};

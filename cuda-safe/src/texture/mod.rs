//! Arrays, which are laid out for sampling, and the textures and surfaces that kernels use them through.
//!
//! ```
//! # cuda_sim::install_if_no_gpu();
//! use cuda_safe::texture::{Filter, Sampling, Shape, Texture};
//!
//! let stream = cuda_safe::Context::primary(0)?.new_stream()?;
//! let mut image = stream.new_array::<[u8; 4]>(Shape::new([2, 1]))?;
//! stream.copy(&[[255, 0, 0, 255], [0, 0, 255, 255]], &mut image)?;
//! let smooth = Sampling::new().normalized_values(true).filter(Filter::Linear);
//! let texture = Texture::new(&image, smooth)?;
//! # assert_eq!(stream.download(&image)?[1], [0, 0, 255, 255]);
//! # Ok::<(), cuda_safe::Error>(())
//! ```
//!
//! A kernel's `cudaTextureObject_t` parameter takes `&texture`, and a `cudaSurfaceObject_t` takes
//! `&mut surface`. Each keeps its memory alive without borrowing it, and a launch is ordered as a
//! read or a write of that memory. So make them once, and go on copying into the array.

mod array;
mod object;
mod sampling;

pub use self::array::Array;
pub use self::object::{Surface, SurfaceObject, Texture, TextureObject};
pub use self::sampling::{Address, Filter, Sampling};
pub use crate::memory::array::{RawArray, Shape, Texel};

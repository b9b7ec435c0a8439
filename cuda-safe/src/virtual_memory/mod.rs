//! Addresses and device memory as separate things, and a buffer that grows in place.
//!
//! ```
//! # cuda_sim::install_if_no_gpu();
//! let ctx = cuda_safe::Context::primary(0)?;
//! let (stream, mut tokens) = (ctx.new_stream()?, ctx.growable::<u32>(1 << 30)?);
//! let address = tokens.as_raw();
//! stream.resize(&mut tokens, 2)?;
//! stream.copy(&[7, 8], &mut tokens)?;
//! stream.resize(&mut tokens, 3)?;
//! assert_eq!((tokens.as_raw(), stream.download(&tokens)?), (address, vec![7, 8, 0]));
//! # Ok::<(), cuda_safe::Error>(())
//! ```
//!
//! Taking memory away first waits for the work that uses it. From then on any use of those
//! addresses is an error, a graph's or a texture's too, until memory is mapped there again.
//!
//! Only streams of the context that reserved the addresses can use them, except in a copy to or
//! from other device memory.

mod growable;
mod physical;
mod reservation;
mod space;

pub use self::growable::Growable;
pub use self::physical::Physical;
pub use self::reservation::Reservation;
pub use crate::track::Protection;

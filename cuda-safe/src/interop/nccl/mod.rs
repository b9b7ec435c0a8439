//! Collectives between GPUs, in one machine or many. It needs the `nccl` feature, and NVIDIA's NCCL
//! library, which is loaded on first use.
//!
//! ```no_run
//! use cuda_safe::nccl::{Id, Operation, Reduction};
//! # fn each_rank(ctx: &cuda_safe::Context, id: Id, rank: usize) -> cuda_safe::Result<()> {
//!
//! // One rank made `id` with `Id::new()`, and sent its bytes to the others.
//! // SAFETY: all four ranks run this code.
//! let ranks = unsafe { ctx.new_communicator(id, rank, 4, std::time::Duration::from_secs(30))? };
//! let stream = ctx.new_stream()?;
//! let (mut sums, mut from_left) = (stream.upload(&[1.0_f32; 8])?, stream.zeros::<f32>(8)?);
//! ranks.all_reduce_in_place(&stream, &mut sums, Reduction::Sum)?;
//! ranks.group(&stream, [
//!     Operation::send(&sums, (rank + 1) % 4),
//!     Operation::receive(&mut from_left, (rank + 3) % 4),
//! ])?;
//! assert_eq!(stream.download(&from_left)?, [4.0; 8]);
//! # Ok(())
//! # }
//! ```

mod communicator;
mod id;
mod link;
mod neighbours;
mod operation;
mod watch;

pub use self::communicator::Communicator;
pub use self::id::{Id, version};
pub use self::operation::{Element, Operation, Reduction};

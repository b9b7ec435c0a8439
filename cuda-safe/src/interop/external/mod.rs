//! Memory and semaphores that Vulkan, or another API, has exported as file descriptors.
//!
//! An import takes the descriptor: after success it is closed, and after a failure
//! the [`Refused`](crate::Refused) gives it back. Both sides must use the same GPU, which
//! [`Device::uuid`](crate::Device::uuid) tells.
//!
//! ```no_run
//! # use cuda_safe::{Context, Result};
//! # use std::os::fd::OwnedFd;
//! # fn frames(ctx: &Context, memory: OwnedFd, timeline: OwnedFd) -> Result<()> {
//! // SAFETY: Vulkan allocated 1 MiB, and uses it only between each odd value and the next even one.
//! let (memory, timeline) =
//!     unsafe { (ctx.import_memory(memory, 1 << 20, false)?, ctx.import_timeline_semaphore(timeline)?) };
//! let (stream, mut frame) = (ctx.new_stream()?, memory.buffer::<u32>(0, 512 * 512)?);
//! for number in 0..60 {
//!     stream.acquire(&[&frame], timeline.at(2 * number))?;
//!     stream.fill(&mut frame, number as u32)?;
//!     stream.release(&[&frame], timeline.at(2 * number + 1))?;
//! }
//! # Ok(())
//! # }
//! ```

mod descriptor;
mod memory;
mod semaphore;

pub use self::memory::ExternalMemory;
pub use self::semaphore::{BinarySemaphore, TimelineSemaphore, TimelineValue};

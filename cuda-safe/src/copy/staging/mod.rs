//! Copies between plain host memory and the device, through pinned memory of our own.
//!
//! The driver stages such copies too, but on one thread. Here several threads move *pieces*
//! between the plain memory and pinned *blocks*, while the GPU works on other blocks. Only the
//! calling thread calls the driver, and it queues every transfer on the caller's stream.

mod autotune;
mod block;
mod block_pool;
mod direct;
mod files;
mod lease;
mod options;
mod pages;
mod parallel_copy;
mod pipeline;
mod plan;
mod readback;
mod relay;
mod single;
mod store;
mod transfer;
mod upload_arena;
mod workers;

use self::block_pool::BlockPool;
pub(crate) use self::files::FileTransfer;
pub use self::options::StagingOptions;
pub(crate) use self::readback::ReadbackBatch;
pub(crate) use self::relay::relay;
pub(crate) use self::transfer::{Direction, Runs, Transfer};
#[cfg(feature = "offload")]
pub(crate) use self::{direct::sync_or_abort, readback::Readback};
use crate::error::Result;
use crate::stream::as_transfer;
use crate::track::{Capture, FLAG_HOOK};

/// How much the driver is given at a time, while other copies hold all the blocks.
const MEANWHILE: usize = 32 << 20;

impl Transfer<'_> {
    /// Returns when it has finished with the host memory. After a download that succeeds, every
    /// byte of that has been written.
    #[inline]
    #[track_caller]
    pub(crate) fn run(self) -> Result<()> {
        let (stream, down) = (self.stream, self.direction == Direction::Down);
        stream.context().scope(|| as_transfer(|| self.choose_way()))?;
        // Only flags make blockers, so a program without them is spared the stream's lock.
        let blocker = || FLAG_HOOK.get().and_then(|_| stream.blocker());
        if down { stream.check_results(blocker()) } else { Ok(()) }
    }

    #[inline]
    fn choose_way(self) -> Result<()> {
        if let Some(recorder) = self.stream.recorder() {
            return self.record_snapshot(Capture::of(&recorder).live_stream()?);
        }
        let len = self.device.bytes;
        match self.direction {
            Direction::Up if len <= block::Size::Small.bytes() => {
                return upload_arena::upload(&self);
            }
            Direction::Down if len <= single::LARGEST && single::download(&self)? => return Ok(()),
            _ => {}
        }
        let options = self.stream.context().staging();
        if options.is_off() {
            return direct::copy(&self, 0..len);
        }
        for start in (0..len).step_by(MEANWHILE) {
            if pipeline::copy(&self, &plan::Plan::new(&self, start..len, options))? {
                break;
            }
            direct::copy(&self, start..len.min(start + MEANWHILE))?;
        }
        Ok(())
    }
}

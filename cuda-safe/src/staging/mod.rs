//! Copies between plain host memory and the device, through pinned memory of our own.
//!
//! The driver stages such copies too, but on one thread. Here a *crew* of threads moves *pieces*
//! between the plain memory and pinned *blocks*, while the GPU works on other blocks. Only the
//! calling thread calls the driver, and it queues every transfer on the caller's stream.

mod block;
mod crew;
mod direct;
#[cfg(feature = "offload")]
mod inbox;
mod lease;
mod options;
mod pages;
mod pipeline;
mod plan;
mod relay;
mod ring;
mod shelf;
mod single;
mod store;
mod transfer;
mod trials;
mod workers;

pub use self::options::StagingOptions;
pub(crate) use self::relay::relay;
pub(crate) use self::ring::Ring;
pub(crate) use self::shelf::Shelf;
pub(crate) use self::transfer::{Direction, Runs, Transfer};
#[cfg(feature = "offload")]
pub(crate) use self::{
    direct::insist,
    inbox::{Inbox, Parcel},
};
use crate::Result;

/// How much the driver is given at a time, while other copies hold all the blocks.
const MEANWHILE: usize = 32 << 20;

impl Transfer<'_> {
    /// Returns when it has finished with the host memory. After a download that succeeds, every
    /// byte of that has been written.
    #[inline]
    #[track_caller]
    pub(crate) fn run(self) -> Result<()> {
        let (ctx, down) = (self.stream.context(), self.direction == Direction::Down);
        self.choose_way()?;
        if down { ctx.check_alarms() } else { Ok(()) }
    }

    #[inline]
    #[track_caller]
    fn choose_way(self) -> Result<()> {
        let (ctx, len) = (self.stream.context(), self.device.bytes);
        let small = len <= block::Size::Small.bytes();
        ctx.scope(|| {
            if let Some(capture) = &self.stream.0.capture {
                return self.record_snapshot(&capture.live);
            }
            match self.direction {
                Direction::Up if small => return ring::upload(&self),
                Direction::Down if small && single::download(&self)? => {
                    return Ok(());
                }
                _ => {}
            }
            let options = ctx.staging();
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
        })
    }
}

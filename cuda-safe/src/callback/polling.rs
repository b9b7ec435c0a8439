//! Decides when a future polls its stream before it asks to be woken.
//!
//! Being woken takes 60 to 100 µs, through the driver's thread and one of ours. A short step ends
//! sooner than that. Polling in vain wastes the executor's time, so after each miss a stream lets
//! twice as many futures go by, up to a limit.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::error::Result;
use crate::raw::check_may_call;
use crate::stream::Stream;

const PATIENCE: Duration = Duration::from_micros(50);
const MOST_SKIPPED: u32 = 255;

#[derive(Default)]
struct History {
    /// How many more futures will not poll.
    skip: AtomicU32,
    /// How many the last miss made skip.
    penalty: AtomicU32,
}

impl Stream {
    /// Whether a new future should poll. It counts that future.
    pub(super) fn is_worth_polling(&self) -> bool {
        if self.is_capturing() || check_may_call().is_err() {
            return false;
        }
        let History { skip, .. } = self.slot();
        !self.context().is_checked()
            && skip.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_err()
    }

    /// Polls for a moment, and says whether all the work so far has ended.
    #[track_caller]
    pub(super) fn poll_briefly(&self) -> Result<bool> {
        let (History { skip, penalty }, began) = (self.slot(), Instant::now());
        while !self.is_done()? {
            if began.elapsed() > PATIENCE {
                let next = (2 * penalty.load(Relaxed) + 1).min(MOST_SKIPPED);
                penalty.store(next, Relaxed);
                skip.store(next, Relaxed);
                return Ok(false);
            }
        }
        penalty.store(0, Relaxed);
        self.context().flush_printf().map(|()| true)
    }
}

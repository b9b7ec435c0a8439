//! A download that follows a launch too closely slows both down.
//!
//! - Driver: 580, on an H100.
//! - Symptom: a short kernel and a small download take 1.5 to 4 µs longer if the copy reaches the
//!   driver straight after the launch than if it comes a few hundred nanoseconds later. The driver's
//!   own copy to pageable memory is slow enough to escape this.
//! - Benchmark: `workload: a step`.

use std::cell::Cell;
use std::hint;
use std::time::{Duration, Instant};

/// The least time from the start of a download to its copy. The kernel is on its way meanwhile, so
/// this delays the result only if the kernel is very short.
const GAP: Duration = Duration::from_nanos(400);

thread_local! {
    /// Whether this thread has launched a kernel since its last small download.
    static HAS_LAUNCHED: Cell<bool> = const { Cell::new(false) };
}

#[inline]
pub(crate) fn note_launch() {
    HAS_LAUNCHED.set(true);
}

/// A thread's first small download since a launch, with the time that it began.
#[derive(Clone, Copy)]
pub(crate) struct EarlyDownload(Instant);

impl EarlyDownload {
    /// Returns `None` unless this thread has launched a kernel since it last asked.
    pub(crate) fn begin() -> Option<Self> {
        HAS_LAUNCHED.take().then(|| Self(Instant::now()))
    }

    /// Spins until the copy may be queued. On most hosts, getting ready for it has taken that long.
    pub(crate) fn wait(self) {
        while self.0.elapsed() < GAP {
            hint::spin_loop();
        }
    }
}

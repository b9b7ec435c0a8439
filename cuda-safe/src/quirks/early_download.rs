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

/// The kernel is on its way meanwhile, so this delays the result only if the kernel is very short.
const PAUSE: Duration = Duration::from_nanos(200);

thread_local! {
    /// Whether this thread has launched a kernel since its last small download.
    static HAS_LAUNCHED: Cell<bool> = const { Cell::new(false) };
}

#[inline]
pub(crate) fn note_launch() {
    HAS_LAUNCHED.set(true);
}

/// Spins briefly if this is the thread's first small download since a launch, and says whether it is.
pub(crate) fn pause_before_download() -> bool {
    let follows_launch = HAS_LAUNCHED.take();
    if follows_launch {
        let began = Instant::now();
        while began.elapsed() < PAUSE {
            hint::spin_loop();
        }
    }
    follows_launch
}

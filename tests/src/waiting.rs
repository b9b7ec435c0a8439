//! Waiting for a state, and holding one, so that no test depends on the machine's speed.

use std::time::{Duration, Instant};
use std::{fs, thread};

use cuda_safe::{HostFlag, Launch, Stream};

use crate::kernels;

/// How long a test waits for something that must happen. It only guards against a hang.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `reached` is true. After [`PATIENCE`] it panics, and names `state`.
#[track_caller]
pub fn wait_until(state: &str, mut reached: impl FnMut() -> bool) {
    let began = Instant::now();
    while !reached() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {state}");
        thread::sleep(Duration::from_millis(1));
    }
}

/// Counts this process's threads that have this name. It needs Linux.
pub fn threads_named(name: &str) -> usize {
    let tasks = fs::read_dir("/proc/self/task").unwrap().flatten();
    let names = tasks.filter_map(|task| fs::read_to_string(task.path().join("comm")).ok());
    names.filter(|found| found.trim() == name).count()
}

/// Keeps a stream busy until this is dropped, or for 20 seconds at most.
///
/// Use it where a test would fail if the stream went on too early. Where the stream need only be
/// late for a missing wait to show, [`stall`](crate::stall) is enough.
#[derive(Debug)]
pub struct Busy {
    stream: Stream,
    released: HostFlag<u32>,
}

impl Busy {
    /// Queues a kernel that spins on `stream`.
    pub fn new(stream: &Stream) -> Self {
        let released = stream.context().new_host_flag().unwrap();
        // SAFETY: the kernel reads only the flag, and the destructor waits for the kernel.
        unsafe { kernels::wait_for_host(stream, Launch::new(1, 1), released.device_ptr(), 20_000) }
            .unwrap();
        Self { stream: stream.clone(), released }
    }

    /// Asserts that nothing has waited for the kernel to end, and then ends it.
    #[track_caller]
    pub fn assert_nothing_waited(self) {
        assert!(!self.stream.is_done().unwrap(), "something waited for the busy stream");
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.released.store(1);
        let waited = self.stream.synchronize();
        if !thread::panicking() {
            waited.unwrap();
        }
    }
}

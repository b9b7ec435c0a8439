//! The threads that help with large copies. They start when first needed, and end when idle.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, LazyLock, Mutex, PoisonError};
use std::time::Duration;
use std::{mem, thread};

use crate::lock;

const IDLE_LIFETIME: Duration = Duration::from_secs(5);

static POOL: Mutex<Pool> = Mutex::new(Pool { tickets: VecDeque::new(), threads: 0 });
static TICKET_ADDED: Condvar = Condvar::new();

struct Pool {
    /// One for each helper that a job could still use.
    tickets: VecDeque<Arc<Job>>,
    threads: usize,
}

struct Job {
    /// Not really static: it may be called only by a thread that `helpers` counts.
    task: *const (dyn Fn() + Sync),
    helpers: Mutex<Helpers>,
    helper_left: Condvar,
}

// SAFETY: the task is `Sync`, and the rest is locked.
unsafe impl Send for Job {}
// SAFETY: as for `Send`.
unsafe impl Sync for Job {}

#[derive(Default)]
struct Helpers {
    running: usize,
    panicked: bool,
}

/// How many cores this process may use.
pub(super) fn cores() -> usize {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get));
    *CORES
}

/// Runs `task` on this thread and on up to `helpers` others, and returns when all have finished.
///
/// Helpers that are busy elsewhere are not waited for, so `task` must be able to finish alone.
pub(super) fn run(helpers: usize, task: &(dyn Fn() + Sync)) {
    if helpers == 0 {
        return task();
    }
    // SAFETY: only the lifetime changes, and `Hired` keeps this frame until no helper uses it.
    let erased = unsafe { mem::transmute::<&(dyn Fn() + Sync), *const (dyn Fn() + Sync)>(task) };
    let job =
        Arc::new(Job { task: erased, helpers: Mutex::default(), helper_left: Condvar::new() });
    let hired = Hired(&job);
    let mut pool = lock(&POOL);
    pool.tickets.extend((0..helpers).map(|_| Arc::clone(&job)));
    while pool.threads < helpers
        && thread::Builder::new().name("cuda-copy".into()).spawn(serve).is_ok()
    {
        pool.threads += 1;
    }
    drop(pool);
    (0..helpers).for_each(|_| TICKET_ADDED.notify_one());
    task();
    drop(hired);
    assert!(!lock(&job.helpers).panicked, "a copy thread panicked");
}

/// On drop, withdraws the job's unused tickets and waits for the helpers that took one.
struct Hired<'a>(&'a Arc<Job>);

impl Drop for Hired<'_> {
    fn drop(&mut self) {
        lock(&POOL).tickets.retain(|ticket| !Arc::ptr_eq(ticket, self.0));
        drop(self.0.helper_left.wait_while(lock(&self.0.helpers), |helpers| helpers.running > 0));
    }
}

fn serve() {
    while let Some(job) = next_job() {
        // SAFETY: `next_job` has counted this thread, so `run` has not returned.
        let outcome = catch_unwind(AssertUnwindSafe(unsafe { &*job.task }));
        let mut helpers = lock(&job.helpers);
        helpers.running -= 1;
        helpers.panicked |= outcome.is_err();
        job.helper_left.notify_one();
    }
}

fn next_job() -> Option<Arc<Job>> {
    let waited =
        TICKET_ADDED.wait_timeout_while(lock(&POOL), IDLE_LIFETIME, |p| p.tickets.is_empty());
    let (mut pool, _) = waited.unwrap_or_else(PoisonError::into_inner);
    let job = pool.tickets.pop_front();
    match &job {
        // Counted under the pool's lock, so `Hired` sees either the ticket or the count.
        Some(job) => lock(&job.helpers).running += 1,
        None => pool.threads -= 1,
    }
    job
}

#[test]
fn run_returns_only_after_its_helpers() {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    let (started, finished) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let caller = thread::current().id();
    run(3, &|| {
        started.fetch_add(1, SeqCst);
        let helper = thread::current().id() != caller;
        for _ in (0..5000).take_while(|_| !helper && started.load(SeqCst) < 4) {
            thread::sleep(Duration::from_millis(1));
        }
        thread::sleep(Duration::from_millis(if helper { 100 } else { 0 }));
        finished.fetch_add(1, SeqCst);
    });
    assert_eq!(finished.load(SeqCst), 4);
}

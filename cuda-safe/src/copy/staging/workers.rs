//! The threads that help with large copies. They start when first needed, and end when idle.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::collections::VecDeque;
use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{iter, mem, thread};

use super::store::Undrained;

const IDLE_LIFETIME: Duration = Duration::from_secs(5);

/// This is the standard library's mutex, and no other lock is taken under it. The ranked mutex's
/// condition variable wakes its threads one after another, which takes longer than a copy of 4 MiB.
static POOL: Mutex<Pool> = Mutex::new(Pool { tickets: VecDeque::new(), threads: 0, asleep: 0 });
static TICKET_ADDED: Condvar = Condvar::new();
static CALLERS: AtomicUsize = AtomicUsize::new(0);

struct Pool {
    /// One for each helper that a job could still use.
    tickets: VecDeque<Arc<Job>>,
    threads: usize,
    asleep: usize,
}

struct Job {
    /// Not really static: it may be called only by a thread that `at_work` counts.
    task: *const (dyn Fn() -> Undrained + Sync),
    at_work: AtomicUsize,
    /// Those at work, and the unused tickets.
    hired: AtomicUsize,
    panicked: AtomicBool,
}

// SAFETY: the task is `Sync`, and the rest is atomic.
unsafe impl Send for Job {}
// SAFETY: as for `Send`.
unsafe impl Sync for Job {}

fn lock_pool() -> MutexGuard<'static, Pool> {
    POOL.lock().unwrap_or_else(PoisonError::into_inner)
}

/// How many cores this thread may use. Asking reads files, so the answer is kept for a second.
pub(super) fn cores() -> usize {
    thread_local! {
        static KNOWN: Cell<Option<(Instant, usize)>> = const { Cell::new(None) };
    }
    let known = KNOWN.get().filter(|(asked, _)| asked.elapsed() < Duration::from_secs(1));
    let ask = || (Instant::now(), thread::available_parallelism().map_or(1, NonZero::get));
    let known = known.unwrap_or_else(ask);
    KNOWN.set(Some(known));
    known.1
}

/// Runs `lead`, which may hire threads to run `task`, and returns when all of them have finished.
///
/// Helpers may be busy elsewhere and never come, so `lead` must be able to finish alone. The end
/// is awaited by spinning, so `task` must return soon after `lead` does.
pub(super) fn with_helpers<R>(
    task: &(dyn Fn() -> Undrained + Sync),
    lead: impl FnOnce(&Helpers) -> R,
) -> R {
    // SAFETY: only the lifetime changes, and `Helpers` keeps this frame until no helper uses it.
    let task = unsafe {
        mem::transmute::<&(dyn Fn() -> Undrained + Sync), *const (dyn Fn() -> Undrained + Sync)>(
            task,
        )
    };
    let (at_work, hired, panicked) = Default::default();
    CALLERS.fetch_add(1, Relaxed);
    lead(&Helpers(Arc::new(Job { task, at_work, hired, panicked })))
}

/// On drop, withdraws the job's unused tickets and waits for the helpers that took one.
pub(super) struct Helpers(Arc<Job>);

impl Helpers {
    /// Brings the job up to `threads`, or to its share of `all_threads`. Both count the callers.
    pub(super) fn hire(&self, threads: usize, all_threads: usize) {
        let share = threads.min(all_threads / CALLERS.load(Relaxed));
        let missing = share.saturating_sub(1 + self.0.hired.load(Relaxed));
        if missing == 0 {
            return;
        }
        self.0.hired.fetch_add(missing, Relaxed);
        let mut pool = lock_pool();
        pool.tickets.extend(iter::repeat_n(Arc::clone(&self.0), missing));
        let unmanned = pool.tickets.len().saturating_sub(pool.asleep).min(missing);
        let new = unmanned.min((all_threads - 1).saturating_sub(pool.threads));
        pool.threads += new;
        drop(pool);
        // One system call. Waking them one by one holds the caller up for longer.
        TICKET_ADDED.notify_all();
        for _ in 0..new {
            if thread::Builder::new().name("cuda-copy".into()).spawn(serve).is_err() {
                lock_pool().threads -= 1;
            }
        }
    }

    pub(super) fn at_work(&self) -> usize {
        assert!(!self.0.panicked.load(Relaxed), "a copy thread panicked");
        self.0.at_work.load(Relaxed)
    }
}

impl Drop for Helpers {
    fn drop(&mut self) {
        lock_pool().tickets.retain(|ticket| !Arc::ptr_eq(ticket, &self.0));
        while self.0.at_work.load(Acquire) > 0 {
            thread::yield_now();
        }
        CALLERS.fetch_sub(1, Relaxed);
    }
}

fn serve() {
    while let Some(job) = next_job() {
        // SAFETY: `next_job` has counted this thread, so `with_helpers` has not returned.
        let outcome = catch_unwind(AssertUnwindSafe(unsafe { &*job.task }));
        job.panicked.fetch_or(outcome.is_err(), Relaxed);
        job.hired.fetch_sub(1, Relaxed);
        job.at_work.fetch_sub(1, Release);
        outcome.unwrap_or_default().drain();
    }
}

fn next_job() -> Option<Arc<Job>> {
    let mut pool = lock_pool();
    pool.asleep += 1;
    let woken =
        TICKET_ADDED.wait_timeout_while(pool, IDLE_LIFETIME, |pool| pool.tickets.is_empty());
    let (mut pool, _) = woken.unwrap_or_else(PoisonError::into_inner);
    pool.asleep -= 1;
    let job = pool.tickets.pop_front();
    match &job {
        // Counted under the pool's lock, so `Helpers` sees either the ticket or the count.
        Some(job) => _ = job.at_work.fetch_add(1, Relaxed),
        None => pool.threads -= 1,
    }
    job
}

#[test]
fn the_lead_returns_only_after_its_helpers() {
    let finished = AtomicUsize::new(0);
    let task = || {
        thread::sleep(Duration::from_millis(300));
        finished.fetch_add(1, Relaxed);
        Undrained::default()
    };
    with_helpers(&task, |helpers| {
        helpers.hire(4, 64);
        for _ in (0..5000).take_while(|_| helpers.at_work() + finished.load(Relaxed) < 3) {
            thread::sleep(Duration::from_millis(1));
        }
    });
    assert_eq!(finished.load(Relaxed), 3);
}

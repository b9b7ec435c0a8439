//! The threads that run callbacks. No job waits for a free one, since any job may be waiting for
//! the GPU, and the GPU for another job. They end when idle.

use std::collections::VecDeque;
use std::thread;
use std::time::Duration;

use crate::raw::{Condvar, Mutex, become_helper, lock, rank};

const IDLE_LIFETIME: Duration = Duration::from_secs(5);

/// It must not panic.
pub(crate) type Job = Box<dyn FnOnce() + Send>;

static POOL: Mutex<rank::List, Pool> = Mutex::new(Pool { jobs: VecDeque::new(), asleep: 0 });
static JOB_ADDED: Condvar = Condvar::new();

struct Pool {
    jobs: VecDeque<Job>,
    asleep: usize,
}

pub(crate) fn spawn(job: Job) {
    let mut pool = lock(&POOL);
    pool.jobs.push_back(job);
    let unmanned = |pool: &Pool| pool.jobs.len() > pool.asleep;
    // There is nobody to give an error to, and the job must not be lost.
    while unmanned(&pool)
        && thread::Builder::new().name("cuda-callback".into()).spawn(serve).is_err()
    {
        drop(pool);
        thread::sleep(Duration::from_millis(10));
        pool = lock(&POOL);
    }
    drop(pool);
    JOB_ADDED.notify_one();
}

fn serve() {
    become_helper();
    while let Some(job) = next_job() {
        job();
    }
}

fn next_job() -> Option<Job> {
    let mut pool = lock(&POOL);
    pool.asleep += 1;
    pool.wait_while_for(&JOB_ADDED, IDLE_LIFETIME, |pool| pool.jobs.is_empty());
    pool.asleep -= 1;
    pool.jobs.pop_front()
}

//! Calls a tensor's deleter where no wait of ours depends on it.
//!
//! The deleters of Python libraries take the GIL. `synchronize` waits for callbacks and host
//! functions, and its caller may hold the GIL, so a deleter that ran inside one would deadlock.
//! There the deleter is passed to a thread that nobody waits for.

use std::collections::VecDeque;
use std::thread;

use crate::error::{Error, report};
use crate::raw::{Mutex, ThreadKind, become_helper, checked_lock, lock, rank, thread_kind};

type Deleter = Box<dyn FnOnce() + Send>;

struct Queue {
    deleters: VecDeque<Deleter>,
    has_thread: bool,
}

static QUEUE: Mutex<rank::List, Queue> =
    Mutex::new(Queue { deleters: VecDeque::new(), has_thread: false });

/// Calls `deleter` at once on the program's own threads, and soon afterwards on ours.
pub(super) fn call(deleter: impl FnOnce() + Send + 'static) {
    if thread_kind() == ThreadKind::User {
        return deleter();
    }
    // In a forked child the tensor is the parent's.
    let Ok(mut queue) = checked_lock(&QUEUE) else { return };
    queue.deleters.push_back(Box::new(deleter));
    if queue.has_thread {
        return;
    }
    // After a failure the deleter stays queued, and the next one tries again.
    let started = thread::Builder::new().name("cuda-dlpack".into()).spawn(drain);
    queue.has_thread = started.is_ok();
    drop(queue);
    report(started.map(drop).map_err(|why| Error::io(format_args!("start a thread"), why)));
}

fn drain() {
    become_helper();
    let next = || {
        let mut queue = lock(&QUEUE);
        queue.has_thread = !queue.deleters.is_empty();
        queue.deleters.pop_front()
    };
    while let Some(deleter) = next() {
        deleter();
    }
}

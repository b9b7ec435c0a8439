//! Work that the simulator cannot finish by itself: waits for values, and calls of host code.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Acquire, Ordering::Relaxed, Ordering::Release};
use std::time::Duration;
use std::{ptr, thread};

use cuda_sys::driver::*;

use super::allocation::Kind;
use super::order::{Clock, Op};
use super::touch::Toucher;
use super::work::Work;
use super::{Id, Result, World, fail, invalid};
use crate::FindingKind;
use crate::exec::{Device, Fault, Touch};

/// Never returned to a program: the call lets go of the machine, and is made again.
pub(crate) const BLOCKED: CUresult = CUresult(0x7fff_0b10);

/// With this many pending on a stream, the driver makes whoever adds a callback wait.
const MOST_CALLS: usize = 56;

/// A write of a word, or a wait on one.
#[derive(Clone, Copy)]
pub(crate) struct ValueOp {
    pub(crate) address: u64,
    pub(crate) bytes: usize,
    pub(crate) value: u64,
    /// `None` for a write.
    pub(crate) test: Option<u32>,
}

impl ValueOp {
    fn passes(self, test: u32, found: u64) -> bool {
        // At the top, so that one comparison serves both widths.
        let [found, value] = [found, self.value].map(|word| word << (64 - 8 * self.bytes));
        match test {
            0 => found.wrapping_sub(value) as i64 >= 0,
            1 => found == value,
            2 => found & value != 0,
            _ => !(found | value) >> (64 - 8 * self.bytes) != 0,
        }
    }
}

#[derive(Clone)]
pub(crate) struct HostFn {
    pub(crate) function: unsafe extern "C" fn(*mut c_void),
    pub(crate) data: usize,
    /// Present once it has been started, on a thread of its own.
    returned: Option<Arc<AtomicBool>>,
}

impl HostFn {
    pub(crate) fn new(function: CUhostFn, data: *mut c_void) -> Result<Self> {
        let Some(function) = function else { return invalid("the function is null") };
        Ok(Self { function, data: data.expose_provenance(), returned: None })
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Callback {
    pub(crate) function: unsafe extern "C" fn(CUstream, CUresult, *mut c_void),
    pub(crate) stream: usize,
    pub(crate) data: usize,
}

impl World {
    pub(crate) fn queue_values(&mut self, what: &str, stream: Id, ops: &[ValueOp]) -> Result {
        for op in ops {
            let known = self.check_span(what, op.address, op.bytes)?;
            let known = !matches!(known, None | Some(Kind::Pooled(_)));
            if !known || !op.address.is_multiple_of(op.bytes as u64) || op.test > Some(3) {
                return invalid(
                    "the address is misaligned, unknown or of a pool, or the test unknown",
                );
            }
        }
        self.queue_mut(stream).has_waited |= ops.iter().any(|op| op.test.is_some());
        ops.iter().for_each(|op| _ = self.enqueue(stream, what, Work::Value(*op)));
        Ok(())
    }

    pub(crate) fn queue_host_fn(&mut self, what: &str, stream: Id, host_fn: HostFn) {
        self.enqueue(stream, what, Work::HostFn(host_fn));
    }

    pub(crate) fn queue_callback(&mut self, what: &str, stream: Id, callback: Callback) -> Result {
        self.refuse_in_capture(stream, what)?;
        let pending = self.streams[&stream].pending.iter();
        let mut calls =
            pending.rev().filter(|(_, work)| matches!(work, Work::Callback(_) | Work::HostFn(_)));
        if let Some((oldest, _)) = calls.nth(MOST_CALLS - 1)
            && !self.run(&Arc::new([(stream, oldest.tick)].into()))
        {
            return fail(BLOCKED, "");
        }
        self.enqueue(stream, what, Work::Callback(callback));
        Ok(())
    }

    /// Has a thread of ours run the work up to `op`, since the program may never wait for it.
    pub(super) fn drive(&mut self, op: &Arc<Op>) {
        if self.driven.is_empty() {
            let number = self.number;
            thread::spawn(move || {
                while super::get(number).drive_once() {
                    thread::sleep(Duration::from_millis(1));
                }
            });
        }
        self.driven.push(op.clone());
    }

    fn drive_once(&mut self) -> bool {
        self.run(&Arc::new(self.driven.iter().map(|op| (op.stream, op.tick)).collect()));
        self.driven.retain(|op| self.unfinished.contains(&op.sequence));
        // The finding stays. No call is in progress for it to fail.
        self.verdict = None;
        !self.driven.is_empty()
    }

    /// Whether the first work of `stream`, all of whose predecessors have run, can finish now.
    pub(super) fn can_finish(&mut self, stream: Id) -> bool {
        let (context, (op, work)) =
            (self.streams[&stream].context, &self.streams[&stream].pending[0]);
        let (op, alive) = (op.clone(), self.context(context).is_ok());
        match work {
            Work::HostFn(HostFn { returned: Some(returned), .. }) => returned.load(Acquire),
            &Work::HostFn(HostFn { function, data, returned: None }) if alive => {
                self.observe(&op.before());
                let returned = Arc::new(AtomicBool::new(false));
                let started = HostFn { function, data, returned: Some(returned.clone()) };
                self.queue_mut(stream).pending[0].1 = Work::HostFn(started);
                thread::spawn(move || {
                    // SAFETY: the promise of whoever queued it.
                    unsafe { function(ptr::with_exposed_provenance_mut(data)) };
                    returned.store(true, Release);
                });
                false
            }
            &Work::Value(wait @ ValueOp { test: Some(test), .. }) if alive => {
                // If the memory is gone, running it says so.
                self.memory
                    .peek(wait.address, wait.bytes)
                    .is_none_or(|found| wait.passes(test, found))
            }
            _ => true,
        }
    }

    /// Whether `op` follows a wait for a value that has not ended. What such an operation is ordered
    /// after is known only once the value has been written.
    pub(super) fn is_behind_a_wait(&self, op: &Op) -> bool {
        self.streams.values().filter(|queue| queue.has_waited).flat_map(|q| &q.pending).any(
            |(earlier, work)| {
                matches!(work, Work::Value(ValueOp { test: Some(_), .. })) && op.follows(earlier)
            },
        )
    }

    pub(super) fn run_value_op(
        &mut self,
        op: &Arc<Op>,
        value: ValueOp,
    ) -> std::result::Result<(), Fault> {
        let mut memory = Toucher::new(self, op, None);
        let word = memory.bytes(value.address, value.bytes, Touch::Atomic)?;
        if value.test.is_none() {
            word.copy_from_slice(&value.value.to_le_bytes()[..value.bytes]);
            drop(memory);
            self.last_writes.insert(value.address, op.clone());
            // One of cuda-safe's shortcuts is to watch such a word, in place of a wait that we would see.
            if self.config.shortcuts && self.is_pinned(value.address) {
                let mut through = (*op.before()).clone();
                through.insert(op.stream, op.tick);
                self.observe(&Arc::new(through));
            }
            return Ok(());
        }
        drop(memory);
        // What is behind the wait was queued too early to know of the write, or of the host's waits.
        if let Some(write) = self.last_writes.get(&value.address).cloned() {
            self.observe(&write.before());
        }
        let now = self.next_sequence();
        for (later, _) in self.streams.values().flat_map(|queue| &queue.pending) {
            if later.follows(op) {
                later.starts_after.store(now, Relaxed);
            }
        }
        Ok(())
    }

    /// It is called even in a dead context, and learns of the fault.
    pub(super) fn run_callback(&mut self, context: Id, op: &Op, callback: Callback) {
        self.observe(&op.before());
        let status = self.context(context).map_or_else(|failure| failure.code, |_| CUDA_SUCCESS);
        let (stream, data) = (callback.stream, callback.data);
        let data = ptr::with_exposed_provenance_mut(data);
        // SAFETY: the promise of whoever queued it, which includes making no CUDA call.
        unsafe { (callback.function)(ptr::without_provenance_mut(stream), status, data) };
    }

    /// For a call that has been blocked for too long. Every context with work left dies of it.
    pub(crate) fn give_up(&mut self, what: &str) -> Result {
        let busy = self
            .streams
            .values()
            .filter_map(|q| Some((q.context, q.pending.front()?.0.to_string())));
        let (contexts, firsts): (Vec<Id>, Vec<String>) = busy.unzip();
        let message = format!("{what} never ends, and neither does {}", firsts.join(" or "));
        let failure = self.find(FindingKind::Stuck, CUDA_ERROR_LAUNCH_TIMEOUT, message);
        for context in contexts {
            self.contexts
                .entry(context)
                .and_modify(|context| context.fault = Some(failure.clone()));
        }
        Err(failure)
    }

    /// Runs what `clock` covers, and orders all that the host does next after it. If something
    /// blocks that, the whole call is made again, so it must have changed nothing yet.
    pub(super) fn wait_on_host(&mut self, clock: &Clock) -> Result {
        if !self.run(clock) {
            return fail(BLOCKED, "");
        }
        self.observe(clock);
        self.release_pools();
        Ok(())
    }
}

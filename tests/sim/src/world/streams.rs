//! Streams: queues that run only when the host waits for them, and then only as far as it must.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cuda_sys::driver::{
    CU_STREAM_LEGACY, CU_STREAM_PER_THREAD, CUDA_ERROR_NOT_READY,
    CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, CUstream,
};

use super::capture::Point;
use super::order::{Clock, HOST, Op};
use super::work::Work;
use super::{Id, Result, World, bad_handle};

/// A query answers "not ready" this many times, and then the work runs.
const POLLS: u32 = 3;

/// A queue this long is run, as a real one fills, so that waiting work takes bounded memory.
const LONGEST: usize = 4096;

#[derive(Default)]
pub(crate) struct Queue {
    pub(crate) context: Id,
    pub(crate) priority: i32,
    /// Whether it and its context's default stream wait for each other.
    pub(crate) blocking: bool,
    /// The default stream, a thread's, or one that a graph runs on.
    pub(super) implicit: bool,
    /// Whether it has ever been given a wait for a value.
    pub(super) has_waited: bool,
    destroyed: bool,
    after: Clock,
    queued: u64,
    pub(super) pending: VecDeque<(Arc<Op>, Work)>,
    /// Those that the host has not seen finish, whether they have run or not.
    unseen: VecDeque<Arc<Op>>,
    polls: u32,
    /// The last kernel to have run, unless other work has come after it.
    pub(super) last_kernel: Option<Arc<Op>>,
    /// Present while it is capturing.
    pub(super) point: Option<Point>,
}

impl Queue {
    pub(super) fn is_users(&self) -> bool {
        !self.implicit && !self.destroyed
    }

    fn finished(&self) -> u64 {
        self.queued - self.pending.len() as u64
    }

    fn seen(&self) -> u64 {
        self.queued - self.unseen.len() as u64
    }
}

impl World {
    pub(crate) fn create_stream(
        &mut self,
        context: Id,
        blocking: bool,
        priority: i32,
        implicit: bool,
    ) -> Id {
        let id = self.new_id();
        self.streams
            .insert(id, Queue { context, priority, blocking, implicit, ..Queue::default() });
        id
    }

    /// Resolves a handle, and fails if its context is dead or its capture spoiled.
    pub(crate) fn stream(&mut self, handle: CUstream) -> Result<Id> {
        let stream = self.any_stream(handle)?;
        if self.is_spoiled(stream) {
            Err(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED.into())
        } else {
            Ok(stream)
        }
    }

    pub(crate) fn any_stream(&mut self, handle: CUstream) -> Result<Id> {
        if handle.is_null() || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD {
            let context = self.current()?;
            return Ok(self.implicit_stream(context, handle == CU_STREAM_PER_THREAD));
        }
        let queue = self.streams.get(&handle.addr()).filter(|queue| queue.is_users());
        self.context(queue.ok_or_else(|| bad_handle("stream"))?.context)?;
        Ok(handle.addr())
    }

    pub(crate) fn queue(&self, stream: Id) -> &Queue {
        &self.streams[&stream]
    }

    pub(super) fn queue_mut(&mut self, stream: Id) -> &mut Queue {
        self.streams.get_mut(&stream).expect("the handle was resolved in this call")
    }

    /// Its work still runs.
    pub(crate) fn destroy_stream(&mut self, handle: CUstream) -> Result {
        let stream = self.any_stream(handle)?;
        if self.streams[&stream].implicit {
            return Err(bad_handle("stream of your own"));
        }
        if let Ok(graph) = self.end_capture(stream) {
            self.remove_graph(graph);
        }
        self.retire_stream(stream);
        Ok(())
    }

    pub(super) fn retire_stream(&mut self, stream: Id) {
        let queue = self.queue_mut(stream);
        queue.destroyed = true;
        if queue.unseen.is_empty() {
            self.streams.remove(&stream);
        }
    }

    pub(super) fn host_op(&mut self, what: &str) -> Arc<Op> {
        let sequence = self.next_sequence();
        let (after, seen_at) = (Clock::default(), AtomicU64::new(sequence));
        let (what, starts_after) = (what.into(), AtomicU64::new(sequence));
        Arc::new(Op { what, stream: HOST, tick: sequence, sequence, after, seen_at, starts_after })
    }

    pub(super) fn enqueue(&mut self, stream: Id, what: &str, work: Work) -> Arc<Op> {
        if let Some(point) = self.streams[&stream].point.clone() {
            self.capture(stream, point, what, work);
            return self.host_op(what);
        }
        if self.streams[&stream].pending.len() >= LONGEST {
            self.run(&self.frontier(stream));
        }
        self.order_against_default(stream);
        let sequence = self.next_sequence();
        self.unfinished.insert(sequence);
        let queue = self.queue_mut(stream);
        queue.queued += 1;
        let (after, seen_at) = (queue.after.clone(), AtomicU64::new(u64::MAX));
        let op = Arc::new(Op {
            what: what.into(),
            stream,
            tick: queue.queued,
            sequence,
            after,
            seen_at,
            starts_after: AtomicU64::new(sequence),
        });
        let calls_host = matches!(work, Work::HostFn(_) | Work::Callback(_));
        queue.pending.push_back((op.clone(), work));
        queue.unseen.push_back(op.clone());
        if calls_host {
            self.drive(&op);
        }
        op
    }

    pub(super) fn order_against_default(&mut self, stream: Id) {
        let Queue { context, blocking, .. } = self.streams[&stream];
        if blocking {
            let default = self.implicit_stream(context, false);
            let earlier = if stream == default {
                self.frontier_of(|queue| queue.context == context && queue.blocking)
            } else {
                self.frontier(default)
            };
            self.hold(stream, &earlier);
        }
    }

    /// Makes later work on `stream` wait for `clock`.
    pub(super) fn hold(&mut self, stream: Id, clock: &Clock) {
        let mut after = (*self.streams[&stream].after).clone();
        for (&other, &tick) in clock.iter() {
            after.entry(other).and_modify(|held| *held = tick.max(*held)).or_insert(tick);
        }
        after.retain(|other, tick| {
            *other != stream && self.streams.get(other).is_some_and(|q| q.seen() < *tick)
        });
        self.queue_mut(stream).after = Arc::new(after);
    }

    /// All that is queued on `stream`, and all that it waits for.
    pub(super) fn frontier(&self, stream: Id) -> Clock {
        let mut clock = (*self.streams[&stream].after).clone();
        clock.insert(stream, self.streams[&stream].queued);
        Arc::new(clock)
    }

    pub(super) fn frontier_of(&self, chosen: impl Fn(&Queue) -> bool) -> Clock {
        let mut clock = std::collections::BTreeMap::new();
        for (&id, queue) in self.streams.iter().filter(|(_, queue)| chosen(queue)) {
            for (&other, &tick) in queue.after.iter().chain([(&id, &queue.queued)]) {
                clock.entry(other).and_modify(|held| *held = tick.max(*held)).or_insert(tick);
            }
        }
        Arc::new(clock)
    }

    /// The sequence number of the oldest operation that has not finished.
    pub(super) fn horizon(&self) -> u64 {
        self.unfinished.first().copied().unwrap_or(self.sequence + 1)
    }

    fn first_unfinished(&self, clock: &Clock) -> Option<(Id, u64)> {
        let unfinished = |(id, tick): &(Id, u64)| {
            self.streams.get(id).is_some_and(|queue| queue.finished() < *tick)
        };
        clock.iter().map(|(id, tick)| (*id, *tick)).find(unfinished)
    }

    /// Runs what `clock` covers, and says whether all of it could run. The host learns nothing.
    /// Nothing else runs, unless a wait for a value needs it.
    pub(super) fn run(&mut self, clock: &Clock) -> bool {
        let is_value = |queue: &Queue| matches!(queue.pending.front(), Some((_, Work::Value(_))));
        while !self.run_until_blocked(clock) {
            let before = self.unfinished.len();
            if self.streams.values().any(is_value) {
                self.run_until_blocked(&self.frontier_of(|_| true));
            }
            if self.unfinished.len() == before {
                return false;
            }
        }
        true
    }

    fn run_until_blocked(&mut self, clock: &Clock) -> bool {
        let mut goals: Vec<(Id, u64)> = clock.iter().map(|(id, tick)| (*id, *tick)).collect();
        let mut blocked = BTreeSet::new();
        while let Some(&(stream, tick)) = goals.last() {
            let next = self.streams.get(&stream).and_then(|queue| queue.pending.front());
            let Some((op, _)) =
                next.filter(|(op, _)| op.tick <= tick && !blocked.contains(&stream))
            else {
                goals.pop();
                continue;
            };
            match self.first_unfinished(&op.after) {
                Some(earlier) if !blocked.contains(&earlier.0) => goals.push(earlier),
                None if self.can_finish(stream) => {
                    let queue = self.queue_mut(stream);
                    let (context, (op, work)) =
                        (queue.context, queue.pending.pop_front().expect("it was just seen"));
                    self.execute(context, &op, work);
                    self.unfinished.remove(&op.sequence);
                }
                _ => _ = blocked.insert(stream),
            }
        }
        blocked.is_empty()
    }

    /// Orders all that the host does next after `clock`, which has run.
    pub(super) fn observe(&mut self, clock: &Clock) {
        let now = self.next_sequence();
        for (id, tick) in clock.iter() {
            let Some(queue) = self.streams.get_mut(id) else { continue };
            let newly_seen = tick.saturating_sub(queue.seen()) as usize;
            queue.unseen.drain(..newly_seen).for_each(|op| op.seen_at.store(now, Relaxed));
            if queue.destroyed && queue.unseen.is_empty() {
                self.streams.remove(id);
            }
        }
    }

    /// One query of `clock`, by something that has been refused `polls` times in a row.
    pub(super) fn poll(&mut self, clock: &Clock, polls: &mut u32) -> Result {
        if *polls < POLLS && self.first_unfinished(clock).is_some() {
            *polls += 1;
            return Err(CUDA_ERROR_NOT_READY.into());
        }
        *polls = 0;
        self.wait_on_host(clock).or(Err(CUDA_ERROR_NOT_READY.into()))
    }

    pub(crate) fn synchronize_stream(&mut self, stream: Id) -> Result {
        self.refuse_in_capture(stream, "a wait")?;
        self.order_against_default(stream);
        self.wait_on_host(&self.frontier(stream))?;
        self.context(self.streams[&stream].context).map(drop)
    }

    pub(crate) fn query_stream(&mut self, stream: Id) -> Result {
        self.refuse_in_capture(stream, "a query")?;
        self.order_against_default(stream);
        let mut polls = self.streams[&stream].polls;
        let outcome = self.poll(&self.frontier(stream), &mut polls);
        self.queue_mut(stream).polls = polls;
        outcome
    }
}

//! A stream as the tracker sees it: a lock, and a chain of segments with a fence after each.
#![allow(unsafe_code)]

use std::any::Any;
use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::ThreadId;

use cuda_sys::driver::CUstream;
use rustc_hash::FxHashSet;

use super::GreenContext;
use crate::context::{Context, Fence, RawContext};
use crate::error::{Error, ErrorKind, Result, report};
use crate::raw::{Handle, Mutex, MutexGuard, driver, lock, rank, try_lock};

/// What all the wrappers of one raw stream share.
pub(crate) struct Queue {
    /// Unlike the handle, this is never used again for another stream.
    pub(crate) id: u64,
    pub(crate) ctx: Arc<RawContext>,
    /// The thread whose default stream it stands for, if any.
    pub(super) thread: OnceLock<ThreadId>,
    /// The part of the GPU that its kernels run on, unless that is all of it.
    pub(super) partition: OnceLock<Arc<GreenContext>>,
    has_dependent_launches: AtomicBool,
    /// Set when the host has seen its work end in memory, which is a moment before the driver does.
    pub(crate) driver_lags: AtomicBool,
    state: Mutex<rank::Queue, QueueState>,
}

pub(crate) struct QueueState {
    /// Where work goes. A thread that waits for the stream holds a clone, and not the lock.
    pub(super) handle: Arc<QueueHandle>,
    /// The open segment. It is `None` once the stream has been dropped.
    segment: Option<Arc<Segment>>,
    /// What the next work is behind. Each new segment takes a copy.
    pub(crate) blocker: Option<Arc<dyn Blocker>>,
    /// For each other queue, the latest of its segments that this one has waited for.
    waited: BTreeMap<u64, u64>,
    /// Reads of memory that other streams use too, which the open segment has noted already. Each is
    /// a tracker's id and a range.
    pub(crate) shared_reads: FxHashSet<(u64, usize, usize)>,
    /// The `foreign` closures that may be queueing work without the lock.
    pub(crate) foreign_calls: Vec<Arc<Lifetime>>,
    /// Present while a thread is capturing the stream's own handle.
    pub(crate) capture: Option<Arc<Lifetime>>,
}

/// A handle that a queue sends, or once sent, its work to.
pub(crate) struct QueueHandle {
    pub(super) raw: Handle<CUstream>,
    /// The owner of a handle that the queue has left, for the threads that still wait for it.
    owner: OnceLock<Box<dyn Send + Sync>>,
}

impl QueueHandle {
    pub(super) fn new(raw: CUstream) -> Arc<Self> {
        Arc::new(Self { raw: Handle(raw), owner: OnceLock::new() })
    }

    pub(crate) fn keep(&self, owner: impl Send + Sync + 'static) {
        _ = self.owner.set(Box::new(owner));
    }
}

/// The right to queue work on a stream. The stream's context must be current.
pub(crate) struct LockedQueue<'a> {
    pub(crate) queue: &'a Arc<Queue>,
    state: MutexGuard<'a, QueueState>,
}

/// The work that a stream was given between two fences.
///
/// A segment is *open* until its fence has been recorded, and new work joins it meanwhile.
pub(crate) struct Segment {
    /// Later segments have larger ids, and none is 0.
    pub(crate) id: u64,
    pub(crate) queue: Arc<Queue>,
    /// The waits on flags that all of its work is behind.
    pub(crate) blocker: Option<Arc<dyn Blocker>>,
    end: OnceLock<End>,
    done: AtomicBool,
}

enum End {
    Fence(Fence),
    /// No fence could be recorded, so the host waited for the work.
    Finished,
    /// That wait failed too, so nothing can be ordered after the work.
    Lost,
}

/// Some waits on flags, which the flag module describes.
pub(crate) trait Blocker: Any + Send + Sync {
    /// Whether one of them cannot end until a write that is yet to be queued.
    fn is_pending(&self) -> bool;

    /// The error for work that is behind them, if one was ended without its value.
    fn check(&self) -> Result<()>;
}

/// Tells other threads when something that holds no lock is over, such as a `foreign` closure.
#[derive(Default)]
pub(crate) struct Lifetime(AtomicBool);

impl Lifetime {
    pub(crate) fn end(&self) {
        self.0.store(true, Ordering::Release);
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }
}

fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Queue {
    /// Creates a queue that has no segment, and so takes no work until it is opened.
    pub(super) fn new(ctx: &Context, raw: CUstream) -> Arc<Self> {
        let state = QueueState {
            handle: QueueHandle::new(raw),
            segment: None,
            blocker: None,
            waited: BTreeMap::new(),
            shared_reads: FxHashSet::default(),
            foreign_calls: Vec::new(),
            capture: None,
        };
        let (ctx, state) = (Arc::clone(ctx.raw()), Mutex::new(state));
        let (thread, partition, has_dependent_launches, driver_lags) = Default::default();
        let id = next_id();
        Arc::new(Self { id, ctx, thread, partition, has_dependent_launches, driver_lags, state })
    }

    pub(crate) fn note_dependent_launch(&self) {
        self.has_dependent_launches.store(true, Ordering::Relaxed);
    }

    /// Whether its kernels overlap each other. An event between two of them would prevent that.
    pub(crate) fn has_dependent_launches(&self) -> bool {
        self.has_dependent_launches.load(Ordering::Relaxed)
    }

    #[inline]
    #[cfg_attr(debug_assertions, track_caller)]
    pub(crate) fn lock(self: &Arc<Self>) -> LockedQueue<'_> {
        LockedQueue { queue: self, state: lock(&self.state) }
    }

    pub(crate) fn try_lock(self: &Arc<Self>) -> Option<LockedQueue<'_>> {
        try_lock(&self.state).map(|state| LockedQueue { queue: self, state })
    }
}

impl LockedQueue<'_> {
    /// The handle to queue work on.
    #[inline]
    pub(crate) fn raw(&self) -> CUstream {
        self.handle.raw.0
    }

    /// Whether its stream still exists. Only a segment can lead to a queue whose stream does not.
    pub(crate) fn is_alive(&self) -> bool {
        self.segment.is_some()
    }

    /// The open segment.
    #[inline]
    pub(crate) fn segment(&self) -> &Arc<Segment> {
        self.segment.as_ref().expect("a live stream has an open segment")
    }

    /// Records a fence after the work so far, and leaves the segment open.
    pub(crate) fn record_fence(&self) -> Result<Fence> {
        // SAFETY: the stream is live, and the handle in use is never the one that is capturing.
        unsafe { Fence::record(&self.queue.ctx, self.raw()) }
    }

    /// Holds later work back until `fence` has passed.
    pub(crate) fn wait_fence(&self, fence: &Fence) -> Result<()> {
        // SAFETY: both handles are live.
        unsafe { driver!(cuStreamWaitEvent(self.raw(), fence.as_raw(), 0)) }
    }

    /// Ends the open segment with a fence, and opens another. A segment that nothing refers to
    /// needs no fence.
    pub(crate) fn close_segment(&mut self) -> Result<()> {
        if Arc::strong_count(self.segment()) > 1 {
            _ = self.segment().end.set(End::Fence(self.record_fence()?));
        }
        self.open_segment();
        Ok(())
    }

    /// Replaces the open segment, which must be closed or unused.
    pub(crate) fn open_segment(&mut self) {
        let (id, queue, blocker) = (next_id(), Arc::clone(self.queue), self.blocker.clone());
        let (end, done) = Default::default();
        self.shared_reads.clear();
        self.segment = Some(Arc::new(Segment { id, queue, blocker, end, done }));
    }

    /// Ends the last segment, before the stream is destroyed.
    pub(super) fn retire(&mut self) {
        let Some(last) = self.segment.take().filter(|last| Arc::strong_count(last) > 1) else {
            return;
        };
        _ = last.end.set(self.record_fence().map(End::Fence).unwrap_or_else(|error| {
            report(Err(error));
            // SAFETY: the stream is still live.
            let wait = || unsafe { driver!(cuStreamSynchronize(self.raw())) };
            self.queue.ctx.scope(wait).map_or(End::Lost, |()| End::Finished)
        }));
    }

    /// Whether later work is already sure to run after `segment`.
    #[inline]
    pub(crate) fn follows(&self, segment: &Segment) -> bool {
        let other = segment.queue.id;
        other == self.queue.id || self.waited.get(&other).is_some_and(|id| *id >= segment.id)
    }

    /// Holds later work back until `segment` has run. It must be closed, unless this follows it.
    pub(crate) fn wait_for(&mut self, segment: &Segment) -> Result<()> {
        /// Streams come and go. Forgetting one only costs a needless wait.
        const MOST_REMEMBERED: usize = 256;
        if self.follows(segment) {
            return Ok(());
        }
        segment.fence()?.map_or(Ok(()), |fence| self.wait_fence(fence))?;
        if self.waited.len() >= MOST_REMEMBERED {
            self.waited.pop_first();
        }
        self.waited.insert(segment.queue.id, segment.id);
        Ok(())
    }
}

impl Segment {
    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.end.get().is_some()
    }

    /// Closes it, after any call that is queueing work on its stream. No queue may be locked.
    pub(crate) fn close(&self) -> Result<()> {
        if self.is_closed() { Ok(()) } else { self.close_with(self.queue.lock()) }
    }

    /// Closes it unless its stream is locked, and says whether it is closed.
    pub(crate) fn try_close(&self) -> Result<bool> {
        if let Some(queue) = (!self.is_closed()).then(|| self.queue.try_lock()).flatten() {
            self.close_with(queue)?;
        }
        Ok(self.is_closed())
    }

    fn close_with(&self, mut queue: LockedQueue<'_>) -> Result<()> {
        // Another thread may have closed it meanwhile.
        if self.is_closed() { Ok(()) } else { queue.close_segment() }
    }

    /// The fence of a closed segment, or `None` if there is nothing left to wait for.
    fn fence(&self) -> Result<Option<&Fence>> {
        match self.end.get().expect("the segment has been closed") {
            End::Fence(fence) => Ok(Some(fence)),
            End::Finished => Ok(None),
            End::Lost => Err(Error::refused(
                ErrorKind::Cuda,
                "the memory was last used on a stream that failed as it was dropped",
            )),
        }
    }

    /// Closes it, and blocks until its work has run. No queue may be locked.
    pub(crate) fn synchronize(&self) -> Result<()> {
        self.close()?;
        if !self.is_known_done() {
            self.fence()?.map_or(Ok(()), Fence::synchronize)?;
            self.done.store(true, Ordering::Release);
        }
        Ok(())
    }

    /// Asks the driver whether it is closed and its work has run.
    pub(crate) fn is_done(&self) -> Result<bool> {
        if !self.is_known_done()
            && self.is_closed()
            && self.fence()?.map_or(Ok(true), Fence::is_done)?
        {
            self.done.store(true, Ordering::Release);
        }
        Ok(self.is_known_done())
    }

    pub(crate) fn is_known_done(&self) -> bool {
        self.done.load(Ordering::Acquire)
    }

    /// Whether its work cannot start until a flag's write that is yet to be queued.
    pub(crate) fn is_blocked(&self) -> bool {
        self.blocker.as_ref().is_some_and(|blocker| blocker.is_pending())
    }

    /// Fails if its work ran on data that was never produced.
    pub(crate) fn check(&self) -> Result<()> {
        self.blocker.as_ref().map_or(Ok(()), |blocker| blocker.check())
    }
}

impl PartialEq for Segment {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Segment {}

impl Deref for LockedQueue<'_> {
    type Target = QueueState;

    #[inline]
    fn deref(&self) -> &QueueState {
        &self.state
    }
}

impl DerefMut for LockedQueue<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut QueueState {
        &mut self.state
    }
}

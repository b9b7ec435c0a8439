//! Queueing one operation, after whatever it would race.

use std::sync::Arc;

use cuda_sys::driver::CUstream;
use smallvec::SmallVec;

use super::foreign::{wait_for_capture, wait_for_foreign_call};
use super::{Access, Capture, FLAG_HOOK, Length, Tracker};
use crate::error::{Error, Result};
use crate::stream::{Lifetime, LiveWork, LockedQueue, Queue, Segment, Stream, live_work};

/// How many shared reads a segment remembers. Each further one takes its tracker's lock.
const MOST_SHARED_READS: usize = 4096;

/// One operation, as the slow path sees it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Request<'a> {
    pub(crate) accesses: &'a [Access<'a>],
    pub(crate) purpose: Purpose,
    /// Present if the work is queued later, by a `foreign` closure.
    pub(crate) foreign_call: Option<&'a Arc<Lifetime>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Purpose {
    #[default]
    Work,
    /// A graph's launch. A graph borrows nothing, so it is checked against the host's borrows.
    Replay,
    /// Following every use, whatever the protection and the flags, as a free must.
    TakeOver,
}

/// Why an operation cannot be queued now. All but the first are waited for with no lock held, and
/// the operation then starts again.
pub(crate) enum Stop {
    Failed(Error),
    /// Its own segment has been closed, so what it has noted is out of date.
    Restart,
    /// This segment must be closed, and its stream is locked.
    Open(Arc<Segment>),
    /// This `foreign` closure must return.
    ForeignCall(Arc<Lifetime>),
    /// This capture of the stream must end.
    Capture(Arc<Lifetime>),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Closes a segment of another stream, for a caller that holds locks.
pub(crate) fn close_or_stop(segment: &Arc<Segment>) -> Result<(), Stop> {
    if segment.try_close()? { Ok(()) } else { Err(Stop::Open(Arc::clone(segment))) }
}

/// Makes `queue` wait for the request's conflicts, and notes its accesses in the open segment.
/// Returns whether that segment should be closed straight after the operation.
pub(crate) fn order(queue: &mut LockedQueue<'_>, request: &Request<'_>) -> Result<bool, Stop> {
    let with_flags = || FLAG_HOOK.get().expect("making a flag sets the hook");
    if queue.blocker.is_some() {
        return with_flags()(queue, request, None);
    }
    let mut close = false;
    for access in request.accesses.iter().filter(|access| access.start < access.end) {
        let read = (access.tracker.id, access.start, access.end);
        let is_noted = access.repeats_use_in(queue.segment().id)
            || (!access.write && queue.shared_reads.contains(&read));
        if is_noted && request.foreign_call.is_none() {
            continue;
        }
        let mut state = access.tracker.lock();
        if state.deferred.is_some() {
            drop(state);
            return with_flags()(queue, request, None);
        }
        let is_shared = !access.write && state.last_queue != queue.queue.id;
        close |= state.wait_for_conflicts(queue, access, request)?;
        state.note(queue, access);
        if is_shared && queue.shared_reads.len() < MOST_SHARED_READS {
            queue.shared_reads.insert(read);
        }
    }
    Ok(close)
}

impl Queue {
    /// Runs `attempt` with the queue locked, again and again until nothing stops it.
    pub(crate) fn retry<R>(
        self: &Arc<Self>,
        mut attempt: impl FnMut(&mut LockedQueue<'_>) -> Result<R, Stop>,
    ) -> Result<R> {
        loop {
            let mut queue = self.lock();
            queue.follow_thread()?;
            let outcome = attempt(&mut queue);
            let led = queue.lead_thread();
            drop(queue);
            match outcome {
                Ok(result) => return led.map(|()| result),
                Err(Stop::Failed(error)) => return Err(error),
                Err(Stop::Restart) => {}
                Err(Stop::Open(segment)) => segment.close()?,
                Err(Stop::ForeignCall(call)) => wait_for_foreign_call(&call)?,
                Err(Stop::Capture(capture)) => wait_for_capture(&capture)?,
            }
        }
    }
}

impl Request<'_> {
    /// Orders the operation on `queue`, and has `work` queue it.
    pub(crate) fn run<R>(
        &self,
        queue: &mut LockedQueue<'_>,
        work: impl FnOnce(&mut LockedQueue<'_>) -> Result<R, Stop>,
    ) -> Result<R, Stop> {
        // The uses are noted first, since work that fails may have been queued in part.
        let (close, segment) = (order(queue, self)?, queue.segment().id);
        let result = work(queue)?;
        if close && queue.segment().id == segment {
            queue.close_segment()?;
        }
        Ok(result)
    }
}

impl Stream {
    /// Makes this stream wait for whatever the accesses would race, and calls `work` once with the
    /// handle to queue on. In a capture the work is recorded instead.
    ///
    /// `work` runs with the context current and the stream locked, so it must only call the driver.
    #[inline]
    #[track_caller]
    pub(crate) fn submit<'a, const N: usize>(
        &self,
        accesses: [Option<Access<'a>>; N],
        more: &[Access<'a>],
        work: impl FnMut(CUstream) -> Result<()>,
    ) -> Result<()> {
        self.context().scope(|| self.submit_in_context(accesses, more, work))
    }

    /// As [`submit`](Self::submit), for a caller that has made the context current.
    #[inline]
    pub(crate) fn submit_in_context<'a, const N: usize>(
        &self,
        accesses: [Option<Access<'a>>; N],
        more: &[Access<'a>],
        mut work: impl FnMut(CUstream) -> Result<()>,
    ) -> Result<()> {
        if let Some(queue) = self.lock_if_ordered(accesses, more) {
            return work(queue.raw());
        }
        let all = accesses.iter().flatten().chain(more);
        self.submit_slowly(&all.copied().collect::<SmallVec<[_; 8]>>(), &mut work)
    }

    /// Locks the stream, if it can take the work as it is: every access repeats one that the stream's
    /// open segment has noted already. The context must be current.
    #[inline(always)]
    pub(crate) fn lock_if_ordered<const N: usize>(
        &self,
        accesses: [Option<Access<'_>>; N],
        more: &[Access<'_>],
    ) -> Option<LockedQueue<'_>> {
        if !self.is_plain() {
            return None;
        }
        let queue = self.queue().lock();
        let (segment, ctx) = (queue.segment().id, self.context());
        let repeats = |a: &Access<'_>| a.repeats_use_in(segment) && a.is_reachable_from(ctx);
        // A loop over the values lets the compiler keep them in registers.
        for access in accesses {
            if access.is_some_and(|access| !repeats(&access)) {
                return None;
            }
        }
        more.iter().all(repeats).then_some(queue)
    }

    /// For work that does nothing, since its memory is empty. A graph still depends on that length.
    #[track_caller]
    pub(crate) fn note_empty<'a>(
        &self,
        accesses: impl IntoIterator<Item = Option<Access<'a>>>,
    ) -> Result<()> {
        let Some(recorder) = self.recorder() else { return Ok(()) };
        let growing =
            accesses.into_iter().flatten().filter(|access| access.length == Length::Recorded);
        Capture::of(&recorder).note(&growing.collect::<Vec<_>>())
    }

    /// Whether it is an ordinary stream that runs its work, and this thread is not inside a capture.
    #[inline]
    pub(crate) fn is_plain(&self) -> bool {
        self.recording().is_none()
            && live_work() == LiveWork::Allowed
            && !self.queue().is_per_thread()
    }

    /// As [`submit`](Self::submit), without trying the quick way first. The context must be current.
    #[inline(never)]
    pub(crate) fn submit_slowly(
        &self,
        accesses: &[Access<'_>],
        work: &mut dyn FnMut(CUstream) -> Result<()>,
    ) -> Result<()> {
        if let Some(recorder) = self.recorder() {
            return Capture::of(&recorder).record(&recorder, accesses, work);
        }
        self.submit_live(accesses, |queue| Ok(work(queue.raw())?))
    }

    /// As [`submit`](Self::submit), for work that cannot be captured and that needs the whole queue.
    /// The context must be current.
    pub(crate) fn submit_live<R>(
        &self,
        accesses: &[Access<'_>],
        mut work: impl FnMut(&mut LockedQueue<'_>) -> Result<R, Stop>,
    ) -> Result<R> {
        self.check_live_work(accesses)?;
        let request = Request { accesses, ..Request::default() };
        self.queue().retry(|queue| request.run(queue, &mut work))
    }

    /// Fails if the stream cannot reach the memory, or if the work belongs in this thread's capture.
    pub(super) fn check_live_work(&self, accesses: &[Access<'_>]) -> Result<()> {
        accesses.iter().try_for_each(|access| access.check_reach(self.context()))?;
        Capture::check_unrecorded(accesses)
    }

    /// As [`submit_live`](Self::submit_live), for a wait that CUDA cannot see the end of. It gets a
    /// segment of its own, so that whoever needs the earlier work does not wait for this too.
    #[cfg(unix)]
    pub(crate) fn submit_wait(
        &self,
        accesses: &[Access<'_>],
        mut wait: impl FnMut(&mut LockedQueue<'_>) -> Result<(), Stop>,
    ) -> Result<()> {
        self.submit_live(accesses, |queue| {
            queue.close_segment()?;
            wait(queue)
        })?;
        // The accesses were noted before the cut, and must last beyond the wait.
        self.submit_live(accesses, |_| Ok(()))
    }

    /// Makes this stream follow every use of the bytes, and every later use follow this point of it.
    pub(crate) fn take_over(&self, bytes: &Access<'_>) -> Result<()> {
        let accesses = &[Access { write: true, ..*bytes }];
        let request = Request { accesses, purpose: Purpose::TakeOver, foreign_call: None };
        self.context().scope(|| {
            Capture::check_conflicts(accesses)?;
            self.queue().retry(|queue| request.run(queue, |queue| Ok(queue.close_segment()?)))
        })
    }
}

impl Tracker {
    /// Whether the next work on `queue` is sure to run after every use, with nothing to wait for.
    #[inline]
    pub(crate) fn is_followed_by(&self, queue: &LockedQueue<'_>) -> bool {
        self.everything().repeats_use_in(queue.segment().id) && !queue.queue.is_per_thread()
    }

    /// Calls `free` on a stream that follows every use. The context of `home` must be current.
    ///
    /// That is a stream that a flag holds up anyway, or else the one of the last use, which most
    /// often has nothing to wait for. It is `home` if those have gone, or are of another context.
    pub(crate) fn free_after_uses(
        &self,
        home: &Stream,
        mut free: impl FnMut(&LockedQueue<'_>) -> Result<()>,
    ) -> Result<()> {
        let accesses = &[self.everything()];
        let queue = home.queue().lock();
        if self.is_followed_by(&queue) {
            return free(&queue);
        }
        drop(queue);
        let request = Request { accesses, purpose: Purpose::TakeOver, foreign_call: None };
        let best = self.lock().best_queue_for_free(&accesses[0]);
        let best = best.filter(|best| best.ctx.as_raw() == home.context().as_raw());
        for queue in best.iter().chain([home.queue()]) {
            let attempt = |queue: &mut LockedQueue<'_>| match queue.is_alive() {
                true => order(queue, &request).and_then(|_| Ok(free(queue).map(|()| true)?)),
                false => Ok(false),
            };
            if queue.retry(attempt)? {
                break;
            }
        }
        Ok(())
    }
}

//! Work that is queued by code which we do not control, and which therefore runs with no lock held.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Instant;

use cuda_sys::driver::CUstream;

use super::{Access, Capture, Request, Stop, order};
use crate::context::CAPTURE_PATIENCE;
use crate::error::{Error, ErrorKind, Result};
use crate::raw::{Mutex, MutexGuard, back_off, lock, rank::Rank, try_lock};
use crate::stream::{Lifetime, Stream};

thread_local! {
    /// How many `foreign` closures this thread is inside.
    pub(crate) static FOREIGN_DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// Ends a `foreign` call, or an attempt to start one.
struct Call(Arc<Lifetime>);

impl Drop for Call {
    fn drop(&mut self) {
        self.0.end();
    }
}

/// Waits for a `foreign` closure to return. A thread that is inside one never waits for one, since
/// that could be its own, or one that is waiting for its own.
pub(super) fn wait_for_foreign_call(call: &Lifetime) -> Result<()> {
    if FOREIGN_DEPTH.get() > 0 && !call.has_ended() {
        return Err(Error::refused(
            ErrorKind::Deadlock,
            "the call would wait for a `foreign` closure from inside one; make it after that returns",
        ));
    }
    (0..).take_while(|_| !call.has_ended()).for_each(back_off);
    Ok(())
}

/// Takes a lock whose holder may be waiting for a `foreign` closure. Inside one, that could be this
/// thread's own, so it waits only for a while.
#[inline]
pub(crate) fn lock_unless_stuck<R: Rank, T>(mutex: &Mutex<R, T>) -> Result<MutexGuard<'_, T>> {
    if FOREIGN_DEPTH.get() == 0 {
        return Ok(lock(mutex));
    }
    let began = Instant::now();
    let rounds = (0..).take_while(|_| began.elapsed() < CAPTURE_PATIENCE);
    let mut attempts = rounds.map(|round| try_lock(mutex).ok_or_else(|| back_off(round)));
    attempts.find_map(std::result::Result::ok).ok_or(Error::refused(
        ErrorKind::Deadlock,
        "another thread is using the graph, and may be waiting for the `foreign` closure that this \
         call is inside; make the call after that closure returns",
    ))
}

/// Waits a while for a capture of a stream's own handle to end.
pub(super) fn wait_for_capture(capture: &Lifetime) -> Result<()> {
    let began = Instant::now();
    (0..)
        .take_while(|_| !capture.has_ended() && began.elapsed() < CAPTURE_PATIENCE)
        .for_each(back_off);
    if capture.has_ended() {
        return Ok(());
    }
    Err(Error::refused(
        ErrorKind::InUse,
        "the stream is being captured, so it cannot take a live `foreign` call or another capture; \
         use another stream, or wait for the capture's end",
    ))
}

impl Stream {
    /// As [`submit`](Self::submit), but `work` runs with nothing locked, and may make any call. It
    /// must not panic.
    #[track_caller]
    pub(crate) fn submit_foreign(
        &self,
        accesses: &[Access<'_>],
        work: &mut dyn FnMut(CUstream) -> Result<()>,
    ) -> Result<()> {
        let mut work = |raw| {
            FOREIGN_DEPTH.set(FOREIGN_DEPTH.get() + 1);
            let outcome = work(raw);
            FOREIGN_DEPTH.set(FOREIGN_DEPTH.get() - 1);
            outcome
        };
        self.context().scope(|| {
            if let Some(recorder) = self.recorder() {
                return Capture::of(&recorder).record_foreign(&recorder, accesses, &mut work);
            }
            self.check_live_work(accesses)?;
            let (call, segment, close, raw) = self.queue().retry(|queue| {
                // A library may have kept the stream's own handle, and that is recording.
                if let Some(capture) = &queue.capture {
                    return Err(Stop::Capture(Arc::clone(capture)));
                }
                let call = Call(Arc::default());
                let close = order(
                    queue,
                    &Request { accesses, foreign_call: Some(&call.0), ..Request::default() },
                )?;
                queue.foreign_calls.retain(|other| !other.has_ended());
                queue.foreign_calls.push(Arc::clone(&call.0));
                Ok((call, Arc::clone(queue.segment()), close, queue.raw()))
            })?;
            let outcome = work(raw);
            // A fence that was recorded meanwhile may have missed the work, so it is noted again.
            // So it is for work that may have gone to the thread's default stream.
            if close || segment.is_closed() || self.queue().is_per_thread() {
                let request =
                    Request { accesses, foreign_call: Some(&call.0), ..Request::default() };
                let noted = self.queue().retry(|queue| request.run(queue, |_| Ok(())));
                noted.inspect_err(|_| _ = self.wait_for_gpu())?;
            }
            outcome
        })
    }
}

//! Waiting under any executor. Short work is polled for, and for all else a callback wakes the task.
#![allow(unsafe_code)]

use std::fmt;
use std::panic::Location;
use std::pin::Pin;
use std::sync::{Arc, OnceLock, Weak};
use std::task::{self, Poll, Waker};

use bytemuck::Pod;

use crate::copy::sealed::Reading;
use crate::copy::{ReadbackBatch, Source};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::View;
use crate::raw::{Mutex, ThreadKind, checked_lock, lock, rank, thread_kind};
use crate::stream::{Event, EventState, Stream, as_transfer};

/// A future for the outcome of work that is already queued. It borrows nothing, and needs no particular
/// runtime.
///
/// Dropping or forgetting it is safe, and does not stop the work. If a kernel faults, it wakes with an
/// error that [is fatal](Error::is_fatal). Awaiting an unfinished one inside a callback or a host
/// function gives a [`Deadlock`](crate::ErrorKind::Deadlock) error.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// # use std::{pin::pin, sync::Arc, task, thread};
/// # struct Unpark(thread::Thread);
/// # impl task::Wake for Unpark {
/// #     fn wake(self: Arc<Self>) { self.0.unpark() }
/// # }
/// # fn block_on<T>(future: impl Future<Output = T>) -> T {
/// #     let (mut future, waker) = (pin!(future), task::Waker::from(Arc::new(Unpark(thread::current()))));
/// #     loop {
/// #         match future.as_mut().poll(&mut task::Context::from_waker(&waker)) {
/// #             task::Poll::Ready(value) => return value,
/// #             task::Poll::Pending => thread::park(),
/// #         }
/// #     }
/// # }
/// let stream = cuda_safe::Context::primary(0)?.new_stream()?;
/// let mut x = stream.upload(&[1, 2])?;
/// let before = stream.download_async(&x);
/// // The download is already queued, so it does not see this fill.
/// stream.fill(&mut x, 0)?;
/// // `block_on` stands for any executor. In an async function, write `before.await?`.
/// assert_eq!(block_on(before)?, [1, 2]);
/// stream.synchronize()?;
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[must_use = "the work is queued, but only awaiting this waits for it and shows its errors"]
pub struct Pending<T>(Arc<Mutex<rank::Future, State<T>>>);

enum State<T> {
    Waiting(Option<Waker>),
    Ready(Result<T>),
    Taken,
}

/// What a stream keeps for its futures. They share side streams, since the driver may wait for the
/// whole device when it makes one.
#[derive(Default)]
struct SideStreams {
    /// For its callbacks, which take turns, and so each find it idle.
    side: OnceLock<Stream>,
    /// With the last of this stream's events that it has been made to wait for.
    watcher: Mutex<rank::SideStream, Option<(Stream, u64)>>,
}

impl Event {
    /// Returns a stream that has nothing to wait for that comes after this event.
    fn watcher(&self) -> Result<Stream> {
        let EventState { stream, number, .. } = checked_lock(&self.state)?.clone();
        let Some(source) = stream.upgrade() else { return self.context().new_stream() };
        let mut watcher = lock(&source.slot::<SideStreams>().watcher);
        let (side, stale) = match watcher.take() {
            Some((side, last)) if last <= number => (side, None),
            stale => (self.context().new_stream()?, stale),
        };
        *watcher = Some((side.clone(), number));
        drop((watcher, stale));
        Ok(side)
    }
}

impl<T: Send + 'static> Pending<T> {
    fn failed(error: Error) -> Self {
        Self::ready(Err(error))
    }

    fn ready(outcome: Result<T>) -> Self {
        Self(Arc::new(Mutex::new(State::Ready(outcome))))
    }

    /// As [`after`](Self::after), but it first polls the stream for a moment.
    #[track_caller]
    fn soon(stream: &Stream, finish: impl FnOnce() -> Result<T> + Send + 'static) -> Self {
        match stream.poll_briefly() {
            Ok(true) => Self::ready(finish()),
            Ok(false) => Self::after(stream, finish),
            Err(error) => Self::failed(error),
        }
    }

    /// Once `stream` gets here, a helper runs `finish`, unless nobody wants the result any more.
    #[track_caller]
    fn after(stream: &Stream, finish: impl FnOnce() -> Result<T> + Send + 'static) -> Self {
        let state = Arc::new(Mutex::new(State::Waiting(None)));
        let (wanted, caller): (Weak<_>, _) = (Arc::downgrade(&state), Location::caller());
        let added = stream.when_results_ready(move |outcome| {
            let Some(state) = wanted.upgrade() else { return };
            let ready = State::Ready(outcome.and_then(|()| finish()).map_err(|e| e.at(caller)));
            let before = std::mem::replace(&mut *lock(&state), ready);
            if let State::Waiting(Some(waker)) = before {
                waker.wake();
            }
        });
        added.map_or_else(Self::failed, |()| Self(state))
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Result<T>> {
        let waiting = State::Waiting(Some(task.waker().clone()));
        let mut state = checked_lock(&self.0)?;
        let next = if matches!(*state, State::Waiting(_)) { waiting } else { State::Taken };
        let before = std::mem::replace(&mut *state, next);
        drop(state);
        match before {
            State::Waiting(_)
                if matches!(thread_kind(), ThreadKind::Callback | ThreadKind::HostFunction) =>
            {
                Poll::Ready(Err(Error::refused(
                    ErrorKind::Deadlock,
                    "a future cannot be awaited in a callback or a host function, since it may be \
                     queued behind that; in a callback, make the blocking call",
                )))
            }
            State::Waiting(_) => Poll::Pending,
            State::Ready(outcome) => Poll::Ready(outcome),
            State::Taken => Poll::Ready(Err(Error::invalid(
                "the future has already finished, and cannot be polled again",
            ))),
        }
    }
}

impl<T> fmt::Debug for Pending<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let waiting = checked_lock(&self.0).is_ok_and(|state| matches!(*state, State::Waiting(_)));
        f.debug_struct("Pending").field("waiting", &waiting).finish()
    }
}

impl Stream {
    pub(super) fn side(&self) -> Result<Self> {
        let known = &self.slot::<SideStreams>().side;
        let side = known.get().cloned().map_or_else(|| self.context().new_stream(), Ok)?;
        Ok(known.get_or_init(|| side).clone())
    }

    /// Returns a future that ends once the work queued before this call has run. It gives the errors
    /// that [`synchronize`](Self::synchronize) would.
    ///
    /// While the stream's awaited work tends to be short, the call itself polls for up to 50 µs, which
    /// is less than being woken takes.
    #[track_caller]
    pub fn synchronize_async(&self) -> Pending<()> {
        match self.is_worth_polling() {
            true => Pending::soon(self, || Ok(())),
            false => Pending::after(self, || Ok(())),
        }
    }

    /// Queues a [`download`](Self::download) of what `src` holds at this point of the stream, and
    /// returns a future for the result. Any error comes from the future.
    ///
    /// It queues a copy on the device, so `src` is free at once, and that much more device memory is in
    /// use until a helper thread has fetched the copy. A small result of short work goes straight to
    /// the host, and is polled for as in [`synchronize_async`](Self::synchronize_async).
    #[track_caller]
    pub fn download_async<S: Source<Item: Send> + ?Sized>(&self, src: &S) -> Pending<Vec<S::Item>> {
        if let Reading::Tracked(src) = src.reading()
            && let Some(pending) = self.download_soon(src)
        {
            return pending;
        }
        let snapshot = || -> Result<_> {
            self.check_live("a download")?;
            let snapshot = as_transfer(|| {
                // A bare read fails on spoiled bytes, where the copy would spoil this stream too.
                if let Reading::Tracked(src) = src.reading() {
                    self.submit([src.region.access(false)], &[], |_| Ok(()))?;
                }
                self.upload(src)
            })?;
            // Fetching it must not wait for what this stream does next.
            self.queue().lock().close_segment()?;
            Ok((snapshot, self.side()?))
        };
        match snapshot() {
            Ok((snapshot, side)) => Pending::after(self, move || side.download(&snapshot)),
            Err(error) => Pending::failed(error.at(Location::caller())),
        }
    }

    /// Downloads through a pinned block, if the result is small and likely to come soon.
    #[track_caller]
    fn download_soon<T: Pod + Send>(&self, src: View<'_, T>) -> Option<Pending<Vec<T>>> {
        if src.region.bytes == 0 || src.region.is_pinned() || !self.is_worth_polling() {
            return None;
        }
        let (mut blocks, len) = (ReadbackBatch::default(), src.len);
        let place = match as_transfer(|| blocks.order(self, src.region)) {
            Ok(place) => place?,
            Err(error) => return Some(Pending::failed(error.at(Location::caller()))),
        };
        Some(Pending::soon(self, move || {
            let mut result = vec![T::zeroed(); len];
            // SAFETY: this runs only once the stream has passed the copy.
            unsafe {
                blocks.set_idle();
                bytemuck::cast_slice_mut(&mut result).copy_from_slice(blocks.open(&place));
            }
            Ok(result)
        }))
    }
}

impl Event {
    /// Returns a future that ends once the work that the event stands for at this call has run. It
    /// gives the errors that [`synchronize`](Self::synchronize) would.
    #[track_caller]
    pub fn synchronize_async(&self) -> Pending<()> {
        match self.watcher().and_then(|side| side.wait(self).map(|()| side)) {
            Ok(side) => side.synchronize_async(),
            Err(error) => Pending::failed(error.at(Location::caller())),
        }
    }
}

//! Host code that runs when a stream gets to it.
//!
//! CUDA's own thread may not call CUDA, and dropping a buffer does. So the C callback only passes
//! a job on, and every closure and waker runs on a helper thread.

mod future;
mod helpers;
mod host_fn;
mod polling;
mod queue;

pub use self::future::Pending;
#[cfg(feature = "cupti")]
pub(crate) use self::helpers::spawn;
use std::panic::{AssertUnwindSafe, Location, catch_unwind};
use std::sync::Arc;

use self::queue::CallbackQueue;
use crate::error::{Error, Result, report};
use crate::raw::{ThreadKind, run_as};
use crate::stream::Stream;

impl Stream {
    /// Has a helper thread call `f` once the work queued so far has run, or with the error that has
    /// stopped that work. This call does not wait.
    ///
    /// A stream's callbacks run one at a time and in order, and [`synchronize`](Self::synchronize)
    /// waits for them. Later GPU work does not, so `f` may own buffers, read them and make any call.
    /// For a step that the GPU waits for, use [`launch_host`](Self::launch_host). A `synchronize`
    /// inside a callback waits for the GPU, and for no callback. A future cannot be awaited there,
    /// since it may be queued behind `f`: it fails at once. A panic in `f` is caught, and goes to the
    /// [drop hook](crate::set_drop_hook).
    ///
    /// ```
    /// # cuda_sim::install_if_no_gpu();
    /// let ctx = cuda_safe::Context::primary(0)?;
    /// let (stream, mut result) = (ctx.new_stream()?, ctx.pinned::<u8>(1)?);
    /// stream.fill(&mut result, 7)?;
    /// stream.add_callback(move |outcome| {
    ///     println!("{:?}", outcome.and_then(|()| result.into_vec()));
    /// })?;
    /// stream.synchronize()?;
    /// # Ok::<(), cuda_safe::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// It fails with [`Capture`](crate::ErrorKind::Capture) if the stream is capturing. When this call
    /// fails, `f` is dropped without being called.
    #[doc(alias("cuStreamAddCallback", "cudaStreamAddCallback", "hipStreamAddCallback"))]
    #[track_caller]
    pub fn add_callback(&self, f: impl FnOnce(Result<()>) + Send + 'static) -> Result<()> {
        self.when_results_ready(|outcome| run_as(ThreadKind::Callback, || f(outcome)))
    }

    /// As [`when_reached`](Self::when_reached), but `f` also hears of results that must not be shown.
    #[track_caller]
    fn when_results_ready(&self, f: impl FnOnce(Result<()>) + Send + 'static) -> Result<()> {
        self.check_live("a callback or a future")?;
        let (stream, blocker, caller) = (self.clone(), self.blocker(), Location::caller());
        self.when_reached(move |outcome| {
            f(outcome
                .and_then(|()| stream.check_results(blocker))
                .map_err(|error| error.at(caller)))
        })
    }

    /// Has a helper thread call `f` once the work so far has ended. The stream must not be capturing.
    #[track_caller]
    fn when_reached(&self, f: impl FnOnce(Result<()>) + Send + 'static) -> Result<()> {
        // The context must outlast the work, or the callback would never come.
        let (caller, stream) = (Location::caller(), self.clone());
        let job = move |outcome: Result<()>| {
            guarded(caller, move || {
                let _stream = stream;
                f(outcome.map_err(|error| error.at(caller)));
            });
        };
        self.context().scope(|| self.slot::<Arc<CallbackQueue>>().add(self, Box::new(job)))
    }
}

/// Runs the user's code, and reports its panic as coming from where it was queued.
pub(crate) fn guarded(queued_at: &'static Location<'static>, f: impl FnOnce()) {
    if let Err(payload) = catch_unwind(AssertUnwindSafe(f)) {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
        report(Err(Error::panicked(text).at(queued_at)));
        // Even its destructor may panic.
        std::mem::forget(catch_unwind(AssertUnwindSafe(|| drop(payload))));
    }
}

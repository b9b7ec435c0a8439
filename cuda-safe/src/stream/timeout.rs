//! Waits with a time limit. CUDA has none, so these ask again and again.

use std::time::{Duration, Instant};

use super::{Event, Stream};
use crate::context::{Context, Watermark};
use crate::error::{Error, ErrorKind, Result};
use crate::raw::back_off;

#[track_caller]
fn poll(ctx: &Context, timeout: Duration, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    let (began, caller) = (Instant::now(), std::panic::Location::caller());
    for round in 0.. {
        // The clock is read first, so that a thread which was held up still gets its answer.
        let is_late = began.elapsed() >= timeout;
        if is_done().map_err(|error| error.at(caller))? {
            break;
        }
        if is_late {
            let text = format!("the work has not finished after {timeout:?}, and is still queued");
            return Err(Error::refused(ErrorKind::Timeout, text));
        }
        back_off(round);
    }
    ctx.flush_printf()
}

impl Stream {
    /// Waits as [`synchronize`](Self::synchronize) does, but for at most `timeout`. Work that other
    /// threads queue meanwhile is not waited for.
    ///
    /// ```
    /// # cuda_sim::install_if_no_gpu();
    /// # let stream = cuda_safe::Context::primary(0)?.new_stream()?;
    /// match stream.synchronize_timeout(std::time::Duration::from_secs(30)) {
    ///     Err(error) if error.kind() == cuda_safe::ErrorKind::Timeout => eprintln!("the GPU is late"),
    ///     finished => finished?,
    /// }
    /// # Ok::<(), cuda_safe::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// It fails with [`ErrorKind::Timeout`] when the time is up. That cancels nothing, and you can
    /// wait again. It also reports a failure of the work, and is refused in a capture.
    #[track_caller]
    pub fn synchronize_timeout(&self, timeout: Duration) -> Result<()> {
        self.check_live("a wait")?;
        let callbacks = self.watermark();
        let (fence, blocker) = self.context().scope(|| {
            let queue = self.queue().lock();
            queue.follow_thread()?;
            Ok((queue.record_fence()?, queue.blocker.clone()))
        })?;
        let is_done = || Ok(fence.is_done()? && callbacks.iter().all(Watermark::is_done));
        poll(self.context(), timeout, is_done)?;
        self.check_results(blocker)
    }
}

impl Event {
    /// Waits as [`synchronize`](Self::synchronize) does, but for at most `timeout`.
    ///
    /// # Errors
    ///
    /// It fails with [`ErrorKind::Timeout`] when the time is up. That cancels nothing, and you can
    /// wait again. It also reports a failure of the work.
    #[track_caller]
    pub fn synchronize_timeout(&self, timeout: Duration) -> Result<()> {
        poll(self.context(), timeout, || self.is_done())
    }
}

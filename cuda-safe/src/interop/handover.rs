//! Passing memory to and from another process or API.

use crate::error::Result;
use crate::memory::{Resource, access};
use crate::stream::{Event, Stream};

/// What one party signals and another waits for: a reference to an [`Event`], or a
/// [semaphore](crate::external).
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// let ctx = cuda_safe::Context::primary(0)?;
/// let (stream, event) = (ctx.new_stream()?, ctx.new_event()?);
/// let x = stream.upload(&[1_u32, 2])?;
/// stream.release(&[&x], &event)?;
/// // Here the other party waits for the event, uses the memory, and records the event again.
/// stream.acquire(&[&x], &event)?;
/// assert_eq!(stream.download(&x)?, [1, 2]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
pub trait Signal: sealed::Sealed {}

pub(crate) mod sealed {
    use crate::error::Result;
    use crate::stream::Stream;

    pub trait Sealed {
        fn send(&self, stream: &Stream) -> Result<()>;

        fn wait(&self, stream: &Stream) -> Result<()>;
    }
}

impl Signal for &Event {}

impl sealed::Sealed for &Event {
    fn send(&self, stream: &Stream) -> Result<()> {
        stream.record(self)
    }

    fn wait(&self, stream: &Stream) -> Result<()> {
        stream.wait(self)
    }
}

impl Stream {
    /// Takes `memory` back from another party: this stream, and every later use of that memory on
    /// any stream, waits for `signal`. The host does not wait.
    ///
    /// # Errors
    ///
    /// It fails with `Capture` during a capture, and with `WrongContext` if the stream cannot reach the
    /// memory or the semaphore.
    #[doc(alias("cuWaitExternalSemaphoresAsync", "cudaWaitExternalSemaphoresAsync"))]
    #[doc(alias = "hipWaitExternalSemaphoresAsync")]
    #[track_caller]
    pub fn acquire(&self, memory: &[&dyn Resource], signal: impl Signal) -> Result<()> {
        self.check_live("`acquire` and `release`")?;
        self.context().scope(|| signal.wait(self).and_then(|()| self.take_over_all(memory)))
    }

    /// Hands `memory` to another party: queues `signal` after this stream's work, and after every
    /// use of that memory so far on any stream. The host does not wait.
    ///
    /// # Errors
    ///
    /// It fails as [`acquire`](Self::acquire) does, and with `InvalidArgument` if a timeline value is
    /// not above the last one that was signalled through the same import.
    #[doc(alias("cuSignalExternalSemaphoresAsync", "cudaSignalExternalSemaphoresAsync"))]
    #[doc(alias = "hipSignalExternalSemaphoresAsync")]
    #[track_caller]
    pub fn release(&self, memory: &[&dyn Resource], signal: impl Signal) -> Result<()> {
        self.check_live("`acquire` and `release`")?;
        self.context().scope(|| self.take_over_all(memory).and_then(|()| signal.send(self)))
    }

    fn take_over_all(&self, memory: &[&dyn Resource]) -> Result<()> {
        let mut all = memory.iter().filter_map(|resource| access(*resource, true));
        all.try_for_each(|bytes| self.take_over(&bytes))
    }
}

//! Recording work in place of running it.
#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr;
use std::sync::Arc;

use cuda_sys::driver::CU_STREAM_CAPTURE_MODE_RELAXED;

use super::open::Activity;
use super::template::Template;
use crate::check::driver;
use crate::order::{Capture, Footprint, Marker};
use crate::ownership::Ownership;
use crate::{Context, Error, Graph, Result, Stream, StreamOptions};

impl Context {
    /// Records what `f` queues on the stream that it is given, and returns that as a graph along
    /// with `f`'s result. Nothing runs until the graph is [replayed](Stream::replay).
    ///
    /// Launchers and copies work as on any stream, and [`Stream::fork`] adds parallel branches.
    /// What you promise for an `unsafe` launch must hold at every replay.
    ///
    /// - Only the stream that `f` is given records. Work on any other runs at once, as usual.
    /// - A buffer made inside is an ordinary one, which holds zeros until the first replay.
    /// - An upload from a plain slice takes a snapshot. For inputs that change, use a buffer.
    /// - A download to a plain slice, a wait, a callback, a future and a flag are errors. They
    ///   record nothing, and the capture can go on.
    ///
    /// The capture ends however `f` does, and its streams then refuse all work. Other streams and
    /// threads are not affected, except that [`synchronize`](Self::synchronize) waits for the end.
    ///
    /// ```
    /// # cuda_sim::install_if_no_gpu();
    /// use cuda_safe::{Context, Launch};
    ///
    /// let ctx = Context::primary(0)?;
    /// let stream = ctx.new_stream()?;
    /// let mut input = stream.zeros::<i32>(2)?;
    /// let (graph, output) = ctx.capture(|s| {
    ///     let mut output = s.upload(&input)?;
    ///     // SAFETY: the kernel touches 2 elements, and the buffer has 2.
    ///     unsafe { cuda_kernels::increment(s, Launch::linear(2), &mut output, 10, 2)? };
    ///     Ok(output)
    /// })?;
    ///
    /// stream.copy(&[1, 2], &mut input)?;
    /// stream.replay(&graph)?;
    /// assert_eq!(stream.download(&output)?, [11, 12]);
    /// # Ok::<(), cuda_safe::Error>(())
    /// ```
    #[doc(alias("cuStreamBeginCapture", "cudaStreamBeginCapture", "hipStreamBeginCapture"))]
    #[doc(alias("cuStreamEndCapture", "cudaStreamEndCapture", "hipStreamEndCapture"))]
    #[track_caller]
    pub fn capture<R>(&self, f: impl FnOnce(&Stream) -> Result<R>) -> Result<(Graph, R)> {
        let (template, footprint, result) = self.record(f)?;
        Ok((Graph::wrap(template, footprint), result))
    }

    #[track_caller]
    pub(super) fn record<R>(
        &self,
        f: impl FnOnce(&Stream) -> Result<R>,
    ) -> Result<(Template, Footprint, R)> {
        let capture = Arc::new(Capture::new(self.new_stream()?));
        let origin = self.create_stream(StreamOptions::new(), Some(Arc::clone(&capture)))?;
        let (mode, raw) = (CU_STREAM_CAPTURE_MODE_RELAXED, origin.as_raw());
        let _open = Activity::capture(self.as_raw());
        // SAFETY: the stream is live, and nothing but this capture uses it.
        self.scope(|| unsafe { driver!(cuStreamBeginCapture(raw, mode)) })?;
        let outcome = catch_unwind(AssertUnwindSafe(|| f(&origin)));

        let (footprint, joined) = capture.close(&origin);
        let mut graph = ptr::null_mut();
        // SAFETY: the stream is live and the output valid. It needs no current context.
        let ended = unsafe { driver!(cuStreamEndCapture(raw, &mut graph)) };
        capture.release_events();
        let template = ended.and_then(|()| Template::wrap(self, graph, Ownership::owned()));
        let result = outcome.unwrap_or_else(|panic| resume_unwind(panic))?;
        joined.map_err(|error| error.at(std::panic::Location::caller()))?;
        Ok((template?, footprint, result))
    }
}

impl Stream {
    /// Creates a stream whose work starts after what is queued here so far.
    ///
    /// Inside a [capture](Context::capture) it is a parallel branch of the graph. Branches are
    /// ordered by the memory that they share, as streams are, and are joined at the end.
    #[track_caller]
    pub fn fork(&self) -> Result<Self> {
        let ctx = self.context();
        let branch = ctx.create_stream(StreamOptions::new(), self.0.capture.clone())?;
        ctx.scope(|| match &self.0.capture {
            Some(capture) => capture.fork(self, &branch),
            None => Marker::record(self)?.hold(&branch).and_then(|()| branch.follow(self.held()?)),
        })?;
        Ok(branch)
    }

    /// Whether it is a stream of a [capture](Context::capture).
    #[doc(alias("cuStreamIsCapturing", "cudaStreamIsCapturing", "hipStreamIsCapturing"))]
    #[inline]
    pub fn is_capturing(&self) -> bool {
        self.0.capture.is_some()
    }

    /// Refuses `what` inside a capture, and in a forked child.
    #[inline]
    #[track_caller]
    pub(crate) fn check_live(&self, what: &str) -> Result<()> {
        if self.is_capturing() {
            return Err(Error::invalid(format!("{what} cannot be captured")));
        }
        crate::fork::check()
    }
}

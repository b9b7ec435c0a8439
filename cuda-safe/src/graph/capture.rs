//! Recording work in place of running it.
#![allow(unsafe_code)]

use std::mem;
use std::panic::{AssertUnwindSafe, Location, catch_unwind, resume_unwind};
use std::sync::Arc;

use cuda_sys::driver::CU_STREAM_LEGACY;

use super::Graph;
use super::raw_graph::RawGraph;
use crate::context::Context;
use crate::error::{Error, ErrorKind, Result, report};
use crate::memory::Temporaries;
use crate::quirks::GraphLaunchLock;
use crate::raw::{Ownership, back_off, check_may_call};
use crate::stream::{CaptureFrame, Lifetime, Stream, StreamOptions, inside_capture};
use crate::track::{Capture, NodeParams, Recorded, ResourceSet, Stop};

impl Stream {
    /// Records all that this thread queues on this stream, or on a clone of it, while `f` runs. Returns
    /// that as a graph, along with `f`'s result. Nothing runs until the graph is
    /// [replayed](Self::replay).
    ///
    /// ```
    /// # cuda_sim::install_if_no_gpu();
    /// use cuda_safe::{Buffer, Context, Result, Stream};
    ///
    /// struct Model { stream: Stream, bias: Buffer<f32> }
    /// impl Model {
    ///     fn forward(&self, x: &Buffer<f32>) -> Result<Buffer<f32>> {
    ///         let mut y = self.stream.upload(&self.bias)?;
    ///         cuda_kernels::axpy(&self.stream, 2.0, x, &mut y)?;
    ///         Ok(y)
    ///     }
    /// }
    ///
    /// let stream = Context::primary(0)?.new_stream()?;
    /// let model = Model { stream: stream.clone(), bias: stream.upload(&[0.5])? };
    /// let mut x = stream.zeros::<f32>(1)?;
    /// let (graph, y) = stream.capture(|_| model.forward(&x))?;
    ///
    /// stream.copy(&[3.0], &mut x)?;
    /// stream.replay(&graph)?;
    /// assert_eq!(stream.download(&y)?, [6.5]);
    /// # Ok::<(), cuda_safe::Error>(())
    /// ```
    ///
    /// The rules of [`Context::capture`] hold here too. The stream's raw handle is captured, so a
    /// library that was given it earlier is recorded as well. An [`upload`](Self::upload) of a plain
    /// slice is made at once as well as at each replay, so that lazily loaded weights are there at any
    /// time.
    ///
    /// Other threads go on using the stream, and their work runs as usual. Only their
    /// [`foreign`](Self::foreign) calls and their own captures of it must wait for the end, and those
    /// fail after two seconds. To have another thread record, give it the stream that `f` gets.
    ///
    /// Before it starts, the capture waits for other threads that are inside `synchronize` or `foreign`
    /// on this stream.
    ///
    /// # Errors
    ///
    /// It fails as [`Context::capture`] does. It also fails with [`Capture`](crate::ErrorKind::Capture)
    /// on a default stream, which CUDA cannot capture, and on a stream that this thread is capturing
    /// already; and with [`InUse`](crate::ErrorKind::InUse) if another thread's capture of the stream
    /// lasts two seconds more.
    #[doc(alias("cuStreamBeginCapture", "cudaStreamBeginCapture", "hipStreamBeginCapture"))]
    #[track_caller]
    pub fn capture<R>(&self, f: impl FnOnce(&Self) -> Result<R>) -> Result<(Graph, R)> {
        self.try_capture(f)
    }

    /// Captures as [`capture`](Self::capture) does, with a closure that returns an error type of your
    /// own.
    ///
    /// # Errors
    ///
    /// It returns `f`'s error unchanged, and converts the other errors of [`capture`](Self::capture) to
    /// `E`.
    #[track_caller]
    pub fn try_capture<R, E: From<Error>>(
        &self,
        f: impl FnOnce(&Self) -> Result<R, E>,
    ) -> Result<(Graph, R), E> {
        self.check_live("another capture of the same stream")?;
        let (ctx, raw) = (self.context(), self.as_raw());
        if raw == CU_STREAM_LEGACY || self.queue().is_per_thread() {
            let text = "a default stream cannot be captured; use one from `new_stream`";
            return Err(Error::refused(ErrorKind::Capture, text).into());
        }
        let mut detour = ctx.scope(|| Detour::new(self))?;
        let origin = Capture::open(ctx, (raw, Ownership::borrowed(self.clone())))
            .in_partition(self.partition());
        let captured =
            Graph::capture(CaptureFrame { origin, captured: Some(Arc::clone(self.queue())) }, f)?;
        detour.end()?;
        Ok(captured)
    }
}

impl Context {
    /// Records what `f` queues on the stream that it is given, and returns that as a graph along with
    /// `f`'s result. Nothing runs until the graph is [replayed](Stream::replay). To record code that
    /// keeps a stream of its own, use [`Stream::capture`].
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
    ///
    /// Launchers and copies work as on any stream, and [`Stream::fork`] adds parallel branches. What
    /// you promise for an `unsafe` launch must hold at every replay.
    ///
    /// - A buffer made inside holds zeros until the first replay, and each replay makes it anew. If it
    ///   is dropped inside, later buffers of the capture reuse its memory.
    /// - An upload from a plain slice takes a snapshot. For inputs that change, use a buffer.
    /// - A download to a plain slice, a wait, a callback, a future and a flag are errors. So is a
    ///   [guard](crate::Pinned::read) that would have to wait for recorded work.
    /// - Work that this thread queues on a stream that is not being recorded is an error, since no
    ///   replay would have it. Such a stream may still make a buffer and upload into that, and download
    ///   what the capture has not written. For anything else there is
    ///   [`outside_capture`](crate::outside_capture).
    ///
    /// Those errors record nothing, and the capture can go on. It ends however `f` does, and its
    /// streams then refuse all work. Other threads are not affected, except that
    /// [`synchronize`](Self::synchronize) waits for the end.
    ///
    /// # Errors
    ///
    /// It returns `f`'s error, if there is one. It fails with [`Capture`](crate::ErrorKind::Capture) if
    /// a failure inside `f` has left the graph incomplete, or if a [`Condition`](crate::Condition)
    /// controls no node; and with the driver's error if a raw call has invalidated the capture.
    #[doc(alias("cuStreamEndCapture", "cudaStreamEndCapture", "hipStreamEndCapture"))]
    #[track_caller]
    pub fn capture<R>(&self, f: impl FnOnce(&Stream) -> Result<R>) -> Result<(Graph, R)> {
        self.try_capture(f)
    }

    /// Captures as [`capture`](Self::capture) does, with a closure that returns an error type of your
    /// own.
    ///
    /// # Errors
    ///
    /// It returns `f`'s error unchanged, and converts the other errors of [`capture`](Self::capture) to
    /// `E`.
    #[track_caller]
    pub fn try_capture<R, E: From<Error>>(
        &self,
        f: impl FnOnce(&Stream) -> Result<R, E>,
    ) -> Result<(Graph, R), E> {
        Graph::capture(self.private_frame()?, f)
    }

    /// A capture on a stream that nothing else has.
    #[track_caller]
    pub(super) fn private_frame(&self) -> Result<CaptureFrame> {
        check_may_call()?;
        Ok(CaptureFrame { origin: Capture::open(self, self.take_spare_stream()?), captured: None })
    }
}

impl Graph {
    #[track_caller]
    fn capture<R, E: From<Error>>(
        frame: CaptureFrame,
        f: impl FnOnce(&Stream) -> Result<R, E>,
    ) -> Result<(Self, R), E> {
        match record(frame, false, f)? {
            (Work::Graph(graph), resources, result) => Ok((Self::wrap(graph, resources), result)),
            (Work::Node(_), ..) => unreachable!("the driver was capturing from the start"),
        }
    }
}

/// What a closure has queued.
pub(super) enum Work {
    Graph(RawGraph),
    Node(NodeParams),
}

/// Runs `f` in a capture, and ends that however `f` does. With `as_node`, a lone launch or fill comes
/// back as its description, and the driver never captures.
#[track_caller]
pub(super) fn record<R, E: From<Error>>(
    frame: CaptureFrame,
    as_node: bool,
    f: impl FnOnce(&Stream) -> Result<R, E>,
) -> Result<(Work, ResourceSet, R), E> {
    let (origin, caller) = (frame.origin.clone(), Location::caller());
    let capture = Capture::of(&origin);
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        if !as_node {
            capture.start().map_err(|error| error.at(caller))?;
        }
        inside_capture(frame, || f(&origin))
    }));
    let recorded = capture.finish().and_then(|(recorded, resources)| match recorded {
        Recorded::Node(params) => Ok((Work::Node(params), resources)),
        Recorded::Graph(raw) => {
            Ok((Work::Graph(RawGraph::wrap(origin.context(), raw, Ownership::owned())?), resources))
        }
    });
    Temporaries::end(capture);
    let result = outcome.unwrap_or_else(|panic| resume_unwind(panic))?;
    let (work, resources) = recorded.map_err(|error| error.at(caller))?;
    Ok((work, resources, result))
}

/// While this lives, a stream's live work goes to a stand-in, so that its own handle can be captured.
struct Detour<'a> {
    stream: &'a Stream,
    /// It is leaked if the work cannot be sent back.
    stand_in: Option<Stream>,
    lifetime: Arc<Lifetime>,
}

impl<'a> Detour<'a> {
    fn new(stream: &'a Stream) -> Result<Self> {
        let options =
            StreamOptions::new().priority(stream.priority()?).blocking(stream.is_blocking()?);
        let (stand_in, lifetime) =
            (Stream::new_in(stream.context(), stream.partition(), options)?, Arc::default());
        let own = stream.queue().retry(|queue| {
            if let Some(other) = &queue.capture {
                return Err(Stop::Capture(Arc::clone(other)));
            }
            GraphLaunchLock::new(queue).map_err(Stop::ForeignCall)?;
            // SAFETY: the stand-in is kept until the work has been sent back.
            let own = unsafe { queue.switch_handle(stand_in.as_raw())? };
            queue.capture = Some(Arc::clone(&lifetime));
            Ok(own)
        })?;
        // A wait that reached the driver after the capture had begun would spoil it.
        (0..).take_while(|_| Arc::strong_count(&own) > 1).for_each(back_off);
        Ok(Self { stream, stand_in: Some(stand_in), lifetime })
    }

    /// Sends the stream's work back to its own handle. A second call does nothing.
    #[track_caller]
    fn end(&mut self) -> Result<()> {
        let Some(stand_in) = self.stand_in.take().map(mem::ManuallyDrop::new) else {
            return Ok(());
        };
        self.stream.context().scope(|| {
            let mut queue = self.stream.queue().lock();
            // SAFETY: it is the stream's own handle, and its capture has ended.
            let detour = unsafe { queue.switch_handle(self.stream.as_raw())? };
            queue.capture = None;
            self.lifetime.end();
            drop(queue);
            // Other threads may be waiting for the stand-in, and the last of them drops it.
            detour.keep(mem::ManuallyDrop::into_inner(stand_in));
            Ok(())
        })
    }
}

impl Drop for Detour<'_> {
    fn drop(&mut self) {
        report(self.end());
    }
}

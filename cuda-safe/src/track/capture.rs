//! Ordering inside a capture, where uses go into a resource set and the trackers are left alone.
#![allow(unsafe_code)]

use std::any::Any;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::{self, ThreadId};
use std::{mem, ptr};

use cuda_sys::driver::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::bodies::Bodies;
use super::uses::{Stamp, Uses};
use super::{Access, KeepAlive, NodeParams, ResourceSet};
use crate::context::{Activity, Context};
use crate::error::{Error, ErrorKind, Result, report};
use crate::quirks::CapturedEvents;
use crate::raw::{Handle, Mutex, Ownership, Slots, back_off, checked_lock, driver, lock, rank};
use crate::stream::{
    CaptureFrame, LiveWork, Recording, Stream, StreamOptions, capture_frames, live_work,
};

/// How many captures have begun.
static CAPTURES: AtomicU64 = AtomicU64::new(0);

/// What the streams of one capture share.
pub(crate) struct Capture {
    pub(super) ctx: Context,
    pub(super) origin: Handle<CUstream>,
    /// Memory with a smaller [`birth`](super::Tracker::birth) is older than the capture.
    number: AtomicU64,
    /// For work that is done now and not recorded: allocating, and taking snapshots.
    live: OnceLock<Stream>,
    /// The state of higher modules.
    pub(crate) slots: Slots<1>,
    /// Whether the driver has been asked to capture.
    begun: AtomicBool,
    /// `None` once it has ended. Whatever is recorded holds this lock.
    open: Mutex<rank::Capture, Option<Box<Open>>>,
}

#[derive(Default)]
pub(super) struct Open {
    pub(super) resources: ResourceSet,
    /// The only work so far, while the driver is not capturing.
    only_node: Option<NodeParams>,
    /// Present while the driver is capturing.
    pub(super) activity: Option<Activity>,
    /// The streams besides the origin.
    pub(super) branches: Vec<Stream>,
    /// What the branches have done to each allocation since the first fork. Earlier work comes before
    /// them all. An event follows each use: that costs nothing at replay, and leaves the graph no
    /// dependency that it does not need.
    pub(super) uses: FxHashMap<usize, Uses<Point>>,
    /// The branches that have been made to wait for another since their last dependent launch.
    joined: FxHashSet<u64>,
    /// The thread of each `foreign` closure that is running.
    foreign_threads: Vec<ThreadId>,
    pub(super) events: CapturedEvents,
    pub(super) bodies: Bodies,
    /// Why the graph would lack work, or some of its order.
    spoiled: Option<Error>,
    /// Set when the driver's capture could not be carried on in another graph.
    refuses_work: bool,
}

/// The end of one operation on one branch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Point {
    branch: u64,
    event: Handle<CUevent>,
}

impl Stamp for Point {
    fn stream(&self) -> u64 {
        self.branch
    }
}

/// The outcome of a capture.
pub(crate) enum Recorded {
    /// The driver's graph, which the caller now owns.
    Graph(CUgraph),
    Node(NodeParams),
}

pub(super) fn refused(text: &'static str) -> Error {
    Error::refused(ErrorKind::Capture, text)
}

fn uses_of(accesses: &[Access<'_>]) -> impl Iterator<Item = (usize, Range<usize>, bool)> + Clone {
    accesses.iter().map(|access| (access.tracker.key(), access.recorded_range(), access.write))
}

impl Capture {
    pub(super) fn count() -> u64 {
        CAPTURES.load(Ordering::Relaxed)
    }

    /// Returns the origin of a new capture on this raw stream, which must be live and take no other
    /// work. The driver starts capturing only when it has to, or at [`start`](Self::start).
    pub(crate) fn open(ctx: &Context, stream: (CUstream, Ownership)) -> Stream {
        let (number, (live, slots, begun)) = (Self::next_number().into(), Default::default());
        let (origin, open) = (Handle(stream.0), Mutex::new(Some(Box::default())));
        let capture = Self { ctx: ctx.clone(), origin, number, live, slots, begun, open };
        Stream::wrap_recording(ctx, stream, Arc::new(capture))
    }

    fn next_number() -> u64 {
        CAPTURES.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// Starts again after [`finish`](Self::finish). No clone or branch of its origin may be left.
    pub(crate) fn reopen(&self) -> Result<()> {
        *checked_lock(&self.open)? = Some(Box::default());
        self.number.store(Self::next_number(), Ordering::Relaxed);
        self.begun.store(false, Ordering::Release);
        Ok(())
    }

    /// The capture of a recording stream.
    pub(crate) fn of(recorder: &Stream) -> &Self {
        let recording = recorder.recording().map(|recording| &**recording as &dyn Any);
        recording.and_then(|recording| recording.downcast_ref()).expect("the stream is recording")
    }

    /// The stream for work that serves the capture, and runs at once.
    pub(crate) fn live_stream(&self) -> Result<&Stream> {
        let stream = self.live.get().cloned().map_or_else(|| self.ctx.new_stream(), Ok)?;
        Ok(self.live.get_or_init(|| stream))
    }

    pub(super) fn number(&self) -> u64 {
        self.number.load(Ordering::Relaxed)
    }

    pub(super) fn with_open<R>(&self, f: impl FnOnce(&mut Open) -> Result<R>) -> Result<R> {
        let ended =
            || refused("the stream belongs to a capture that has ended; use an ordinary stream");
        let mut open = checked_lock(&self.open)?;
        let open = open.as_mut().ok_or_else(ended)?;
        open.bodies.check_thread().and_then(|()| f(open))
    }

    /// As [`with_open`](Self::with_open), once the driver is capturing.
    pub(super) fn with_driver<R>(&self, f: impl FnOnce(&mut Open) -> Result<R>) -> Result<R> {
        self.with_open(|open| {
            if !self.begun.load(Ordering::Acquire) {
                let begun = self.begin_in_driver(open);
                self.begun.store(true, Ordering::Release);
                begun.inspect_err(|_| open.spoil())?;
            }
            if open.activity.is_none() || open.refuses_work {
                return Err(refused("the driver could not begin the capture"));
            }
            f(open)
        })
    }

    fn begin_in_driver(&self, open: &mut Open) -> Result<()> {
        let (activity, raw) = (Activity::capture(self.ctx.as_raw())?, self.origin.0);
        // SAFETY: the stream is live and the capture's alone, and the node was checked when it was held.
        self.ctx.scope(|| unsafe {
            driver!(cuStreamBeginCapture(raw, CU_STREAM_CAPTURE_MODE_RELAXED))?;
            open.activity = Some(activity);
            open.only_node.take().map_or(Ok(()), |node| node.queue(raw))
        })
    }

    /// Has the driver start capturing.
    pub(crate) fn start(&self) -> Result<()> {
        self.with_driver(|_| Ok(()))
    }

    /// [`Stream::submit`], for one of its streams.
    pub(super) fn record(
        &self,
        branch: &Stream,
        accesses: &[Access<'_>],
        work: &mut dyn FnMut(CUstream) -> Result<()>,
    ) -> Result<()> {
        self.with_driver(|open| {
            open.add(self, accesses)?;
            open.in_order(branch, uses_of(accesses), work)
        })
    }

    /// Keeps a description of the work in place of recording it, and says whether it could. It can
    /// if that is the capture's first work, and the driver has not started capturing.
    pub(crate) fn record_as_node(
        &self,
        accesses: &[Access<'_>],
        describe: impl FnOnce() -> NodeParams,
    ) -> Result<bool> {
        if self.begun.load(Ordering::Acquire) {
            return Ok(false);
        }
        self.with_open(|open| {
            let first = open.only_node.is_none() && !self.begun.load(Ordering::Acquire);
            if first {
                open.add(self, accesses)?;
                open.only_node = Some(describe());
            }
            Ok(first)
        })
    }

    /// [`Stream::submit_foreign`], for one of its streams.
    pub(super) fn record_foreign(
        &self,
        branch: &Stream,
        accesses: &[Access<'_>],
        work: &mut dyn FnMut(CUstream) -> Result<()>,
    ) -> Result<()> {
        let own = thread::current().id();
        self.with_driver(|open| {
            open.add(self, accesses)?;
            open.in_order(branch, uses_of(accesses), &mut |_| Ok(()))?;
            open.foreign_threads.push(own);
            Ok(())
        })?;
        let outcome = work(branch.as_raw());
        self.with_open(|open| {
            let index = open.foreign_threads.iter().position(|thread| *thread == own);
            open.foreign_threads.swap_remove(index.expect("the call was noted"));
            // Anything in its way now was recorded, on another branch, while the closure ran.
            if !open.conflicts(branch, uses_of(accesses)).is_empty() {
                open.spoil();
            }
            open.in_order(branch, uses_of(accesses), &mut |_| Ok(()))
        })?;
        outcome
    }

    /// Records a graph, which uses `resources`, as a child.
    pub(crate) fn record_child(
        &self,
        branch: &Stream,
        resources: &ResourceSet,
        work: &mut dyn FnMut(CUstream) -> Result<()>,
    ) -> Result<()> {
        resources.check_memory()?;
        self.with_driver(|open| {
            open.resources.extend(resources);
            open.in_order(branch, Vec::from_iter(resources.uses()).into_iter(), work)
        })
    }

    /// Notes an access that needs no work, such as the fill of an empty buffer that can grow.
    pub(crate) fn note(&self, accesses: &[Access<'_>]) -> Result<()> {
        self.with_open(|open| open.add(self, accesses))
    }

    /// Orders `branch` as if it had work with these accesses, and records none.
    pub(crate) fn order(&self, branch: &Stream, accesses: &[Access<'_>]) -> Result<()> {
        self.with_open(|open| {
            open.add(self, accesses)?;
            self.ctx.scope(|| open.in_order(branch, uses_of(accesses), &mut |_| Ok(())))
        })
    }

    /// Whether a dependent launch with these accesses could follow a kernel of another branch.
    pub(crate) fn waits_for_branch(
        &self,
        branch: &Stream,
        accesses: &[Access<'_>],
    ) -> Result<bool> {
        self.with_open(|open| {
            let joined = open.joined.remove(&branch.queue().id);
            Ok(joined || !open.conflicts(branch, uses_of(accesses)).is_empty())
        })
    }

    /// Notes that a launch has a priority of its own.
    pub(crate) fn note_priority(&self) -> Result<()> {
        self.with_open(|open| {
            open.resources.has_priorities = true;
            Ok(())
        })
    }

    /// Has the graph keep `value` alive.
    pub(crate) fn keep(&self, value: KeepAlive) -> Result<()> {
        self.with_open(|open| {
            open.resources.keep_alive.push(value);
            Ok(())
        })
    }

    /// Returns an event that stands for the work so far on `branch`, until the capture ends.
    pub(super) fn record_event(&self, branch: &Stream) -> Result<Handle<CUevent>> {
        self.with_driver(|open| open.events.record(branch.as_raw()))
    }

    /// Makes `branch` wait for an event from [`record_event`](Self::record_event).
    pub(super) fn wait_event(&self, branch: &Stream, event: Handle<CUevent>) -> Result<()> {
        self.with_driver(|open| match open.events.is_current(event) {
            true => {
                open.joined.insert(branch.queue().id);
                // SAFETY: the capture keeps its events until its end.
                unsafe { driver!(cuStreamWaitEvent(branch.recording_handle(), event.0, 0)) }
            }
            false => Ok(()),
        })
    }

    /// Adds a branch that starts after the work so far on `from`.
    pub(super) fn fork(&self, from: &Stream) -> Result<Stream> {
        let recording = Arc::clone(from.recording().expect("the stream is recording"));
        let raw = match from.partition() {
            Some(partition) => (partition.create_stream(StreamOptions::new())?, Ownership::owned()),
            None => self.ctx.take_spare_stream()?,
        };
        let branch =
            Stream::wrap_recording(&self.ctx, raw, recording).in_partition(from.partition());
        self.with_driver(|open| {
            open.join(from.as_raw(), branch.as_raw())?;
            open.joined.insert(branch.queue().id);
            open.branches.push(branch.clone());
            Ok(())
        })?;
        Ok(branch)
    }

    /// Ends the capture, after which its streams refuse all work. It must be called once.
    pub(crate) fn finish(&self) -> Result<(Recorded, ResourceSet)> {
        let mut round = 0;
        // The rest of another thread's `foreign` closure would run at once, and unordered.
        let mut open = loop {
            let is_idle = |open: &mut Box<Open>| !open.has_foreign_call_elsewhere();
            let mut open = checked_lock(&self.open)?;
            assert!(open.is_some(), "a capture ends once");
            if let Some(open) = open.take_if(is_idle) {
                break open;
            }
            drop(open);
            back_off(round);
            round += 1;
        };
        let (raw, mut graph) = (self.origin.0, ptr::null_mut());
        if !self.begun.swap(true, Ordering::AcqRel) {
            if let Some(node) = open.only_node.take() {
                return Ok((Recorded::Node(node), open.resources));
            }
            self.begin_in_driver(&mut open)?;
        }
        let branches = mem::take(&mut open.branches);
        let join = |branch: &Stream| self.ctx.scope(|| open.join(branch.as_raw(), raw));
        let joined = branches.iter().map(join).fold(Ok(()), Result::and);
        let mut ended = Ok(());
        if open.activity.is_some() {
            // SAFETY: the stream is live and the output valid. It needs no current context.
            let mut end = || unsafe { driver!(cuStreamEndCapture(raw, &mut graph)) };
            // A stream that was left capturing would swallow its later work.
            ended = end().inspect_err(|_| _ = end());
        }
        open.events.destroy(&self.ctx);
        let complete = open.spoiled.map_or(Ok(()), Err).and(open.bodies.check_conditions_used());
        if let Err(error) = ended.and(joined).and(complete) {
            if !graph.is_null() {
                // SAFETY: nothing else has the graph.
                report(unsafe { driver!(cuGraphDestroy(graph)) });
            }
            return Err(error);
        }
        Ok((Recorded::Graph(graph), open.resources))
    }

    /// Fails if live work with these accesses belongs in a capture that this thread is inside.
    pub(super) fn check_unrecorded(accesses: &[Access<'_>]) -> Result<()> {
        let is_old = |access: &Access<'_>| {
            let began_later =
                |frame: &CaptureFrame| access.tracker.birth < Self::of(&frame.origin).number();
            access.write && capture_frames().iter().any(began_later)
        };
        match live_work() {
            LiveWork::Allowed => Ok(()),
            LiveWork::Transfer if !accesses.iter().any(is_old) => Self::check_conflicts(accesses),
            _ => Err(refused(
                "this thread is capturing, but the stream is not being recorded, so no replay would \
                 have this work; record the stream with `Stream::capture`, or run the work once in \
                 `cuda_safe::outside_capture`",
            )),
        }
    }

    /// Fails if these accesses, made now, should have come after work that this thread has recorded.
    pub(super) fn check_conflicts(accesses: &[Access<'_>]) -> Result<()> {
        let conflicts = |frame: &CaptureFrame| {
            let open = lock(&Self::of(&frame.origin).open);
            open.iter().any(|open| accesses.iter().any(|a| open.resources.conflicts_with(a)))
        };
        if capture_frames().iter().any(conflicts) {
            return Err(refused(
                "this would wait for work that has only been recorded, and a wait cannot be captured; \
                 use the memory after a replay, or as it is now in `cuda_safe::outside_capture`",
            ));
        }
        Ok(())
    }
}

impl Recording for Capture {
    fn begin(&self) {
        if !self.begun.load(Ordering::Acquire) {
            // A failure spoils the capture, and is reported at its end.
            _ = self.start();
        }
    }
}

impl Open {
    /// Whether another thread is inside a `foreign` closure, and so may use the streams at any time.
    pub(super) fn has_foreign_call_elsewhere(&self) -> bool {
        self.foreign_threads.iter().any(|other| *other != thread::current().id())
    }

    pub(super) fn spoil(&mut self) {
        self.spoiled = Some(refused(
            "an earlier failure has spoiled the capture, so the graph would be incomplete; look for an \
             error that the capture's closure has ignored",
        ));
    }

    pub(super) fn refuse_all_work(&mut self) {
        self.spoil();
        self.refuses_work = true;
    }

    pub(super) fn add(&mut self, capture: &Capture, accesses: &[Access<'_>]) -> Result<()> {
        let (ctx, number) = (&capture.ctx, capture.number());
        for access in accesses {
            access.tracker.check_capture(Some(number))?;
            access.check_reach(ctx)?;
            access.check_protection()?;
        }
        accesses.iter().try_for_each(|access| self.resources.add(access))
    }

    /// Makes `to` wait for the work so far on `from`.
    pub(super) fn join(&mut self, from: CUstream, to: CUstream) -> Result<()> {
        let event = self.events.record(from)?;
        // SAFETY: both handles are live.
        unsafe { driver!(cuStreamWaitEvent(to, event.0, 0)) }
    }

    /// The points on other branches that these uses must follow.
    fn conflicts(
        &self,
        branch: &Stream,
        uses: impl Iterator<Item = (usize, Range<usize>, bool)>,
    ) -> Vec<Point> {
        let mut points = Vec::new();
        for (key, range, write) in uses {
            let Some(earlier) = self.uses.get(&key) else { continue };
            let Ok(()) = earlier.conflicts(Some(branch.queue().id), &range, write, |point| {
                points.push(*point);
                Ok::<_, std::convert::Infallible>(())
            });
        }
        points.dedup();
        points
    }

    /// Records `work` on `branch`, after whatever the other branches do that it would race.
    fn in_order(
        &mut self,
        branch: &Stream,
        uses: impl Iterator<Item = (usize, Range<usize>, bool)> + Clone,
        work: &mut dyn FnMut(CUstream) -> Result<()>,
    ) -> Result<()> {
        let raw = branch.recording_handle();
        if self.branches.is_empty() || uses.clone().next().is_none() {
            return work(raw);
        }
        for point in self.conflicts(branch, uses.clone()) {
            self.joined.insert(branch.queue().id);
            // SAFETY: both handles are live.
            unsafe { driver!(cuStreamWaitEvent(raw, point.event.0, 0))? };
        }
        // Even work that fails may have been recorded in part.
        let outcome = work(raw);
        let event = self.events.record(raw).inspect_err(|_| self.spoil())?;
        let point = Point { branch: branch.queue().id, event };
        uses.for_each(|(key, range, write)| {
            self.uses.entry(key).or_default().add(&point, range, write)
        });
        outcome
    }
}

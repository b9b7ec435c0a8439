//! Graphs: work that is recorded once, and then queued as a whole.
#![allow(unsafe_code)]

mod capture;
mod conditional;
mod dependencies;
mod executable;
mod listing;
mod nodes;
mod pool;
mod raw_graph;

use std::ffi::CString;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::{fmt, fs, mem};

use cuda_sys::driver::CUgraph;

pub use self::conditional::{Condition, ConditionHandle};
use self::dependencies::Dependencies;
use self::executable::{Executable, is_refusal};
pub use self::listing::{KernelNode, NodeKind};
pub use self::nodes::Node;
use self::nodes::Step;
pub use self::pool::GraphPool;
use self::raw_graph::RawGraph;
use crate::context::Context;
use crate::error::{Error, ErrorKind, Refused, Result};
use crate::memory::Temporaries;
use crate::quirks::GraphLaunchLock;
use crate::raw::{Mutex, Ownership, compat, driver, lock, rank};
use crate::stream::{Blocker, LockedQueue, Stream};
use crate::track::{Capture, ResourceSet, Stop, lock_unless_stuck};

/// Recorded work, which a [replay](Stream::replay) queues with one call.
///
/// It comes from a [capture](Context::capture), or is [built by node](Self::add). It keeps alive the
/// memory, modules and host functions that it uses, and borrows none of them: write its inputs and read
/// its outputs between replays, and they are ordered as any other work is. Dropping it does not wait
/// for its replays, unless it is the last holder of something whose drop does, such as pinned memory or
/// a module.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// let stream = cuda_safe::Context::primary(0)?.new_stream()?;
/// let (mut x, mut total) = (stream.zeros::<f32>(2)?, stream.zeros::<f32>(2)?);
/// let (graph, ()) = stream.capture(|s| cuda_kernels::axpy(s, 10.0, &x, &mut total))?;
/// for input in [[1.0, 2.0], [3.0, 4.0]] {
///     stream.copy(&input, &mut x)?;
///     stream.replay(&graph)?;
/// }
/// assert_eq!(stream.download(&total)?, [40.0, 60.0]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[doc(alias("cuGraphDestroy", "cudaGraph_t", "cudaGraphExec_t", "hipGraph_t", "hipGraphExec_t"))]
#[doc(alias("cuGraphExecDestroy", "cudaGraphDestroy", "cudaGraphExecDestroy"))]
pub struct Graph {
    /// Also guards `raw_graph`, since the driver's graphs are not thread-safe even to read.
    state: Mutex<rank::Graph, State>,
    raw_graph: RawGraph,
    /// The first stands for whatever the graph held before it was edited, and the others are nodes.
    steps: Vec<Step>,
    /// Empty until it is first edited.
    dependencies: Dependencies,
    /// What all the steps use, once there are several. It is gathered by the first replay after an edit.
    all_resources: OnceLock<ResourceSet>,
    /// Tells its nodes from those of other graphs.
    number: u64,
}

#[derive(Default)]
struct State {
    executable: Option<Executable>,
    /// The id of the queue of its last launch, and the waits on flags that the launch was behind.
    last_launch: (u64, Option<Arc<dyn Blocker>>),
    /// The driver's graph has changed since the executable was made from it.
    stale: bool,
    /// The stream that recorded the last edit. A run of edits shares it, up to the next replay.
    recorder: Option<Stream>,
    /// An edit failed half-way.
    broken: bool,
}

impl Graph {
    fn wrap(raw_graph: RawGraph, resources: ResourceSet) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let number = MADE.fetch_add(1, Ordering::Relaxed);
        let (state, dependencies, all_resources) = Default::default();
        Self {
            state,
            raw_graph,
            steps: vec![Step::first(resources)],
            dependencies,
            all_resources,
            number,
        }
    }

    fn resources(&self) -> &ResourceSet {
        if let [only] = &self.steps[..] {
            return &only.resources;
        }
        self.all_resources.get_or_init(|| {
            let mut all = ResourceSet::default();
            self.steps.iter().for_each(|step| all.extend(&step.resources));
            all
        })
    }

    fn check_context(&self, stream: &Stream) -> Result<()> {
        if self.context() == stream.context() {
            return Ok(());
        }
        let text = "the graph belongs to another context than the stream; use a stream of \
                    `Graph::context`";
        Err(Error::refused(ErrorKind::WrongContext, text))
    }

    /// Returns the context whose streams can replay the graph.
    pub fn context(&self) -> &Context {
        &self.raw_graph.ctx
    }

    /// Instantiates the graph, which the first replay after a change would otherwise do. That takes
    /// microseconds for each node, and queues nothing.
    ///
    /// # Errors
    ///
    /// It fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if an earlier edit failed
    /// half-way, and if the driver cannot instantiate the graph.
    #[doc(alias("cuGraphInstantiate", "cudaGraphInstantiate", "hipGraphInstantiate"))]
    #[track_caller]
    pub fn prepare(&self) -> Result<()> {
        self.context().scope(|| lock_unless_stuck(&self.state)?.ready(self).map(drop))
    }

    /// Replaces this graph with `newer`, by patching the instantiated graph, which is quicker than
    /// instantiating anew. Replays that are already queued do the old work.
    ///
    /// The two must have the same shape, as two captures of the same code with other arguments do.
    ///
    /// # Errors
    ///
    /// It fails if the shapes differ, and the error says how. It fails with
    /// [`WrongContext`](crate::ErrorKind::WrongContext) if the graphs belong to different contexts, and
    /// with [`Capture`](crate::ErrorKind::Capture) if either has conditional nodes. This graph then
    /// stays as it was, and [`Refused::into_inner`] gives `newer` back for you to use in its place.
    #[doc(alias("cuGraphExecUpdate", "cudaGraphExecUpdate", "hipGraphExecUpdate"))]
    #[track_caller]
    pub fn update(&mut self, mut newer: Self) -> Result<(), Refused<Self>> {
        let patched = self.context().scope(|| {
            if newer.context() != self.context() {
                return Err(Error::refused(
                    ErrorKind::WrongContext,
                    "the two graphs belong to different contexts",
                ));
            }
            lock(&newer.state).check()?;
            let both = [self.resources(), newer.resources()];
            both.iter().try_for_each(|resources| resources.check_no_conditionals("updated"))?;
            let mut state = lock(&self.state);
            state.ready(self)?;
            state.executable.take().map(|old| old.update(&newer.raw_graph)).transpose()
        });
        match patched {
            Ok(executable) => {
                let last_launch = mem::take(&mut self.state.get_mut().last_launch);
                newer.state = Mutex::new(State { executable, last_launch, ..State::default() });
                drop(mem::replace(self, newer));
                Ok(())
            }
            Err(error) => Err(Refused::new(error, newer)),
        }
    }

    /// Writes the graph's nodes and edges to a file, for Graphviz's `dot` to draw.
    ///
    /// # Errors
    ///
    /// It fails with [`Io`](crate::ErrorKind::Io) if the file cannot be created.
    #[doc(alias("cuGraphDebugDotPrint", "cudaGraphDebugDotPrint", "hipGraphDebugDotPrint"))]
    #[track_caller]
    pub fn write_dot(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        self.context().scope(|| {
            // The driver would not say what was wrong with the path.
            let cannot = |error| Error::io(format_args!("write {}", path.display()), error);
            fs::File::create(path).map_err(cannot)?;
            let path = CString::new(path.as_os_str().as_encoded_bytes());
            let (path, _state) =
                (path.map_err(|error| cannot(error.into()))?, lock_unless_stuck(&self.state)?);
            // SAFETY: the graph is live and locked, and the path terminated.
            unsafe { driver!(cuGraphDebugDotPrint(self.as_raw(), path.as_ptr(), 0)) }
        })
    }

    /// Returns the handle, for the driver and the runtime alike. It is valid until this graph is
    /// dropped or updated. Changes made through it do not reach a graph that is already instantiated.
    pub fn as_raw(&self) -> CUgraph {
        self.raw_graph.as_raw()
    }

    /// Gives up ownership, and returns the handle. Whatever the graph uses is leaked, so that the
    /// handle stays usable.
    ///
    /// # Errors
    ///
    /// It never fails. It returns a `Result` as every other `into_raw` does.
    pub fn into_raw(mut self) -> Result<CUgraph> {
        self.raw_graph.ownership.disown();
        mem::forget(mem::take(&mut self.steps));
        Ok(self.as_raw())
    }

    /// Takes ownership of a graph. The memory and modules that it uses are not tracked.
    ///
    /// # Errors
    ///
    /// It fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `raw` is null.
    ///
    /// # Safety
    ///
    /// `raw` must be a graph of `ctx` that nobody else will use or destroy. Every replay of it must be
    /// sound: you keep its memory alive, and order other uses of that.
    #[track_caller]
    pub unsafe fn from_raw(ctx: &Context, raw: CUgraph) -> Result<Self> {
        Ok(Self::wrap(RawGraph::wrap(ctx, raw, Ownership::owned())?, ResourceSet::default()))
    }

    /// Uses a graph that something else owns, and holds `owner` until this `Graph` is dropped.
    ///
    /// # Errors
    ///
    /// It fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `raw` is null.
    ///
    /// # Safety
    ///
    /// As for [`from_raw`](Self::from_raw), except that it may be destroyed once `owner` is dropped.
    #[track_caller]
    pub unsafe fn borrow_raw(
        ctx: &Context,
        raw: CUgraph,
        owner: impl Send + Sync + 'static,
    ) -> Result<Self> {
        Ok(Self::wrap(
            RawGraph::wrap(ctx, raw, Ownership::borrowed(owner))?,
            ResourceSet::default(),
        ))
    }
}

impl State {
    /// The driver makes each launch or upload of an executable wait for the one before. If that one is
    /// held up behind a flag, `stream` may have to pass it, and so needs a new executable.
    #[inline]
    fn let_pass(&mut self, stream: &Stream) {
        let (last_queue, blocker) = &self.last_launch;
        if *last_queue != stream.queue().id && blocker.as_ref().is_some_and(|b| b.is_pending()) {
            self.executable = None;
        }
    }

    fn check(&self) -> Result<()> {
        if self.broken {
            Err(Error::invalid(
                "an earlier failure has spoiled the graph half-way through an edit; build it again",
            ))
        } else {
            Ok(())
        }
    }

    fn ready(&mut self, graph: &Graph) -> Result<&Executable> {
        self.check()?;
        let (raw_graph, resources) = (&graph.raw_graph, graph.resources());
        let compile = || Executable::new(raw_graph, resources.has_priorities);
        let is_usable = |old: &Executable| {
            old.has_priorities == resources.has_priorities
                && (!self.stale || resources.conditionals.is_empty())
        };
        let current = match self.executable.take().filter(is_usable) {
            Some(old) if self.stale => match old.update(raw_graph) {
                Err(error) if is_refusal(&error) => compile(),
                patched => patched,
            },
            Some(current) => Ok(current),
            None => compile(),
        };
        (self.stale, self.recorder) = (false, None);
        Ok(self.executable.insert(current?))
    }
}

impl Stream {
    /// [Prepares](Graph::prepare) a graph, and queues sending it to the GPU, so that its first replay
    /// is as quick as the later ones. It runs none of the graph's work.
    ///
    /// # Errors
    ///
    /// It fails with [`Capture`](crate::ErrorKind::Capture) if the stream is capturing, with
    /// [`WrongContext`](crate::ErrorKind::WrongContext) for a graph of another context, and with
    /// [`Inaccessible`](crate::ErrorKind::Inaccessible) if some of the graph's memory is unmapped or
    /// has changed its length.
    #[doc(alias("cuGraphUpload", "cudaGraphUpload", "hipGraphUpload"))]
    #[track_caller]
    pub fn upload_graph(&self, graph: &Graph) -> Result<()> {
        self.check_live("uploading a graph")?;
        self.context().scope(|| {
            graph.check_context(self)?;
            let mut state = lock_unless_stuck(&graph.state)?;
            graph.resources().check_memory()?;
            state.let_pass(self);
            let executable = state.ready(graph)?.as_raw();
            // The driver orders launches and uploads of one graph, so this counts as its last launch.
            self.queue().retry(|queue| {
                GraphLaunchLock::new(queue).map_err(Stop::ForeignCall)?;
                // SAFETY: both handles are live, and the graph is locked.
                unsafe { driver!(cuGraphUpload(executable, queue.raw()))? };
                if queue.blocker.is_some() {
                    state.last_launch = (queue.queue.id, queue.blocker.clone());
                }
                Ok(())
            })
        })
    }

    /// Queues all of a graph's work, after any work that it would race, and does not wait for it.
    /// Replays of one graph never overlap, even on different streams. Inside a capture it adds a copy
    /// of the graph as a child, which the driver refuses if a foreign library allocates in it.
    ///
    /// # Errors
    ///
    /// In each of these cases none of the graph's work is queued:
    ///
    /// - [`WrongContext`](crate::ErrorKind::WrongContext): the graph belongs to another context than
    ///   the stream.
    /// - [`InUse`](crate::ErrorKind::InUse): the host holds a [guard](crate::Pinned::read) on pinned or
    ///   managed memory that the graph would race.
    /// - [`Inaccessible`](crate::ErrorKind::Inaccessible): some of the graph's memory is unmapped or
    ///   protected, or a [`Growable`](crate::virtual_memory::Growable) has another length than when it
    ///   was captured.
    /// - [`Capture`](crate::ErrorKind::Capture): inside a capture, the graph has conditional nodes or
    ///   uses the same [`GraphPool`].
    /// - The graph cannot be [prepared](Graph::prepare).
    #[doc(alias("cuGraphLaunch", "cudaGraphLaunch", "hipGraphLaunch"))]
    #[track_caller]
    pub fn replay(&self, graph: &Graph) -> Result<()> {
        self.context().scope(|| {
            graph.check_context(self)?;
            let (mut state, resources) = (lock_unless_stuck(&graph.state)?, graph.resources());
            if let Some(recorder) = self.recorder() {
                state.check()?;
                resources.check_no_conditionals("replayed inside a capture")?;
                Temporaries::of(&recorder).check_child(resources)?;
                // SAFETY: the graph is locked, and the capture keeps all that it uses.
                let add = &mut |raw| unsafe { compat::capture_child(raw, graph.as_raw()) };
                return Capture::of(&recorder).record_child(&recorder, resources, add);
            }
            state.let_pass(self);
            if state.executable.is_none() || state.stale {
                resources.check_memory()?;
            }
            let executable = state.ready(graph)?.as_raw();
            let launch = |queue: &mut LockedQueue<'_>| {
                let alone = GraphLaunchLock::new(queue).map_err(Stop::ForeignCall)?;
                // SAFETY: the graph is locked, and all that it uses is ordered and kept alive.
                unsafe { alone.launch(executable)? };
                state.last_launch = (queue.queue.id, queue.blocker.clone());
                Ok(())
            };
            self.keeping(&resources.keep_alive, || resources.submit(self, launch))
        })
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Graph").field(&self.as_raw()).finish()
    }
}

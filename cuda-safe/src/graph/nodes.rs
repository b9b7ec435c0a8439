//! Building and editing a graph node by node.
#![allow(unsafe_code)]

use std::{mem, ptr};

use cuda_sys::driver::CU_GRAPH_NODE_TYPE_KERNEL;
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::Graph;
use super::capture::{Work, record};
use super::raw_graph::{RawGraph, RawNode, copy_attributes, kernel_params};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::raw::{Ownership, check_may_call, driver};
use crate::stream::{CaptureFrame, Stream};
use crate::track::{Capture, NodeParams, ResourceSet};

/// One node of a [`Graph`], from [`Graph::add`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    graph: u64,
    index: usize,
}

/// A node, or as the first step whatever the graph held before it was edited. Steps depend only
/// on earlier ones, so there is never a cycle.
pub(super) struct Step {
    nodes: SmallVec<[RawNode; 1]>,
    kind: StepKind,
    after: FxHashSet<usize>,
    pub(super) resources: ResourceSet,
}

#[derive(Clone, Copy, PartialEq)]
enum StepKind {
    PlainKernel,
    /// A kernel that may have attributes, such as clusters, which only a capture can set or clear.
    CapturedKernel,
    Other,
}

impl Step {
    pub(super) fn first(resources: ResourceSet) -> Self {
        Self {
            nodes: SmallVec::new(),
            kind: StepKind::Other,
            after: FxHashSet::default(),
            resources,
        }
    }
}

impl Context {
    /// Creates an empty graph, to [build by node](Graph::add).
    ///
    /// # Errors
    ///
    /// It fails only in the ways that [any call can](crate::Error).
    #[doc(alias("cuGraphCreate", "cudaGraphCreate", "hipGraphCreate"))]
    #[track_caller]
    pub fn new_graph(&self) -> Result<Graph> {
        let mut raw = ptr::null_mut();
        // SAFETY: `raw` is a valid output.
        self.scope(|| unsafe { driver!(cuGraphCreate(&mut raw, 0)) })?;
        Ok(Graph::wrap(RawGraph::wrap(self, raw, Ownership::owned())?, ResourceSet::default()))
    }
}

impl Graph {
    /// Adds a node that does what `f` queues, which is [captured](Context::capture). It runs after the
    /// nodes in `after`, and after every earlier node that it would race.
    ///
    /// | `f` queues | the node is |
    /// |---|---|
    /// | one launch | a kernel |
    /// | one [`copy`](Stream::copy) or [`fill`](Stream::fill) | a copy or a fill |
    /// | one [`launch_host`](Stream::launch_host) | a host function |
    /// | a [`replay`](Stream::replay), or more than one thing | a child graph, in which no foreign library may allocate |
    ///
    /// ```
    /// # cuda_sim::install_if_no_gpu();
    /// use cuda_safe::{Context, Launch, Stream};
    ///
    /// let ctx = Context::primary(0)?;
    /// let (stream, mut graph) = (ctx.new_stream()?, ctx.new_graph()?);
    /// let mut x = stream.zeros::<i32>(1)?;
    /// graph.add(&[], |s| s.fill(&mut x, 5))?;
    /// // SAFETY: the kernel touches one element.
    /// let mut add = |s: &Stream, n| unsafe { cuda_kernels::increment(s, Launch::linear(1), &mut x, n, 1) };
    /// let node = graph.add(&[], |s| add(s, 1))?;
    /// graph.set_kernel(node, |s| add(s, 2))?;
    /// stream.replay(&graph)?;
    /// assert_eq!(stream.download(&x)?, [7]);
    /// # Ok::<(), cuda_safe::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// It fails as [`Context::capture`] does, with
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if a node in `after` belongs to another
    /// graph, and with [`Capture`](crate::ErrorKind::Capture) if `f` records a conditional node.
    #[doc(alias("cuGraphAddKernelNode", "cudaGraphAddKernelNode", "hipGraphAddKernelNode"))]
    #[doc(alias("cudaGraphAddMemcpyNode", "cudaGraphAddMemsetNode", "cudaGraphAddHostNode"))]
    #[doc(alias("cudaGraphAddChildGraphNode", "cudaGraphAddEmptyNode"))]
    #[doc(alias("cuGraphAddMemcpyNode", "cuGraphAddMemsetNode"))]
    #[doc(alias("cuGraphAddHostNode", "cuGraphAddChildGraphNode"))]
    #[track_caller]
    pub fn add(&mut self, after: &[Node], f: impl FnOnce(&Stream) -> Result<()>) -> Result<Node> {
        let ctx = self.context().clone();
        let mut asked = Vec::new();
        for node in after {
            asked.push(self.index_of(*node)?);
        }
        let (work, resources, ()) = record(self.edit_frame()?, true, f)?;
        ctx.scope(|| {
            resources.check_no_conditionals("a node of another")?;
            if self.dependencies.is_empty() {
                self.steps[0].nodes = self.raw_graph.nodes()?.into();
                self.dependencies.push(&self.steps[0].resources, &[]);
            }
            let parents = self.dependencies.parents(&resources, &asked);
            let after = parents.iter().flat_map(|at| &self.steps[*at].nodes).map(|node| node.0);
            let after: SmallVec<[_; 4]> = after.collect();
            let (node, original) = match &work {
                Work::Node(params) => (self.raw_graph.add_node(params, &after)?, None),
                Work::Graph(from) => self.raw_graph.graft(from, &after)?,
            };
            let kind = match (&work, original) {
                (Work::Node(NodeParams::Kernel { .. }), _) => StepKind::PlainKernel,
                (_, Some(_)) => StepKind::CapturedKernel,
                _ => StepKind::Other,
            };
            self.dependencies.push(&resources, &parents);
            let (nodes, after) = ([node].into(), FxHashSet::from_iter(parents));
            self.steps.push(Step { nodes, kind, after, resources });
            self.all_resources.take();
            // SAFETY: both are kernel nodes of live graphs.
            let copy = |from| unsafe { copy_attributes(from, node) };
            self.finish_edit(original.map_or(Ok(()), copy))?;
            Ok(Node { graph: self.number, index: self.steps.len() - 1 })
        })
    }

    /// Makes `later` run after `earlier`, which must have been added before it.
    ///
    /// # Errors
    ///
    /// It fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if a node belongs to
    /// another graph, or if `earlier` was not added before `later`.
    #[doc(alias("cuGraphAddDependencies", "cudaGraphAddDependencies", "hipGraphAddDependencies"))]
    #[track_caller]
    pub fn add_dependency(&mut self, earlier: Node, later: Node) -> Result<()> {
        let (earlier, later) = (self.index_of(earlier)?, self.index_of(later)?);
        if earlier >= later {
            return Err(Error::invalid(format!(
                "a node can depend only on one that was added before it, but `earlier` is node \
                 {earlier} and `later` is node {later}"
            )));
        }
        self.context().clone().scope(|| self.link(earlier, later))
    }

    /// Gives a kernel node the arguments, shape and kernel of the one launch that `f` makes, which is
    /// as `unsafe` as any launch. Replays that are already queued keep the old arguments.
    ///
    /// The node is ordered against any other that it now races. Changes are cheap, and the next replay
    /// applies them all at once.
    ///
    /// # Errors
    ///
    /// It returns `f`'s error, if there is one. It fails with
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the node is not a kernel of this
    /// graph, or if `f` queues anything but one launch.
    #[doc(alias("cuGraphKernelNodeSetParams", "cudaGraphKernelNodeSetParams"))]
    #[doc(alias("cudaGraphExecKernelNodeSetParams", "hipGraphExecKernelNodeSetParams"))]
    #[track_caller]
    pub fn set_kernel(&mut self, node: Node, f: impl FnOnce(&Stream) -> Result<()>) -> Result<()> {
        let (ctx, index) = (self.context().clone(), self.index_of(node)?);
        let (kind, node) = (self.steps[index].kind, self.steps[index].nodes[0]);
        if kind == StepKind::Other {
            return Err(Error::invalid(
                "the node is not a kernel; `set_kernel` takes a node that was added with one launch",
            ));
        }
        let (work, resources, ()) = record(self.edit_frame()?, kind == StepKind::PlainKernel, f)?;
        let refused = || Error::invalid("a kernel node takes one launch, and nothing else");
        ctx.scope(|| {
            let (params, original) = match &work {
                Work::Node(NodeParams::Kernel { params, .. }) => (*params, None),
                Work::Node(_) => return Err(refused()),
                Work::Graph(from) => match from.single()? {
                    Some((one, CU_GRAPH_NODE_TYPE_KERNEL)) => {
                        // SAFETY: it is a kernel node, which lives as long as `work`.
                        (unsafe { kernel_params(one)? }, Some(one))
                    }
                    _ => return Err(refused()),
                },
            };
            let executable = &mut self.state.get_mut().executable;
            // SAFETY: the node is a kernel, and `work` keeps what the parameters point to.
            unsafe {
                // The old kernel's module may be about to go.
                if executable.is_some() && kernel_params(node)?.func != params.func {
                    *executable = None;
                }
                driver!(cuGraphKernelNodeSetParams(node.0, &params))?;
            }
            let old = mem::replace(&mut self.steps[index].resources, resources);
            let edges = self.dependencies.replace(index, &old, &self.steps[index].resources);
            self.all_resources.take();
            edges.into_iter().try_for_each(|[earlier, later]| self.link(earlier, later))?;
            if original.is_some() {
                self.steps[index].kind = StepKind::CapturedKernel;
            }
            // SAFETY: both are kernel nodes of live graphs.
            self.finish_edit(original.map_or(Ok(()), |from| unsafe { copy_attributes(from, node) }))
        })
    }

    /// Returns a capture for one edit.
    #[track_caller]
    fn edit_frame(&mut self) -> Result<CaptureFrame> {
        check_may_call()?;
        let last = self.state.get_mut().recorder.take().filter(Stream::is_sole_recorder);
        let origin = match last {
            Some(last) => Capture::of(&last).reopen().map(|()| last)?,
            None => self.context().private_frame()?.origin,
        };
        self.state.get_mut().recorder = Some(origin.clone());
        Ok(CaptureFrame { origin, captured: None })
    }

    #[track_caller]
    fn index_of(&self, node: Node) -> Result<usize> {
        if node.graph == self.number {
            return Ok(node.index);
        }
        Err(Error::invalid("the node belongs to another graph, or is from before an update"))
    }

    fn link(&mut self, earlier: usize, later: usize) -> Result<()> {
        if self.steps[later].after.contains(&earlier) {
            return Ok(());
        }
        let (from, to) = (&self.steps[earlier].nodes, self.steps[later].nodes[0]);
        let linked = from.iter().try_for_each(|from| self.raw_graph.add_edge(*from, to));
        self.finish_edit(linked)?;
        self.steps[later].after.insert(earlier);
        Ok(())
    }

    /// A graph whose edit has failed half-way must never run.
    fn finish_edit(&mut self, outcome: Result<()>) -> Result<()> {
        let state = self.state.get_mut();
        state.stale = true;
        state.broken |= outcome.is_err();
        outcome
    }
}

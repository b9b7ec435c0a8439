//! Recording the bodies of conditional nodes.
//!
//! A body is a graph of its own. To record it, the driver's capture is ended and begun again on the
//! same streams, first into the body and then back into the graph around it. So code that holds any
//! of the capture's streams is recorded in the body. Each such switch joins all the branches.
#![allow(unsafe_code)]

use std::ptr;
use std::thread::{self, ThreadId};

use cuda_sys::driver::*;

use super::capture::{Open, refused};
use super::{Access, Capture, Tracker};
use crate::error::Result;
use crate::raw::{Handle, compat, driver};

/// What a capture knows of its conditional nodes.
#[derive(Default)]
pub(super) struct Bodies {
    /// How many bodies are being recorded, one inside the other.
    depth: usize,
    /// The thread that is recording them.
    thread: Option<ThreadId>,
    /// How many conditions have yet to be given to a node.
    unused: usize,
}

/// A conditional node, and the graphs that it owns.
#[derive(Clone)]
pub(crate) struct Conditional {
    pub(crate) node: Handle<CUgraphNode>,
    pub(crate) bodies: Vec<Handle<CUgraph>>,
    parent: Handle<CUgraph>,
}

/// The driver's handle for a condition, and where it was made.
pub(crate) struct RawCondition {
    pub(crate) handle: CUgraphConditionalHandle,
    pub(crate) is_nested: bool,
    /// Setting the condition counts as a write, and testing it as a read.
    pub(crate) tracker: Tracker,
    graph: Handle<CUgraph>,
    ctx: Handle<CUcontext>,
}

impl Bodies {
    /// Another thread's work would land in the body, although that thread knows nothing of it.
    pub(super) fn check_thread(&self) -> Result<()> {
        match self.thread {
            Some(recording) if recording != thread::current().id() => Err(refused(
                "another thread is recording the body of a conditional node in this capture; queue this \
                 work before or after that node",
            )),
            _ => Ok(()),
        }
    }

    pub(super) fn check_conditions_used(&self) -> Result<()> {
        match self.unused {
            0 => Ok(()),
            _ => Err(refused(
                "the capture has made a `Condition` that controls nothing; pass it to `if_then`, \
                 `if_else`, `switch` or `while_loop`",
            )),
        }
    }
}

impl Capture {
    /// Creates a condition in the graph that is being recorded, for kernels that run in `ctx`.
    pub(crate) fn new_condition(&self, ctx: CUcontext, initial: u32) -> Result<RawCondition> {
        self.with_driver(|open| {
            let mut handle = 0;
            // SAFETY: the stream is capturing, its graph is ours to edit, and the output is valid.
            let graph = unsafe {
                let (graph, _) = compat::capture_point(self.origin.0)?;
                let flags = CU_GRAPH_COND_ASSIGN_DEFAULT;
                driver!(cuGraphConditionalHandleCreate(&mut handle, graph, ctx, initial, flags))?;
                Handle(graph)
            };
            open.bodies.unused += 1;
            let (is_nested, tracker) = (open.bodies.depth > 0, Tracker::of_capture(self.number()));
            Ok(RawCondition { handle, is_nested, tracker, graph, ctx: Handle(ctx) })
        })
    }

    /// Adds a node with `count` bodies after all the work so far. Until [`leave`](Self::leave), each
    /// body may be [entered](Self::enter).
    pub(crate) fn add_conditional(
        &self,
        condition: &RawCondition,
        kind: CUgraphConditionalNodeType,
        count: u32,
    ) -> Result<Conditional> {
        self.with_driver(|open| {
            if open.has_foreign_call_elsewhere() {
                return Err(refused(
                    "another thread is inside a `foreign` closure of this capture, and its work could \
                     land in the node's body; add the node after that closure has returned",
                ));
            }
            open.add(self, &[Access { write: false, ..condition.tracker.everything() }])?;
            // SAFETY: the streams are capturing, and the graph is ours to edit.
            let (node, bodies) = unsafe {
                if compat::capture_point(self.origin.0)?.0 != condition.graph.0 {
                    return Err(refused(
                        "a `Condition` must be made in the same body as the node that it controls",
                    ));
                }
                self.join_branches(open)?;
                let (graph, after) = compat::capture_point(self.origin.0)?;
                let mut params = CUgraphNodeParams {
                    type_: CU_GRAPH_NODE_TYPE_CONDITIONAL,
                    ..Default::default()
                };
                let own = &mut params.__bindgen_anon_1.conditional;
                (own.handle, own.type_, own.size, own.ctx) =
                    (condition.handle, kind, count, condition.ctx.0);
                let mut node = compat::add_node(graph, &after, &mut params)?;
                compat::set_capture_point(self.origin.0, &mut node)
                    .inspect_err(|_| open.spoil())?;
                let bodies = params.__bindgen_anon_1.conditional.phGraph_out;
                (Handle(node), (0..count as usize).map(|at| Handle(*bodies.add(at))).collect())
            };
            let conditional = Conditional { node, bodies, parent: condition.graph };
            open.resources.conditionals.push(conditional.clone());
            let Bodies { depth, thread, unused } = &mut open.bodies;
            (*depth, *thread, *unused) = (*depth + 1, Some(thread::current().id()), *unused - 1);
            Ok(conditional)
        })
    }

    /// Sends later work into a body.
    pub(crate) fn enter(&self, body: Handle<CUgraph>) -> Result<()> {
        self.with_driver(|open| self.switch_to(open, body, &[]))
    }

    /// Sends later work to the graph around the node, after it. The capture is spoiled unless the
    /// bodies are `complete`.
    pub(crate) fn leave(&self, conditional: &Conditional, complete: bool) -> Result<()> {
        self.with_open(|open| {
            open.bodies.depth -= 1;
            open.bodies.thread.take_if(|_| open.bodies.depth == 0);
            if !complete {
                open.spoil();
            }
            Ok(())
        })?;
        self.with_driver(|open| self.switch_to(open, conditional.parent, &[conditional.node.0]))
    }

    /// Fails inside a body, where the driver allows no host function.
    pub(crate) fn check_outside_body(&self) -> Result<()> {
        self.with_open(|open| match open.bodies.depth {
            0 => Ok(()),
            _ => Err(refused(
                "the body of a conditional node cannot call a host function; call it after the node",
            )),
        })
    }

    fn join_branches(&self, open: &mut Open) -> Result<()> {
        let branches = open.branches.clone();
        branches.iter().try_for_each(|branch| open.join(branch.recording_handle(), self.origin.0))
    }

    fn switch_to(
        &self,
        open: &mut Open,
        graph: Handle<CUgraph>,
        after: &[CUgraphNode],
    ) -> Result<()> {
        let (raw, joined) = (self.origin.0, self.join_branches(open));
        // SAFETY: the stream is the capture's alone, and the nodes are those of the live graph.
        let switched = unsafe {
            let end = || driver!(cuStreamEndCapture(raw, &mut ptr::null_mut()));
            // A stream that was left capturing would swallow its later work.
            end().inspect_err(|_| _ = end()).and_then(|()| {
                let (nodes, mode) = (after.as_ptr(), CU_STREAM_CAPTURE_MODE_RELAXED);
                driver!(cuStreamBeginCaptureToGraph(
                    raw,
                    graph.0,
                    nodes,
                    ptr::null(),
                    after.len(),
                    mode
                ))
            })
        };
        open.events.retire();
        open.uses.clear();
        // The driver may have destroyed a part of the graph, so that is leaked.
        let switched = switched.inspect_err(|_| open.activity = None).and_then(|()| {
            let branches = open.branches.clone();
            branches.iter().try_for_each(|branch| open.join(raw, branch.recording_handle()))
        });
        // A branch that is not in the capture would run its work at once.
        joined.and(switched).inspect_err(|_| open.refuse_all_work())
    }
}

//! The form of a graph that the driver launches. Every call needs its context current.
#![allow(unsafe_code)]

use std::ptr;

use cuda_sys::driver::*;

use super::raw_graph::RawGraph;
use crate::context::Context;
use crate::error::{Code, Error, Result, report};
use crate::raw::{Handle, driver};

pub(super) struct Executable {
    raw: Handle<CUgraphExec>,
    /// Whether each kernel runs at its own priority, and not at that of the replay's stream.
    pub(super) has_priorities: bool,
    ctx: Context,
}

impl Executable {
    pub(super) fn new(raw_graph: &RawGraph, has_priorities: bool) -> Result<Self> {
        let mut raw = ptr::null_mut();
        let flags =
            if has_priorities { CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY.0 } else { 0 };
        // SAFETY: the graph is live and the output valid.
        unsafe { driver!(cuGraphInstantiate(&mut raw, raw_graph.as_raw(), flags as _))? };
        Ok(Self { raw: Handle(raw), has_priorities, ctx: raw_graph.ctx.clone() })
    }

    pub(super) fn as_raw(&self) -> CUgraphExec {
        self.raw.0
    }

    /// Makes later launches do what `template` does. After a failure nothing is known of it, and
    /// so it is gone.
    pub(super) fn update(self, raw_graph: &RawGraph) -> Result<Self> {
        let mut info = CUgraphExecUpdateResultInfo::default();
        // SAFETY: both are live, the output is valid, and launches in flight are not affected.
        match unsafe { driver!(cuGraphExecUpdate(self.raw.0, raw_graph.as_raw(), &mut info)) } {
            Ok(()) => Ok(self),
            Err(error) if is_refusal(&error) => Err(error.with_note(reason(info.result).into())),
            Err(error) => Err(error),
        }
    }
}

pub(super) fn is_refusal(error: &Error) -> bool {
    error.code() == Some(Code::Driver(CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE))
}

fn reason(result: CUgraphExecUpdateResult) -> &'static str {
    match result {
        CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED => {
            "the number of nodes, or their dependencies, changed"
        }
        CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED => "a node changed to another kind",
        CU_GRAPH_EXEC_UPDATE_ERROR_FUNCTION_CHANGED
        | CU_GRAPH_EXEC_UPDATE_ERROR_UNSUPPORTED_FUNCTION_CHANGE => {
            "a node changed to a kernel that cannot take the place of its old one"
        }
        CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED => {
            "a copy or a fill changed too much, as in its kinds of memory or its dimensions"
        }
        CU_GRAPH_EXEC_UPDATE_ERROR_ATTRIBUTES_CHANGED => "a launch's attributes changed",
        CU_GRAPH_EXEC_UPDATE_ERROR_NOT_SUPPORTED => "a node is of a kind that cannot be updated",
        _ => "the driver gave no reason",
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        // SAFETY: we own it, and the driver lets launches in flight finish.
        report(self.ctx.scope(|| unsafe { driver!(cuGraphExecDestroy(self.raw.0)) }));
    }
}

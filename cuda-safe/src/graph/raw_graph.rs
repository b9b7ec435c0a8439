//! The driver's description of a graph. No two calls on one may overlap.
#![allow(unsafe_code)]

use std::ptr;

use cuda_sys::driver::*;

use crate::context::Context;
use crate::error::{Error, Result, report};
use crate::raw::{Handle, Ownership, compat, driver};
use crate::track::NodeParams;

pub(super) type RawNode = Handle<CUgraphNode>;

pub(super) struct RawGraph {
    raw: Handle<CUgraph>,
    pub(super) ownership: Ownership,
    pub(super) ctx: Context,
}

impl RawGraph {
    #[track_caller]
    pub(super) fn wrap(ctx: &Context, raw: CUgraph, ownership: Ownership) -> Result<Self> {
        if raw.is_null() {
            return Err(Error::invalid("the graph handle is null"));
        }
        Ok(Self { raw: Handle(raw), ownership, ctx: ctx.clone() })
    }

    pub(super) fn as_raw(&self) -> CUgraph {
        self.raw.0
    }

    pub(super) fn nodes(&self) -> Result<Vec<RawNode>> {
        // SAFETY: the graph is live.
        unsafe { nodes_of(self.raw.0) }
    }

    /// Its only node, and what kind that is.
    pub(super) fn single(&self) -> Result<Option<(RawNode, CUgraphNodeType)>> {
        let [node] = self.nodes()?[..] else { return Ok(None) };
        // SAFETY: the node is live.
        Ok(Some((node, unsafe { kind_of(node)? })))
    }

    /// Adds a launch or a fill from its description.
    pub(super) fn add_node(&self, params: &NodeParams, after: &[CUgraphNode]) -> Result<RawNode> {
        let (mut node, graph, list, count) =
            (ptr::null_mut(), self.raw.0, after.as_ptr(), after.len());
        // SAFETY: all the handles are live, and so is what the description points to.
        unsafe {
            match params {
                NodeParams::Kernel { params, .. } => {
                    driver!(cuGraphAddKernelNode(&mut node, graph, list, count, params))?
                }
                NodeParams::Fill(params) => driver!(cuGraphAddMemsetNode(
                    &mut node,
                    graph,
                    list,
                    count,
                    params,
                    self.ctx.as_raw()
                ))?,
            }
        }
        Ok(Handle(node))
    }

    /// Adds one node that does what all of `from` does: a copy of its only node if it can be, and
    /// else a child graph. For a kernel it also returns the original, for [`copy_attributes`].
    pub(super) fn graft(
        &self,
        from: &Self,
        after: &[CUgraphNode],
    ) -> Result<(RawNode, Option<RawNode>)> {
        let (mut node, ctx) = (ptr::null_mut(), self.ctx.as_raw());
        let (graph, list, count) = (self.raw.0, after.as_ptr(), after.len());
        let single = from.single()?;
        // SAFETY: all the handles are live, and each description is used while its node is.
        unsafe {
            match single {
                Some((kernel, CU_GRAPH_NODE_TYPE_KERNEL)) => {
                    let params = kernel_params(kernel)?;
                    driver!(cuGraphAddKernelNode(&mut node, graph, list, count, &params))?;
                    return Ok((Handle(node), Some(kernel)));
                }
                Some((fill, CU_GRAPH_NODE_TYPE_MEMSET)) => {
                    let mut params = Default::default();
                    driver!(cuGraphMemsetNodeGetParams(fill.0, &mut params))?;
                    driver!(cuGraphAddMemsetNode(&mut node, graph, list, count, &params, ctx))?;
                }
                Some((host, CU_GRAPH_NODE_TYPE_HOST)) => {
                    let mut params = Default::default();
                    driver!(cuGraphHostNodeGetParams(host.0, &mut params))?;
                    driver!(cuGraphAddHostNode(&mut node, graph, list, count, &params))?;
                }
                Some((copy, CU_GRAPH_NODE_TYPE_MEMCPY)) => {
                    let mut params = Default::default();
                    driver!(cuGraphMemcpyNodeGetParams(copy.0, &mut params))?;
                    driver!(cuGraphAddMemcpyNode(&mut node, graph, list, count, &params, ctx))?;
                }
                // The driver will not copy the graph inside a child node, so that is wrapped too.
                _ => driver!(cuGraphAddChildGraphNode(&mut node, graph, list, count, from.raw.0))?,
            }
        }
        Ok((Handle(node), None))
    }

    /// There must be no such edge yet.
    pub(super) fn add_edge(&self, from: RawNode, to: RawNode) -> Result<()> {
        // SAFETY: the graph and its nodes are live.
        unsafe { compat::add_edge(self.raw.0, from.0, to.0) }
    }
}

/// Returns the nodes of a live graph.
pub(super) unsafe fn nodes_of(graph: CUgraph) -> Result<Vec<RawNode>> {
    let mut count = 0;
    // SAFETY: the caller promises a live graph, and the second call gets room for as many as it is told.
    unsafe {
        driver!(cuGraphGetNodes(graph, ptr::null_mut(), &mut count))?;
        let mut nodes = vec![ptr::null_mut(); count];
        if count > 0 {
            driver!(cuGraphGetNodes(graph, nodes.as_mut_ptr(), &mut count))?;
        }
        Ok(nodes.into_iter().map(Handle).collect())
    }
}

/// Returns the kind of a live node.
pub(super) unsafe fn kind_of(node: RawNode) -> Result<CUgraphNodeType> {
    let mut kind = CU_GRAPH_NODE_TYPE_EMPTY;
    // SAFETY: the caller promises a live node, and the output is valid.
    unsafe { driver!(cuGraphNodeGetType(node.0, &mut kind)) }.map(|()| kind)
}

/// Returns the parameters of a live kernel node. They point into the node.
pub(super) unsafe fn kernel_params(node: RawNode) -> Result<CUDA_KERNEL_NODE_PARAMS> {
    let mut params = Default::default();
    // SAFETY: the caller promises a live kernel node, and the output is valid.
    unsafe { driver!(cuGraphKernelNodeGetParams(node.0, &mut params)) }.map(|()| params)
}

/// Cooperation and clusters are not among a kernel node's parameters.
///
/// # Safety
///
/// Both must be live kernel nodes.
pub(super) unsafe fn copy_attributes(from: RawNode, to: RawNode) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { driver!(cuGraphKernelNodeCopyAttributes(to.0, from.0)) }
}

impl Drop for RawGraph {
    fn drop(&mut self) {
        if self.ownership.is_owned() {
            // SAFETY: we own it, and what was made from it does not depend on it.
            report(self.ctx.scope(|| unsafe { driver!(cuGraphDestroy(self.raw.0)) }));
        }
    }
}

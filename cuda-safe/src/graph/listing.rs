//! Listing what a graph holds.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::ptr;

use cuda_sys::driver::*;
use rustc_hash::FxHashMap;

use super::Graph;
use super::raw_graph::{RawNode, kernel_params, kind_of, nodes_of};
use crate::error::Result;
use crate::raw::{Handle, driver};

/// What one node of a graph does, from [`Graph::nodes`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeKind {
    /// A kernel's launch.
    Kernel(KernelNode),
    /// A copy.
    Copy,
    /// A fill.
    Fill,
    /// A call of a host function.
    Host,
    /// A child graph, with its nodes.
    Child(Vec<NodeKind>),
    /// An `if`, a `switch` or a `while`, with the nodes of each body.
    Conditional(Vec<Vec<NodeKind>>),
    /// Anything else that a library has recorded, such as an allocation or an event.
    Other,
}

/// One launch in a graph.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelNode {
    /// The kernel's symbol, which is mangled unless the kernel is `extern "C"`.
    pub name: String,
    /// The number of blocks along each axis.
    pub grid: [u32; 3],
    /// The number of threads in a block, along each axis.
    pub block: [u32; 3],
    /// The dynamic shared memory of each block.
    pub shared_bytes: usize,
}

/// The bodies of each conditional node, which the driver cannot be asked for.
type Bodies<'a> = FxHashMap<RawNode, &'a [Handle<CUgraph>]>;

impl Graph {
    /// Lists the graph's nodes, in the order in which they were added.
    ///
    /// # Errors
    ///
    /// It fails with [`MissingSymbol`](crate::ErrorKind::MissingSymbol) if the graph has a kernel and
    /// the driver is older than CUDA 12.3, which cannot give its name.
    #[doc(alias("cuGraphGetNodes", "cudaGraphGetNodes", "hipGraphGetNodes"))]
    #[track_caller]
    pub fn nodes(&self) -> Result<Vec<NodeKind>> {
        self.context().scope(|| {
            let (_state, conditionals) =
                (crate::track::lock_unless_stuck(&self.state)?, &self.resources().conditionals);
            let bodies = conditionals.iter().map(|one| (one.node, &one.bodies[..])).collect();
            // SAFETY: the graph is live and locked.
            unsafe { list(self.as_raw(), &bodies) }
        })
    }

    /// Lists the graph's launches, including those in child graphs and in the bodies of conditional
    /// nodes.
    ///
    /// ```
    /// # cuda_sim::install_if_no_gpu();
    /// let stream = cuda_safe::Context::primary(0)?.new_stream()?;
    /// let (x, mut y) = (stream.zeros::<f32>(8)?, stream.zeros::<f32>(8)?);
    /// let (graph, ()) = stream.capture(|s| cuda_kernels::axpy(s, 2.0, &x, &mut y))?;
    /// assert!(graph.kernels()?[0].name.contains("axpy"));
    /// # Ok::<(), cuda_safe::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// It fails as [`nodes`](Self::nodes) does.
    #[track_caller]
    pub fn kernels(&self) -> Result<Vec<KernelNode>> {
        fn among(nodes: Vec<NodeKind>) -> Vec<KernelNode> {
            let inside = |node| match node {
                NodeKind::Kernel(kernel) => vec![kernel],
                NodeKind::Child(nodes) => among(nodes),
                NodeKind::Conditional(bodies) => among(bodies.concat()),
                _ => Vec::new(),
            };
            nodes.into_iter().flat_map(inside).collect()
        }
        self.nodes().map(among)
    }
}

/// # Safety
///
/// The graph must be live, and no other thread may be using it.
unsafe fn list(graph: CUgraph, bodies: &Bodies<'_>) -> Result<Vec<NodeKind>> {
    // SAFETY: the caller's promise covers the nodes and the graphs that they own, and the outputs are valid.
    let describe = |node: RawNode| unsafe {
        if let Some(own) = bodies.get(&node) {
            let each = own.iter().map(|body| list(body.0, bodies));
            return each.collect::<Result<_>>().map(NodeKind::Conditional);
        }
        Ok(match kind_of(node)? {
            CU_GRAPH_NODE_TYPE_KERNEL => {
                let (params, mut name) = (kernel_params(node)?, ptr::null());
                driver!(cuFuncGetName(&mut name, params.func))?;
                NodeKind::Kernel(KernelNode {
                    name: CStr::from_ptr(name).to_string_lossy().into(),
                    grid: [params.gridDimX, params.gridDimY, params.gridDimZ],
                    block: [params.blockDimX, params.blockDimY, params.blockDimZ],
                    shared_bytes: params.sharedMemBytes as usize,
                })
            }
            CU_GRAPH_NODE_TYPE_GRAPH => {
                let mut child = ptr::null_mut();
                driver!(cuGraphChildGraphNodeGetGraph(node.0, &mut child))?;
                NodeKind::Child(list(child, bodies)?)
            }
            CU_GRAPH_NODE_TYPE_MEMCPY => NodeKind::Copy,
            CU_GRAPH_NODE_TYPE_MEMSET => NodeKind::Fill,
            CU_GRAPH_NODE_TYPE_HOST => NodeKind::Host,
            _ => NodeKind::Other,
        })
    };
    // SAFETY: the caller's promise.
    unsafe { nodes_of(graph) }?.into_iter().map(describe).collect()
}

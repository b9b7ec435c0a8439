//! The driver's calls on graphs and captures.

use std::ffi::{CStr, c_char, c_uint, c_ulonglong, c_void};
use std::{fs, ptr};

use cuda_sys::driver::*;

use super::memory::pointer;
use super::{Entry, Status, handle, of, of_device, put, strided};
use crate::exec::{Launch, Shape};
use crate::world::{HostFn, Id, Point, Result, Work, World, fail, invalid};

/// # Safety
///
/// `list` must hold `count` handles.
unsafe fn ids(list: *const CUgraphNode, count: usize) -> Vec<Id> {
    // SAFETY: the caller's promise.
    (0..count).map(|index| unsafe { list.add(index).read() }.addr()).collect()
}

/// # Safety
///
/// `params` must be null or valid.
pub(super) unsafe fn given<'a, T>(params: *const T) -> Result<&'a T> {
    // SAFETY: the caller's promise.
    unsafe { params.as_ref() }.map_or_else(|| invalid("the parameters are null"), Ok)
}

/// # Safety
///
/// As for `cuGraphAddKernelNode`.
unsafe fn kernel(
    world: &mut World,
    params: *const CUDA_KERNEL_NODE_PARAMS,
) -> Result<(String, Work)> {
    // SAFETY: the caller's promise.
    unsafe {
        let p = given(params)?;
        let (grid, block) =
            ([p.gridDimX, p.gridDimY, p.gridDimZ], [p.blockDimX, p.blockDimY, p.blockDimZ]);
        let shape =
            Shape { grid, block, dynamic_shared: p.sharedMemBytes as usize, ..Shape::default() };
        world.prepare_launch(p.func.addr(), shape, world.current()?, p.kernelParams)
    }
}

/// The arguments point into the node.
fn kernel_params(world: &mut World, node: Id) -> Result<CUDA_KERNEL_NODE_PARAMS> {
    let Work::Launch { function, .. } = world.node(node)?.work else { return wrong_kind() };
    let slots = world.params(world.function(function)?)?.to_vec();
    let Work::Launch { launch, pointers, .. } = &mut world.node(node)?.work else {
        return wrong_kind();
    };
    let start = launch.params.as_mut_ptr().expose_provenance();
    *pointers = slots.iter().map(|slot| start + slot.offset).collect();
    let ([gridDimX, gridDimY, gridDimZ], [blockDimX, blockDimY, blockDimZ]) =
        (launch.shape.grid, launch.shape.block);
    Ok(CUDA_KERNEL_NODE_PARAMS {
        func: handle(function),
        gridDimX,
        gridDimY,
        gridDimZ,
        blockDimX,
        blockDimY,
        blockDimZ,
        sharedMemBytes: launch.shape.dynamic_shared as _,
        kernelParams: pointers.as_mut_ptr().cast(),
        ..Default::default()
    })
}

fn launch_of(world: &mut World, node: CUgraphNode) -> Result<&mut Launch> {
    match &mut world.node(node.addr())?.work {
        Work::Launch { launch, .. } => Ok(launch),
        _ => wrong_kind(),
    }
}

fn wrong_kind<T>() -> Result<T> {
    invalid("the node is of another kind")
}

/// These gained a parameter in CUDA 13. The data on edges is not modelled.
pub(super) fn versioned() -> [Entry; 4] {
    type Nodes = *const CUgraphNode;
    unsafe extern "C" fn link(
        graph: CUgraph,
        from: Nodes,
        to: Nodes,
        _: *const c_void,
        count: usize,
    ) -> CUresult {
        CUresult::call("cuGraphAddDependencies", of(graph), |w, _| {
            // SAFETY: the caller's promise.
            let edges = unsafe { ids(from, count).into_iter().zip(ids(to, count)) };
            { edges }.try_for_each(|(from, to)| w.add_edge(graph.addr(), from, to))
        })
    }
    unsafe extern "C" fn depend(
        s: CUstream,
        list: Nodes,
        _: *const c_void,
        count: usize,
        replace: c_uint,
    ) -> CUresult {
        CUresult::call("cuStreamUpdateCaptureDependencies", of(s), |w, _| {
            let stream = w.stream(s)?;
            let point = w.capture_point(stream).as_mut().ok_or(CUDA_ERROR_ILLEGAL_STATE)?;
            point.after.retain(|_| replace == 0);
            // SAFETY: the caller's promise.
            point.after.extend(unsafe { ids(list, count) });
            Ok(())
        })
    }
    type Phase = *mut CUstreamCaptureStatus;
    unsafe extern "C" fn info(
        s: CUstream,
        phase: Phase,
        id: *mut u64,
        graph: *mut CUgraph,
        list: *mut Nodes,
        _: *mut c_void,
        count: *mut usize,
    ) -> CUresult {
        // SAFETY: the caller's promise. All outputs but the first may be null.
        CUresult::call("cuStreamGetCaptureInfo", of(s), |w, _| unsafe {
            let stream = w.stream(s)?;
            let Some(point) = w.capture_point(stream) else {
                return put(phase, CU_STREAM_CAPTURE_STATUS_NONE);
            };
            _ = (put(id, point.graph as u64), put(graph, handle(point.graph)));
            _ = (put(list, point.after.as_ptr().cast()), put(count, point.after.len()));
            put(phase, CU_STREAM_CAPTURE_STATUS_ACTIVE)
        })
    }
    type Params = *mut CUgraphNodeParams;
    unsafe extern "C" fn add(
        out: *mut CUgraphNode,
        graph: CUgraph,
        after: Nodes,
        _: *const c_void,
        count: usize,
        params: Params,
    ) -> CUresult {
        // SAFETY: the caller's promise.
        CUresult::call("cuGraphAddNode", of(graph), |w, _| unsafe {
            if given(params)?.type_ != CU_GRAPH_NODE_TYPE_CONDITIONAL {
                return fail(
                    CUDA_ERROR_NOT_SUPPORTED,
                    "here this call adds only conditional nodes",
                );
            }
            let own = &mut (*params).__bindgen_anon_1.conditional;
            let (node, bodies) = w.add_conditional(graph.addr(), &ids(after, count), own)?;
            own.phGraph_out = bodies;
            put(out, handle(node))
        })
    }
    unsafe extern "C" fn old_add(
        out: *mut CUgraphNode,
        graph: CUgraph,
        after: Nodes,
        count: usize,
        params: Params,
    ) -> CUresult {
        // SAFETY: the caller's promise.
        unsafe { add(out, graph, after, ptr::null(), count, params) }
    }
    unsafe extern "C" fn old_link(
        graph: CUgraph,
        from: Nodes,
        to: Nodes,
        count: usize,
    ) -> CUresult {
        // SAFETY: the caller's promise.
        unsafe { link(graph, from, to, ptr::null(), count) }
    }
    unsafe extern "C" fn old_depend(
        s: CUstream,
        list: Nodes,
        count: usize,
        replace: c_uint,
    ) -> CUresult {
        // SAFETY: the caller's promise.
        unsafe { depend(s, list, ptr::null(), count, replace) }
    }
    unsafe extern "C" fn old_info(
        s: CUstream,
        phase: Phase,
        id: *mut u64,
        graph: *mut CUgraph,
        list: *mut Nodes,
        count: *mut usize,
    ) -> CUresult {
        // SAFETY: the caller's promise.
        unsafe { info(s, phase, id, graph, list, ptr::null_mut(), count) }
    }
    let new = CUDA_VERSION >= 13000;
    let pick =
        |name, now: *const c_void, before: *const c_void| (name, if new { now } else { before });
    [
        pick("cuGraphAddNode", add as _, old_add as _),
        pick("cuGraphAddDependencies", link as _, old_link as _),
        pick("cuStreamUpdateCaptureDependencies", depend as _, old_depend as _),
        pick("cuStreamGetCaptureInfo", info as _, old_info as _),
    ]
}

functions! { driver, CUresult, |w, what|
    cuStreamBeginCapture(s: CUstream, mode: CUstreamCaptureMode) on of(s) => w.stream(s).and_then(|s| w.begin_capture(s, None));
    cuStreamBeginCaptureToGraph(
        s: CUstream, graph: CUgraph, after: *const CUgraphNode, edges: *const CUgraphEdgeData, count: usize, mode: CUstreamCaptureMode
    ) on of(s) => w.stream(s).and_then(|s| w.begin_capture(s, Some(Point { graph: graph.addr(), after: ids(after, count) })));
    cuGraphConditionalHandleCreate(out: *mut CUgraphConditionalHandle, graph: CUgraph, context: CUcontext, initial: c_uint, flags: c_uint) on of(graph) =>
        put(out, w.create_condition(graph.addr(), (flags == CU_GRAPH_COND_ASSIGN_DEFAULT).then_some(initial))?);
    cuGraphUpload(exec: CUgraphExec, s: CUstream) on of(exec) => w.stream(s).and_then(|s| w.upload_graph(what, exec.addr(), s));
    cuStreamEndCapture(s: CUstream, out: *mut CUgraph) on of(s) =>
        w.any_stream(s).and_then(|s| put(out, handle(w.end_capture(s)?)));
    cuGraphCreate(out: *mut CUgraph, flags: c_uint) => put(out, handle(w.create_graph(w.current()?)));
    cuGraphDestroy(graph: CUgraph) on of(graph) => w.destroy_graph(graph.addr(), false);
    cuGraphInstantiate(out: *mut CUgraphExec, graph: CUgraph, flags: c_ulonglong) on of(graph) =>
        put(out, handle(w.instantiate_graph(graph.addr())?));
    cuGraphExecDestroy(exec: CUgraphExec) on of(exec) => w.destroy_graph(exec.addr(), true);
    cuGraphLaunch(exec: CUgraphExec, s: CUstream) on of(exec) => w.stream(s).and_then(|s| w.launch_graph(what, exec.addr(), s));
    cuGraphExecUpdate(exec: CUgraphExec, graph: CUgraph, info: *mut CUgraphExecUpdateResultInfo) on of(exec) => {
        let result = w.update_graph(exec.addr(), graph.addr())?;
        put(info, CUgraphExecUpdateResultInfo { result, ..Default::default() })?;
        if result == CU_GRAPH_EXEC_UPDATE_SUCCESS { Ok(()) } else { Err(CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE.into()) }
    };
    cuGraphDebugDotPrint(graph: CUgraph, path: *const c_char, flags: c_uint) on of(graph) =>
        fs::write(&*CStr::from_ptr(given(path)?).to_string_lossy(), w.dot(graph.addr())?).or(Err(CUDA_ERROR_OPERATING_SYSTEM.into()));
    // No graph can allocate here.
    cuDeviceGraphMemTrim(device: CUdevice) on of_device(device) => w.device(device).map(drop);
    cuDeviceGetGraphMemAttribute(device: CUdevice, which: CUgraphMem_attribute, out: *mut c_void) on of_device(device) =>
        w.device(device).and_then(|_| put(out.cast(), 0_u64));

    cuGraphGetNodes(graph: CUgraph, out: *mut CUgraphNode, count: *mut usize) on of(graph) => {
        let nodes = &w.graph(graph.addr())?.nodes;
        let room = if out.is_null() { 0 } else { *given(count)? };
        nodes.iter().take(room).enumerate().try_for_each(|(index, node)| put(out.add(index), handle(node.id)))?;
        put(count, if out.is_null() { nodes.len() } else { nodes.len().min(room) })
    };
    cuGraphNodeGetType(node: CUgraphNode, out: *mut CUgraphNodeType) on of(node) => put(out, w.node(node.addr())?.kind());

    cuGraphAddKernelNode(out: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize, params: *const CUDA_KERNEL_NODE_PARAMS) on of(graph) => {
        let (what, work) = kernel(w, params)?;
        put(out, handle(w.add_node(graph.addr(), &ids(after, count), &what, work)?))
    };
    cuGraphKernelNodeGetParams(node: CUgraphNode, out: *mut CUDA_KERNEL_NODE_PARAMS) on of(node) => put(out, kernel_params(w, node.addr())?);
    cuGraphKernelNodeSetParams(node: CUgraphNode, params: *const CUDA_KERNEL_NODE_PARAMS) on of(node) => {
        let (kept, new) = (launch_of(w, node)?.shape.workspace, kernel(w, params)?);
        let changed = w.node(node.addr())?;
        (changed.what, changed.work) = new;
        launch_of(w, node).map(|launch| launch.shape.workspace = kept)
    };
    // Of a kernel node's attributes, the simulator has only cooperation. The declared views go with it.
    cuGraphKernelNodeCopyAttributes(to: CUgraphNode, from: CUgraphNode) on of(to) => {
        let (from, to) = (launch_of(w, from)?.clone(), launch_of(w, to)?);
        to.shape.workspace = from.shape.workspace;
        if to.params == from.params {
            to.views = from.views;
        }
        Ok(())
    };

    cuGraphAddMemcpyNode(out: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize, params: *const CUDA_MEMCPY3D, context: CUcontext) on of(graph) =>
        put(out, handle(w.add_node(graph.addr(), &ids(after, count), "a copy", strided::work(w, given(params)?)?)?));
    cuGraphMemcpyNodeGetParams(node: CUgraphNode, out: *mut CUDA_MEMCPY3D) on of(node) =>
        put(out, strided::describe(&w.node(node.addr())?.work).map_or_else(wrong_kind, Ok)?);

    cuGraphAddMemsetNode(out: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize, params: *const CUDA_MEMSET_NODE_PARAMS, context: CUcontext) on of(graph) => {
        let (p, size) = (given(params)?, given(params)?.elementSize as usize);
        if p.height != 1 || ![1, 2, 4].contains(&size) {
            return fail(CUDA_ERROR_NOT_SUPPORTED, "the simulator fills one row, of 1, 2 or 4 bytes at a time");
        }
        let work = Work::Fill { to: p.dst, len: p.width * size, pattern: p.value.to_le_bytes()[..size].into() };
        put(out, handle(w.add_node(graph.addr(), &ids(after, count), "a fill", work)?))
    };
    cuGraphMemsetNodeGetParams(node: CUgraphNode, out: *mut CUDA_MEMSET_NODE_PARAMS) on of(node) => {
        let Work::Fill { to, len, pattern } = &w.node(node.addr())?.work else { return wrong_kind() };
        let value = pattern.iter().rev().fold(0, |value, byte| value << 8 | u32::from(*byte));
        put(out, CUDA_MEMSET_NODE_PARAMS { dst: *to, pitch: 0, value, elementSize: pattern.len() as _, width: len / pattern.len(), height: 1 })
    };

    cuGraphAddHostNode(out: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize, params: *const CUDA_HOST_NODE_PARAMS) on of(graph) => {
        let work = Work::HostFn(HostFn::new(given(params)?.fn_, given(params)?.userData)?);
        put(out, handle(w.add_node(graph.addr(), &ids(after, count), "a host function", work)?))
    };
    cuGraphHostNodeGetParams(node: CUgraphNode, out: *mut CUDA_HOST_NODE_PARAMS) on of(node) => {
        let Work::HostFn(host_fn) = &w.node(node.addr())?.work else { return wrong_kind() };
        put(out, CUDA_HOST_NODE_PARAMS { fn_: Some(host_fn.function), userData: pointer(host_fn.data as u64) })
    };

    cuGraphAddChildGraphNode(out: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize, child: CUgraph) on of(graph) =>
        put(out, handle(w.add_child(graph.addr(), &ids(after, count), child.addr())?));
    cuGraphChildGraphNodeGetGraph(node: CUgraphNode, out: *mut CUgraph) on of(node) => {
        let Work::Child(child) = w.node(node.addr())?.work else { return wrong_kind() };
        put(out, handle(child))
    };
}

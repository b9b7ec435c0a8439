//! Every difference between toolkit versions.
#![allow(unsafe_code)]

use std::ptr;

use cuda_sys::driver::*;

use super::driver;
use crate::error::{Error, ErrorKind, Result};

/// Creates a context, and leaves it pushed on this thread's stack.
#[track_caller]
pub(crate) fn create_context(device: CUdevice) -> Result<CUcontext> {
    let mut raw = ptr::null_mut();
    // SAFETY: `raw` is a valid output, and the creation parameters may be null.
    unsafe {
        #[cfg(cuda_13)]
        driver!(cuCtxCreate(&mut raw, ptr::null_mut(), 0, device))?;
        #[cfg(not(cuda_13))]
        driver!(cuCtxCreate(&mut raw, 0, device))?;
    }
    Ok(raw)
}

/// From 13.2 the second field lies in a union, so it is not named.
pub(crate) fn location(kind: CUmemLocationType, number: CUdevice) -> CUmemLocation {
    // SAFETY: in every version it is the kind and then the number, and the sizes are checked.
    unsafe { std::mem::transmute([kind.0 as CUdevice, number]) }
}

pub(crate) fn location_of(device: CUdevice) -> CUmemLocation {
    location(CU_MEM_LOCATION_TYPE_DEVICE, device)
}

/// # Safety
///
/// The graph must be live, and both nodes its own.
pub(crate) unsafe fn add_edge(graph: CUgraph, from: CUgraphNode, to: CUgraphNode) -> Result<()> {
    // SAFETY: the caller's promise, and the edge's data may be null.
    unsafe {
        #[cfg(cuda_13)]
        return driver!(cuGraphAddDependencies(graph, &from, &to, ptr::null(), 1));
        #[cfg(not(cuda_13))]
        return driver!(cuGraphAddDependencies(graph, &from, &to, 1));
    }
}

/// Returns the graph that a stream is recording, and the nodes that its next work will follow.
///
/// # Safety
///
/// The stream must be live, and no other thread may be using its capture.
pub(crate) unsafe fn capture_point(stream: CUstream) -> Result<(CUgraph, Vec<CUgraphNode>)> {
    let (mut status, mut graph) = (CU_STREAM_CAPTURE_STATUS_NONE, ptr::null_mut());
    let (mut after, mut count, id) = (ptr::null(), 0, ptr::null_mut());
    // SAFETY: the caller's promise; the outputs are valid, and the optional ones null.
    unsafe {
        #[cfg(cuda_13)]
        driver!(cuStreamGetCaptureInfo(
            stream,
            &mut status,
            id,
            &mut graph,
            &mut after,
            ptr::null_mut(),
            &mut count
        ))?;
        #[cfg(not(cuda_13))]
        driver!(cuStreamGetCaptureInfo(
            stream,
            &mut status,
            id,
            &mut graph,
            &mut after,
            &mut count
        ))?;
        // The other outputs mean nothing otherwise.
        if status != CU_STREAM_CAPTURE_STATUS_ACTIVE {
            let text = "an earlier failure has spoiled the capture; fix that, and capture again";
            return Err(Error::refused(ErrorKind::Capture, text));
        }
        Ok((graph, (0..count).map(|index| *after.add(index)).collect()))
    }
}

/// Makes a capturing stream's next work follow `node` alone.
///
/// # Safety
///
/// As for [`capture_point`]. The node must be of the graph that is being recorded.
pub(crate) unsafe fn set_capture_point(stream: CUstream, node: &mut CUgraphNode) -> Result<()> {
    let replace = CU_STREAM_SET_CAPTURE_DEPENDENCIES.0 as _;
    // SAFETY: the caller's promise, and the edge's data may be null.
    unsafe {
        #[cfg(cuda_13)]
        return driver!(cuStreamUpdateCaptureDependencies(stream, node, ptr::null(), 1, replace));
        #[cfg(not(cuda_13))]
        return driver!(cuStreamUpdateCaptureDependencies(stream, node, 1, replace));
    }
}

/// # Safety
///
/// The graph must be live, the nodes its own, and the parameters valid.
pub(crate) unsafe fn add_node(
    graph: CUgraph,
    after: &[CUgraphNode],
    params: &mut CUgraphNodeParams,
) -> Result<CUgraphNode> {
    let (mut node, list, count) = (ptr::null_mut(), after.as_ptr(), after.len());
    // SAFETY: the caller's promise, and the edges' data may be null.
    unsafe {
        #[cfg(cuda_13)]
        driver!(cuGraphAddNode(&mut node, graph, list, ptr::null(), count, params))?;
        #[cfg(not(cuda_13))]
        driver!(cuGraphAddNode(&mut node, graph, list, count, params))?;
    }
    Ok(node)
}

/// Records a copy of `child` as the next step of a capture.
///
/// # Safety
///
/// Both must be live, and no other thread may be using the child or the capture.
pub(crate) unsafe fn capture_child(stream: CUstream, child: CUgraph) -> Result<()> {
    // SAFETY: the caller's promise, and the output is valid.
    unsafe {
        let ((graph, after), mut node) = (capture_point(stream)?, ptr::null_mut());
        driver!(cuGraphAddChildGraphNode(&mut node, graph, after.as_ptr(), after.len(), child))?;
        set_capture_point(stream, &mut node)
    }
}

//! Building a large graph node by node, and editing it.

use std::ptr;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cuda_safe::sys::driver::{
    CUgraph, CUgraphNode, cuGraphAddKernelNode, cuGraphCreate, cuGraphKernelNodeSetParams,
};
use cuda_safe::{Buffer, Context, Graph, Stream, check};

use super::kernel::{self, Add, PAGE, page_address, shape, with_params};
use super::turns::{Timing, race};

/// How many nodes a turn changes. They are spread evenly over the chain.
const EDITS: usize = 10;

fn new_raw_graph() -> Result<CUgraph> {
    let mut graph = ptr::null_mut();
    // SAFETY: the output is valid.
    unsafe { check!(cuGraphCreate(&mut graph, 0))? };
    Ok(graph)
}

/// # Safety
///
/// `graph` must be live, and `after` must be among its nodes.
unsafe fn add_raw(
    graph: CUgraph,
    after: Option<CUgraphNode>,
    add: &Add,
    addresses: [u64; 3],
) -> Result<CUgraphNode> {
    let (mut node, count) = (ptr::null_mut(), after.as_slice().len());
    let after = after.as_ref().map_or(ptr::null(), ptr::from_ref);
    // SAFETY: the caller's promise, and the driver copies the arguments.
    with_params(add, addresses, |params| unsafe {
        check!(cuGraphAddKernelNode(&mut node, graph, after, count, params))
    })?;
    Ok(node)
}

/// Clears `output`, replays `graph`, and checks that every element is then `expected`.
fn check_replay(
    stream: &Stream,
    graph: &Graph,
    output: &mut Buffer<f32>,
    expected: f32,
) -> Result<()> {
    stream.fill(output, 0.0).and(stream.replay(graph)).and(stream.synchronize())?;
    ensure!(stream.download(output)?.iter().all(|sum| *sum == expected), "the result is wrong");
    Ok(())
}

/// Each node is a kernel that reads the same weights and writes a page of its own.
pub(super) fn add(ctx: &Context, nodes: usize, time: Duration) -> Result<Timing> {
    let (add, stream) = (kernel::load(ctx)?, ctx.new_stream()?);
    let (weights, mut pages) = (stream.upload(&[1.0_f32; PAGE])?, stream.zeros(nodes * PAGE)?);
    race(time, nodes, |turn| {
        let began = Instant::now();
        let (took, graph) = if turn.is_raw {
            let (graph, address) = (new_raw_graph()?, weights.as_raw());
            // SAFETY: each page lies in the buffer. The graph runs only on the buffers' stream,
            // while they live.
            unsafe {
                for index in 0..nodes {
                    let page = page_address(pages.as_raw(), index);
                    add_raw(graph, None, &add, [address, address, page])?;
                }
                (began.elapsed(), Graph::from_raw(ctx, graph)?)
            }
        } else {
            let mut graph = ctx.new_graph()?;
            for mut page in pages.chunks_mut(PAGE)? {
                let args = (&weights, &weights, &mut page, PAGE as i32);
                // SAFETY: the kernel touches one page of each.
                graph.add(&[], |s| unsafe { add.launch(s, shape(), args) })?;
            }
            (began.elapsed(), graph)
        };
        if turn.is_first {
            check_replay(&stream, &graph, &mut pages, 2.0)?;
        }
        Ok(took)
    })
}

/// Each node adds a page of ones to the total. A turn points some at a page of twos, and the next
/// points them back.
pub(super) fn set_kernel(ctx: &Context, nodes: usize, time: Duration) -> Result<Timing> {
    let (add, stream) = (kernel::load(ctx)?, ctx.new_stream()?);
    let inputs = [stream.upload(&[1.0_f32; PAGE])?, stream.upload(&[2.0; PAGE])?];
    let mut total = stream.zeros::<f32>(PAGE)?;
    let (sum, raw_graph, mut graph) = (total.as_raw(), new_raw_graph()?, ctx.new_graph()?);
    let launch = |s: &Stream, input: &Buffer<f32>, total: &mut Buffer<f32>| {
        let total = total.alias();
        // SAFETY: the kernel touches one page of each, and may run in place.
        unsafe { add.launch(s, shape(), (input, total, total, PAGE as i32)) }
    };
    let (mut ours, mut raw) = (Vec::new(), Vec::new());
    for _ in 0..nodes {
        ours.push(graph.add(&[], |s| launch(s, &inputs[0], &mut total))?);
        let (after, addresses) = (raw.last().copied(), [inputs[0].as_raw(), sum, sum]);
        // SAFETY: the graph is live, and the node is its last.
        raw.push(unsafe { add_raw(raw_graph, after, &add, addresses)? });
    }
    // SAFETY: it runs only on the buffers' stream, while they live. Later edits, which do not reach
    // what has been compiled, are timed and never run.
    let (raw_graph, mut turns) = (unsafe { Graph::from_raw(ctx, raw_graph)? }, [0; 2]);

    let edited = Vec::from_iter((0..nodes).step_by(nodes.div_ceil(EDITS)));
    race(time, edited.len(), |turn| {
        let turns = &mut turns[usize::from(turn.is_raw)];
        *turns += 1;
        let (input, began) = (&inputs[*turns % 2], Instant::now());
        for &index in &edited {
            if turn.is_raw {
                // SAFETY: the node is a kernel of a live graph.
                with_params(&add, [input.as_raw(), sum, sum], |params| unsafe {
                    check!(cuGraphKernelNodeSetParams(raw[index], params))
                })?;
            } else {
                graph.set_kernel(ours[index], |s| launch(s, input, &mut total))?;
            }
        }
        let took = began.elapsed();
        if turn.is_first {
            let graph = if turn.is_raw { &raw_graph } else { &graph };
            check_replay(&stream, graph, &mut total, (nodes + edited.len()) as f32)?;
        }
        Ok(took)
    })
}

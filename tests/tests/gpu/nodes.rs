//! Graphs that are built and edited node by node.

use std::sync::mpsc;

use cuda_safe::sys::driver::*;
use cuda_safe::{Attribute, ComputeCapability, Graph, Launch, Module, Result, Window, check};
use cuda_tests::{STALL_MS, features, gpu, kernels, stall};

use crate::{assert_refused, bump, edges, one};

fn kinds(graph: &Graph) -> Result<Vec<CUgraphNodeType>> {
    let (mut nodes, mut count) = ([std::ptr::null_mut(); 16], 16);
    unsafe { check!(cuGraphGetNodes(graph.as_raw(), nodes.as_mut_ptr(), &mut count))? };
    let kind = |node: &CUgraphNode| {
        let mut kind = CU_GRAPH_NODE_TYPE_EMPTY;
        unsafe { check!(cuGraphNodeGetType(*node, &mut kind)) }.map(|()| kind)
    };
    nodes[..count].iter().map(kind).collect()
}

#[test]
fn each_kind_of_node_runs_after_those_that_it_would_race() -> Result<()> {
    let gpu = gpu();
    let (mut x, mut pinned) = (gpu.a.zeros::<i32>(2)?, gpu.ctx.pinned::<i32>(2)?);
    let (child, ()) = gpu.ctx.capture(|s| bump(s, &mut x, 100))?;
    let mut graph = gpu.ctx.new_graph()?;
    graph.add(&[], |s| s.fill(&mut x, 3))?;
    graph.add(&[], |s| unsafe { kernels::delayed_store(s, one(), &mut x, 5, STALL_MS) })?;
    graph.add(&[], |s| s.replay(&child))?;
    graph.add(&[], |s| s.copy(&x, &mut pinned))?;
    graph.add(&[], |s| s.launch_host_on(&mut pinned, <[i32]>::reverse))?;
    graph.add(&[], |s| s.copy(&pinned, &mut x).and(bump(s, &mut x, 1000)))?;
    drop((child, pinned));
    let [fill, kernel, child] =
        [CU_GRAPH_NODE_TYPE_MEMSET, CU_GRAPH_NODE_TYPE_KERNEL, CU_GRAPH_NODE_TYPE_GRAPH];
    let expected = [fill, kernel, child, CU_GRAPH_NODE_TYPE_MEMCPY, CU_GRAPH_NODE_TYPE_HOST, child];
    assert_eq!(kinds(&graph)?, expected);
    for stream in [&gpu.a, &gpu.b] {
        stream.replay(&graph)?;
        assert_eq!(gpu.a.download(&x)?, [1103, 1105]);
    }
    Ok(())
}

#[test]
fn a_copy_node_takes_windows_and_plain_slices() -> Result<()> {
    let gpu = gpu();
    let (from, mut to) = (gpu.a.upload(&[1_u8, 2, 3, 4])?, gpu.a.zeros::<u8>(8)?);
    let (dense, spaced) = (Window::new([2, 2])?, Window::pitched([2, 2], 3)?);
    let mut graph = gpu.ctx.new_graph()?;
    graph.add(&[], |s| s.copy_window(&from, dense, &mut to, spaced))?;
    graph.add(&[], |s| s.copy(&[8, 9], &mut to.slice_mut(6..)?))?;
    gpu.a.replay(&graph)?;
    assert_eq!((gpu.b.download(&to)?, edges(&graph)), (vec![1, 2, 0, 3, 4, 0, 8, 9], 0));
    Ok(())
}

#[test]
#[ignore = "needs a real GPU"]
fn copy_and_fill_nodes_reach_past_four_gibibytes() -> Result<()> {
    let gpu = gpu();
    let len = (4 << 30) + 8;
    let [mut from, mut to] = [(); 2].map(|()| gpu.a.zeros::<u8>(len).unwrap());
    let mut graph = gpu.ctx.new_graph()?;
    graph.add(&[], |s| s.fill(&mut from, 7))?;
    graph.add(&[], |s| s.copy(&from, &mut to))?;
    gpu.a.replay(&graph)?;
    assert_eq!(gpu.a.download(&to.slice(len - 16..)?)?, [7; 16]);
    drop((graph, from, to));
    gpu.ctx.pool()?.trim(0)
}

#[test]
fn dependencies_order_nodes_that_share_no_memory() -> Result<()> {
    let gpu = gpu();
    let (mut graph, (said, heard)) = (gpu.ctx.new_graph()?, mpsc::channel());
    let say = |word: &'static str| {
        let said = said.clone();
        move |s: &cuda_safe::Stream| s.launch_host(move || said.send(word).unwrap())
    };
    let slow = graph.add(&[], |s| unsafe { kernels::delay(s, one(), STALL_MS) })?;
    let first = graph.add(&[slow, slow], say("first"))?;
    let nothing = graph.add(&[first], |_| Ok(()))?;
    let second = graph.add(&[], say("second"))?;
    graph.prepare()?;
    graph.add_dependency(nothing, second).and(graph.add_dependency(nothing, second))?;
    assert_refused(graph.add_dependency(second, first), "added before it");
    assert_refused(graph.add_dependency(first, first), "added before it");
    assert_refused(gpu.ctx.new_graph()?.add(&[first], |_| Ok(())), "another graph");
    assert!(graph.add(&[second], |s| say("never")(s).and(s.synchronize())).is_err());
    gpu.a.replay(&graph).and(gpu.a.synchronize())?;
    assert_eq!((heard.try_iter().collect(), edges(&graph)), (vec!["first", "second"], 3));
    Ok(())
}

#[test]
fn a_node_added_to_a_capture_follows_what_it_would_race() -> Result<()> {
    let gpu = gpu();
    let mut x = gpu.a.zeros::<i32>(1)?;
    let store = |s: &_| unsafe { kernels::delayed_store(s, one(), &mut x, 5, STALL_MS) };
    let (mut graph, ()) = gpu.ctx.capture(store)?;
    gpu.a.replay(&graph)?;
    graph.add(&[], |s| bump(s, &mut x, 1))?;
    gpu.b.replay(&graph)?;
    assert_eq!(gpu.a.download(&x)?, [6]);
    Ok(())
}

#[test]
fn new_arguments_reach_later_replays_only_and_are_ordered_anew() -> Result<()> {
    let gpu = gpu();
    let [mut x, mut y, mut z] = [(); 3].map(|()| gpu.a.zeros::<i32>(1).unwrap());
    let mut graph = gpu.ctx.new_graph()?;
    graph.add(&[], |s| unsafe { kernels::delayed_store(s, one(), &mut y, 5, STALL_MS) })?;
    let node = graph.add(&[], |s| bump(s, &mut x, 1))?;
    let copy = graph.add(&[], |s| s.copy(&y, &mut z))?;
    stall(&gpu.a);
    gpu.a.replay(&graph)?;
    graph.set_kernel(node, |s| bump(s, &mut y, 20))?;
    assert_refused(graph.set_kernel(copy, |s| bump(s, &mut y, 1)), "not a kernel");
    assert_refused(graph.set_kernel(node, |s| s.fill(&mut y, 1)), "one launch");
    assert_eq!(edges(&graph), 3);
    gpu.b.replay(&graph)?;
    assert_eq!([&x, &y, &z].map(|m| gpu.a.download(m).unwrap()[0]), [1, 25, 25]);
    // The graph has let go of it.
    unsafe { check!(cuMemFree(x.into_raw()?)) }
}

#[test]
fn a_node_can_change_to_another_kernel() -> Result<()> {
    let gpu = gpu();
    let (mut x, mut graph) = (gpu.a.zeros::<i32>(1)?, gpu.ctx.new_graph()?);
    let loaded = Module::from_ptx(&gpu.ctx, kernels::PTX)?;
    let store = loaded.kernel::<(*mut i32, i32, u32)>("delayed_store")?;
    let node = graph.add(&[], |s| unsafe { store.launch(s, one(), (&mut x, 5, STALL_MS)) })?;
    drop((loaded, store));
    gpu.a.replay(&graph)?;
    graph.set_kernel(node, |s| bump(s, &mut x, 1))?;
    gpu.b.replay(&graph)?;
    assert_eq!(gpu.a.download(&x)?, [6]);
    Ok(())
}

#[test]
fn a_kernel_node_keeps_its_shared_memory_and_its_cooperation() -> Result<()> {
    let gpu = gpu();
    let room = gpu.ctx.device().attribute(Attribute::MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)? - 16;
    let (large, words) = (one().shared_bytes(room as usize), room as u32 / 4);
    let [mut out, mut present, mut seen] = [(); 3].map(|()| gpu.a.zeros::<i32>(2).unwrap());
    let blocks = gpu.ctx.device().attribute(Attribute::MULTIPROCESSOR_COUNT)?.min(2);
    let (mut graph, grid) = (gpu.ctx.new_graph()?, Launch::new(blocks as u32, 64).cooperative());
    graph.add(&[], |s| unsafe { features::far_end(s, large, words, &mut out) })?;
    graph.add(&[], |s| unsafe { features::roll_call(s, grid, &mut present, &mut seen) })?;
    gpu.a.replay(&graph)?;
    assert_eq!((gpu.a.download(&out)?[0], gpu.a.download(&seen)?[0]), (words as i32 + 1, blocks));
    cuda_safe::runtime::take_last_error()
}

#[test]
#[ignore = "needs a real GPU"]
fn a_kernel_node_keeps_its_clusters_where_the_gpu_has_them() -> Result<()> {
    let gpu = gpu();
    let (mut out, mut graph) = (gpu.a.zeros(1)?, gpu.ctx.new_graph()?);
    let mut clusters = |s: &_, width| unsafe {
        features::cluster_width(s, Launch::new(8, 1).cluster(width), &mut out)
    };
    let added = graph.add(&[], |s| clusters(s, 4));
    if gpu.ctx.device().compute_capability()? < ComputeCapability::new(9, 0) {
        assert!(added.unwrap_err().to_string().contains("no clusters"));
        return Ok(());
    }
    let node = added?;
    graph.prepare()?;
    graph.set_kernel(node, |s| clusters(s, 2))?;
    gpu.a.replay(&graph)?;
    assert_eq!(gpu.a.download(&out)?, [2]);
    Ok(())
}

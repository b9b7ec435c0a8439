//! The smaller things that servers ask for: timeouts, hints for one launch, and looking into graphs.

use std::time::Duration;

use cuda_safe::sys::driver::*;
use cuda_safe::{Graph, Launch, Limit, NodeKind, Result, Until, check};
use cuda_tests::{Busy, PATIENCE, gpu, on_hopper, stall};

use crate::{assert_refused, bump, one};

#[test]
fn a_wait_that_times_out_cancels_nothing_and_can_be_repeated() -> Result<()> {
    let gpu = gpu();
    let (mut x, event) = (gpu.a.zeros(1)?, gpu.ctx.new_event()?);
    let flag = gpu.ctx.new_host_flag::<u32>()?;
    // The simulator would run a spinning kernel to its end when asked whether it is done.
    gpu.a.wait_value(&flag, Until::AtLeast(1))?;
    bump(&gpu.a, &mut x, 1)?;
    gpu.a.record(&event)?;
    let early = [Duration::ZERO, Duration::from_millis(20)]
        .map(|timeout| [gpu.a.synchronize_timeout(timeout), event.synchronize_timeout(timeout)]);
    flag.store(1);
    early.into_iter().flatten().for_each(|outcome| assert_refused(outcome, "is still queued"));
    event.synchronize_timeout(PATIENCE)?;
    gpu.a.synchronize_timeout(Duration::MAX)?;
    assert_eq!(gpu.a.download(&x)?, [1]);
    assert!(gpu.a.capture(|s| s.synchronize_timeout(PATIENCE)).is_err());
    Ok(())
}

/// Asks the driver about the first node of a graph.
fn attribute(graph: &Graph, id: CUlaunchAttributeID) -> Result<CUlaunchAttributeValue> {
    let (mut node, mut count, mut value) = (std::ptr::null_mut(), 1, Default::default());
    unsafe {
        check!(cuGraphGetNodes(graph.as_raw(), &mut node, &mut count))?;
        check!(cuGraphKernelNodeGetAttribute(node, id, &mut value))?;
    }
    Ok(value)
}

#[test]
fn a_window_and_a_priority_reach_the_driver() {
    on_hopper(|s, _| {
        let (ctx, mut x) = (s.context(), s.zeros::<i32>(1024)?);
        let priority = *ctx.stream_priorities()?.start();
        let launch = one().priority(priority).persist_in_l2(&x.slice(256..)?);
        let start = x.as_raw();
        let mut add = |s: &_| unsafe { cuda_kernels::increment(s, launch, &mut x, 1, 1) };

        let before = ctx.limit(Limit::PERSISTING_L2_CACHE_SIZE)?;
        ctx.set_limit(Limit::PERSISTING_L2_CACHE_SIZE, 0)?;
        assert!(add(s).unwrap_err().to_string().contains("no L2 cache is set aside"));
        ctx.set_limit(Limit::PERSISTING_L2_CACHE_SIZE, 1 << 20)?;
        add(s)?;
        let (graph, ()) = s.capture(add)?;
        s.replay(&graph)?;
        assert_eq!(s.download(&x)?[0], 2);
        ctx.reset_persisting_l2()?;
        ctx.set_limit(Limit::PERSISTING_L2_CACHE_SIZE, before)?;

        if !cuda_sim::is_installed() {
            let window = attribute(&graph, CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW)?;
            let window = unsafe { window.accessPolicyWindow };
            assert_eq!((window.base_ptr as u64, window.num_bytes), (start + 1024, 3072));
            assert_eq!(
                unsafe { attribute(&graph, CU_LAUNCH_ATTRIBUTE_PRIORITY)?.priority },
                priority
            );
        }
        Ok(())
    });
}

#[test]
fn uploading_a_graph_runs_nothing_and_waits_for_nothing() -> Result<()> {
    let gpu = gpu();
    let mut x = gpu.a.zeros(1)?;
    let (graph, ()) = gpu.a.capture(|s| bump(s, &mut x, 1))?;
    graph.prepare()?;
    let busy = Busy::new(&gpu.b);
    gpu.a.upload_graph(&graph)?;
    busy.assert_nothing_waited();
    assert_eq!(gpu.a.download(&x)?, [0]);

    stall(&gpu.a);
    gpu.a.upload_graph(&graph)?;
    gpu.b.replay(&graph)?;
    drop(graph);
    assert_eq!(gpu.b.download(&x)?, [1]);
    Ok(())
}

#[test]
fn a_graph_lists_its_nodes_and_kernels() -> Result<()> {
    let gpu = gpu();
    let (mut x, mut y) = (gpu.a.zeros::<i32>(8)?, gpu.a.zeros::<i32>(8)?);
    let launch = Launch::new((1, 2), 8).shared_bytes(64);
    let (child, ()) =
        gpu.a.capture(|s| unsafe { cuda_kernels::increment(s, launch, &mut x, 1, 0) })?;
    let (graph, ()) = gpu.a.capture(|s| {
        s.fill(&mut x, 0)?;
        s.replay(&child)?;
        s.copy(&x, &mut y)
    })?;
    let [kernel] = &graph.kernels()?[..] else { panic!("{:?}", graph.kernels()) };
    assert!(kernel.name.contains("increment"), "{kernel:?}");
    assert_eq!((kernel.grid, kernel.block, kernel.shared_bytes), ([1, 2, 1], [8, 1, 1], 64));
    let inside = NodeKind::Child(vec![NodeKind::Kernel(kernel.clone())]);
    assert_eq!(graph.nodes()?, [NodeKind::Fill, inside, NodeKind::Copy]);
    Ok(())
}

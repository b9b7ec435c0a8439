//! A graph is a second user of its memory, and borrows none of it.

use std::sync::Arc;
use std::thread;

use cuda_safe::sys::driver::CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
use cuda_safe::{Code, Graph, Result};
use cuda_tests::{STALL_MS, gpu, kernels, stall};

use crate::{assert_refused, bump, one};

#[test]
fn inputs_and_outputs_are_ordered_around_replays_on_any_stream() -> Result<()> {
    let gpu = gpu();
    let (mut input, mut output) = (gpu.a.zeros::<i32>(1)?, gpu.a.zeros::<i32>(1)?);
    let (graph, ()) = gpu.ctx.capture(|s| {
        unsafe { kernels::delay(s, one(), 20)? };
        s.copy(&input, &mut output).and(bump(s, &mut output, 100))
    })?;
    let streams = [gpu.a.clone(), gpu.b.clone(), gpu.ctx.default_stream()];
    for round in 0..6 {
        let [first, second, third] = [0, 1, 2].map(|offset| &streams[(round + offset) % 3]);
        unsafe { kernels::delayed_store(first, one(), &mut input, round as i32, 40)? };
        second.replay(&graph)?;
        first.fill(&mut input, -1)?;
        assert_eq!(third.download(&output)?, [round as i32 + 100]);
    }
    Ok(())
}

#[test]
fn the_host_waits_for_a_replay_that_uses_pinned_memory() -> Result<()> {
    let gpu = gpu();
    let (mut input, mut output) = (gpu.ctx.pinned::<i32>(1)?, gpu.ctx.pinned::<i32>(1)?);
    let (graph, ()) = gpu.ctx.capture(|s| {
        stall(s);
        s.copy(&s.upload(&input)?, &mut output)
    })?;
    input.write()?[0] = 1;
    gpu.a.replay(&graph)?;
    input.write()?[0] = 2;
    assert_eq!(output.read()?, [1]);
    gpu.b.replay(&graph)?;
    assert_eq!(output.read()?, [2]);
    Ok(())
}

#[test]
fn a_replay_is_refused_while_the_host_holds_memory_that_it_would_race() -> Result<()> {
    let gpu = gpu();
    let (mut input, mut output) = (gpu.ctx.pinned::<i32>(1)?, gpu.ctx.pinned::<i32>(1)?);
    let (graph, ()) = gpu.ctx.capture(|s| s.copy(&s.upload(&input)?, &mut output))?;
    let mut writing = input.write()?;
    assert_refused(gpu.a.replay(&graph), "drop its guard");
    writing[0] = 3;
    drop(writing);

    let (first, second) = (output.read()?, output.read()?);
    drop(first);
    assert_refused(gpu.a.replay(&graph), "drop its guard");
    assert_eq!(second, [0]);
    drop(second);

    let _only_reading = input.read()?;
    gpu.a.replay(&graph)?;
    assert_eq!(output.read()?, [3]);
    Ok(())
}

#[test]
fn a_graph_and_its_buffer_can_be_dropped_in_either_order_while_it_runs() -> Result<()> {
    let gpu = gpu();
    for graph_first in [true, false] {
        let (x, mut out) = (gpu.a.upload(&[1; 1024])?, gpu.a.zeros::<i32>(1024)?);
        let (graph, ()) = gpu.ctx.capture(|s| {
            stall(s);
            s.copy(&x, &mut out)
        })?;
        gpu.b.replay(&graph)?;
        if graph_first { cuda_safe::close((graph, x)) } else { cuda_safe::close((x, graph)) }?;
        let in_its_place = gpu.a.upload(&[2; 1024])?;
        assert_eq!(gpu.a.download(&in_its_place)?, [2; 1024]);
        assert_eq!(gpu.a.download(&out)?, [1; 1024]);
    }
    Ok(())
}

#[test]
fn memory_that_a_graph_holds_is_not_given_away() -> Result<()> {
    let gpu = gpu();
    let (device, mut registered) = (gpu.a.upload(&[1])?, gpu.ctx.register(vec![0])?);
    let (graph, ()) = gpu.ctx.capture(|s| s.copy(&device, &mut registered))?;
    assert_refused(device.into_raw(), "a graph still uses");
    let vec = registered.into_vec()?;
    gpu.a.replay(&graph).and(gpu.a.synchronize())?;
    assert_eq!(vec, [0]);
    Ok(())
}

#[test]
fn threads_can_replay_one_graph_at_once() -> Result<()> {
    let gpu = gpu();
    let mut x = gpu.a.zeros::<i32>(4)?;
    let (graph, ()) = gpu.ctx.capture(|s| bump(s, &mut x, 1))?;
    thread::scope(|scope| {
        for stream in [&gpu.a, &gpu.b, &gpu.a] {
            scope.spawn(|| (0..100).for_each(|_| stream.replay(&graph).unwrap()));
        }
    });
    assert_eq!(gpu.a.download(&x)?, [300; 4]);
    Ok(())
}

#[test]
fn an_update_takes_new_arguments_and_leaves_queued_replays_alone() -> Result<()> {
    let gpu = gpu();
    let mut total = gpu.a.zeros::<i32>(2)?;
    let mut version = |at: usize, amount: i32| {
        gpu.ctx.capture(|s| {
            let mut scratch = s.upload(&[amount])?;
            bump(s, &mut scratch, amount).and(s.copy(&scratch, &mut total.slice_mut(at..=at)?))
        })
    };
    let ((mut graph, ()), (newer, ())) = (version(0, 1)?, version(1, 20)?);
    stall(&gpu.a);
    gpu.a.replay(&graph)?;
    graph.update(newer)?;
    let _in_their_place = [(); 3].map(|()| gpu.b.upload(&[0]));
    gpu.b.replay(&graph)?;
    assert_eq!(gpu.b.download(&total)?, [2, 40]);
    Ok(())
}

#[test]
fn a_refused_update_gives_the_reason_and_leaves_both_graphs_usable() -> Result<()> {
    let gpu = gpu();
    let mut x = gpu.a.zeros::<i32>(1)?;
    let (mut graph, ()) = gpu.ctx.capture(|s| bump(s, &mut x, 1))?;
    let (longer, ()) = gpu.ctx.capture(|s| bump(s, &mut x, 10).and(bump(s, &mut x, 100)))?;
    let (other, ()) = gpu.ctx.capture(|s| s.fill(&mut x, 0))?;
    for (newer, reason, then) in [(longer, "number of nodes", 111), (other, "another kind", 1)] {
        let refused = graph.update(newer).unwrap_err();
        assert_eq!(
            refused.error().code(),
            Some(Code::Driver(CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE))
        );
        assert!(refused.to_string().contains(reason), "{refused}");
        gpu.a.replay(&refused.into_inner()).and(gpu.a.replay(&graph))?;
        assert_eq!(gpu.a.download(&x)?, [then]);
    }
    Ok(())
}

#[test]
fn a_graph_stays_with_its_context() -> Result<()> {
    let gpu = gpu();
    let (other, mut graph) = (gpu.ctx.device().new_context()?, gpu.ctx.new_graph()?);
    assert_refused(other.new_stream()?.replay(&graph), "another context");
    assert_refused(graph.update(other.new_graph()?).map_err(Into::into), "different contexts");
    gpu.a.replay(&graph)?;
    let missing = graph.write_dot("/no/such/folder/graph.dot").unwrap_err();
    assert!(missing.to_string().contains("/no/such/folder"), "{missing}");
    Ok(())
}

#[test]
fn a_graph_survives_a_trip_through_its_raw_handle() {
    cuda_tests::in_child(|| {
        let gpu = gpu();
        let (mut x, owner) = (gpu.a.zeros::<i32>(1).unwrap(), Arc::new(()));
        let store = |s: &_| unsafe { kernels::delayed_store(s, one(), &mut x, 5, STALL_MS) };
        let raw = gpu.ctx.capture(store).unwrap().0.into_raw().unwrap();
        let borrowed = unsafe { Graph::borrow_raw(&gpu.ctx, raw, owner.clone()) }.unwrap();
        assert_eq!((borrowed.as_raw(), Arc::strong_count(&owner)), (raw, 2));
        drop(borrowed);
        gpu.a.replay(&unsafe { Graph::from_raw(&gpu.ctx, raw) }.unwrap()).unwrap();
        assert_eq!((gpu.a.download(&x).unwrap()[0], Arc::strong_count(&owner)), (5, 1));
        assert_refused(unsafe { Graph::from_raw(&gpu.ctx, std::ptr::null_mut()) }, "null");
    });
}

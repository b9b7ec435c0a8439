//! Branches and loops inside graphs. Every loop here counts its rounds.

use cuda_safe::{Buffer, Condition, Graph, NodeKind, Result, Stream};
use cuda_tests::{conditions, gpu, stall};

use crate::{assert_refused, bump, one};

/// Returns a condition that has the value of `choice` at each replay.
fn chosen(s: &Stream, choice: &Buffer<i32>) -> Result<Condition> {
    let condition = s.new_condition(0)?;
    unsafe { conditions::choose(s, one(), &condition, choice)? };
    Ok(condition)
}

/// Records a loop that runs `body` so many times.
fn repeat(
    s: &Stream,
    count: &mut Buffer<u32>,
    rounds: u32,
    body: impl FnOnce() -> Result<()>,
) -> Result<()> {
    s.while_loop(s.new_condition(1)?, |again| {
        body()?;
        unsafe { conditions::repeat(s, one(), again, count, rounds) }
    })
}

/// Returns what a graph adds to `x` when `choice` is 0, 1, 2 and 3.
fn gains(
    record: impl FnOnce(&Stream, Condition, &mut Buffer<i32>) -> Result<()>,
) -> Result<Vec<i32>> {
    let gpu = gpu();
    let (mut choice, mut x) = (gpu.a.zeros(1)?, gpu.a.zeros(1)?);
    let (graph, ()) = gpu.a.capture(|s| record(s, chosen(s, &choice)?, &mut x))?;
    let gain = |value| {
        gpu.b.fill(&mut x, 0)?;
        gpu.b.fill(&mut choice, value)?;
        gpu.a.replay(&graph)?;
        Ok(gpu.b.download(&x)?[0])
    };
    (0..4).map(gain).collect()
}

#[test]
fn an_if_runs_its_body_unless_the_condition_is_zero() -> Result<()> {
    let record = |s: &Stream, condition, x: &mut _| {
        s.if_then(condition, || bump(s, x, 10))?;
        bump(s, x, 1)
    };
    assert_eq!(gains(record)?, [1, 11, 11, 11]);
    Ok(())
}

#[test]
fn an_else_and_a_switch_run_one_of_their_bodies() -> Result<()> {
    let either = gains(|s, c, x| s.if_else(c, |holds| bump(s, x, if holds { 1 } else { 2 })));
    let switch = gains(|s, c, x| s.switch(c, 3, |case| bump(s, x, 10 + case as i32)));
    // The simulated driver is as new as the headers.
    if cuda_safe::Version::driver()? < cuda_safe::Version::new(12, 8) {
        assert!([either, switch].iter().all(|old| format!("{old:?}").contains("12.8")));
    } else {
        assert_eq!((either?, switch?), (vec![2, 1, 1, 1], vec![10, 11, 12, 0]));
    }
    Ok(())
}

#[test]
fn an_inner_loop_starts_anew_in_each_round_of_the_outer_and_at_each_replay() -> Result<()> {
    let gpu = gpu();
    let (mut x, [mut outer, mut inner]) = (gpu.a.zeros(1)?, [gpu.a.zeros(1)?, gpu.a.zeros(1)?]);
    let (graph, ()) = gpu.a.capture(|s| {
        repeat(s, &mut outer, 3, || repeat(s, &mut inner, 4, || bump(s, &mut x, 1)))
    })?;
    for replays in 1..=2 {
        gpu.b.replay(&graph)?;
        assert_eq!(gpu.a.download(&x)?, [12 * replays]);
    }
    let [NodeKind::Conditional(bodies)] = &graph.nodes()?[..] else {
        panic!("{:?}", graph.nodes())
    };
    assert!(bodies.len() == 1 && graph.kernels()?.iter().any(|one| one.name.contains("increment")));
    Ok(())
}

#[test]
fn the_memory_of_a_body_is_ordered_and_kept_alive_as_the_graph_s() -> Result<()> {
    let gpu = gpu();
    let (mut from, mut to, mut count) = (gpu.a.zeros(1)?, gpu.a.zeros(1)?, gpu.a.zeros(1)?);
    let (graph, ()) = gpu.a.capture(|s| {
        repeat(s, &mut count, 2, || {
            let (branch, mut temporary) = (s.fork()?, s.zeros(1)?);
            s.copy(&from, &mut temporary)?;
            bump(&branch, &mut temporary, 1)?;
            branch.copy(&temporary, &mut to)
        })
    })?;
    stall(&gpu.b);
    gpu.b.fill(&mut from, 7)?;
    drop((from, count));
    let _in_their_place = [gpu.b.upload(&[100])?, gpu.b.upload(&[100])?];
    gpu.a.replay(&graph)?;
    drop(graph);
    assert_eq!(gpu.b.download(&to)?, [8]);
    Ok(())
}

#[test]
fn a_node_follows_every_branch_and_a_branch_goes_on_after_it() -> Result<()> {
    let gpu = gpu();
    let (mut x, mut y, mut count) = (gpu.a.zeros(1)?, gpu.a.zeros(1)?, gpu.a.zeros(1)?);
    let (inner, ()) = gpu.a.capture(|s| bump(s, &mut x, 10))?;
    let (graph, ()) = gpu.a.capture(|s| {
        let branch = s.fork()?;
        stall(&branch);
        branch.fill(&mut x, 1)?;
        repeat(s, &mut count, 3, || s.replay(&inner))?;
        branch.copy(&x, &mut y)
    })?;
    gpu.a.replay(&graph)?;
    assert_eq!(gpu.b.download(&y)?, [31]);
    Ok(())
}

#[test]
fn misuse_is_refused_and_leaves_the_stream_usable() -> Result<()> {
    let gpu = gpu();
    let (s, mut x) = (&gpu.a, gpu.a.zeros(1)?);
    let in_if =
        |body: &mut dyn FnMut() -> Result<()>| s.capture(|s| s.if_then(s.new_condition(1)?, body));
    let says = |outcome: Result<(Graph, ())>, words: &str| {
        let text = outcome.unwrap_err().to_string();
        assert!(text.contains(words), "no `{words}` in: {text}");
    };
    assert_refused(s.new_condition(1), "inside `Stream::capture`");
    says(s.capture(|s| s.new_condition(1).map(drop)), "controls nothing");
    says(in_if(&mut || s.launch_host(|| ())), "cannot call a host function");
    says(in_if(&mut || s.download(&x).map(drop)), "captur");
    let endless = |s: &Stream| s.while_loop(s.new_condition(1)?, |_| s.fill(&mut x, 0));
    says(s.capture(endless), "could never end");
    let mut kept = None;
    says(in_if(&mut || s.zeros::<i32>(1).map(|buffer| kept = Some(buffer))), "body");
    let in_another_body = |s: &Stream| {
        let outer = s.new_condition(1)?;
        s.if_then(s.new_condition(1)?, || s.if_then(outer, || Ok(())))
    };
    says(s.capture(in_another_body), "same body");

    let mut stale = None;
    _ = s.capture(|s| s.new_condition(1).map(|condition| stale = Some(condition)));
    let stale = stale.unwrap();
    assert!(unsafe { conditions::choose(s, one(), &stale, &x) }.is_err());
    assert!(s.capture(|s| s.if_then(stale, || Ok(()))).is_err());

    let panics = std::panic::AssertUnwindSafe(|| in_if(&mut || panic!("on purpose")));
    assert!(std::panic::catch_unwind(panics).is_err());
    let (graph, ()) = in_if(&mut || bump(s, &mut x, 1))?;
    assert!(s.capture(|s| s.replay(&graph)).is_err());
    s.replay(&graph)?;
    assert_eq!(s.download(&x)?, [1]);
    Ok(())
}

//! Kernels and copies that must run while an earlier call is held up. compute-sanitizer stops them.

use cuda_safe::{Result, Route, Stream, Until, ValueOp};
use cuda_tests::{STALL_MS, gpu, kernels};

use super::{is_held, produce_and_consume};
use crate::{bump, one};

#[test]
fn a_kernel_can_end_a_wait_and_the_host_can_watch_progress() -> Result<()> {
    let gpu = gpu();
    let (go, progress) = (gpu.ctx.new_host_flag::<u32>()?, gpu.ctx.new_host_flag::<u64>()?);
    gpu.a
        .batch_values(&[ValueOp::wait(&go, Until::Equal(5)), ValueOp::write(&progress, 1 << 40)])?;
    let (held, before) = (is_held(&gpu.a), progress.load());
    unsafe { kernels::set_flag(&gpu.b, one(), go.device_ptr(), 5)? };
    gpu.ctx.synchronize()?;
    assert_eq!((held?, before, progress.load()), (true, 0, 1 << 40));
    Ok(())
}

#[test]
fn a_consumer_that_is_queued_first_sees_its_producers_work() -> Result<()> {
    produce_and_consume(true)
}

#[test]
fn all_of_a_consumers_rounds_can_be_queued_before_the_first_of_its_producers() -> Result<()> {
    let gpu = gpu();
    let (full, empty) = (gpu.ctx.new_flag::<u32>()?, gpu.ctx.new_flag::<u64>()?);
    let (mut slot, mut seen) = (gpu.a.zeros::<i32>(1)?, gpu.b.zeros::<i32>(20)?);
    for (mut place, round) in seen.chunks_mut(1)?.zip(1..) {
        gpu.b.wait_value(&full, Until::AtLeast(round))?;
        gpu.b.copy(&slot, &mut place).and(gpu.b.write_value(&empty, round.into()))?;
    }
    for round in 0..20_u32 {
        gpu.a.wait_value(&empty, Until::AtLeast(round.into()))?;
        bump(&gpu.a, &mut slot, 3).and(gpu.a.write_value(&full, round + 1))?;
    }
    assert!(gpu.a.download(&seen)?.into_iter().eq((1..=20).map(|round| 3 * round)));
    Ok(())
}

#[test]
fn work_that_overtakes_a_consumer_is_finished_before_any_write_can_release_it() -> Result<()> {
    let gpu = gpu();
    let (ready, third) = (gpu.ctx.new_flag::<u32>()?, gpu.ctx.new_stream()?);
    let (mut data, mut seen) = (gpu.a.zeros::<i32>(1)?, gpu.b.zeros::<i32>(1)?);
    gpu.b.wait_value(&ready, Until::AtLeast(1)).and(gpu.b.copy(&data, &mut seen))?;
    unsafe { kernels::delayed_store(&gpu.a, one(), &mut data, 5, STALL_MS)? };
    third.write_value(&ready, 1)?;
    assert_eq!(gpu.b.download(&seen)?, [5]);
    Ok(())
}

#[test]
fn a_buffer_dropped_behind_a_wait_is_freed_after_it_and_holds_up_nothing() -> Result<()> {
    let gpu = gpu();
    let ready = gpu.ctx.new_flag::<u32>()?;
    let (mut data, mut seen) = (gpu.a.zeros::<i32>(256)?, gpu.b.zeros::<i32>(256)?);
    gpu.b.wait_value(&ready, Until::AtLeast(1)).and(gpu.b.copy(&data, &mut seen))?;
    gpu.a.fill(&mut data, 1)?;
    drop(data);
    let _in_its_place = gpu.a.upload(&[2; 256])?;
    gpu.a.write_value(&ready, 1)?;
    assert_eq!(gpu.b.download(&seen)?, [1; 256]);
    Ok(())
}

#[test]
fn nothing_overtakes_the_making_of_a_buffer() -> Result<()> {
    let gpu = gpu();
    let (ready, third) = (gpu.ctx.new_flag::<u32>()?, gpu.ctx.new_stream()?);
    gpu.b.wait_value(&ready, Until::AtLeast(1))?;
    let copy = gpu.a.upload(&gpu.b.upload(&[5])?)?;
    let held = is_held(&gpu.a);
    third.write_value(&ready, 1)?;
    assert_eq!((held?, gpu.a.download(&copy)?), (true, vec![5]));
    Ok(())
}

/// `link` must hold its second stream until its first has got that far.
fn three_stages(link: impl Fn(&Stream, &Stream) -> Result<Stream>) -> Result<()> {
    let gpu = gpu();
    let (ready, last) = (gpu.ctx.new_flag::<u32>()?, gpu.ctx.new_stream()?);
    let [mut x, mut y, mut z] = [(); 3].map(|()| gpu.a.zeros::<i32>(1).unwrap());
    gpu.b.wait_value(&ready, Until::AtLeast(1)).and(gpu.b.copy(&x, &mut y))?;
    let last = link(&gpu.b, &last)?;
    last.copy(&y, &mut z).and(bump(&last, &mut x, 10))?;
    gpu.a.fill(&mut x, 7).and(gpu.a.write_value(&ready, 1))?;
    assert_eq!([gpu.a.download(&z)?, gpu.a.download(&x)?], [[7], [17]]);
    Ok(())
}

#[test]
fn a_stream_that_follows_a_held_one_is_held_too() -> Result<()> {
    three_stages(|middle, last| {
        let passed = middle.context().new_flag::<u64>()?;
        middle.write_value(&passed, 1).and(last.wait_value(&passed, Until::AtLeast(1)))?;
        Ok(last.clone())
    })?;
    three_stages(|middle, last| {
        let passed = middle.context().new_flag::<u64>()?;
        last.wait_value(&passed, Until::AtLeast(1)).and(middle.write_value(&passed, 2))?;
        Ok(last.clone())
    })?;
    three_stages(|middle, last| {
        let event = middle.context().new_event()?;
        middle.record(&event).and(last.wait(&event)).map(|()| last.clone())
    })?;
    three_stages(|middle, last| last.upload(&middle.zeros::<u8>(1)?).map(|_| last.clone()))?;
    three_stages(|middle, _| middle.fork())
}

#[test]
fn a_consumer_that_follows_another_is_held_by_both_flags() -> Result<()> {
    let gpu = gpu();
    let (first, second, producer) =
        (gpu.ctx.new_flag::<u32>()?, gpu.ctx.new_flag::<u32>()?, gpu.ctx.new_stream()?);
    let (mut y, mut z) = (gpu.a.zeros::<i32>(1)?, gpu.a.zeros::<i32>(1)?);
    gpu.a.wait_value(&first, Until::AtLeast(1)).and(bump(&gpu.a, &mut y, 1))?;
    gpu.b.wait_value(&second, Until::AtLeast(1)).and(gpu.b.copy(&y, &mut z))?;
    producer.write_value(&second, 1).and(producer.fill(&mut y, 20))?;
    producer.write_value(&first, 1)?;
    assert_eq!(producer.download(&z)?, [21]);
    Ok(())
}

#[test]
fn a_replay_overtakes_a_held_replay_of_the_same_graph() -> Result<()> {
    let gpu = gpu();
    let (ready, mut x) = (gpu.ctx.new_flag::<u32>()?, gpu.a.zeros::<i32>(1)?);
    let (graph, ()) = gpu.ctx.capture(|s| bump(s, &mut x, 1))?;
    graph.prepare()?;
    // Each call gives a handle of its own.
    gpu.ctx.default_stream().wait_value(&ready, Until::AtLeast(1))?;
    gpu.ctx.default_stream().replay(&graph).and(gpu.a.replay(&graph))?;
    let between = gpu.a.upload(&x)?;
    gpu.a.write_value(&ready, 1)?;
    assert_eq!([gpu.a.download(&between)?, gpu.a.download(&x)?], [[1], [2]]);
    Ok(())
}

#[test]
fn a_copy_through_the_host_is_held_up_as_any_other_is() -> Result<()> {
    let gpu = gpu();
    let (gate, opener) = (gpu.ctx.new_flag::<u32>()?, gpu.ctx.default_stream());
    let (mut data, mut seen) = (gpu.b.zeros::<u8>(64)?, gpu.b.zeros::<u8>(64)?);
    gpu.b
        .copy_by(Route::Host, &data, &mut seen)
        .and(gpu.a.upload(&[0]))
        .and(gpu.ctx.synchronize())?;

    gpu.a.wait_value(&gate, Until::AtLeast(1))?;
    let late = gpu.a.upload(&[7; 64])?;
    gpu.b.copy_by(Route::Host, &late, &mut seen).and(opener.write_value(&gate, 1))?;
    assert_eq!(gpu.b.download(&seen)?, [7; 64]);

    gpu.b.wait_value(&gate, Until::AtLeast(2)).and(gpu.b.copy_by(Route::Host, &data, &mut seen))?;
    gpu.a.fill(&mut data, 8).and(gpu.a.write_value(&gate, 2))?;
    assert_eq!(gpu.b.download(&seen)?, [8; 64]);
    Ok(())
}

#[test]
fn an_updated_graph_can_still_overtake_its_own_held_replay() -> Result<()> {
    let gpu = gpu();
    let (gate, mut x) = (gpu.ctx.new_flag::<u32>()?, gpu.a.zeros::<i32>(1)?);
    let [first, second] = [1, 10].map(|amount| gpu.ctx.capture(|s| bump(s, &mut x, amount)));
    let mut graph = first?.0;
    gpu.a.wait_value(&gate, Until::AtLeast(1)).and(gpu.a.replay(&graph))?;
    graph.update(second?.0)?;
    gpu.b.replay(&graph).and(gpu.b.write_value(&gate, 1))?;
    assert_eq!(gpu.a.download(&x)?, [11]);
    Ok(())
}

#[test]
fn an_upload_of_a_graph_does_not_wait_for_its_held_replay() -> Result<()> {
    let gpu = gpu();
    let (gate, mut x) = (gpu.ctx.new_flag::<u32>()?, gpu.a.zeros::<i32>(1)?);
    let (graph, ()) = gpu.ctx.capture(|s| bump(s, &mut x, 1))?;
    graph.prepare()?;
    gpu.a.wait_value(&gate, Until::AtLeast(1)).and(gpu.a.replay(&graph))?;
    gpu.b.upload_graph(&graph).and(gpu.b.write_value(&gate, 1))?;
    assert_eq!(gpu.a.download(&x)?, [1]);
    Ok(())
}

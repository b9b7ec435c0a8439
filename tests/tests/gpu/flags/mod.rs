//! Stream memory operations, and how they meet the automatic ordering.

mod abandoned;
mod ahead;

use std::process::Command;
use std::time::{Duration, Instant};

use cuda_safe::{Result, Stream, Until, ValueOp, Word};
use cuda_tests::{STALL_MS, gpu, in_child_with, kernels, stall};

use crate::{assert_refused, bump, one};

/// Whether the stream is still busy after a while.
fn is_held(stream: &Stream) -> Result<bool> {
    let began = Instant::now();
    while !stream.is_done()? {
        if began.elapsed() > Duration::from_millis(40) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn each_condition<T: Word + From<u8> + std::ops::Shl<usize, Output = T>>() -> Result<()> {
    let gpu = gpu();
    // In the top byte, so that a word cut short shows.
    let top = |byte: u8| T::from(byte) << (8 * size_of::<T>() - 8);
    let flag = gpu.ctx.new_host_flag::<T>()?;
    for (until, holds, passes) in [
        (Until::AtLeast(top(5)), 4, 6),
        (Until::AtLeast(top(255)), 254, 1),
        (Until::Equal(top(5)), 6, 5),
        (Until::AnySet(top(0b110)), 0b1001, 0b100),
        (Until::AnyClear(top(0b110)), 0b110, 0b1011),
    ] {
        flag.store(top(holds));
        gpu.a.wait_value(&flag, until)?;
        let held = is_held(&gpu.a);
        gpu.b.write_value(&flag, top(passes))?;
        gpu.ctx.synchronize()?;
        assert!(held? && flag.load().into() == top(passes).into(), "{holds}");
    }
    Ok(())
}

#[test]
fn each_condition_holds_and_releases_a_stream_at_both_widths() -> Result<()> {
    each_condition::<u32>().and(each_condition::<u64>())
}

#[test]
fn a_long_batch_runs_in_order() -> Result<()> {
    let gpu = gpu();
    let (count, copy) = (gpu.ctx.new_flag::<u64>()?, gpu.ctx.new_host_flag::<u32>()?);
    let step = |n: u32| {
        let reached = ValueOp::wait(&count, Until::Equal(n.into()));
        [ValueOp::write(&count, n.into()), reached, ValueOp::write(&copy, n)]
    };
    gpu.a.batch_values(&(1..=200).flat_map(step).collect::<Vec<_>>())?;
    gpu.a.batch_values(&[]).and(gpu.a.synchronize())?;
    assert_eq!(copy.load(), 200);
    Ok(())
}

#[test]
fn a_consumer_that_is_queued_last_sees_its_producers_work() -> Result<()> {
    produce_and_consume(false)
}

fn produce_and_consume(consumer_first: bool) -> Result<()> {
    let gpu = gpu();
    let (producer, consumer) = (&gpu.a, &gpu.b);
    let ready = gpu.ctx.new_flag::<u32>()?;
    let (mut data, mut seen) = (producer.zeros::<i32>(1)?, consumer.zeros::<i32>(1)?);
    for consume in [consumer_first, !consumer_first] {
        if consume {
            consumer.wait_value(&ready, Until::AtLeast(1)).and(consumer.copy(&data, &mut seen))?;
        } else {
            unsafe { kernels::delayed_store(producer, one(), &mut data, 5, STALL_MS)? };
            producer.write_value(&ready, 1)?;
        }
    }
    // This comes after the consumer, now that its wait can end.
    producer.fill(&mut data, 6)?;
    assert_eq!([producer.download(&seen)?, consumer.download(&data)?], [[5], [6]]);
    Ok(())
}

#[test]
fn work_before_a_wait_is_waited_for_and_the_wait_is_not() -> Result<()> {
    let gpu = gpu();
    let ready = gpu.ctx.new_flag::<u32>()?;
    let mut data = gpu.b.zeros::<i32>(1)?;
    unsafe { kernels::delayed_store(&gpu.b, one(), &mut data, 5, STALL_MS)? };
    gpu.b.wait_value(&ready, Until::AtLeast(1)).and(bump(&gpu.b, &mut data, 100))?;
    bump(&gpu.a, &mut data, 10)?;
    let before = gpu.a.upload(&data)?;
    gpu.a.write_value(&ready, 1)?;
    assert_eq!([gpu.a.download(&before)?, gpu.a.download(&data)?], [[15], [115]]);
    Ok(())
}

#[test]
fn a_counter_only_counts_up_and_its_writes_land_in_the_order_of_the_calls() -> Result<()> {
    let gpu = gpu();
    let flag = gpu.ctx.new_flag::<u32>()?;
    stall(&gpu.a);
    gpu.a.write_value(&flag, 5).and(gpu.b.write_value(&flag, 7))?;
    assert_refused(gpu.a.write_value(&flag, 6), "6 is below 7");
    assert_refused(gpu.a.batch_values(&[9, 8].map(|n| ValueOp::write(&flag, n))), "8 is below 9");
    assert_refused(gpu.a.write_value(&flag, 1 << 31), "no top bit");
    assert_refused(gpu.a.wait_value(&flag, Until::AnySet(1)), "no tests of bits");
    let elsewhere = gpu.ctx.device().new_context()?.new_stream()?;
    assert_refused(elsewhere.write_value(&flag, 8), "another context");
    gpu.ctx.synchronize()?;
    gpu.a.wait_value(&flag, Until::Equal(7)).and(gpu.a.synchronize())
}

#[test]
fn a_dropped_counter_is_not_used_again_until_its_waits_have_ended() -> Result<()> {
    let gpu = gpu();
    let (gate, first) = (gpu.ctx.new_flag::<u32>()?, gpu.ctx.new_flag::<u32>()?);
    gpu.a.write_value(&first, 5)?;
    stall(&gpu.b);
    gpu.b.wait_value(&gate, Until::AtLeast(1)).and(gpu.b.wait_value(&first, Until::Equal(5)))?;
    // This cannot wait for its uses, which are behind the gate.
    drop(first);
    gpu.a.write_value(&gate, 1)?;
    for _ in 0..1100 {
        let next = gpu.ctx.new_flag::<u64>()?;
        gpu.a.batch_values(&[ValueOp::wait(&next, Until::Equal(0)), ValueOp::write(&next, 9)])?;
    }
    gpu.ctx.synchronize()
}

#[test]
fn kernels_that_have_never_run_can_be_launched_around_a_wait() {
    let lazily = |command: &mut Command| _ = command.env("CUDA_MODULE_LOADING", "LAZY");
    in_child_with(lazily, || {
        let gpu = gpu();
        let (ready, mut data) = (gpu.ctx.new_flag::<u32>().unwrap(), gpu.a.zeros(1).unwrap());
        gpu.b.wait_value(&ready, Until::AtLeast(1)).and(bump(&gpu.b, &mut data, 10)).unwrap();
        unsafe { kernels::delayed_store(&gpu.a, one(), &mut data, 5, 0) }.unwrap();
        gpu.a.write_value(&ready, 1).unwrap();
        assert_eq!(gpu.b.download(&data).unwrap(), [15]);
    });
}

#[test]
fn a_write_that_would_wait_for_itself_is_refused() -> Result<()> {
    let gpu = gpu();
    let (f, g, third) =
        (gpu.ctx.new_flag::<u32>()?, gpu.ctx.new_flag::<u32>()?, gpu.ctx.new_stream()?);
    let (wait, never) = (|flag| ValueOp::wait(flag, Until::AtLeast(1)), "could never run");
    assert_refused(gpu.a.batch_values(&[wait(&f), ValueOp::write(&f, 1)]), never);
    gpu.a.batch_values(&[wait(&f), ValueOp::write(&g, 1)]).and(gpu.b.batch_values(&[wait(&g)]))?;
    assert_refused(gpu.a.write_value(&f, 1), never);
    assert_refused(gpu.b.write_value(&f, 1), never);
    third.write_value(&f, 1).and(gpu.b.write_value(&f, 2))?;
    gpu.ctx.synchronize()
}

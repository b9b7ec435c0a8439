//! Replaying 500 kernels over 200 buffers, to completion.

use std::ptr;

use anyhow::{Result, ensure};
use cuda_safe::sys::driver::{cuGraphExecDestroy, cuGraphInstantiate, cuGraphLaunch};
use cuda_safe::{Buffer, Launch, Stream, check};

use crate::race::{Races, Side, Work, timed};

const KERNELS: usize = 500;
const BUFFERS: usize = 200;
const N: usize = 256;

/// What kernel `index` reads and writes. The first buffer is the input, and is never written.
fn operands(index: usize) -> [usize; 3] {
    [0, 1 + index % (BUFFERS - 1), 1 + (index + 1) % (BUFFERS - 1)]
}

pub(crate) fn run(races: &mut Races, stream: &Stream) -> Result<()> {
    let (ctx, value) = (stream.context(), f32::from(fastrand::u8(1..)));
    let mut buffers: Vec<Buffer<f32>> =
        (0..BUFFERS).map(|_| stream.upload(&[value; N])).collect::<Result<_, _>>()?;
    let (graph, ()) = ctx.capture(|s| {
        (0..KERNELS).try_for_each(|index| {
            let [a, b, sum] = buffers.get_disjoint_mut(operands(index)).expect("they differ");
            // SAFETY: the kernel touches `N` elements of each.
            unsafe { cuda_kernels::add(s, Launch::linear(N), &*a, &*b, sum, N as i32) }
        })
    })?;
    let mut raw = ptr::null_mut();
    // SAFETY: the graph is live, and nothing else is using it.
    let instantiate = |_| unsafe { check!(cuGraphInstantiate(&mut raw, graph.as_raw(), 0)) };
    stream.foreign().run(instantiate)??;

    let (other, mut replays) = (ctx.new_stream()?, 0);
    let mut turn = |side: Side, on: &Stream| {
        replays += 1;
        timed(|| {
            match side {
                // SAFETY: `graph` keeps the memory alive, and each turn waits for its work.
                Side::Raw => unsafe { check!(cuGraphLaunch(raw, on.as_raw()))? },
                _ => on.replay(&graph)?,
            }
            Ok(on.synchronize()?)
        })
    };
    let work = Work::Calls(KERNELS as u32);
    races.run("replay, 500 kernels over 200 buffers", work, &Side::TWO, |side| turn(side, stream));
    let mut turns = [0; 2];
    races.run("replay, on two streams in turn", work, &Side::TWO, |side| {
        turns[side as usize] += 1;
        turn(side, [stream, &other][turns[side as usize] % 2])
    });
    // SAFETY: it is ours, and has run.
    unsafe { check!(cuGraphExecDestroy(raw))? };

    let mut model = [value; BUFFERS];
    for [a, b, sum] in (0..replays).flat_map(|_| (0..KERNELS).map(operands)) {
        model[sum] = model[a] + model[b];
    }
    for (buffer, expected) in buffers.iter().zip(model) {
        ensure!(stream.download(buffer)? == [expected; N], "the graph's result is wrong");
    }
    Ok(())
}

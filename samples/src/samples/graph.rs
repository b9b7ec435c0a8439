//! Records a step of many small kernels once, and replays it with a new input each time.

use std::time::Instant;

use anyhow::{Result, ensure};
use cuda_safe::{Buffer, Context, Stream};

const N: usize = 64;

/// Ordinary stream code: it does not know whether it is being captured.
fn step(stream: &Stream, input: &Buffer<f32>, layers: u32) -> cuda_safe::Result<Buffer<f32>> {
    // The two halves share nothing that is written, so they run side by side.
    let branch = stream.fork()?;
    let (mut left, mut right) = (stream.zeros(N)?, branch.zeros(N)?);
    for _ in 0..layers {
        cuda_kernels::axpy(stream, 1.0, input, &mut left)?;
        cuda_kernels::axpy(&branch, 2.0, input, &mut right)?;
    }
    // This reads `right`, and so waits for the branch.
    cuda_kernels::axpy(stream, 1.0, &right, &mut left)?;
    Ok(left)
}

pub(super) fn run() -> Result<()> {
    let simulated = cuda_sim::is_installed();
    let (layers, rounds) = if simulated { (2, 2) } else { (100, 200) };
    let ctx = Context::primary(0)?;
    let stream = ctx.new_stream()?;
    let mut input = stream.zeros::<f32>(N)?;

    // The graph keeps alive what it uses, `right` included, and borrows none of it.
    let (graph, output) = ctx.capture(|s| step(s, &input, layers))?;
    graph.prepare()?;
    println!("kernels in a step: {}", 2 * layers + 1);

    for replay in [false, true] {
        let began = Instant::now();
        for round in 1..=rounds {
            stream.copy(&[round as f32; N], &mut input)?;
            let result = if replay {
                stream.replay(&graph)?;
                stream.download(&output)?
            } else {
                stream.download(&step(&stream, &input, layers)?)?
            };
            ensure!(result == [(3 * layers * round) as f32; N], "round {round} is wrong");
        }
        let how = if replay { "replayed:" } else { "launched one by one:" };
        let time = format!(", {:.0?} a step", began.elapsed() / rounds);
        println!("{how:21}{rounds} steps are right{}", if simulated { "" } else { &time });
    }
    Ok(())
}

//! Generates tokens with GPT-2, first launch by launch and then by replaying one captured step.
//!
//! With no argument it checks a tiny model against the CPU. Given the `model.safetensors` of a
//! published GPT-2, it runs that in `f16`.

mod checkpoint;
mod model;
mod reference;

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use cuda_math::Blas;
use cuda_safe::Context;
use cuda_safe::half::f16;

use self::checkpoint::Checkpoint;
use self::model::{Model, Number};
use super::{Skip, spaced};

/// "Alan Turing theorized that computers would one day become", in GPT-2's vocabulary.
const PROMPT: [i32; 10] = [36235, 39141, 18765, 1143, 326, 9061, 561, 530, 1110, 1716];

pub(super) fn run(file: Option<&Path>) -> Result<()> {
    let Some(file) = file else {
        let (checkpoint, prompt) = (Checkpoint::tiny(), [5]);
        let tokens = generate::<f32>(&checkpoint, &prompt, 3)?;
        ensure!(tokens == checkpoint.generate_on_cpu(&prompt, 3), "the CPU chooses other tokens");
        println!("the CPU chooses the same tokens");
        return Ok(());
    };
    let count = if cuda_sim::is_installed() { 8 } else { 128 };
    generate::<f16>(&Checkpoint::read(file)?, &PROMPT, count).map(drop)
}

/// Returns the `count` tokens that greedy decoding puts after the prompt.
fn generate<T: Number>(checkpoint: &Checkpoint, prompt: &[i32], count: usize) -> Result<Vec<i32>> {
    let (sizes, length) = (checkpoint.sizes, prompt.len() + count);
    let known = prompt.iter().all(|token| (*token as usize) < sizes.vocabulary);
    ensure!(known && length <= sizes.positions, "the model is too small for the prompt: {sizes:?}");

    let ctx = Context::primary(0)?;
    let (stream, blas) = (ctx.new_stream()?, Blas::new(&ctx).map_err(Skip::if_missing)?);
    let model = Model::<T>::new(&stream, blas, checkpoint)?;
    let mut results = Vec::new();
    for replay in [false, true] {
        let mut sequence = model.start(prompt)?;
        // SAFETY: the prompt is from the vocabulary, and the loop below stays within the positions.
        let step = |sequence: &mut _| unsafe { model.step(sequence) };
        // The model keeps its own stream, and all that it queues there is recorded.
        let graph = replay.then(|| stream.capture(|_| step(&mut sequence))).transpose()?;

        let (mut tokens, mut began) = (Vec::new(), Instant::now());
        for next in 1..length {
            match &graph {
                Some((graph, ())) => stream.replay(graph)?,
                None => step(&mut sequence)?,
            }
            // Each token is fetched as soon as it exists, as a server's would be.
            let token = stream.download(&sequence.tokens.slice(next..=next)?)?;
            if next < prompt.len() { began = Instant::now() } else { tokens.extend(token) }
        }
        if !cuda_sim::is_installed() {
            let how = if replay { "as a graph:" } else { "launch by launch:" };
            println!("{how:18}{:.0} tokens a second", count as f64 / began.elapsed().as_secs_f64());
        }
        results.push(tokens);
    }
    ensure!(results[0] == results[1], "the graph chooses other tokens");
    println!("tokens: {}", spaced(&results[0]));
    Ok(results.remove(0))
}

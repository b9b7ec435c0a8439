//! Draws normally distributed numbers on the GPU, and checks their statistics on the CPU.

use anyhow::{Result, ensure};
use cuda_math::Random;
use cuda_safe::Context;

use super::Skip;

/// cuRAND itself takes only even lengths.
const N: usize = 1_000_001;

pub(super) fn run() -> Result<()> {
    Skip::on_simulator("it has no cuRAND")?;
    let stream = Context::primary(0)?.new_stream()?;
    let draw = |seed: u64| -> Result<Vec<f64>> {
        let mut numbers = stream.zeros::<f64>(N)?;
        let mut random = Random::new(&stream, seed).map_err(Skip::if_missing)?;
        random.normal(&stream, 10.0, 2.0, &mut numbers)?;
        Ok(stream.download(&numbers)?)
    };

    let numbers = draw(42)?;
    let mean = numbers.iter().sum::<f64>() / N as f64;
    let deviation = (numbers.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / N as f64).sqrt();
    println!("{N} numbers have the mean {mean:.3} and the deviation {deviation:.3}");
    ensure!(
        (mean - 10.0).abs() < 0.01 && (deviation - 2.0).abs() < 0.01,
        "they should be 10 and 2"
    );

    ensure!(draw(42)? == numbers && draw(43)? != numbers, "the seed does not decide the numbers");
    println!("the same seed gives the same numbers");
    Ok(())
}

//! Finds the two tones of a signal in its spectrum, removes one, and transforms back.

use std::f32::consts::TAU;

use anyhow::{Result, ensure};
use cuda_math::RealFft;
use cuda_safe::Context;
use cuda_safe::num_complex::Complex32;

use super::Skip;

const N: usize = 1000;
const TONES: [usize; 2] = [7, 120];

pub(super) fn run() -> Result<()> {
    Skip::on_simulator("it has no cuFFT")?;
    let tone = |cycles: usize, i: usize| (TAU * (cycles * i % N) as f32 / N as f32).sin();
    let signal = Vec::from_iter((0..N).map(|i| tone(TONES[0], i) + tone(TONES[1], i)));

    let stream = Context::primary(0)?.new_stream()?;
    let mut plan = RealFft::new(&stream, &[N], 1).map_err(Skip::if_missing)?;
    let mut signal = stream.upload(&signal)?;
    let mut spectrum = stream.zeros::<Complex32>(plan.spectrum_len())?;
    plan.forward(&stream, &signal, &mut spectrum)?;

    let on_host = stream.download(&spectrum)?;
    let peaks = Vec::from_iter((0..on_host.len()).filter(|bin| on_host[*bin].norm() > 1.0));
    ensure!(peaks == TONES, "the peaks are at {peaks:?}");
    println!("the spectrum has peaks at {peaks:?}");

    // The inverse transform overwrites its input, which is why it takes `&mut spectrum`.
    stream.fill(&mut spectrum.slice_mut(50..)?, Complex32::ZERO)?;
    plan.inverse(&stream, &mut spectrum, &mut signal)?;
    for (i, value) in stream.download(&signal)?.into_iter().enumerate() {
        // cuFFT does not normalise.
        ensure!((value / N as f32 - tone(TONES[0], i)).abs() < 1e-4, "sample {i} is wrong");
    }
    println!("with the upper bins cleared, only the low tone is left");
    Ok(())
}

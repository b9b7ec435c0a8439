//! Multiplies a batch of `f16` matrices by one transposed matrix, and checks against the CPU.

use anyhow::{Result, ensure};
use cuda_math::{Blas, Matrix, MatrixMut};
use cuda_safe::Context;
use cuda_safe::half::f16;

use super::Skip;

const BATCH: usize = 3;
const ROWS: usize = 20;
const INPUTS: usize = 48;
const OUTPUTS: usize = 17;

pub(super) fn run() -> Result<()> {
    let random = |len: usize| Vec::from_iter((0..len).map(|_| f16::from_f32(fastrand::f32())));
    // As in PyTorch's linear layers, the weights have one row for each output.
    let (x, weights) = (random(BATCH * ROWS * INPUTS), random(OUTPUTS * INPUTS));

    let ctx = Context::primary(0)?;
    let (stream, blas) = (ctx.new_stream()?, Blas::new(&ctx).map_err(Skip::if_missing)?);
    let (x_on_gpu, weights_on_gpu) = (stream.upload(&x)?, stream.upload(&weights)?);
    let mut y = stream.zeros::<f32>(BATCH * ROWS * OUTPUTS)?;

    // This needs no `unsafe`, because every shape is checked against its buffer.
    blas.gemm(
        &stream,
        1.0,
        Matrix::row_major(&x_on_gpu, ROWS, INPUTS).batch(BATCH, ROWS * INPUTS),
        Matrix::row_major(&weights_on_gpu, OUTPUTS, INPUTS).transposed(),
        0.0,
        MatrixMut::row_major(&mut y, ROWS, OUTPUTS).batch(BATCH, ROWS * OUTPUTS),
    )?;

    let dot = |a: &[f16], b: &[f16]| a.iter().zip(b).map(|(a, b)| a.to_f32() * b.to_f32()).sum();
    let expected = x.chunks(INPUTS).flat_map(|row| weights.chunks(INPUTS).map(|w| dot(row, w)));
    let errors = stream.download(&y)?.into_iter().zip(expected).map(|(y, e): (f32, f32)| y - e);
    ensure!(errors.into_iter().all(|error| error.abs() < 1e-3), "the product is wrong");
    println!("{BATCH} products of {ROWS} by {INPUTS} and {INPUTS} by {OUTPUTS} are right");
    Ok(())
}

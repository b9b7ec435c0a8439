//! Multiplies matrices with an instance of a tiled kernel template, and checks against `f64`.

use anyhow::{Result, ensure};
use cuda_safe::{Context, Launch};

// Brings in `matmul_float_16`, which build.rs asked for, and the struct `Sizes`.
include!(concat!(env!("OUT_DIR"), "/matmul.rs"));

const TILE: u32 = 16;

pub(super) fn run() -> Result<()> {
    // None is a whole number of tiles.
    let sizes = Sizes { rows: 45, inner: 70, columns: 33 };
    let [rows, inner, columns] = [sizes.rows, sizes.inner, sizes.columns].map(|size| size as usize);
    let random = |len: usize| -> Vec<f32> { (0..len).map(|_| fastrand::f32()).collect() };
    let (a, b) = (random(rows * inner), random(inner * columns));

    let stream = Context::primary(0)?.new_stream()?;
    let (a_on_gpu, b_on_gpu) = (stream.upload(&a)?, stream.upload(&b)?);
    let mut c = stream.zeros::<f32>(rows * columns)?;
    let grid = (sizes.columns.div_ceil(TILE), sizes.rows.div_ceil(TILE));
    // SAFETY: the buffers have the sizes given, and a block is one tile.
    unsafe {
        matmul_float_16(
            &stream,
            Launch::new(grid, (TILE, TILE)),
            &a_on_gpu,
            &b_on_gpu,
            &mut c,
            sizes,
        )?
    };

    let mut worst: f64 = 0.0;
    for (index, got) in stream.download(&c)?.into_iter().enumerate() {
        let (row, column) = (index / columns, index % columns);
        let right: f64 = (0..inner)
            .map(|k| f64::from(a[row * inner + k]) * f64::from(b[k * columns + column]))
            .sum();
        let error = (f64::from(got) / right - 1.0).abs();
        ensure!(error < 1e-5, "c[{row}][{column}] is {got}, and should be {right}");
        worst = worst.max(error);
    }
    println!("{rows}×{inner} times {inner}×{columns}: the largest relative error is {worst:.1e}");
    Ok(())
}

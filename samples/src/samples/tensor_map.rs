//! Moves the tiles of a matrix with Hopper's tensor memory accelerator.

use anyhow::{Result, ensure};
use cuda_safe::tensor_map::Tiled;
use cuda_safe::{Context, Launch};

use super::Skip;

include!(concat!(env!("OUT_DIR"), "/tiles.rs"));

/// The innermost axis comes first. The tiles at the right and at the bottom overhang the matrix.
const MATRIX: [usize; 2] = [100, 30];
const TILE: [usize; 2] = [32, 8];

pub(super) fn run() -> Result<()> {
    let stream = Context::primary(0)?.new_stream()?;
    let values = Vec::from_iter((0..MATRIX[0] * MATRIX[1]).map(|i| i as f32));
    let (x, mut y) = (stream.upload(&values)?, stream.zeros::<f32>(values.len())?);

    // The hardware trusts a map, so these calls check it against its memory.
    let tiles = Tiled::new(MATRIX, TILE);
    let from = tiles.map(&x).map_err(Skip::if_missing)?;
    let mut to = tiles.map_mut(&mut y)?;

    let blocks = [0, 1].map(|axis| MATRIX[axis].div_ceil(TILE[axis]));
    let launch = Launch::blocks(blocks, (TILE[0] as u32, TILE[1] as u32));
    // SAFETY: the boxes of both maps, and the block, have the size of the kernel's tile.
    unsafe { double_tiles(&stream, launch, &from, &mut to)? };

    // Passing `to` was a write to `y`, so a download on any stream waits for the kernel.
    let doubled = stream.context().new_stream()?.download(&y)?;
    ensure!(doubled.into_iter().eq(values.iter().map(|x| 2.0 * x)), "the result is wrong");
    println!("{} × {} tiles are right", blocks[0], blocks[1]);
    Ok(())
}

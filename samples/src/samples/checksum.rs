//! Sends a file through the GPU a piece at a time, and checks a kernel's sum against the CPU's.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use cuda_safe::{Context, Launch};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

/// This much memory is used on each side, however large the file is.
const PIECE: usize = 32 << 20;

pub(super) fn run(path: Option<&Path>) -> Result<()> {
    let path = path.map_or_else(std::env::current_exe, |path| Ok(path.into()))?;
    let cannot_read = || format!("cannot read {}", path.display());
    let file = File::open(&path).with_context(cannot_read)?;
    let progress =
        ProgressBar::with_draw_target(Some(file.metadata()?.len()), ProgressDrawTarget::hidden())
            .with_style(ProgressStyle::with_template(
                "{wide_bar} {bytes} of {total_bytes}, {eta} left",
            )?)
            .with_finish(ProgressFinish::AndClear);

    let stream = Context::primary(0)?.new_stream()?;
    let mut device = stream.zeros::<u8>(PIECE)?;
    let mut total = stream.zeros::<u64>(1)?;
    let mut piece = Vec::with_capacity(PIECE);
    let (mut position, mut on_cpu) = (0_u64, 0_u64);
    let began = Instant::now();

    while (&file).take(PIECE as u64).read_to_end(&mut piece).with_context(cannot_read)? > 0 {
        let n = piece.len();
        // The copy has finished with `piece` when it returns, and the kernel runs while we go on.
        stream.copy(&piece, &mut device.slice_mut(..n)?)?;
        // SAFETY: the kernel reads the `n` bytes just copied, and adds to one element.
        unsafe {
            cuda_kernels::checksum(
                &stream,
                Launch::linear(n.div_ceil(64)),
                &device,
                n,
                position,
                &mut total,
            )?
        };

        for &byte in &piece {
            position += 1;
            on_cpu = on_cpu.wrapping_add(position.wrapping_mul(byte.into()));
        }
        piece.clear();
        progress.set_position(position);
        if began.elapsed() > Duration::from_secs(1) && progress.is_hidden() {
            progress.set_draw_target(ProgressDrawTarget::stderr());
        }
    }
    let on_gpu = stream.download(&total)?[0];
    drop(progress);

    println!("{}: {position} bytes\nGPU: {on_gpu:016x}\nCPU: {on_cpu:016x}", path.display());
    ensure!(on_gpu == on_cpu, "the two sums should be equal");
    Ok(())
}

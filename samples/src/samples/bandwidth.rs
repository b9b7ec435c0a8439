//! Times one verb, `copy`, between plain slices, pinned memory and the device.

use std::time::Instant;

use anyhow::{Result, ensure};
use cuda_safe::{Context, Destination, Source, Stream};

const SIZES: [usize; 5] = [4 << 10, 64 << 10, 1 << 20, 16 << 20, 256 << 20];
const REPEATS: usize = 9;

pub(super) fn run() -> Result<()> {
    let ctx = Context::primary(0)?;
    let stream = ctx.new_stream()?;
    println!(
        "GB/s on {}, the median of {REPEATS} copies, each to completion",
        ctx.device().name()?
    );
    println!("       KiB   slice up   slice down   pinned up   pinned down   on device");

    for bytes in SIZES {
        let mut data = vec![0_u8; bytes];
        fastrand::fill(&mut data);
        let mut back = vec![0_u8; bytes];
        let mut pinned = ctx.pinned::<u8>(bytes)?;
        let [mut a, mut b, mut c] =
            [stream.zeros(bytes)?, stream.zeros(bytes)?, stream.zeros(bytes)?];

        // The data makes one journey through all five, so one comparison checks them all.
        let slice_up = speed(&stream, bytes, &data, &mut a)?;
        let on_device = speed(&stream, bytes, &a, &mut b)?;
        let pinned_down = speed(&stream, bytes, &b, &mut pinned)?;
        let pinned_up = speed(&stream, bytes, &pinned, &mut c)?;
        let slice_down = speed(&stream, bytes, &c, &mut back)?;
        ensure!(back == data, "{bytes} bytes came back changed");

        let kib = bytes >> 10;
        println!(
            "{kib:10}{slice_up:11.1}{slice_down:13.1}{pinned_up:12.1}{pinned_down:14.1}{on_device:12.1}"
        );
    }
    Ok(())
}

fn speed(
    stream: &Stream,
    bytes: usize,
    src: &impl Source<Item = u8>,
    dst: &mut impl Destination<Item = u8>,
) -> Result<f64> {
    let mut times = Vec::new();
    for _ in 0..REPEATS {
        let began = Instant::now();
        stream.copy(src, dst)?;
        stream.synchronize()?;
        times.push(began.elapsed());
    }
    times.sort();
    Ok(bytes as f64 / times[REPEATS / 2].as_secs_f64() / 1e9)
}

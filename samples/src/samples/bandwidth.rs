//! Times one verb, `copy`, between plain slices, pinned memory and the device.

use std::time::Instant;

use anyhow::{Result, ensure};
use cuda_safe::{Context, Destination, Source, Stream};

const SIZES: [usize; 5] = [4 << 10, 64 << 10, 1 << 20, 16 << 20, 256 << 20];
const REPEATS: usize = 9;

pub(super) fn run() -> Result<()> {
    let ctx = Context::primary(0)?;
    let stream = ctx.new_stream()?;
    let simulated = cuda_sim::is_installed();
    if simulated {
        println!("Up to 1 MiB only, copied once each and checked, not timed");
    } else {
        println!(
            "GB/s on {}, the median of {REPEATS} copies, each to completion",
            ctx.device().name()?
        );
    }
    println!("       KiB     slice up   slice down    pinned up  pinned down    on device");

    for bytes in SIZES.into_iter().filter(|bytes| !simulated || *bytes <= 1 << 20) {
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

        let speeds = [slice_up, slice_down, pinned_up, pinned_down, on_device];
        let cells = speeds
            .map(|speed| format!("{:>13}", speed.map_or("ok".into(), |gbs| format!("{gbs:.1}"))));
        println!("{:10}{}", bytes >> 10, cells.concat());
    }
    Ok(())
}

fn speed(
    stream: &Stream,
    bytes: usize,
    src: &impl Source<Item = u8>,
    dst: &mut impl Destination<Item = u8>,
) -> Result<Option<f64>> {
    if cuda_sim::is_installed() {
        stream.copy(src, dst)?;
        return Ok(None);
    }
    let mut times = Vec::new();
    for _ in 0..REPEATS {
        let began = Instant::now();
        stream.copy(src, dst)?;
        stream.synchronize()?;
        times.push(began.elapsed());
    }
    times.sort();
    Ok(Some(bytes as f64 / times[REPEATS / 2].as_secs_f64() / 1e9))
}

//! The kernels of cuda-kernels, against what a device-to-device copy shows the memory can do.

use std::time::Instant;

use anyhow::Result;
use cuda_safe::sys::driver::cuMemcpyDtoDAsync;
use cuda_safe::{Buffer, Stream, check};

use crate::race::{Races, Side, Work};

const BYTES: usize = 1 << 30;

pub(crate) fn run(races: &mut Races, stream: &Stream) -> Result<()> {
    let values: Vec<f32> = (0..BYTES / 4).map(|_| fastrand::f32()).collect();
    let (x, mut y, mut total) =
        (stream.upload(&values)?, stream.upload(&values)?, stream.zeros(1)?);
    let (from, to) = (x.as_raw(), y.as_raw());
    // `passes` is how many times the kernel moves that many bytes. The copy does so twice.
    let mut race =
        |name: &str,
         passes: u32,
         kernel: &mut dyn FnMut(&mut Buffer<f32>) -> cuda_safe::Result<()>| {
            races.run(name, Work::Bytes(passes as usize * BYTES), &Side::TWO, |side| {
                let began = Instant::now();
                match side {
                    // SAFETY: both ends have that size, and the turn waits for the copy.
                    Side::Raw => unsafe {
                        check!(cuMemcpyDtoDAsync(to, from, BYTES, stream.as_raw()))?
                    },
                    _ => kernel(&mut y)?,
                }
                stream.synchronize()?;
                Ok(if side == Side::Raw { began.elapsed() * passes / 2 } else { began.elapsed() })
            })
        };
    race("fill against a copy, 1 GiB", 1, &mut |y| cuda_kernels::fill(stream, y, values[0]));
    race("axpy against a copy, 1 GiB", 3, &mut |y| cuda_kernels::axpy(stream, 0.5, &x, y));
    race("sum against a copy, 1 GiB", 1, &mut |_| cuda_kernels::sum(stream, &x, &mut total));

    cuda_kernels::fill(stream, &mut y, 1.0)?;
    cuda_kernels::axpy(stream, 2.0, &x, &mut y)?;
    cuda_kernels::sum(stream, &y, &mut total)?;
    let expected: f64 = values.iter().map(|x| 2.0 * f64::from(*x) + 1.0).sum();
    assert!(
        (stream.download(&total)?[0] / expected - 1.0).abs() < 1e-6,
        "the kernels' result is wrong"
    );
    Ok(())
}

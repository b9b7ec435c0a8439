//! Many small pieces, each in a `Vec` of its own, against a loop of single copies.

use anyhow::{Result, ensure};
use cuda_safe::check;
use cuda_safe::sys::driver::{cuMemcpyDtoHAsync, cuMemcpyHtoDAsync};

use crate::race::{Races, Side, Work, timed};
use crate::{Streams, random_bytes};

const COUNT: usize = 1000;
const BYTES: usize = 4 << 10;

pub(crate) fn run(races: &mut Races, Streams { ours, theirs }: &Streams) -> Result<()> {
    let data: Vec<Vec<u8>> = (0..COUNT).map(|_| random_bytes(BYTES)).collect();
    let mut back = vec![vec![0_u8; BYTES]; COUNT];
    // So is each on the device, which is the dearest case for tracking.
    let mut buffers = data.iter().map(|piece| ours.upload(piece)).collect::<Result<Vec<_>, _>>()?;
    let mut their_buffers =
        data.iter().map(|piece| theirs.clone_htod(piece)).collect::<Result<Vec<_>, _>>()?;
    let s = ours.as_raw();
    let wait = |side: Side| -> Result<()> {
        if side == Side::Cudarc { Ok(theirs.synchronize()?) } else { Ok(ours.synchronize()?) }
    };

    let mut ran = races.run("1,000 uploads of 4 KiB", Work::Calls(1), &Side::THREE, |side| {
        timed(|| {
            match side {
                Side::Safe => ours.copy_batch(data.iter().zip(&mut buffers))?,
                Side::Cudarc => (data.iter().zip(&mut their_buffers))
                    .try_for_each(|(from, to)| theirs.memcpy_htod(from, to))?,
                // SAFETY: both ends have that size, and the turn waits for the copies.
                _ => data.iter().zip(&buffers).try_for_each(|(from, to)| unsafe {
                    check!(cuMemcpyHtoDAsync(to.as_raw(), from.as_ptr().cast(), BYTES, s))
                })?,
            }
            wait(side)
        })
    });
    ran |= races.run("1,000 downloads of 4 KiB", Work::Calls(1), &Side::THREE, |side| {
        timed(|| {
            match side {
                Side::Safe => ours.copy_batch(buffers.iter().zip(&mut back))?,
                Side::Cudarc => (their_buffers.iter().zip(&mut back))
                    .try_for_each(|(from, to)| theirs.memcpy_dtoh(from, to))?,
                // SAFETY: as above.
                _ => buffers.iter().zip(&mut back).try_for_each(|(from, to)| unsafe {
                    check!(cuMemcpyDtoHAsync(to.as_mut_ptr().cast(), from.as_raw(), BYTES, s))
                })?,
            }
            wait(side)
        })
    });

    if ran {
        ours.copy_batch(data.iter().rev().zip(&mut buffers))?;
        ours.copy_batch(buffers.iter().zip(&mut back))?;
        ensure!(back.iter().eq(data.iter().rev()), "a batch arrived changed");
    }
    Ok(())
}

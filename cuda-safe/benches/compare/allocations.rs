//! A temporary buffer, from allocation to the wait after its drop.

use cuda_safe::check;
use cuda_safe::sys::driver::{cuMemAllocAsync, cuMemFreeAsync};

use crate::Streams;
use crate::race::{Races, Side, Work, timed};

const BYTES: usize = 64 << 20;
const REPEATS: u32 = 10;

pub(crate) fn run(races: &mut Races, Streams { ours, theirs }: &Streams) {
    races.run("allocate 64 MiB, drop, synchronise", Work::Calls(REPEATS), &Side::THREE, |side| {
        // SAFETY: nothing reads the memory, and the raw address is freed once.
        let once = || unsafe {
            match side {
                Side::Safe => drop(ours.uninit::<u8>(BYTES)?),
                Side::Cudarc => {
                    drop(theirs.alloc::<u8>(BYTES)?);
                    return Ok(theirs.synchronize()?);
                }
                _ => {
                    let mut address = 0;
                    check!(cuMemAllocAsync(&mut address, BYTES, ours.as_raw()))?;
                    check!(cuMemFreeAsync(address, ours.as_raw()))?;
                }
            }
            Ok(ours.synchronize()?)
        };
        timed(|| (0..REPEATS).try_for_each(|_| once()))
    });
}

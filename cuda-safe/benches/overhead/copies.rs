//! Memcpy bandwidth, to completion, by kind of memory and direction.

use std::time::Instant;

use cuda_safe::sys::driver::{CUresult, cuMemcpyDtoDAsync, cuMemcpyDtoHAsync, cuMemcpyHtoDAsync};
use cuda_safe::{Destination, Result, Source, Stream, check};

use crate::race::{Races, Side, Work};

const SIZES_MIB: [usize; 2] = [16, 256];

struct Copies<'a> {
    races: &'a mut Races,
    stream: &'a Stream,
    /// What every source holds.
    data: &'a [u8],
}

impl Copies<'_> {
    /// Races `raw`, which copies the same two ends, and then checks our copy once, untimed.
    fn race<D: Destination<Item = u8>>(
        &mut self,
        name: &str,
        src: &impl Source<Item = u8>,
        dst: &mut D,
        raw: impl Fn(&mut D) -> CUresult,
    ) -> Result<()> {
        let (stream, bytes) = (self.stream, self.data.len());
        let name = format!("{name}, {} MiB", bytes >> 20);
        let ran = self.races.run(&name, Work::Bytes(bytes), |side| {
            let began = Instant::now();
            match side {
                Side::Raw => check!(raw(dst))?,
                Side::Safe => stream.copy(src, dst)?,
            }
            stream.synchronize()?;
            Ok(began.elapsed())
        });
        if ran {
            let mut seen = vec![0; bytes];
            stream.copy(&seen, dst)?;
            stream.copy(src, dst)?;
            stream.copy(dst, &mut seen)?;
            assert!(seen == self.data, "{name}: the data arrived changed");
        }
        Ok(())
    }
}

pub(crate) fn run(races: &mut Races, stream: &Stream) -> Result<()> {
    for bytes in SIZES_MIB.map(|mib| mib << 20) {
        let mut data = vec![0_u8; bytes];
        fastrand::fill(&mut data);
        let (mut slice, mut pinned) = (data.clone(), stream.context().pinned::<u8>(bytes)?);
        stream.copy(&data, &mut pinned)?;
        let (source, mut device) = (stream.upload(&data)?, stream.zeros::<u8>(bytes)?);
        let (from, s) = (source.as_raw(), stream.as_raw());
        let mut copies = Copies { races, stream, data: &data };

        // SAFETY: each end has `bytes` bytes, and each turn waits for its copy.
        unsafe {
            copies.race("pinned to device", &pinned, &mut device, |to| {
                cuMemcpyHtoDAsync(to.as_raw(), pinned.as_raw().cast(), bytes, s)
            })?;
            copies.race("device to pinned", &source, &mut pinned, |to| {
                cuMemcpyDtoHAsync(to.as_raw().cast(), from, bytes, s)
            })?;
            copies.race("device to device", &source, &mut device, |to| {
                cuMemcpyDtoDAsync(to.as_raw(), from, bytes, s)
            })?;
            copies.race("slice to device", &data, &mut device, |to| {
                cuMemcpyHtoDAsync(to.as_raw(), data.as_ptr().cast(), bytes, s)
            })?;
            copies.race("device to slice", &source, &mut slice, |to| {
                cuMemcpyDtoHAsync(to.as_mut_ptr().cast(), from, bytes, s)
            })?;
        }
    }
    Ok(())
}

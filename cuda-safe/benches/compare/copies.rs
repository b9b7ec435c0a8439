//! Pinned and device memory, where there is nothing to gain and there must be nothing to lose.

use anyhow::{Result, ensure};
use cuda_safe::sys::driver::{CUresult, cuMemcpyDtoDAsync, cuMemcpyDtoHAsync, cuMemcpyHtoDAsync};
use cuda_safe::{Destination, Route, Source, Stream, check};

use crate::race::{Races, Side, Work, timed};
use crate::{Streams, random_bytes, table};

const SIZES: [usize; 2] = [16 << 20, 256 << 20];

struct Copies<'a> {
    races: &'a mut Races,
    stream: &'a Stream,
    /// What every source holds.
    data: &'a [u8],
}

impl Copies<'_> {
    /// Races `raw`, which copies the same two ends, and cudarc, which copies its own. Then checks
    /// our copy once, untimed.
    fn race<D: Destination<Item = u8>>(
        &mut self,
        name: &str,
        src: &impl Source<Item = u8>,
        dst: &mut D,
        raw: impl Fn(&mut D) -> CUresult,
        mut cudarc: impl FnMut() -> Result<()>,
    ) -> Result<()> {
        let (stream, bytes) = (self.stream, self.data.len());
        let name = format!("{name}, {}", table::size(bytes));
        let ran = self.races.run(&name, Work::Bytes(bytes), &Side::THREE, |side| {
            timed(|| {
                match side {
                    Side::Safe => stream.copy(src, dst)?,
                    Side::Cudarc => return cudarc(),
                    _ => check!(raw(dst))?,
                }
                Ok(stream.synchronize()?)
            })
        });
        if ran {
            let mut seen = vec![0; bytes];
            stream.copy(&seen, dst)?;
            stream.copy(src, dst)?;
            stream.copy(dst, &mut seen)?;
            ensure!(seen == self.data, "{name}: the data arrived changed");
        }
        Ok(())
    }
}

pub(crate) fn run(races: &mut Races, Streams { ours, theirs }: &Streams) -> Result<()> {
    for bytes in SIZES {
        let data = random_bytes(bytes);
        let mut pinned = ours.context().pinned::<u8>(bytes)?;
        ours.copy(&data, &mut pinned)?;
        let (source, mut device) = (ours.upload(&data)?, ours.zeros::<u8>(bytes)?);
        let (their_source, mut their_device) =
            (theirs.clone_htod(&data)?, theirs.alloc_zeros(bytes)?);
        let (from, s) = (source.as_raw(), ours.as_raw());
        let wait = || Ok(theirs.synchronize()?);
        let mut copies = Copies { races, stream: ours, data: &data };

        // SAFETY: each end has `bytes` bytes, and each turn waits for its copy.
        unsafe {
            let mut their_pinned = theirs.context().alloc_pinned::<u8>(bytes)?;
            their_pinned.as_mut_slice()?.copy_from_slice(&data);
            copies.race(
                "pinned to device",
                &pinned,
                &mut device,
                |to| cuMemcpyHtoDAsync(to.as_raw(), pinned.as_raw().cast(), bytes, s),
                || theirs.memcpy_htod(&their_pinned, &mut their_device).map(|()| wait())?,
            )?;
            copies.race(
                "device to pinned",
                &source,
                &mut pinned,
                |to| cuMemcpyDtoHAsync(to.as_raw().cast(), from, bytes, s),
                || theirs.memcpy_dtoh(&their_source, &mut their_pinned).map(|()| wait())?,
            )?;
            copies.race(
                "device to device",
                &source,
                &mut device,
                |to| cuMemcpyDtoDAsync(to.as_raw(), from, bytes, s),
                || theirs.memcpy_dtod(&their_source, &mut their_device).map(|()| wait())?,
            )?;
        }

        let name = format!("device to device through the host, {}", table::size(bytes));
        races.run(&name, Work::Bytes(bytes), &Side::TWO, |side| {
            // SAFETY: as above.
            timed(|| unsafe {
                if side == Side::Safe {
                    ours.copy_by(Route::Host, &source, &mut device)?;
                } else {
                    check!(cuMemcpyDtoHAsync(pinned.as_raw().cast(), from, bytes, s))?;
                    check!(cuMemcpyHtoDAsync(device.as_raw(), pinned.as_raw().cast(), bytes, s))?;
                }
                Ok(ours.synchronize()?)
            })
        });

        // The raw side is a `Vec`. Memory that the CPU does not cache would be many times slower.
        let name = format!("the CPU reads pinned memory, {}", table::size(bytes));
        races.run(&name, Work::Bytes(bytes), &Side::TWO, |side| {
            let pinned = pinned.read()?;
            let bytes = if side == Side::Safe { &pinned[..] } else { &data[..] };
            timed(|| Ok(_ = std::hint::black_box(bytes.iter().fold(0, |sum, byte| sum ^ byte))))
        });
    }
    Ok(())
}

//! Plain slices and new `Vec`s, to and from the device, to completion.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context as _, Result, ensure};
use cuda_safe::sys::driver::{cuMemcpyDtoHAsync, cuMemcpyHtoDAsync};
use cuda_safe::{Pinned, check};

use crate::race::{Races, Side, Work, timed};
use crate::{Streams, chart, host, random_bytes, table};

const LARGEST: usize = 1 << 30;
const HEADLINE: [usize; 2] = [16 << 20, 256 << 20];

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Up,
    Down,
    IntoVec,
}

struct Slices<'a> {
    races: &'a mut Races,
    streams: &'a Streams,
    data: Vec<u8>,
    back: Vec<u8>,
    pinned: Pinned<u8>,
}

pub(crate) fn run(races: &mut Races, streams: &Streams, card: &str) -> Result<()> {
    let (data, back) = (random_bytes(LARGEST), vec![1; LARGEST]);
    let pinned = streams.ours.context().pinned(LARGEST)?;
    let mut slices = Slices { races, streams, data, back, pinned };
    slices.streams.ours.copy(&slices.data, &mut slices.pinned)?;

    // Every power of two from 1 KiB, and just past each size at which a copy changes its plan.
    let mut sizes: Vec<usize> = (2..10).step_by(2).chain(10..=30).map(|power| 1 << power).collect();
    sizes.extend([257 << 10, 384 << 10, 513 << 10]);
    sizes.sort_unstable();
    let start = slices.races.outcomes.len();
    for way in [Way::Up, Way::Down] {
        for &bytes in &sizes {
            slices.races.brief = !HEADLINE.contains(&bytes);
            slices.race("", way, bytes)?;
        }
    }
    if let Some((up, down)) = slices.races.outcomes[start..].split_at_checked(sizes.len())
        && down.len() == sizes.len()
    {
        let panels = [("Slice to device", up), ("Device to slice", down)];
        let path = env::var_os("CUDA_BENCH_CHART").map_or("bandwidth.svg".into(), PathBuf::from);
        fs::write(&path, chart::draw(&panels, card)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
        println!("The chart is in {}\n", path.display());
    }

    slices.races.brief = true;
    HEADLINE.into_iter().try_for_each(|bytes| slices.race("", Way::IntoVec, bytes))?;
    [Way::Up, Way::Down].into_iter().try_for_each(|way| slices.race("", way, 300_000_000))?;
    if host::keep_two_cores() {
        // Until the threads that had every core have ended.
        thread::sleep(Duration::from_secs(6));
        for way in [Way::Up, Way::Down, Way::IntoVec] {
            for bytes in [2 << 20, HEADLINE[0], HEADLINE[1]] {
                slices.race("2 cores, ", way, bytes)?;
            }
        }
    }
    Ok(())
}

impl Slices<'_> {
    fn race(&mut self, prefix: &str, way: Way, bytes: usize) -> Result<()> {
        let Streams { ours, theirs } = self.streams;
        let data = &self.data[..bytes];
        let (mut device, mut their_device) = (ours.zeros(bytes)?, theirs.alloc_zeros(bytes)?);
        ours.copy(&self.pinned.slice(..bytes)?, &mut device)?;
        theirs.memcpy_htod(&self.pinned.read()?[..bytes], &mut their_device)?;
        theirs.synchronize()?;
        ours.synchronize()?;
        let (address, pinned, s) = (device.as_raw(), self.pinned.as_raw(), ours.as_raw());
        let mut vec = Vec::new();

        let what = ["slice to device", "device to slice", "device to new Vec"][way as usize];
        let name = format!("{prefix}{what}, {}", table::size(bytes));
        let sides = if way == Way::IntoVec { &Side::THREE[..] } else { &Side::ALL[..] };
        let ran = self.races.run(&name, Work::Bytes(bytes), sides, |side| {
            vec = Vec::new();
            // With one destination, each side would find it as the last had left it in the cache.
            let start = if bytes <= LARGEST / 4 { side as usize * bytes } else { 0 };
            let back = &mut self.back[start..start + bytes];
            // SAFETY: each end has `bytes` bytes, and the turn waits for its copy.
            timed(|| unsafe {
                let up =
                    |from: *const u8| check!(cuMemcpyHtoDAsync(address, from.cast(), bytes, s));
                let down = |to: *mut u8| check!(cuMemcpyDtoHAsync(to.cast(), address, bytes, s));
                match (way, side) {
                    (Way::Up, Side::Safe) => ours.copy(data, &mut device)?,
                    (Way::Up, Side::Raw) => up(data.as_ptr())?,
                    (Way::Up, Side::Cudarc) => theirs.memcpy_htod(data, &mut their_device)?,
                    (Way::Up, Side::Pinned) => up(pinned)?,
                    (Way::Down, Side::Safe) => ours.copy(&device, back)?,
                    (Way::Down, Side::Raw) => down(back.as_mut_ptr())?,
                    (Way::Down, Side::Cudarc) => theirs.memcpy_dtoh(&their_device, back)?,
                    (_, Side::Pinned) => down(pinned)?,
                    (Way::IntoVec, Side::Safe) => vec = ours.download(&device)?,
                    (Way::IntoVec, Side::Cudarc) => vec = theirs.clone_dtoh(&their_device)?,
                    (Way::IntoVec, Side::Raw) => {
                        vec.reserve_exact(bytes);
                        down(vec.as_mut_ptr())?;
                    }
                }
                if side == Side::Cudarc {
                    Ok(theirs.synchronize()?)
                } else {
                    Ok(ours.synchronize()?)
                }
            })
        });
        if ran {
            let back = &mut self.back[..bytes];
            back.fill(0);
            ours.fill(&mut device, 0)?;
            ours.copy(data, &mut device)?;
            ours.copy(&device, back)?;
            let whole = back == data && (way != Way::IntoVec || ours.download(&device)? == data);
            ensure!(whole, "{name}: the data arrived changed");
        }
        Ok(())
    }
}

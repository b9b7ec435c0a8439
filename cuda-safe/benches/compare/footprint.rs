//! How much host memory a copy takes besides its slice, which must not grow with the slice.

use anyhow::{Result, ensure};
use cuda_safe::{Buffer, Stream};

use crate::race::{Races, Side, Work, timed};
use crate::{host, random_bytes, table};

const SIZES: [usize; 2] = [1 << 30, 10 << 30];

/// The data repeats at this length, which no block or piece has.
const PERIOD: usize = 1_000_003;

/// Returns a line for the report, unless a filter has left it out.
pub(crate) fn run(races: &mut Races, stream: &Stream) -> Result<Option<String>> {
    let room = host::available_bytes().unwrap_or(0).min(stream.context().memory_info()?.free);
    if room < SIZES[1] + (4 << 30) {
        return Ok(Some("Host memory was not measured: that needs 14 GiB on both sides.".into()));
    }
    let pattern = random_bytes(PERIOD);
    // The data, its buffer, and the peak with both in place. They are made when first needed.
    let mut state: Option<(Vec<u8>, Buffer<u8>, usize)> = None;
    let mut extras = Vec::new();
    races.brief = true;
    for bytes in SIZES {
        let name = format!("slice up and down again, {}", table::size(bytes));
        let ran = races.run(&name, Work::Bytes(2 * bytes), &[Side::Safe], |_| {
            let (data, device, _) = match &mut state {
                Some(state) => state,
                none => {
                    let data = pattern.repeat(SIZES[1].div_ceil(PERIOD));
                    let device = stream.zeros(SIZES[1])?;
                    stream.synchronize()?;
                    none.insert((data, device, host::peak_bytes()))
                }
            };
            timed(|| {
                stream.copy(&data[..bytes], &mut device.slice_mut(..bytes)?)?;
                Ok(stream.copy(&device.slice(..bytes)?, &mut data[..bytes])?)
            })
        });
        if let (true, Some((_, _, before))) = (ran, &state) {
            let extra = (host::peak_bytes() - before) >> 20;
            extras.push(format!("{extra} MiB at {}", table::size(bytes)));
        }
    }
    races.brief = false;
    let Some((data, ..)) = state else { return Ok(None) };
    ensure!(data.chunks(PERIOD).all(|chunk| chunk == pattern), "the data came back changed");
    Ok(Some(format!("Peak host memory besides the slice: {}.", extras.join(", "))))
}

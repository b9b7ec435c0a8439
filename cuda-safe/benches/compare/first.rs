//! The first large upload of a process, which also starts the threads and pins the memory.

use std::env;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use cuda_safe::sys::driver::cuMemcpyHtoDAsync;
use cuda_safe::{Stream, check};

use crate::race::{Races, Side, Work, timed};
use crate::random_bytes;

const BYTES: usize = 256 << 20;

/// Each turn is a new process, which gets this argument and then its side.
const MARK: &str = "--first-upload";

pub(crate) fn run(races: &mut Races) {
    races.brief = true;
    races.run("first upload of a process, 256 MiB", Work::Bytes(BYTES), &Side::TWO, |side| {
        let output = Command::new(env::current_exe()?).args([MARK, side.name()]).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(Duration::from_nanos(String::from_utf8(output.stdout)?.trim().parse()?))
    });
    races.brief = false;
}

/// Takes a turn, if this process was started for one.
pub(crate) fn serve(stream: &Stream) -> Result<bool> {
    let Some(side) = env::args().skip_while(|arg| arg != MARK).nth(1) else { return Ok(false) };
    let (data, mut device) = (random_bytes(BYTES), stream.zeros::<u8>(BYTES)?);
    stream.synchronize()?;
    let took = timed(|| {
        if side == Side::Safe.name() {
            stream.copy(&data, &mut device)?;
        } else {
            let (to, from) = (device.as_raw(), data.as_ptr().cast());
            // SAFETY: both ends have that size, and the wait follows.
            unsafe { check!(cuMemcpyHtoDAsync(to, from, BYTES, stream.as_raw()))? };
        }
        Ok(stream.synchronize()?)
    })?;
    ensure!(stream.download(&device)? == data, "the data arrived changed");
    println!("{}", took.as_nanos());
    Ok(true)
}

//! Times cuda-safe against the raw calls that it wraps, and closes with one table of ratios.
#![allow(unsafe_code)]

mod copies;
mod kernels;
mod launches;
mod race;

use std::process::ExitCode;

use cuda_safe::{Context, Result};

use self::race::Races;

fn main() -> ExitCode {
    run().map_or_else(
        |error| {
            eprintln!("The benchmarks need a working NVIDIA GPU: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run() -> Result<()> {
    let ctx = Context::primary(0)?;
    let stream = ctx.new_stream()?;
    let mut races = Races::new();
    launches::run(&mut races, &stream)?;
    copies::run(&mut races, &stream)?;
    kernels::run(&mut races, &stream)?;
    races.print_table(&ctx.device().name()?);
    Ok(())
}

//! Times cuda-safe beside the raw driver and cudarc, and closes with one table of ratios.
#![allow(unsafe_code)]

mod allocations;
mod batches;
mod callbacks;
mod chart;
mod collectives;
mod copies;
mod features;
mod first;
mod footprint;
mod futures;
mod graphs;
mod host;
mod kernels;
mod launches;
mod math;
mod pipelines;
mod race;
mod regions;
mod scale;
mod slices;
mod table;
mod workloads;

use std::env;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use cuda_safe::{Context, Stream};
use cudarc::driver::{CudaContext, CudaStream};

use self::race::Races;

/// A stream for each library, in the one primary context. The raw calls use ours.
struct Streams {
    ours: Stream,
    theirs: Arc<CudaStream>,
}

fn main() -> ExitCode {
    run().map_or_else(
        |error| {
            eprintln!("{error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run() -> Result<()> {
    let ctx = Context::primary(0).context("The benchmarks need a working NVIDIA GPU")?;
    let ours = ctx.new_stream()?;
    if first::serve(&ours)? || collectives::serve(&ours)? {
        return Ok(());
    }
    let (mut races, card) = (Races::new(), ctx.device().name()?);
    let filter = env::args().skip(1).find(|arg| !arg.starts_with('-')).unwrap_or_default();
    // The others take seconds to set up even when they are filtered out.
    if filter.starts_with("scale") {
        return scale::run(&ctx, &card, &filter);
    }
    let streams = Streams { ours, theirs: CudaContext::new(0)?.new_stream()? };
    // First, since it reads the process's peak memory.
    let footprint = footprint::run(&mut races, &streams.ours)?;
    first::run(&mut races);
    launches::run(&mut races, &streams)?;
    workloads::run(&mut races, &streams.ours, &filter)?;
    graphs::run(&mut races, &streams.ours)?;
    features::run(&mut races, &streams.ours)?;
    let idle = futures::run(&mut races, &ctx)?;
    callbacks::run(&mut races, &ctx)?;
    regions::run(&mut races, &streams.ours)?;
    collectives::run(&mut races)?;
    allocations::run(&mut races, &streams);
    pipelines::run(&mut races, &ctx)?;
    kernels::run(&mut races, &streams.ours)?;
    math::run(&mut races, &streams.ours)?;
    copies::run(&mut races, &streams)?;
    batches::run(&mut races, &streams)?;
    scale::run(&ctx, &card, &filter)?;
    // Last, since it gives up all but two cores.
    slices::run(&mut races, &streams, &card)?;
    table::print(&races.outcomes, &card);
    footprint.iter().chain(&idle).for_each(|line| println!("\n{line}"));
    Ok(())
}

fn random_bytes(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::fill(&mut bytes);
    bytes
}

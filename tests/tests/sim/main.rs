//! Tests that need the simulator's checks or controls. They use it even where there is a GPU.
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

mod benchmarks;
mod controls;
mod costs;
mod failures;
mod findings;
mod fuzz;
mod inside_kernels;
mod interpreter;
mod lacking_features;
mod nccl;
mod offload;
mod old_driver;
mod random_programs;
mod readers;
mod routes;
mod shortcuts;
mod soundness;
mod temporaries;
mod virtual_memory;

use std::collections::BTreeMap;

use cuda_safe::{Context, Launch, Stream};
use cuda_sim::{Config, Machine};

/// Runs `f` with two streams on a machine of its own.
#[track_caller]
fn on(config: Config, f: impl FnOnce(Machine, &Stream, &Stream)) {
    let machine = Machine::new(config);
    machine.run(|| {
        let ctx = Context::primary(0).unwrap();
        f(machine, &ctx.new_stream().unwrap(), &ctx.new_stream().unwrap());
    });
}

fn one() -> Launch {
    Launch::new(1, 1)
}

/// Every call but the look at the current context, with how often it was made.
fn tally(machine: Machine, f: impl FnOnce()) -> Vec<(&'static str, usize)> {
    let mut counts = BTreeMap::new();
    machine.calls_during(f).iter().for_each(|call| *counts.entry(call.function).or_insert(0) += 1);
    counts.remove("cuCtxGetCurrent");
    counts.into_iter().collect()
}

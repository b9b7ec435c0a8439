//! Many threads, views, nodes and buffers, each beside the raw driver and at two sizes.
//!
//! A turn that has gone quadratic takes seconds, so these are bounded by time and do without
//! criterion, which always takes ten samples.

mod kernel;
mod nodes;
mod threads;
mod turns;
mod views;

use std::time::Duration;

use anyhow::{Context as _, Result};
use cuda_safe::Context;

use self::turns::Timing;

/// One kind of work.
pub(crate) struct Workload {
    pub(crate) name: &'static str,
    /// The smaller of its two sizes. The other is ten times that.
    size: usize,
    /// Measures it at a size, for about so long, and checks both sides' results.
    pub(crate) measure: fn(&Context, usize, Duration) -> Result<Timing>,
}

pub(crate) const WORKLOADS: [Workload; 8] = [
    Workload { name: "16 threads launch, N pages each", size: 100, measure: threads::launches },
    Workload {
        name: "16 threads, Launch::reads, N pages",
        size: 100,
        measure: threads::declared_reads,
    },
    Workload { name: "16 threads replay, N shared buffers", size: 50, measure: threads::replays },
    Workload { name: "fills on N views", size: 10_000, measure: views::fills },
    Workload { name: "capture over N views", size: 3000, measure: views::capture },
    Workload { name: "graph.add of N independent nodes", size: 1000, measure: nodes::add },
    Workload { name: "set_kernel in a chain of N", size: 1000, measure: nodes::set_kernel },
    Workload { name: "copy_batch, N buffers change stream", size: 10_000, measure: views::batch },
];

/// For each workload at each size.
const TIME: Duration = Duration::from_secs(1);

/// Prints a row for each workload whose name, after `scale `, contains `filter`.
pub(crate) fn run(ctx: &Context, card: &str, filter: &str) -> Result<()> {
    let is_wanted = |workload: &&Workload| format!("scale {}", workload.name).contains(filter);
    for (index, Workload { name, size, measure }) in WORKLOADS.iter().filter(is_wanted).enumerate()
    {
        if index == 0 {
            println!("\nMedians on {card}: our time for one item, and that over the raw driver's.");
            println!("Growth is the time for one item at 10 N over that at N.\n");
            let columns = ["N", "µs", "× raw", "10 N", "µs", "× raw", "growth", "of raw"];
            println!("{:36}{}", "work", columns.map(|title| format!("{title:>10}")).concat());
        }
        let at = |n: usize| measure(ctx, n, TIME).with_context(|| format!("{name}, with N = {n}"));
        let (small, large) = (at(*size)?, at(10 * size)?);
        let cells = |n: usize, timing: &Timing| {
            format!("{n:10}{:10.2}{:10.2}", timing.ours * 1e6, timing.ratio)
        };
        println!(
            "{name:36}{}{}{:10.2}{:10.2}",
            cells(*size, &small),
            cells(10 * size, &large),
            large.ours / small.ours,
            large.raw / small.raw
        );
    }
    Ok(())
}

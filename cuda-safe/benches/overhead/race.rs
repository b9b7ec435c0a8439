//! Runs two ways of doing the same work turn and turn about.
//!
//! A host's speed drifts by more than the differences that matter here. So whichever of the two
//! criterion is measuring, both run, and the ratio comes from neighbouring pairs.

use std::time::Duration;

use criterion::{Criterion, SamplingMode, Throughput};
use cuda_safe::Result;

/// Who does the work.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Side {
    Raw,
    Safe,
}

/// What one turn does.
#[derive(Clone, Copy)]
pub(crate) enum Work {
    Calls(u32),
    Bytes(usize),
}

pub(crate) struct Races {
    criterion: Criterion,
    rows: Vec<String>,
}

impl Races {
    pub(crate) fn new() -> Self {
        let criterion = Criterion::default()
            .sample_size(10)
            .warm_up_time(Duration::from_millis(300))
            .measurement_time(Duration::from_millis(1200))
            .configure_from_args();
        Self { criterion, rows: Vec::new() }
    }

    /// `turn` does the work once, and returns the time that counts. Says whether it ran at all,
    /// which a filter can prevent.
    pub(crate) fn run(
        &mut self,
        name: &str,
        work: Work,
        mut turn: impl FnMut(Side) -> Result<Duration>,
    ) -> bool {
        let mut pairs: Vec<[Duration; 2]> = Vec::new();
        let mut group = self.criterion.benchmark_group(name);
        group.sampling_mode(SamplingMode::Flat).throughput(match work {
            Work::Calls(calls) => Throughput::Elements(calls.into()),
            Work::Bytes(bytes) => Throughput::BytesDecimal(bytes as u64),
        });
        for (label, measured) in [("raw", Side::Raw), ("cuda-safe", Side::Safe)] {
            let mut pair = || -> Duration {
                let mut order = [Side::Raw, Side::Safe];
                order.rotate_left(pairs.len() % 2);
                let mut times = [Duration::ZERO; 2];
                for side in order {
                    times[side as usize] = turn(side).expect("the work failed");
                }
                pairs.push(times);
                times[measured as usize]
            };
            group.bench_function(label, |bencher| {
                bencher.iter_custom(|turns| (0..turns).map(|_| pair()).sum())
            });
        }
        group.finish();
        if !pairs.is_empty() {
            self.rows.push(row(name, work, &pairs));
        }
        !pairs.is_empty()
    }

    pub(crate) fn print_table(&self, card: &str) {
        println!("\nMedians on {card}\n");
        println!("{:34}{:>14}{:>14}   ratio to raw", "work", "raw", "cuda-safe");
        self.rows.iter().for_each(|row| println!("{row}"));
    }
}

fn row(name: &str, work: Work, pairs: &[[Duration; 2]]) -> String {
    let median = |of: fn([f64; 2]) -> f64| -> f64 {
        let mut values: Vec<f64> =
            pairs.iter().map(|pair| of(pair.map(|time| time.as_secs_f64()))).collect();
        values.sort_by(f64::total_cmp);
        values[values.len() / 2]
    };
    let [raw, safe] =
        [median(|[raw, _]| raw), median(|[_, safe]| safe)].map(|seconds| match work {
            Work::Calls(calls) => format!("{:.3} µs", seconds * 1e6 / f64::from(calls)),
            Work::Bytes(bytes) => format!("{:.1} GB/s", bytes as f64 / seconds / 1e9),
        });
    let ratio = match work {
        Work::Calls(_) => format!("{:.3}× the time", median(|[raw, safe]| safe / raw)),
        Work::Bytes(_) => format!("{:.3}× the bandwidth", median(|[raw, safe]| raw / safe)),
    };
    format!("{name:34}{raw:>14}{safe:>14}   {ratio}")
}

//! Random programs that a real driver can run, with streams held up at random.

use std::ops::Range;

use cuda_safe::Result;
use cuda_tests::gpu;

#[path = "../random_program/mod.rs"]
mod program;

fn run(seeds: Range<u64>) -> Result<()> {
    let _gpu = gpu();
    seeds.into_iter().try_for_each(|seed| program::run(seed, false).map(drop))
}

/// Every size of buffer, in few enough programs for compute-sanitizer.
#[test]
fn a_few_match_the_sequential_model() -> Result<()> {
    run(0..20)
}

#[test]
#[ignore = "needs a real GPU; the simulator's own suite runs these seeds"]
fn hundreds_match_the_sequential_model() -> Result<()> {
    run(20..400)
}

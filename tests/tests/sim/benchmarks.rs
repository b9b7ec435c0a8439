//! The benchmarks of scale compute raw addresses, so the simulator checks those before a GPU gets them.

use std::time::Duration;

use cuda_sim::Config;

use crate::on;

// The table of figures is for a GPU only.
#[allow(dead_code)]
#[path = "../../../cuda-safe/benches/compare/scale/mod.rs"]
mod scale;

#[test]
fn both_sides_of_each_benchmark_of_scale_stay_in_bounds_and_give_the_right_result() {
    for workload in scale::WORKLOADS {
        on(Config::new(), |_, stream, _| {
            let outcome = (workload.measure)(stream.context(), 23, Duration::ZERO);
            assert!(outcome.is_ok(), "{}: {:?}", workload.name, outcome.err());
        });
    }
}

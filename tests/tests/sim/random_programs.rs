//! Random programs, with every access checked and nothing left alive.

use std::time::{Duration, Instant};

use cuda_sim::{Config, Machine};
use cuda_tests::PATIENCE;

#[path = "../random_program/mod.rs"]
mod program;

#[test]
fn random_programs_match_the_sequential_model_with_no_finding() {
    for seed in 0..400 {
        let machine =
            Machine::new(Config::new().memory_pools(seed % 7 != 0).shortcuts(seed % 3 == 0));
        machine.run(|| {
            if program::run(seed, true).unwrap() {
                return;
            }
            // A helper thread lets go of host functions, once they have run.
            let began = Instant::now();
            while !machine.alive().is_empty() && began.elapsed() < PATIENCE {
                std::thread::sleep(Duration::from_millis(1));
            }
            assert!(machine.alive().is_empty(), "{:?}", machine.alive());
        });
    }
}

//! compute-sanitizer's racecheck must agree with the simulator, whose verdicts on the same kernels
//! are tested in sim/inside_kernels.rs.

use std::env;
use std::process::Command;

use cuda_tests::{MISSING_BARRIERS, gpu};

/// Tells the process that racecheck watches which kernel to run, and whether with its barrier.
const CASE: &str = "CUDA_TESTS_RACE";

#[test]
#[ignore = "needs a GPU, and compute-sanitizer on PATH"]
fn it_finds_each_missing_barrier_and_nothing_else() {
    let cases = MISSING_BARRIERS.iter().flat_map(|case| [(case, true), (case, false)]);
    let mut disagreements = Vec::new();
    for ((name, kernel), careful) in cases {
        let case = format!("{name} {careful}");
        match env::var(CASE) {
            Ok(chosen) if chosen == case => {
                let stream = &gpu().a;
                let mut x = stream.upload(&Vec::from_iter(0..64)).unwrap();
                kernel(stream, &mut x, careful).and(stream.synchronize()).unwrap();
            }
            Ok(_) => {}
            Err(_) => disagreements.extend((is_clean(&case) != careful).then_some(case)),
        }
    }
    assert!(disagreements.is_empty(), "racecheck disagrees on {disagreements:?}");
}

fn is_clean(case: &str) -> bool {
    let output = Command::new("compute-sanitizer")
        .args(["--tool", "racecheck"])
        .arg(env::current_exe().unwrap())
        .args(["--include-ignored", "racecheck::"])
        .env(CASE, case)
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(said.contains("1 passed") && said.contains("RACECHECK SUMMARY"), "{said}");
    said.contains("RACECHECK SUMMARY: 0 hazards")
}

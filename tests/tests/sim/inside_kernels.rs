//! The mistakes that the simulator finds inside a kernel, and how it words them.

use cuda_safe::{Buffer, Launch, Result, Stream};
use cuda_sim::FindingKind::{self, *};
use cuda_sim::{Config, Finding};
use cuda_tests::{MISSING_BARRIERS, hopper};

use crate::{on, one};

const SOURCE: &str = include_str!("../../kernels/mistakes.cu");

/// Returns what is found when `launch` gets the numbers from 0 to 63.
fn findings(launch: impl FnOnce(&Stream, &mut Buffer<u32>) -> Result<()>) -> Vec<Finding> {
    let mut found = Vec::new();
    on(Config::new().compute_capability(9, 0), |machine, s, _| {
        let mut x = s.upload(&Vec::from_iter(0..64)).unwrap();
        let outcome = launch(s, &mut x).and_then(|()| s.synchronize());
        found = machine.take_findings();
        assert_eq!(outcome.is_ok(), found.is_empty(), "{outcome:?}");
    });
    found
}

/// Asserts that there is one finding, which has these words.
#[track_caller]
fn assert_finds(found: &[Finding], kind: FindingKind, parts: &[&str]) {
    assert!(found.len() == 1 && found[0].kind() == kind, "{found:#?}");
    assert!(parts.iter().all(|part| found[0].to_string().contains(part)), "{}", found[0]);
}

/// Returns how a finding names the first line of the source that has this text.
fn place(text: &str) -> String {
    format!("mistakes.cu:{}", 1 + SOURCE.lines().position(|line| line.contains(text)).unwrap())
}

fn block() -> Launch {
    Launch::new(1, 64)
}

#[test]
fn each_missing_barrier_is_a_race_and_each_barrier_ends_it() {
    for (name, kernel) in MISSING_BARRIERS {
        assert_eq!(findings(|s, x| kernel(s, x, true)), [], "{name}");
        assert_finds(&findings(|s, x| kernel(s, x, false)), Race, &[name]);
    }
}

#[test]
fn a_race_names_the_kernel_both_lines_and_both_threads() {
    let found = findings(|s, x| unsafe { hopper::reverse(s, block(), x, false) });
    let [write, read] = ["tile[threadIdx.x] = x", "tile[63 - threadIdx.x]"].map(place);
    let parts = ["kernel `reverse`", &write, &read, "of block (0, 0, 0) writes", "__syncthreads"];
    assert_finds(&found, Race, &parts);
    assert_eq!(found[0].to_string().matches("thread (").count(), 2);
}

#[test]
fn the_target_of_an_asynchronous_copy_must_be_waited_for() {
    let run = |careful| findings(|s, x| unsafe { hopper::copy_async(s, block(), x, careful) });
    assert_eq!(run(true), []);
    assert_finds(
        &run(false),
        EarlyRead,
        &[&place("memcpy_async("), &place("tile[threadIdx.x] + 1")],
    );
}

#[test]
fn a_dependent_launch_must_wait_for_the_kernel_ahead_on_a_stream_and_in_a_graph() {
    for captured in [false, true] {
        let run = |second: Launch, careful| {
            findings(|s, x| {
                let mut both = |s: &Stream| unsafe {
                    hopper::follow(s, block(), &mut *x, true)?;
                    hopper::follow(s, second, &mut *x, careful)
                };
                if captured { s.replay(&s.capture(both)?.0) } else { both(s) }
            })
        };
        assert_eq!([run(block().dependent(), true), run(block(), false)], [[], []]);
        assert_finds(
            &run(block().dependent(), false),
            EarlyRead,
            &[&place("<volatile unsigned *>")],
        );
    }
}

#[test]
fn unwritten_shared_memory_is_found_only_if_it_reaches_a_result() {
    let run = |careful| findings(|s, x| unsafe { hopper::half_written(s, block(), x, careful) });
    assert_eq!(run(true), []);
    assert_finds(
        &run(false),
        Uninitialized,
        &[&place("2 * tile"), &place("? 0 : doubled"), "thread (32, 0, 0)"],
    );
}

#[test]
fn a_kernel_must_keep_to_its_view_inside_an_allocation_even_in_a_graph() {
    let overrun = |s: &Stream, x: &mut Buffer<u32>| unsafe {
        hopper::reverse(s, block(), x.slice_mut(..63)?, true)
    };
    let parts = [
        "at offset 252 of the argument `x`, which has 252 bytes",
        "thread (63, 0, 0)",
        "mistakes.cu:",
    ];
    assert_finds(&findings(overrun), OutOfBounds, &parts);
    assert_finds(&findings(|s, x| s.replay(&s.capture(|s| overrun(s, x))?.0)), OutOfBounds, &parts);
}

#[test]
fn a_kernel_must_not_write_through_a_read_only_view() {
    let found = findings(|s, x| unsafe { hopper::scribble(s, one(), &*x) });
    assert_finds(&found, OutOfBounds, &["the argument `input`, which is read-only"]);
}

#[test]
fn a_raw_pointer_has_only_the_bounds_of_its_allocation() {
    let found = findings(|s, x| unsafe {
        hopper::reverse(s, block(), cuda_safe::DevicePtr::from_raw(x.as_raw()), true)
    });
    assert_eq!(found, []);
}

#[test]
fn a_dependent_launch_never_starts_ahead_of_the_branch_that_it_forks_from() {
    let found = findings(|s, x| {
        let both = |s: &Stream| unsafe {
            hopper::follow(s, block(), &mut *x, true)?;
            hopper::follow(&s.fork()?, block().dependent(), &mut *x, false)
        };
        s.replay(&s.capture(both)?.0)
    });
    assert_eq!(found, []);
}

#[test]
fn what_a_kernel_needs_is_listed_without_running_it() {
    let ptx = ".version 8.0\n.target sm_90a\n.address_size 64
        .entry plain() { ret; }
        .entry newer() { wgmma.fence.sync.aligned; }";
    let lacks = cuda_sim::unsupported(ptx).unwrap();
    assert_eq!(lacks[0], ("plain".into(), vec![]));
    assert!(lacks[1].1[0].contains("wgmma"), "{lacks:?}");
}

//! Kernels that use the heap, cooperative groups, barrier objects, fp8 and tensor cores.

use cuda_safe::{Buffer, Launch, Result, Stream};
use cuda_tests::{hopper, on_hopper};

/// Runs a kernel on small random numbers, and compares its first `len` results with `expected`.
#[track_caller]
fn assert_gives(
    s: &Stream,
    kernel: impl FnOnce(&mut Buffer<u32>) -> Result<()>,
    len: usize,
    expected: impl Fn(&[u32], usize) -> u32,
) -> Result<()> {
    let before = Vec::from_iter((0..1024).map(|_| fastrand::u32(..32)));
    let mut x = s.upload(&before)?;
    kernel(&mut x)?;
    assert_eq!(s.download(&x)?[..len], Vec::from_iter((0..len).map(|at| expected(&before, at))));
    Ok(())
}

#[test]
fn kernels_can_allocate() {
    on_hopper(|s, _| {
        let kernel = |x: &mut _| unsafe { hopper::heap(s, Launch::new(1, 32), x) };
        assert_gives(s, kernel, 32, |x, at| 3 * x[at] + 3)
    });
}

#[test]
fn the_blocks_of_a_cooperative_grid_wait_for_each_other() {
    on_hopper(|s, _| {
        let launch = Launch::new(4, 32).cooperative();
        assert_gives(
            s,
            |x| unsafe { hopper::reverse_in_grid(s, launch, x) },
            128,
            |x, at| x[127 - at],
        )
    });
}

#[test]
fn a_tile_can_be_wider_than_a_warp() {
    on_hopper(|s, _| {
        let kernel = |x: &mut _| unsafe { hopper::wide_tiles(s, Launch::new(1, 128), x) };
        assert_gives(s, kernel, 128, |x, at| x[at / 64 * 64..][..64].iter().sum())
    });
}

#[test]
fn a_barrier_object_waits_for_an_asynchronous_copy() {
    on_hopper(|s, _| {
        let kernel = |x: &mut _| unsafe { hopper::reverse_with_barrier(s, Launch::new(1, 128), x) };
        assert_gives(s, kernel, 128, |x, at| x[127 - at])
    });
}

#[test]
fn fp8_rounds_to_even() {
    on_hopper(|s, _| {
        let kernel = |x: &mut _| unsafe { hopper::through_fp8(s, Launch::new(1, 32), x) };
        let rounded =
            |x: u32| if x < 16 { x } else { 2 * (x as f32 / 2.0).round_ties_even() as u32 };
        assert_gives(s, kernel, 32, |x, at| rounded(x[at]))
    });
}

#[test]
fn tensor_cores_multiply_matrices() {
    on_hopper(|s, _| {
        let kernel = |x: &mut _| unsafe { hopper::tensor_cores(s, Launch::new(1, 32), x) };
        let term = |x: &[u32], at: usize, k: usize| x[at / 16 * 16 + k] * x[256 + at % 16 * 16 + k];
        assert_gives(s, kernel, 256, |x, at| (0..16).map(|k| term(x, at, k)).sum())
    });
}

//! What a GPU or a driver that lacks a feature is told.

use cuda_safe::tensor_map::Tiled;
use cuda_safe::{ErrorKind, Result};
use cuda_sim::Config;
use cuda_tests::kernels;

use crate::{on, one};

#[track_caller]
fn assert_needs<T>(outcome: Result<T>, words: &str) {
    let error = outcome.err().expect("the call should have failed");
    assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains(words), "{error}");
}

#[test]
fn an_old_gpu_is_told_which_compute_capability_it_needs() {
    on(Config::new(), |_, s, _| {
        let x = s.zeros::<f32>(16).unwrap();
        assert_needs(Tiled::new([16], [4]).map(&x), "compute capability 9.0, and this GPU has 7.5");
        assert_needs(unsafe { kernels::delay(s, one().dependent(), 0) }, "capability 9.0");
        assert_needs(unsafe { kernels::delay(s, one().persist_in_l2(&x), 0) }, "capability 8.0");
    });
}

#[test]
fn an_old_driver_is_told_which_version_it_needs() {
    on(Config::new().driver_version(12, 2), |_, s, _| {
        assert_needs(s.context().partition(&[2]), "12.5");
        assert_needs(s.capture(|s| s.new_condition(0)), "12.4");
    });
    on(Config::new().driver_version(12, 6), |_, s, _| {
        assert_needs(s.capture(|s| s.switch(s.new_condition(0)?, 2, |_| Ok(()))), "12.8");
        assert_needs(s.capture(|s| s.if_else(s.new_condition(0)?, |_| Ok(()))), "12.8");
    });
}

//! Other toolkits, and life outside the checkout. These are slow, so only .ci/run runs them.

mod installed;
mod layouts;
mod manual;
mod toolkits;

use std::path::Path;
use std::process::Command;

use crate::consumer::output_of;

/// Runs the first program with nothing in its environment.
#[track_caller]
fn assert_runs(program: &Path) {
    let expected = Vec::from_iter(1..=16);
    assert_eq!(output_of(Command::new(program).env_clear(), true), format!("{expected:?}\n"));
}

//! Runs a test's body in a process of its own, for what cannot be undone.

use std::env;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::TIME_LIMIT;

const MARK: &str = "CUDA_TESTS_CHILD";

/// Runs `body`, a closure written directly in a test function, in a new process.
pub fn in_child(body: impl FnOnce()) {
    in_child_with(|_| {}, body);
}

/// As [`in_child`], after `prepare` has adjusted the command.
pub fn in_child_with<F: FnOnce()>(prepare: impl FnOnce(&mut Command), body: F) {
    // The closure's type is named `crate::module::test::{{closure}}`.
    let (_, path) = std::any::type_name::<F>().split_once("::").unwrap();
    let test = path.trim_end_matches("::{{closure}}");
    let done = format!("{test} ran to its end");
    if env::var_os(MARK).is_some() {
        body();
        return println!("{done}");
    }

    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", test, "--include-ignored", "--nocapture"]).env(MARK, "1");
    prepare(&mut command);
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let began = Instant::now();
    while child.try_wait().unwrap().is_none() {
        if began.elapsed() > TIME_LIMIT {
            child.kill().unwrap();
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    let output = child.wait_with_output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && said.contains(&done), "{}\n{said}", output.status);
}

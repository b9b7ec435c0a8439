//! Runs part of a test in another process: for what cannot be undone, or as a second party.

use std::env;
use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use crate::TIME_LIMIT;

const MARK: &str = "CUDA_TESTS_CHILD";

/// Runs `body`, a closure written directly in a test function, in a new process.
pub fn in_child(body: impl FnOnce()) {
    in_child_with(|_| {}, body);
}

/// As [`in_child`], after `prepare` has adjusted the command.
pub fn in_child_with<F: FnOnce()>(prepare: impl FnOnce(&mut Command), body: F) {
    let test = test_of::<F>();
    let done = format!("{test} ran to its end");
    if env::var_os(MARK).is_some() {
        body();
        return println!("{done}");
    }

    let mut command = rerun(test);
    prepare(&mut command);
    // Some tests fill the real device, and some watch its free memory.
    let simulated = command.get_envs().any(|(name, _)| name == "CUDA_TESTS_ON");
    let real = !simulated && env::var_os("CUDA_TESTS_ON").is_some_and(|on| on == "gpu");
    let _turn = real.then(crate::turn);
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

/// A closure's type is named `crate::module::test::{{closure}}`.
fn test_of<F>() -> &'static str {
    std::any::type_name::<F>().split_once("::").unwrap().1.trim_end_matches("::{{closure}}")
}

/// Runs the test in which a closure is written once more, on the simulator.
pub(crate) fn rerun_on_simulator<F>(_closure: &F) -> ExitStatus {
    rerun(test_of::<F>()).env("CUDA_TESTS_ON", "sim").status().unwrap()
}

fn rerun(test: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", test, "--include-ignored", "--nocapture"]).env(MARK, "1");
    command
}

/// The other of two processes.
#[derive(Debug)]
pub struct Peer {
    /// The way to it.
    pub socket: UnixStream,
    child: Option<Child>,
}

/// Starts `body`, a closure written directly in a test function, in a second process. That
/// process runs the test only as far as this call.
pub fn with_peer<F: FnOnce(Peer) -> cuda_safe::Result<()>>(body: F) -> Peer {
    if env::var_os(MARK).is_some() {
        let socket = std::io::stdin().as_fd().try_clone_to_owned().unwrap().into();
        body(Peer { socket, child: None }).unwrap();
        std::process::exit(0);
    }
    let (socket, theirs) = UnixStream::pair().unwrap();
    socket.set_read_timeout(Some(TIME_LIMIT)).unwrap();
    let child = rerun(test_of::<F>()).stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).spawn();
    Peer { socket, child: Some(child.unwrap()) }
}

impl Peer {
    /// Sends it some bytes.
    pub fn send(&self, bytes: &[u8]) {
        (&self.socket).write_all(bytes).unwrap();
    }

    /// Waits for that many bytes from it.
    pub fn receive<const N: usize>(&self) -> [u8; N] {
        let mut bytes = [0; N];
        (&self.socket).read_exact(&mut bytes).unwrap();
        bytes
    }

    /// Ends the second process at once, with no destructor run.
    pub fn kill(mut self) {
        self.child.as_mut().unwrap().kill().unwrap();
    }

    /// Waits for the second process to end, which it must do well.
    pub fn finish(mut self) {
        assert!(self.child.as_mut().unwrap().wait().unwrap().success());
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            _ = child.kill();
            _ = child.wait();
        }
    }
}

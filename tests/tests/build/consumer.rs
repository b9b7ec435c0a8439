//! Builds the crates in tests/consumers as their own users would.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, MutexGuard};

/// One at a time, since they share a target folder so that the bindings are built once.
pub(crate) struct Consumer {
    name: &'static str,
    pub(crate) scratch: tempfile::TempDir,
    _alone: MutexGuard<'static, ()>,
}

impl Consumer {
    pub(crate) fn new(name: &'static str) -> Self {
        static ALONE: Mutex<()> = Mutex::new(());
        let _alone = ALONE.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let consumer = Self { name, scratch: tempfile::tempdir().unwrap(), _alone };
        let lock = Path::new(env!("CARGO_MANIFEST_DIR")).join("../Cargo.lock");
        fs::copy(lock, consumer.folder().join("Cargo.lock")).unwrap();
        consumer
    }

    pub(crate) fn folder(&self) -> PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR")).join("consumers").join(self.name)
    }

    fn target(&self) -> PathBuf {
        Path::new(env!("CARGO_TARGET_TMPDIR")).join("consumers")
    }

    pub(crate) fn program(&self) -> PathBuf {
        self.target().join("debug").join(self.name)
    }

    /// From outside the checkout, so that its Cargo configuration does not apply.
    pub(crate) fn build(&self) -> Command {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--offline", "--color=never", "--manifest-path"]);
        cargo.arg(self.folder().join("Cargo.toml")).arg("--target-dir").arg(self.target());
        cargo.current_dir(self.scratch.path()).env_remove("CUDA_SYS_FETCH").env_remove("CUDAARCHS");
        cargo
    }

    pub(crate) fn script(&self, name: &str, body: &str) -> PathBuf {
        let path = self.scratch.path().join(name);
        fs::write(&path, format!("#!/bin/sh\n{body}\n")).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        path
    }
}

/// Everything that the command printed.
#[track_caller]
pub(crate) fn output_of(command: &mut Command, succeeds: bool) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.success(), succeeds, "{text}");
    text
}

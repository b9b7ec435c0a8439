//! The platform that the program is built for, which decides where its headers and libraries lie.

use std::env::consts::{ARCH, OS};
use std::path::{Path, PathBuf};

#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub(crate) arch: String,
    pub(crate) os: String,
}

impl Target {
    /// Reads what Cargo tells a build script. Anywhere else the target is this machine.
    pub(crate) fn from_env() -> Self {
        let read = |name, own: &str| std::env::var(name).unwrap_or(own.into());
        Self { arch: read("CARGO_CFG_TARGET_ARCH", ARCH), os: read("CARGO_CFG_TARGET_OS", OS) }
    }

    pub(crate) fn is_foreign(&self) -> bool {
        self.arch != ARCH || self.os != OS
    }

    /// Lists the folders under `root` in which some installer puts this target's `include` and `lib`.
    /// NVIDIA calls Arm servers `sbsa`, and keeps `aarch64` for Jetson.
    pub(crate) fn bases(&self, root: &Path) -> [PathBuf; 4] {
        let Self { arch, os } = self;
        let server = if arch == "aarch64" { "sbsa" } else { arch };
        [
            root.join(format!("targets/{server}-{os}")),
            root.join(format!("targets/{arch}-{os}")),
            root.to_owned(),
            root.join("Library"),
        ]
    }

    /// Returns the folder of the toolkit under `root` that has this target's static cudart.
    pub(crate) fn lib_dir(&self, root: &Path) -> Option<PathBuf> {
        let bases = self.bases(root);
        // The plain folders of a toolkit hold the libraries of the machine that runs its nvcc.
        let own = &bases[..if self.arch == ARCH { 4 } else { 2 }];
        let folders =
            own.iter().flat_map(|base| ["lib64", "lib", "lib/x64"].map(|lib| base.join(lib)));
        let file = if self.os == "windows" { "cudart_static.lib" } else { "libcudart_static.a" };
        let multiarch = root.join(format!("lib/{}-linux-gnu", self.arch));
        folders.chain([multiarch]).find(|folder| folder.join(file).is_file())
    }

    /// Says how to get a toolkit for a [foreign](Self::is_foreign) target.
    pub(crate) fn remedy(&self) -> &'static str {
        if self.os == "windows" {
            "set CUDA_HOME to a copy of the Windows toolkit"
        } else {
            "add the target's headers and libraries to a toolkit's `targets` folder (NVIDIA's \
             packages are cuda-cross-sbsa for Arm servers, and cuda-cross-aarch64 for Jetson), and \
             set CUDA_HOME to that toolkit"
        }
    }
}

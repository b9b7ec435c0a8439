//! Recognises a toolkit in a folder, whichever way it was installed.

use std::env::consts::EXE_SUFFIX;
use std::path::{Path, PathBuf};
use std::{fmt, fs, iter};

use crate::target::Target;

const OLDEST: Version = Version(12040);

/// Installers that split the toolkit put these in four different packages.
const HEADERS: [&str; 4] = ["cuda.h", "cuda_runtime.h", "cudaProfiler.h", "crt/host_config.h"];

/// A CUDA version. It prints as `13.0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(u32);

impl Version {
    /// From the form of `CUDA_VERSION`: 13000 is 13.0, and 12040 is 12.4.
    pub const fn from_raw(raw: u32) -> Self {
        Self(raw)
    }

    /// In the form of `CUDA_VERSION`.
    pub const fn as_raw(self) -> u32 {
        self.0
    }

    /// The 13 of 13.0.
    pub const fn major(self) -> u32 {
        self.0 / 1000
    }

    /// The 4 of 12.4.
    pub const fn minor(self) -> u32 {
        self.0 % 1000 / 10
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major(), self.minor())
    }
}

/// A toolkit with headers, a static cudart and nvcc.
#[derive(Clone, Debug)]
pub struct Toolkit {
    root: PathBuf,
    include_dir: PathBuf,
    lib_dir: PathBuf,
    nvcc: PathBuf,
    version: Version,
    origin: &'static str,
}

impl Toolkit {
    /// Reads the toolkit under `root`, or says why there is none.
    pub(crate) fn open(root: &Path, origin: &'static str, target: &Target) -> Result<Self, String> {
        if !root.is_dir() {
            return Err("no such folder".into());
        }
        let folders = target.bases(root).map(|base| base.join("include"));
        let include_dir = folders.into_iter().find(|folder| folder.join("cuda.h").is_file());
        let include_dir = include_dir.ok_or("it has no include/cuda.h")?;
        let version = read_version(&include_dir.join("cuda.h"))?;
        if version < OLDEST {
            return Err(format!("it is CUDA {version}, and the oldest supported is {OLDEST}"));
        }
        if let Some(header) = HEADERS.iter().find(|header| !include_dir.join(header).is_file()) {
            return Err(format!("it has cuda.h but no {header}"));
        }
        let Target { arch, os } = target;
        let lacking = || format!("it has headers but no static cudart for {arch} {os}");
        let lib_dir = target.lib_dir(root).ok_or_else(lacking)?;
        // A Windows toolkit serves for bindings on any machine, although its nvcc cannot run there.
        let suffix = if os == "windows" { ".exe" } else { EXE_SUFFIX };
        // Not `bases`: conda's nvcc works only from the prefix's own `bin`.
        let nvcc = ["bin", "Library/bin"]
            .iter()
            .map(|bin| root.join(bin).join(format!("nvcc{suffix}")))
            .find(|nvcc| nvcc.is_file())
            .ok_or("it has headers but no bin/nvcc")?;
        let nvcc = without_links(nvcc);
        Ok(Self { root: root.to_owned(), include_dir, lib_dir, nvcc, version, origin })
    }

    /// Tells Cargo to rerun the calling build script if its folder is a link, and that is moved.
    pub fn rerun_if_moved(&self) {
        let next = |link: &PathBuf| Some(link.parent()?.join(fs::read_link(link).ok()?));
        let start = self.root.components().collect::<PathBuf>();
        for link in iter::successors(Some(start), next).take_while(|path| path.is_symlink()) {
            println!("cargo::rerun-if-changed={}", link.display());
        }
    }

    /// The folder that `CUDA_HOME` would name.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The folder that holds `cuda.h`.
    pub fn include_dir(&self) -> &Path {
        &self.include_dir
    }

    /// The folder that holds cudart.
    pub fn lib_dir(&self) -> &Path {
        &self.lib_dir
    }

    /// The path to call the compiler by.
    pub fn nvcc(&self) -> &Path {
        &self.nvcc
    }

    /// The version of the headers.
    pub fn version(&self) -> Version {
        self.version
    }

    /// Which step of the search found it, in words.
    pub fn origin(&self) -> &str {
        self.origin
    }
}

/// nvcc finds its own parts through the `nvcc.profile` beside the path that it was called by. A lone
/// link has none, and must be followed. In a toolkit that is all links, as Nix makes, it must not be.
pub(crate) fn without_links(nvcc: PathBuf) -> PathBuf {
    if nvcc.is_symlink() && !nvcc.with_file_name("nvcc.profile").is_file() {
        fs::canonicalize(&nvcc).unwrap_or(nvcc)
    } else {
        nvcc
    }
}

fn read_version(header: &Path) -> Result<Version, String> {
    let bytes = fs::read(header).map_err(|error| format!("its cuda.h is unreadable: {error}"))?;
    String::from_utf8_lossy(&bytes)
        .lines()
        .find_map(|line| line.strip_prefix("#define CUDA_VERSION")?.trim().parse().ok())
        .map(Version)
        .ok_or_else(|| "its cuda.h defines no CUDA_VERSION".into())
}

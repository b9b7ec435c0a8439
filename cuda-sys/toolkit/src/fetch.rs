//! Installs pinned wheels into the cache folder, whole or not at all.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Error;

/// A set of wheels that is installed together.
pub(crate) struct Download {
    pub(crate) what: &'static str,
    /// Where the useful part lies in a folder of Python packages.
    pub(crate) inner: &'static str,
    /// Must change whenever `requirements` does.
    folder: &'static str,
    requirements: &'static str,
    notice: &'static str,
}

/// The major version of [`TOOLKIT`], which a driver must reach to run it.
pub(crate) const TOOLKIT_MAJOR: u32 = 13;

pub(crate) const TOOLKIT: Download = Download {
    what: "CUDA toolkit",
    inner: "nvidia/cu13",
    folder: "cuda-13.0.88",
    requirements: include_str!("../wheels/toolkit.txt"),
    notice: "CUDA 13.0 from NVIDIA's wheels (about 205 MB, 550 MB on disk), \
             under NVIDIA's proprietary CUDA licence; each wheel holds its License.txt",
};

pub(crate) const LIBCLANG: Download = Download {
    what: "libclang",
    inner: "clang/native",
    folder: "libclang-18.1.1",
    requirements: include_str!("../wheels/libclang.txt"),
    notice: "the libclang 18.1.1 wheel (about 25 MB, 65 MB on disk), \
             under LLVM's licence, Apache-2.0 with LLVM exceptions",
};

type Check<'a> = &'a dyn Fn(&Path) -> Result<(), String>;

impl Download {
    pub(crate) fn path(&self, cache: &Path) -> PathBuf {
        cache.join(self.folder).join(self.inner)
    }

    /// Returns [`Self::path`], which by then has passed `check`.
    pub(crate) fn install(
        &self,
        python: &Path,
        cache: &Path,
        check: Check<'_>,
    ) -> Result<PathBuf, Error> {
        self.install_under_lock(python, cache, check).map_err(|error| {
            Error::new(
                format!("Could not download the {} into {}.", self.what, cache.display()),
                vec![error.to_string()],
                "see that `python3 -m pip --version` works (on Debian and Ubuntu: apt-get install \
                 python3-pip), that pip reaches its index, and that the folder is writable",
            )
        })?;
        Ok(self.path(cache))
    }

    fn install_under_lock(&self, python: &Path, cache: &Path, check: Check<'_>) -> io::Result<()> {
        fs::create_dir_all(cache)?;
        // The system releases the lock when the process ends, however it ends.
        let lock = File::create(cache.join(format!("{}.lock", self.folder)))?;
        lock.lock()?;
        if check(&self.path(cache)).is_ok() {
            return Ok(());
        }

        eprintln!("Downloading into {}: {}.", cache.display(), self.notice);
        let partial = cache.join(format!("{}.partial", self.folder));
        remove(&partial)?;
        fs::create_dir(&partial)?;
        let installed = self.pip(python, &partial).and_then(|()| {
            check(&partial.join(self.inner)).map_err(|why| {
                io::Error::other(format!("what pip installed is unusable: {why}"))
            })?;
            let whole = cache.join(self.folder);
            remove(&whole)?;
            fs::rename(&partial, whole)
        });
        installed.and(remove(&partial))
    }

    fn pip(&self, python: &Path, target: &Path) -> io::Result<()> {
        let requirements = target.join("requirements.txt");
        fs::write(&requirements, self.requirements)?;
        let output = Command::new(python)
            .args(["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-input"])
            .args(["--no-deps", "--no-compile", "--only-binary=:all:", "--require-hashes"])
            .arg("--requirement")
            .arg(requirements)
            .arg("--target")
            .arg(target)
            // Either setting in the user's pip configuration would refuse `--target`.
            .env("PIP_USER", "0")
            .env("PIP_REQUIRE_VIRTUALENV", "0")
            .output()?;
        if output.status.success() {
            return Ok(());
        }
        let said = String::from_utf8_lossy(&output.stderr);
        Err(io::Error::other(format!("pip failed: {}", said.trim())))
    }
}

fn remove(folder: &Path) -> io::Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

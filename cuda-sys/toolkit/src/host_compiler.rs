//! The C++ compiler behind nvcc, which also lends libclang the headers that it may lack.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Error;

/// A C++ compiler that runs.
#[derive(Clone, Debug)]
pub struct HostCompiler {
    program: PathBuf,
    banner: String,
}

impl HostCompiler {
    pub(crate) fn open(named: Option<&OsStr>) -> Result<Self, Error> {
        let (default, in_folder) = if cfg!(windows) { ("cl", "cl") } else { ("c++", "g++") };
        let program = match named.map(Path::new) {
            Some(folder) if folder.is_dir() => folder.join(in_folder),
            Some(file) if file.is_file() => file.to_owned(),
            // `CXX` may hold a wrapper and flags, as in `ccache g++ -O2`.
            Some(words) => {
                let words = words.to_string_lossy();
                let mut programs = words.split_whitespace().filter(|word| !word.starts_with('-'));
                programs.next_back().unwrap_or(default).into()
            }
            None => default.into(),
        };
        match Command::new(&program).arg("--version").output() {
            Ok(output) => {
                let text = if output.stdout.is_empty() { output.stderr } else { output.stdout };
                let banner = String::from_utf8_lossy(&text).lines().next().unwrap_or("").to_owned();
                Ok(Self { program, banner })
            }
            Err(error) => Err(Error::new(
                "Found no C++ compiler.",
                vec![format!("{}: {error}", program.display())],
                "install one (on Debian and Ubuntu: apt-get install g++), or name yours in CXX",
            )),
        }
    }

    /// The name or path that runs it.
    pub fn program(&self) -> &Path {
        &self.program
    }

    /// The first line of its `--version`.
    pub fn banner(&self) -> &str {
        &self.banner
    }

    /// Arguments that let a libclang without a `stddef.h` of its own use this compiler's.
    ///
    /// The folder is searched last, so a complete libclang is unaffected.
    pub fn libclang_args(&self) -> Vec<String> {
        let Ok(output) = Command::new(&self.program).arg("-print-file-name=include").output()
        else {
            return Vec::new();
        };
        let folder = String::from_utf8_lossy(&output.stdout).trim().to_owned();
        if Path::new(&folder).join("stddef.h").is_file() {
            vec!["-idirafter".into(), folder]
        } else {
            Vec::new()
        }
    }
}

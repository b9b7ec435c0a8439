//! Remembers the result of each step, so that a file is compiled again only if it has changed.
//!
//! Cargo reruns the whole build script when any one file changes. Each step therefore leaves a
//! record of its command and of the files that it read.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;
use std::{env, fs};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Result;

/// What a step leaves behind besides its result.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Trace {
    /// The files that it read.
    pub(crate) inputs: BTreeSet<PathBuf>,
    /// The files that it wrote. It runs again if one has gone.
    pub(crate) outputs: BTreeSet<PathBuf>,
    /// Shown again each time, since Cargo shows only the warnings of the latest run.
    pub(crate) warnings: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Record<T> {
    key: String,
    /// One for each input, in order.
    stamps: Vec<Option<String>>,
    trace: Trace,
    value: T,
}

/// Returns what `step` returned last time, if `key` and its inputs are as they were. Otherwise it
/// runs `step`, and notes the result in the file `record`. The step's trace is added to `outer`.
pub(crate) fn step<T: Serialize + DeserializeOwned>(
    record: &Path,
    key: String,
    outer: &mut Trace,
    step: impl FnOnce(&mut Trace) -> Result<T>,
) -> Result<T> {
    let earlier = fs::read(record).ok().and_then(|json| serde_json::from_slice(&json).ok());
    let is_fresh = |earlier: &Record<T>| {
        earlier.key == key
            && earlier.stamps.iter().all(Option::is_some)
            && earlier.stamps == stamps(&earlier.trace, SystemTime::now())
            && earlier.trace.outputs.iter().all(|output| output.exists())
    };
    let Record { trace, value, .. } = match earlier.filter(is_fresh) {
        Some(fresh) => fresh,
        None => {
            // A step that fails may leave half of its outputs.
            _ = fs::remove_file(record);
            let (began, mut trace) = (SystemTime::now(), Trace::default());
            let value = step(&mut trace)?;
            let made = Record { key, stamps: stamps(&trace, began), trace, value };
            fs::write(record, serde_json::to_vec(&made)?)?;
            made
        }
    };
    outer.inputs.extend(trace.inputs);
    outer.outputs.extend(trace.outputs);
    outer.warnings.extend(trace.warnings);
    Ok(value)
}

/// Returns the program and its arguments, for a key. cc also copies the whole environment into a
/// command, which differs from shell to shell and must not be written to disk.
pub(crate) fn command_line(command: &Command) -> String {
    format!("{:?} {:?}", command.get_program(), Vec::from_iter(command.get_args()))
}

/// Whether a build script wrote this file.
pub(crate) fn is_generated(file: &Path) -> bool {
    env::var_os("OUT_DIR").is_some_and(|out_dir| file.starts_with(out_dir))
}

fn stamps(trace: &Trace, began: SystemTime) -> Vec<Option<String>> {
    trace.inputs.iter().map(|input| stamp(input, began)).collect()
}

/// Identifies one version of a file. A file that was edited after `began` has no stamp, because
/// the step may have read the version before.
pub(crate) fn stamp(file: &Path, began: SystemTime) -> Option<String> {
    // Build scripts write their files anew on every run, so only the contents tell.
    if is_generated(file) {
        let mut hasher = DefaultHasher::new();
        hasher.write(&fs::read(file).ok()?);
        return Some(hasher.finish().to_string());
    }
    let metadata = fs::metadata(file).ok()?;
    let modified = metadata.modified().ok()?;
    let during_the_step = (began..SystemTime::now()).contains(&modified);
    (!during_the_step).then(|| format!("{modified:?} {}", metadata.len()))
}

//! Compiles `.cu` files from a build script, links them in, and writes a typed Rust launcher for
//! each `__global__` function.
//!
//! In `build.rs`:
//!
//! ```no_run
//! cuda_kernels_build::Build::new().file("k.cu").compile("kernels");
//! ```
//!
//! In the crate, which must depend on `cuda-safe`:
//!
//! ```text
//! include!(concat!(env!("OUT_DIR"), "/kernels.rs"));
//! ```
//!
//! Every kernel that nvcc emits gets a launcher, a template gets a generic one, and each
//! `extern "C"` host function gets a wrapper in the module `host`.
//! A `const T*` parameter takes a shared view, a `T*` a mutable one, and the rest go by value.
//! Structs and enums get Rust types, and C++ namespaces become modules. nvcc checks every signature
//! and layout that was read, so a misreading is a build error and never a wrong launch.
//!
//! # Architectures
//!
//! By default there is machine code for each major architecture that nvcc offers, and on Arm for
//! Jetson's chips too. There is PTX for the oldest and the newest, so any GPU has something to run, and
//! none is needed for the build. `CUDAARCHS` overrides that, in CMake's syntax: `80;90`
//! gives machine code and PTX for each, `90-real` and `90-virtual` give just one of the two, and
//! `all`, `all-major` and `native` are understood.

mod arch;
mod cache;
mod check;
mod coff;
mod comments;
mod emitted;
mod generic;
mod glue;
mod host;
mod launchers;
mod layouts;
mod libclang;
mod link;
mod names;
mod nvcc;
mod placement;
mod ptx;
mod read;
mod rust;
mod signature;
mod symbols;
mod templates;
mod types;
mod unit;
mod wrapper;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, fs, process, thread};

use self::cache::Trace;
use self::nvcc::Nvcc;

type Error = Box<dyn std::error::Error + Send + Sync>;
type Result<T> = std::result::Result<T, Error>;

/// A set of `.cu` files to compile.
///
/// Its `compile` methods end the build script if they fail, and Cargo shows why. They set
/// `LIBCLANG_PATH` for the script's process, so call them while it has one thread.
#[derive(Clone, Debug, Default)]
pub struct Build {
    files: Vec<PathBuf>,
    flags: Vec<String>,
    instances: Vec<String>,
    relocatable: bool,
    device_only: bool,
    min_architecture: u32,
}

impl Build {
    /// An empty set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a source file. A relative path starts from the package's folder.
    pub fn file(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.files.push(path.as_ref().to_owned());
        self
    }

    /// Adds several source files, such as all those in a folder.
    pub fn files(&mut self, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> &mut Self {
        paths.into_iter().fold(self, Self::file)
    }

    /// Adds a folder in which `#include` looks.
    pub fn include(&mut self, folder: impl AsRef<Path>) -> &mut Self {
        self.flag(&format!("-I{}", folder.as_ref().display()))
    }

    /// Defines a macro, with a value or with `None`.
    pub fn define<'a>(&mut self, name: &str, value: impl Into<Option<&'a str>>) -> &mut Self {
        self.flag(&format!("-D{name}={}", value.into().unwrap_or("1")))
    }

    /// Passes one argument to nvcc, such as `--use_fast_math` or `-std=c++20`.
    pub fn flag(&mut self, flag: &str) -> &mut Self {
        self.flags.push(flag.into());
        self
    }

    /// Asks for an instance of a kernel template that the source never makes itself. With
    /// `"tile<float, 16>"`, Rust can call `tile::<f32, 16>` or `tile_float_16`.
    /// Only [`compile`](Self::compile) makes instances.
    pub fn instance(&mut self, instance: &str) -> &mut Self {
        self.instances.push(instance.trim().trim_start_matches("::").into());
        self
    }

    /// Whether device code in one file may call device code in another. That can slow kernels.
    pub fn relocatable(&mut self, relocatable: bool) -> &mut Self {
        self.relocatable = relocatable;
        self
    }

    /// Whether to compile only the device code, for files that were written for `nvcc -ptx` and
    /// whose host pass does not compile. Kernels and variables are reached from Rust as usual.
    /// Host functions are left out.
    pub fn device_only(&mut self, device_only: bool) -> &mut Self {
        self.device_only = device_only;
        self
    }

    /// Leaves out architectures that are too old for these kernels: 80 means `sm_80` and newer.
    pub fn min_architecture(&mut self, number: u32) -> &mut Self {
        self.min_architecture = number;
        self
    }

    /// Links the kernels into the crate, and writes their launchers to `OUT_DIR/{name}.rs`.
    pub fn compile(&self, name: &str) {
        or_exit(self.link(name));
    }

    /// Writes `OUT_DIR/k.ptx` for each `k.cu`, to be loaded at run time. The PTX is for the oldest
    /// architecture asked for, so that it runs on all of them.
    pub fn compile_ptx(&self) {
        or_exit(self.each(|nvcc, source, stem, trace| {
            nvcc.compile(nvcc.ptx(), source, &nvcc.out_dir().join(format!("{stem}.ptx")), trace)
        }));
    }

    /// Writes `OUT_DIR/k.fatbin` for each `k.cu`, with code for every architecture asked for.
    pub fn compile_fatbin(&self) {
        or_exit(self.each(|nvcc, source, stem, trace| {
            let output = nvcc.out_dir().join(format!("{stem}.fatbin"));
            nvcc.compile(nvcc.for_all("-fatbin"), source, &output, trace)
        }));
    }

    /// Writes `OUT_DIR/k.sm_90.cubin` and the like, for each `k.cu` and each architecture.
    pub fn compile_cubin(&self) {
        or_exit(self.each(Nvcc::cubins));
    }

    /// Runs `write` on each source, with the stem that its output takes.
    fn each(
        &self,
        write: impl Fn(&Nvcc, &Path, &str, &mut Trace) -> Result<()> + Sync,
    ) -> Result<()> {
        let (sources, nvcc) = self.start()?;
        let mut stems = BTreeSet::new();
        if let Some(twice) = sources.iter().find(|source| !stems.insert(stem(source))) {
            return Err(format!(
                "two files are named `{}`, and would have one output",
                stem(twice)
            )
            .into());
        }
        let written = in_parallel(sources.len(), |index| {
            let mut trace = Trace::default();
            write(&nvcc, &sources[index], &stem(&sources[index]), &mut trace)?;
            nvcc::report(&trace);
            Ok(())
        });
        written.map(drop)
    }

    fn start(&self) -> Result<(Vec<PathBuf>, Nvcc)> {
        if self.files.is_empty() {
            return Err("there is nothing to compile: add a .cu file with `Build::file`".into());
        }
        let check = |file: &PathBuf| -> Result<PathBuf> {
            println!("cargo::rerun-if-changed={}", file.display());
            fs::read(file).map_err(|error| format!("cannot read {}: {error}", file.display()))?;
            Ok(std::path::absolute(file)?)
        };
        // A folder is listed in no fixed order, and the same files must give the same program.
        let sources = self.files.iter().map(check).collect::<Result<BTreeSet<_>>>()?;
        let flags = self.flags.iter().cloned().chain(self.relocatable.then(|| "-rdc=true".into()));
        // Findings of the simulator and of compute-sanitizer then name source lines. The code is the same.
        let is_debug = |(name, value)| env::var(name).is_ok_and(|found| found == value);
        let has_lines = |flag: &String| {
            ["-G", "--device-debug", "-lineinfo", "--generate-line-info"].contains(&&**flag)
        };
        let lines = [("PROFILE", "debug"), ("DEBUG", "true")].into_iter().any(is_debug)
            && !self.flags.iter().any(has_lines);
        let flags = flags.chain(lines.then(|| "-lineinfo".into()));
        Ok((sources.into_iter().collect(), Nvcc::find(flags.collect(), self.min_architecture)?))
    }
}

/// Calls `work` with each index below `count`, on as many threads as Cargo allows, and returns the
/// results in order. No more work is started after a failure.
fn in_parallel<R: Send>(count: usize, work: impl Fn(usize) -> Result<R> + Sync) -> Result<Vec<R>> {
    let threads = env::var("NUM_JOBS").ok().and_then(|jobs| jobs.parse().ok()).unwrap_or(1_usize);
    let (next, results) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    let worker = || {
        let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        for index in indices.take_while(|index| *index < count) {
            let result = work(index).inspect_err(|_| next.store(count, Ordering::Relaxed));
            _ = results.lock().map(|mut results| results.push((index, result)));
        }
    };
    thread::scope(|scope| (0..threads.max(1)).for_each(|_| _ = scope.spawn(worker)));
    let mut results = results.into_inner().map_err(|_| "a thread panicked")?;
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

fn or_exit(outcome: Result<()>) {
    if let Err(error) = outcome {
        error.to_string().lines().for_each(|line| println!("cargo::error={line}"));
        process::exit(1);
    }
}

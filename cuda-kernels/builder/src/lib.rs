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
//! A `const T*` parameter takes a shared view, a `T*` a mutable one, and a scalar goes by value.
//! C++ namespaces become modules. nvcc checks every signature that was read, so a misreading is a
//! build error and never a wrong launch.
//!
//! # Architectures
//!
//! By default there is machine code for each major architecture that nvcc offers, and PTX for the
//! newest, so no GPU is needed or asked. `CUDAARCHS` overrides that, in CMake's syntax: `80;90`
//! gives machine code and PTX for each, `90-real` and `90-virtual` give just one of the two, and
//! `all` and `all-major` are understood.

mod arch;
mod nvcc;
mod read;
mod rust;
mod signature;
mod wrapper;

use std::path::{Path, PathBuf};
use std::{env, fs, process};

use self::nvcc::Nvcc;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// A set of `.cu` files to compile.
///
/// Its final methods end the build script if they fail, and Cargo shows why. They set `NVCC` and
/// `LIBCLANG_PATH` for the script's process, so call them while it has one thread.
#[derive(Clone, Debug, Default)]
pub struct Build {
    files: Vec<PathBuf>,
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

    /// Links the kernels into the crate, and writes their launchers to `OUT_DIR/{name}.rs`.
    pub fn compile(&self, name: &str) {
        or_exit(self.link(name));
    }

    /// Writes `OUT_DIR/k.ptx` for each `k.cu`, to be loaded at run time. The PTX is for the oldest
    /// architecture asked for, so that it runs on all of them.
    pub fn compile_ptx(&self) {
        or_exit(self.write_ptx());
    }

    fn link(&self, name: &str) -> Result<()> {
        if name.is_empty() || signature::identifier(name) != name.replace('-', "_") {
            return Err(format!("`{name}` must be made of letters, digits, `-` and `_`").into());
        }
        let (sources, nvcc) = (self.sources()?, Nvcc::find()?);
        let package = format!("{}_{}", env::var("CARGO_PKG_NAME")?, env::var("CARGO_PKG_VERSION")?);
        let (mut units, mut objects) = (Vec::new(), Vec::new());
        for (index, source) in sources.iter().enumerate() {
            let name = signature::identifier(&format!("{package}_{name}_{index}_{}", stem(source)));
            let kernels = read::kernels(source, &name, &nvcc)?;
            let file = |ending: &str| nvcc.out_dir().join(format!("{name}{ending}"));
            fs::write(file(".cu"), wrapper::for_linking(source, &kernels))?;
            objects.push(nvcc.object(&file(".cu"))?);
            fs::write(file("_named.cu"), wrapper::for_naming(source, &kernels))?;
            nvcc.ptx(&file("_named.cu"), &file(".ptx"))?;
            let (ptx, device_names) =
                wrapper::take_names(&fs::read_to_string(file(".ptx"))?, &kernels)?;
            fs::write(file(".ptx"), ptx)?;
            units.push(signature::Unit { name, kernels, device_names });
        }
        fs::write(
            nvcc.out_dir().join(format!("{name}.rs")),
            rust::generate(&units, nvcc.version())?,
        )?;
        nvcc::archive(&objects, &signature::identifier(&format!("{package}_{name}")))
    }

    fn write_ptx(&self) -> Result<()> {
        let (sources, nvcc) = (self.sources()?, Nvcc::find()?);
        for (index, source) in sources.iter().enumerate() {
            let name = format!("{}.ptx", stem(source));
            if sources[..index].iter().any(|earlier| stem(earlier) == stem(source)) {
                return Err(format!("two files would both become {name}").into());
            }
            nvcc.ptx(source, &nvcc.out_dir().join(name))?;
        }
        Ok(())
    }

    fn sources(&self) -> Result<Vec<PathBuf>> {
        if self.files.is_empty() {
            return Err("there is nothing to compile: add a .cu file with `Build::file`".into());
        }
        let check = |file: &PathBuf| -> Result<PathBuf> {
            println!("cargo::rerun-if-changed={}", file.display());
            fs::read(file).map_err(|error| format!("cannot read {}: {error}", file.display()))?;
            Ok(std::path::absolute(file)?)
        };
        self.files.iter().map(check).collect()
    }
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

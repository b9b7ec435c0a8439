//! The order in which places are tried.

use std::collections::HashMap;
use std::env::{self, consts::ARCH, consts::EXE_SUFFIX};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{fmt, fs};

use crate::fetch::{self, Download};
use crate::target::Target;
use crate::toolkit::without_links;
use crate::{Error, HostCompiler, Libclang, Package, Toolkit, Version, driver};

/// A change to any of these can change what is found. `PATH` can too, but editors and
/// terminals disagree about it, and each would rebuild after the other.
const WATCHED: [&str; 5] =
    ["CUDA_SYS_PREFIX_PATH", "CONDA_PREFIX", "VIRTUAL_ENV", "LIBCLANG_PATH", "CUDA_SYS_CACHE"];

/// The variables that name a toolkit's folder, and those that name its nvcc. The first that is set wins.
const FOLDER_VARIABLES: [&str; 4] = ["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDA_TOOLKIT_PATH"];
const NVCC_VARIABLES: [&str; 2] = ["NVCC", "CUDACXX"];

/// The variables that name the architectures to compile for. The first that is set wins.
const ARCHITECTURE_VARIABLES: [&str; 2] = ["CUDAARCHS", "CUDA_COMPUTE_CAP"];

/// The value of `CUDA_SYS_FETCH` that downloads a toolkit even if this machine's driver cannot run it.
const FETCH_ANYWAY: &str = "anyway";

const FETCH_REMEDY: &str = "set CUDA_SYS_FETCH=1 and build again, which downloads it with pip";

/// The paths that one step of the search yields, or why it yields none.
type Candidates = Result<Vec<PathBuf>, String>;
type Open<'a, T> = &'a dyn Fn(&Path, &'static str) -> Result<T, String>;
type Step<'a> = (&'static str, &'a dyn Fn() -> Candidates);

/// A search for build tools, steered by environment variables.
pub struct Search {
    variables: HashMap<OsString, OsString>,
    system_root: PathBuf,
    target: Target,
    driver: fn() -> Option<Version>,
    fetch: bool,
    /// The folders that Python imports from. Asking it takes a tenth of a second.
    python_path: OnceLock<Candidates>,
}

impl Search {
    /// Reads this process's environment. Fetching is allowed if `CUDA_SYS_FETCH` is `1` or `anyway`.
    pub fn from_env() -> Self {
        let mut search = Self {
            variables: env::vars_os().collect(),
            system_root: "/".into(),
            target: Target::from_env(),
            driver: driver::version,
            fetch: false,
            python_path: OnceLock::new(),
        };
        // Windows spells it `Path`.
        search.variables.extend(env::var_os("PATH").map(|path| ("PATH".into(), path)));
        search.fetch = search
            .variable("CUDA_SYS_FETCH")
            .is_some_and(|value| value == "1" || value == FETCH_ANYWAY);
        search
    }

    /// Allows or forbids downloading what is missing, whatever the environment says.
    #[must_use]
    pub fn fetch(mut self, allowed: bool) -> Self {
        self.fetch = allowed;
        self
    }

    /// Tells Cargo to rerun the calling build script when the search may end differently.
    pub fn rerun_if_changed(&self) {
        for name in WATCHED.iter().chain(&FOLDER_VARIABLES).chain(&NVCC_VARIABLES) {
            println!("cargo::rerun-if-env-changed={name}");
        }
    }

    /// Finds the toolkit: `CUDA_HOME`, `CUDA_PATH`, `CUDA_ROOT`, `CUDA_TOOLKIT_PATH`, `NVCC`,
    /// `CUDACXX`, nvcc on `PATH`, the system's folders, the conda prefix, Python's NVIDIA wheels, the
    /// cache folder; and then a download, if allowed. In a build script it is the target's toolkit.
    ///
    /// # Errors
    ///
    /// It fails if there is none, or if a variable names a wrong folder. It refuses to download a
    /// toolkit that this machine's driver cannot run, unless `CUDA_SYS_FETCH` is `anyway`.
    pub fn toolkit(&self) -> Result<Toolkit, Error> {
        let open = &|root: &Path, origin| Toolkit::open(root, origin, &self.target);
        let cross_remedy = self.target.is_foreign().then(|| self.target.remedy());
        let folders = FOLDER_VARIABLES.map(|name| Some((name, self.named_folder(name)?)));
        let compilers = NVCC_VARIABLES.map(|name| Some((name, self.named_nvcc(name)?)));
        let mut refused = Vec::new();
        if let Some((name, roots)) = folders.into_iter().chain(compilers).flatten().next() {
            let found = first_usable(&[(name, &|| roots.clone())], open, &mut refused);
            return found.ok_or_else(|| {
                Error::new(
                    format!("{name} does not name a usable CUDA toolkit."),
                    refused,
                    cross_remedy.map_or(
                        format!("correct {name}, or unset it and {FETCH_REMEDY}"),
                        Into::into,
                    ),
                )
            });
        }
        refused.push(format!(
            "{}, {}: not set",
            FOLDER_VARIABLES.join(", "),
            NVCC_VARIABLES.join(", ")
        ));
        let steps: [Step<'_>; 5] = [
            ("nvcc on PATH", &|| self.roots_of_nvcc()),
            ("system folder", &|| Ok(self.system_toolkits())),
            ("conda prefix", &|| Ok(vec![self.conda_prefix()?])),
            ("Python's wheels", &|| self.in_python(fetch::TOOLKIT.inner)),
            ("cache folder", &|| self.in_cache(&fetch::TOOLKIT)),
        ];
        if let Some(toolkit) = first_usable(&steps, open, &mut refused) {
            return Ok(toolkit);
        }
        if let Some(remedy) = cross_remedy {
            return Err(Error::new("Found no CUDA toolkit for the target.", refused, remedy));
        }
        let anyway = self.variable("CUDA_SYS_FETCH").is_some_and(|value| value == FETCH_ANYWAY);
        match (self.driver)().filter(|driver| driver.major() < fetch::TOOLKIT_MAJOR && !anyway) {
            Some(driver) => Err(too_old(driver, refused)),
            None => self.download(&fetch::TOOLKIT, open, refused),
        }
    }

    /// Returns the variable that names the architectures to compile for, and its value, if one is set.
    pub fn architectures(&self) -> Option<(&'static str, String)> {
        let read = |name| Some((name, self.variable(name)?.to_string_lossy().into_owned()));
        ARCHITECTURE_VARIABLES.into_iter().find_map(read)
    }

    /// Tells Cargo to rerun the calling build script when other architectures are asked for.
    pub fn rerun_if_architectures_change(&self) {
        ARCHITECTURE_VARIABLES
            .iter()
            .for_each(|name| println!("cargo::rerun-if-env-changed={name}"));
    }

    /// Finds a libclang that loads: `LIBCLANG_PATH`, the system's folders, the conda prefix,
    /// Python's `libclang` wheel, the cache folder; and then a download, if allowed.
    ///
    /// # Errors
    ///
    /// It fails if there is none, or if `LIBCLANG_PATH` is wrong. The error lists each place tried.
    pub fn libclang(&self) -> Result<Libclang, Error> {
        if let Some(path) = self.variable("LIBCLANG_PATH").map(Path::new) {
            return Libclang::open(path, "LIBCLANG_PATH").map_err(|why| {
                Error::new(
                    "LIBCLANG_PATH does not name a usable libclang.",
                    vec![format!("{}: {why}", path.display())],
                    format!("correct LIBCLANG_PATH, or unset it and {FETCH_REMEDY}"),
                )
            });
        }
        let mut refused = vec!["LIBCLANG_PATH: not set".to_owned()];
        let in_conda = if cfg!(windows) { "Library/bin" } else { "lib" };
        let steps: [Step<'_>; 4] = [
            ("system folder", &|| Ok(self.system_libclangs())),
            ("conda prefix", &|| Ok(vec![self.conda_prefix()?.join(in_conda)])),
            ("Python's wheels", &|| self.in_python(fetch::LIBCLANG.inner)),
            ("cache folder", &|| self.in_cache(&fetch::LIBCLANG)),
        ];
        if let Some(libclang) = first_usable(&steps, &Libclang::open, &mut refused) {
            return Ok(libclang);
        }
        self.download(&fetch::LIBCLANG, &Libclang::open, refused)
    }

    /// Lists the folders that an optional library may be installed in, whether or not they exist:
    /// those in `CUDA_SYS_PREFIX_PATH`, the toolkit, the conda prefix, Python's NVIDIA wheels and
    /// `/usr`. These libraries are large, so they are never downloaded.
    pub fn prefixes(&self, package: Package, toolkit: &Toolkit) -> Vec<PathBuf> {
        let named = self.variable("CUDA_SYS_PREFIX_PATH").into_iter().flat_map(env::split_paths);
        let sites = self.python_path().unwrap_or_default().into_iter();
        let sites = sites.filter(|site| site.to_string_lossy().ends_with("-packages"));
        named
            .filter(|prefix| !prefix.as_os_str().is_empty())
            .chain([toolkit.root().to_owned()])
            .chain(self.conda_prefix())
            .chain(sites.map(|site| package.in_wheels(&site, toolkit.version())))
            .chain([self.system_root.join("usr")])
            .collect()
    }

    /// Finds the C++ compiler that nvcc will call: `NVCC_CCBIN`, `CXX`, or the platform's own.
    ///
    /// # Errors
    ///
    /// It fails if that compiler does not run.
    pub fn host_compiler(&self) -> Result<HostCompiler, Error> {
        let named = ["NVCC_CCBIN", "CXX"].into_iter().find_map(|name| self.variable(name));
        HostCompiler::open(named)
    }

    fn download<T>(
        &self,
        download: &Download,
        open: Open<'_, T>,
        refused: Vec<String>,
    ) -> Result<T, Error> {
        let what = download.what;
        if !self.fetch {
            return Err(Error::new(format!("Found no usable {what}."), refused, FETCH_REMEDY));
        }
        let cannot = |why: String, remedy: &str| -> Error {
            Error::new(
                format!("Found no usable {what}, and cannot download one."),
                vec![why],
                remedy,
            )
        };
        let cache = self.cache().map_err(|why| cannot(why, "set CUDA_SYS_CACHE to a folder"))?;
        let python = self.python().map_err(|why| cannot(why, "install Python 3 with pip"))?;
        let path = download.install(&python, &cache, &|path| open(path, "").map(drop))?;
        open(&path, "cache folder").map_err(|why| cannot(why, "delete the cache folder"))
    }

    fn variable(&self, name: &str) -> Option<&OsStr> {
        self.variables.get(OsStr::new(name)).map(OsString::as_os_str).filter(|v| !v.is_empty())
    }

    fn on_path(&self, program: &str) -> impl Iterator<Item = PathBuf> {
        let (folders, name) = (self.variable("PATH").into_iter(), format!("{program}{EXE_SUFFIX}"));
        folders.flat_map(env::split_paths).map(move |f| f.join(&name)).filter(|file| file.is_file())
    }

    /// Some people name the toolkit's `bin`, and not the toolkit.
    fn named_folder(&self, name: &str) -> Option<Candidates> {
        let folder = Path::new(self.variable(name)?);
        Some(Ok(vec![folder.parent().filter(|_| folder.ends_with("bin")).unwrap_or(folder).into()]))
    }

    /// A compiler's variable may hold a wrapper and flags too. One with no nvcc in it is passed over,
    /// since CMake's `CUDACXX` can also be clang.
    fn named_nvcc(&self, name: &str) -> Option<Candidates> {
        let value = self.variable(name)?;
        let words = value.to_str().unwrap_or_default().split_whitespace().map(Path::new);
        let whole = Some(Path::new(value)).filter(|file| file.is_file());
        let nvcc = whole.into_iter().chain(words).find(|word| is_nvcc(word))?;
        Some(if nvcc.components().count() == 1 {
            self.roots_of_nvcc()
        } else {
            roots_of([nvcc.into()])
        })
    }

    fn roots_of_nvcc(&self) -> Candidates {
        roots_of(self.on_path("nvcc"))
    }

    fn system_toolkits(&self) -> Vec<PathBuf> {
        if let Some(programs) = self.variable("ProgramFiles").map(Path::new) {
            return newest_first(&programs.join("NVIDIA GPU Computing Toolkit/CUDA"), "v");
        }
        let mut roots = vec![self.system_root.join("usr/local/cuda")];
        roots.extend(newest_first(&self.system_root.join("usr/local"), "cuda-"));
        roots.push(self.system_root.join("opt/cuda"));
        roots
    }

    fn system_libclangs(&self) -> Vec<PathBuf> {
        if let Some(programs) = self.variable("ProgramFiles").map(Path::new) {
            return vec![programs.join("LLVM/bin")];
        }
        let versioned = newest_first(&self.system_root.join("usr/lib"), "llvm-");
        let multiarch = format!("usr/lib/{ARCH}-linux-gnu");
        let plain = [multiarch.as_str(), "usr/lib64", "usr/lib", "usr/local/lib"];
        let versioned = versioned.into_iter().map(|llvm| llvm.join("lib"));
        versioned.chain(plain.map(|folder| self.system_root.join(folder))).collect()
    }

    fn conda_prefix(&self) -> Result<PathBuf, String> {
        Ok(self.variable("CONDA_PREFIX").ok_or("CONDA_PREFIX is not set")?.into())
    }

    fn python(&self) -> Result<PathBuf, String> {
        let names = if cfg!(windows) { ["python", "py"] } else { ["python3", "python"] };
        let found = names.into_iter().find_map(|name| self.on_path(name).next());
        found.ok_or_else(|| "there is no Python on PATH".into())
    }

    fn python_path(&self) -> Candidates {
        // The user's own folder is not on the path until pip has made it.
        const PRINT: &str = "import site, sys\n\
            user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []\n\
            print(*dict.fromkeys(filter(None, sys.path + user)), sep='\\n')";
        let ask = || {
            let python = self.python()?;
            let output = Command::new(&python).args(["-c", PRINT]).output();
            let output =
                output.map_err(|error| format!("{} does not run: {error}", python.display()))?;
            Ok(String::from_utf8_lossy(&output.stdout).lines().map(PathBuf::from).collect())
        };
        self.python_path.get_or_init(ask).clone()
    }

    fn in_python(&self, inner: &str) -> Candidates {
        let python = self.python()?;
        let folders = self.python_path()?.into_iter().map(|folder| folder.join(inner));
        let found: Vec<PathBuf> = folders.filter(|folder| folder.is_dir()).collect();
        if found.is_empty() {
            return Err(format!("{} has no {inner} among its packages", python.display()));
        }
        Ok(found)
    }

    fn in_cache(&self, download: &Download) -> Candidates {
        Ok(vec![download.path(&self.cache()?)])
    }

    fn cache(&self) -> Result<PathBuf, String> {
        let under = |name: &str, tail: &str| Some(Path::new(self.variable(name)?).join(tail));
        under("CUDA_SYS_CACHE", "")
            .or_else(|| under("XDG_CACHE_HOME", "cuda-sys"))
            .or_else(|| under("LOCALAPPDATA", "cuda-sys"))
            .or_else(|| under("HOME", ".cache/cuda-sys"))
            .ok_or_else(|| "neither CUDA_SYS_CACHE nor HOME is set".into())
    }
}

// The environment may hold secrets, so it is left out.
impl fmt::Debug for Search {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Search").field("fetch", &self.fetch).finish_non_exhaustive()
    }
}

fn too_old(driver: Version, refused: Vec<String>) -> Error {
    let problem = format!(
        "Found no usable CUDA toolkit. The download is CUDA {}, and this machine's driver runs only \
         CUDA {driver}.",
        fetch::TOOLKIT_MAJOR
    );
    let other_toolkit = match driver.major() {
        12 => {
            "; or install CUDA 12.4 or a later 12, as with `conda install -c conda-forge \
               cuda-toolkit=12.4`, and set CUDA_HOME to it"
        }
        _ => "",
    };
    let remedy = format!(
        "update the driver to R580 or later{other_toolkit}; or, to build for another machine or for \
         the simulator, set CUDA_SYS_FETCH={FETCH_ANYWAY}"
    );
    Error::new(problem, refused, remedy)
}

fn is_nvcc(file: &Path) -> bool {
    file.file_stem().is_some_and(|stem| stem == "nvcc")
}

/// The folders that may be the toolkit of the first real nvcc. A link to another program, such as a
/// compiler cache, passes its calls on to a later one.
fn roots_of(compilers: impl IntoIterator<Item = PathBuf>) -> Candidates {
    let mut compilers = compilers.into_iter().map(|link| [without_links(link.clone()), link]);
    let nvcc = compilers.find(|[file, _]| is_nvcc(file)).ok_or("there is none")?;
    let mut roots =
        Vec::from_iter(nvcc.iter().filter_map(|file| Some(file.parent()?.parent()?.into())));
    roots.dedup();
    Ok(roots)
}

fn first_usable<T>(steps: &[Step<'_>], open: Open<'_, T>, refused: &mut Vec<String>) -> Option<T> {
    for (origin, candidates) in steps {
        let paths = candidates().unwrap_or_else(|why| {
            refused.push(format!("{origin}: {why}"));
            Vec::new()
        });
        for path in paths {
            match open(&path, origin) {
                Ok(found) => return Some(found),
                Err(why) => refused.push(format!("{origin} {}: {why}", path.display())),
            }
        }
    }
    None
}

/// The entries of `folder` that start with `prefix`, ordered by the numbers in their names.
pub(crate) fn newest_first(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let mut found: Vec<(Vec<u32>, PathBuf)> = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| {
            let name = entry.file_name();
            let parts = name.to_str()?.strip_prefix(prefix)?.split(|c: char| !c.is_ascii_digit());
            Some((parts.filter_map(|part| part.parse().ok()).collect(), entry.path()))
        })
        .collect();
    found.sort();
    found.into_iter().rev().map(|(_, path)| path).collect()
}

#[cfg(all(test, unix))]
mod tests;

//! Runs nvcc, through cc.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::{env, fs};

use cuda_sys_toolkit::{Search, Toolkit};

use crate::Result;
use crate::arch::{self, Arch};
use crate::cache::{self, Trace};
use crate::emitted::text_of;

/// What changes nvcc's work without appearing in its command line.
const ENVIRONMENT: [&str; 5] =
    ["NVCC_CCBIN", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "CPATH", "CPLUS_INCLUDE_PATH"];

/// CCCL needs MSVC's conforming preprocessor. By default MSVC also takes it that `extern "C"`
/// functions never throw, and a wrapper must catch what they do throw.
const FOR_MSVC: [&str; 2] = ["-Xcompiler=-Zc:preprocessor", "-Xcompiler=-EHsc-"];

pub(crate) struct Nvcc {
    toolkit: Toolkit,
    architectures: Vec<Arch>,
    /// The host compiler that cc has chosen, with the flags for this target and from `CXXFLAGS`.
    host: cc::Tool,
    /// What the user has asked for.
    flags: Vec<String>,
    out_dir: PathBuf,
}

impl Nvcc {
    /// Makes the same search as cuda-sys, and points libclang's loader at what it finds.
    pub(crate) fn find(flags: Vec<String>, oldest: u32) -> Result<Self> {
        let out_dir =
            env::var_os("OUT_DIR").ok_or("OUT_DIR is not set: call this from build.rs")?;
        let search = Search::from_env();
        search.rerun_if_changed();
        search.rerun_if_architectures_change();
        for variable in ENVIRONMENT.iter().chain(&["OBJCOPY"]) {
            println!("cargo::rerun-if-env-changed={variable}");
        }
        if env::var_os("CARGO_CFG_WINDOWS").is_some() != cfg!(windows) {
            return Err(
                "nvcc cannot compile for another operating system: build this crate on the \
                        target's, or load the kernels at run time with `Module::from_image`"
                    .into(),
            );
        }
        let (toolkit, libclang) = (search.toolkit()?, search.libclang()?);
        // cc knows where to find MSVC even when it is not on `PATH`.
        if !cfg!(windows) {
            search.host_compiler()?;
        }
        // SAFETY: `Build` asks to be used while the build script has one thread.
        unsafe { libclang.select() };
        toolkit.rerun_if_moved();
        let listing = run(Command::new(toolkit.nvcc()).arg("--list-gpu-code"))?;
        let native = || -> std::result::Result<String, String> {
            let query = toolkit
                .nvcc()
                .with_file_name(format!("__nvcc_device_query{}", env::consts::EXE_SUFFIX));
            let found = run(&mut Command::new(query))
                .ok()
                .filter(|found| found.starts_with(char::is_numeric));
            found.ok_or(
                "CUDAARCHS names `native`, but nvcc finds no GPU here: name one, such as `90`"
                    .into(),
            )
        };
        let (name, wanted) = search.architectures().unwrap_or(("CUDAARCHS", String::new()));
        let is_arm = env::var("CARGO_CFG_TARGET_ARCH")? == "aarch64";
        let architectures = arch::choose(&wanted, &listing, oldest, is_arm, native)
            .map_err(|text| text.replace("CUDAARCHS", name))?;

        let mut build = cc::Build::new();
        let host = build.cpp(true).debug(false).warnings(false).opt_level(2).try_get_compiler()?;
        Ok(Self { toolkit, architectures, host, flags, out_dir: out_dir.into() })
    }

    pub(crate) fn out_dir(&self) -> &Path {
        &self.out_dir
    }

    pub(crate) fn include_dir(&self) -> &Path {
        self.toolkit.include_dir()
    }

    pub(crate) fn version(&self) -> u32 {
        self.toolkit.version().as_raw()
    }

    /// What an object holds, in words.
    pub(crate) fn contents(&self) -> String {
        let flags: Vec<String> = self.architectures.iter().flat_map(Arch::flags).collect();
        let codes: Vec<&str> = flags.iter().filter_map(|flag| flag.rsplit('=').next()).collect();
        format!("code for {} from CUDA {}", codes.join(", "), self.toolkit.version())
    }

    /// Returns a command that compiles for every architecture. `form` is `-c` or `-fatbin`.
    pub(crate) fn for_all(&self, form: &str) -> Command {
        let mut command = self.command();
        command.args(self.architectures.iter().flat_map(Arch::flags)).args(["--threads=0", form]);
        command
    }

    /// Returns a command that writes PTX for the oldest architecture.
    pub(crate) fn ptx(&self) -> Command {
        let mut command = self.command();
        command.arg(format!("-arch={}", self.architectures[0].virtual_name())).arg("-ptx");
        command
    }

    /// Only preprocesses a file, as for the newest architecture.
    pub(crate) fn preprocess(&self, source: &Path, output: &Path) -> Result<()> {
        let mut command = self.command();
        command.args(self.architectures.last().map(Arch::ptx_flag));
        output_of(command.arg("-E").arg("-o").arg(output).arg(source)).map(drop)
    }

    /// Writes `{stem}.sm_90.cubin` and the like, one for each architecture.
    pub(crate) fn cubins(&self, source: &Path, stem: &str, trace: &mut Trace) -> Result<()> {
        self.architectures.iter().map(Arch::real_name).try_for_each(|name| {
            let mut command = self.command();
            command.arg(format!("-arch={name}")).arg("-cubin");
            self.compile(command, source, &self.out_dir.join(format!("{stem}.{name}.cubin")), trace)
        })
    }

    /// Joins the device code of relocatable objects into one more object.
    pub(crate) fn device_link(&self, objects: &[PathBuf], output: &Path) -> Result<()> {
        let mut command = self.command();
        command.args(self.architectures.iter().flat_map(Arch::flags)).arg("-dlink").args(objects);
        run(command.arg("-L").arg(self.toolkit.lib_dir()).arg("-o").arg(output))?;
        println!("cargo::rustc-link-search=native={}", self.toolkit.lib_dir().display());
        Ok(())
    }

    fn command(&self) -> Command {
        let mut command = Command::new(self.toolkit.nvcc());
        // nvcc 12.4 does not read the variable itself.
        let named = env::var_os("NVCC_CCBIN").filter(|compiler| !compiler.is_empty());
        command.arg("-ccbin").arg(named.unwrap_or_else(|| self.host.path().into()));
        for flag in self.host.args().iter().filter_map(|flag| for_host(&flag.to_string_lossy())) {
            command.arg("-Xcompiler").arg(flag);
        }
        if self.host.is_like_msvc() {
            command.args(FOR_MSVC);
        }
        // Left to itself, nvcc may take Jetson's headers for a server's, or this machine's for either.
        let base = self.toolkit.include_dir().parent().filter(|_| foreign_target().is_some());
        if let Some(base) =
            base.filter(|base| base.parent().is_some_and(|all| all.ends_with("targets")))
        {
            command.arg("-target-dir").args(base.file_name());
        }
        command.envs(self.host.get_envs()).args(&self.flags);
        command
    }

    /// Returns the objcopy that knows the target's objects, which the host compiler can name.
    pub(crate) fn objcopy(&self) -> Result<PathBuf> {
        if let Some(named) = env::var_os("OBJCOPY") {
            return Ok(named.into());
        }
        Ok(run(self.host.to_command().arg("-print-prog-name=objcopy"))?.trim().into())
    }

    /// Returns text that differs whenever `command` could give another result from the same files.
    pub(crate) fn key(&self, command: &Command) -> String {
        let (line, version) = (cache::command_line(command), self.toolkit.version());
        format!("{line} {:?} {version}", ENVIRONMENT.map(env::var_os))
    }

    /// Runs `command` on `source`, unless `output` is up to date.
    pub(crate) fn compile(
        &self,
        command: Command,
        source: &Path,
        output: &Path,
        trace: &mut Trace,
    ) -> Result<()> {
        self.run_if_stale(command, source, output, Inputs::FromRule, None, trace)
    }

    /// As [`compile`](Self::compile), and leaves just this run's intermediate files in `kept`.
    pub(crate) fn compile_keeping(
        &self,
        mut command: Command,
        [source, output, kept]: [&Path; 3],
        device_only: bool,
        trace: &mut Trace,
    ) -> Result<()> {
        command.args(["--keep", "--keep-dir"]).arg(kept);
        let inputs = if device_only { Inputs::FromText(kept) } else { Inputs::FromRule };
        self.run_if_stale(command, source, output, inputs, Some(kept), trace)
    }

    /// Runs only the front end of each device pass on `source`, and shows no warnings. `headers`
    /// are the files that it includes.
    pub(crate) fn check_syntax(&self, source: &Path, headers: &BTreeSet<PathBuf>) -> Result<()> {
        let mut command = self.command();
        command.args(self.architectures.iter().map(Arch::ptx_flag));
        command.args(["--threads=0", "-fatbin", "-fdevice-syntax-only", "-w"]);
        let (output, inputs) = (source.with_extension("checked"), Inputs::Known(headers));
        self.run_if_stale(command, source, &output, inputs, None, &mut Trace::default())
    }

    fn run_if_stale(
        &self,
        mut command: Command,
        source: &Path,
        output: &Path,
        inputs: Inputs<'_>,
        kept: Option<&Path>,
        trace: &mut Trace,
    ) -> Result<()> {
        let beside = |ending: &str| PathBuf::from(format!("{}{ending}", output.display()));
        if let Inputs::FromRule = inputs {
            command.arg("-MD").arg("-MF").arg(beside(".d"));
        }
        command.arg("-o").arg(output).arg(source);
        cache::step(&beside(".json"), self.key(&command), trace, |trace| {
            if let Some(kept) = kept {
                _ = fs::remove_dir_all(kept);
                fs::create_dir(kept)?;
            }
            let [_, warnings] = output_of(&mut command)?;
            trace.warnings.extend(warnings.split("\n\n").map(String::from));
            trace.inputs = match inputs {
                Inputs::FromRule => prerequisites(&fs::read_to_string(beside(".d"))?).collect(),
                Inputs::FromText(kept) => included_files(kept)?,
                Inputs::Known(headers) => headers.clone(),
            };
            trace.inputs.extend([source, self.toolkit.nvcc()].map(PathBuf::from));
            trace.outputs.insert(output.into());
            Ok(())
        })
    }
}

/// Returns the target's triple in a cross build.
pub(crate) fn foreign_target() -> Option<String> {
    env::var("TARGET").ok().filter(|target| env::var("HOST").is_ok_and(|host| host != *target))
}

/// Returns a flag of the host compiler as `-Xcompiler` needs it, unless it must be left out.
fn for_host(flag: &str) -> Option<String> {
    // `objcopy` cannot rename the symbols in an object for link-time optimisation.
    if flag.starts_with("-flto") || flag == "-ffat-lto-objects" {
        return None;
    }
    // nvcc splits at commas and spaces, except inside quotes.
    Some(if flag.contains([',', ' ']) { format!("\"{flag}\"") } else { flag.into() })
}

/// How to learn which files a run of nvcc has read.
enum Inputs<'a> {
    /// From the make rule of `-MD`. For that, nvcc preprocesses for the host pass too.
    FromRule,
    /// From the preprocessed text that it has kept in this folder.
    FromText(&'a Path),
    Known(&'a BTreeSet<PathBuf>),
}

/// Returns the files that the line markers of the preprocessed texts in `folder` name.
fn included_files(folder: &Path) -> Result<BTreeSet<PathBuf>> {
    let mut names = BTreeSet::new();
    for file in fs::read_dir(folder)? {
        let file = file?.path();
        if file.extension().is_some_and(|ending| ending == "ii") {
            let text = text_of(file)?;
            let markers = text
                .lines()
                .filter(|line| line.starts_with("# 1 ") || line.starts_with("#line 1 "));
            names.extend(
                markers.filter_map(|line| Some(line.split('"').nth(1)?.replace(r"\\", r"\"))),
            );
        }
    }
    // The preprocessor also names its own sources, such as `<built-in>`.
    Ok(names.into_iter().map(PathBuf::from).filter(|file| file.is_file()).collect())
}

/// Tells Cargo which files to watch, and shows the warnings as nvcc wrote them.
pub(crate) fn report(trace: &Trace) {
    // Files share headers, and nvcc repeats a warning for each architecture.
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let Ok(mut said) = SAID.lock() else { return };
    for file in trace.inputs.iter().filter(|file| !cache::is_generated(file)) {
        if said.insert(file.display().to_string()) {
            println!("cargo::rerun-if-changed={}", file.display());
        }
    }
    for warning in trace.warnings.iter().filter(|warning| said.insert(warning.trim().into())) {
        warning.lines().for_each(|line| println!("cargo::warning={line}"));
    }
}

/// Runs a program, shows its warnings, and returns its standard output.
pub(crate) fn run(command: &mut Command) -> Result<String> {
    let [stdout, stderr] = output_of(command)?;
    report(&Trace { warnings: vec![stderr], ..Trace::default() });
    Ok(stdout)
}

/// Returns the standard output and the standard error. A failure has both in its text.
fn output_of(command: &mut Command) -> Result<[String; 2]> {
    let program = Path::new(command.get_program()).display().to_string();
    let output = command.output().map_err(|error| format!("cannot run {program}: {error}"))?;
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    if !output.status.success() {
        return Err(format!("{program} failed ({}):\n{stdout}{stderr}", output.status).into());
    }
    Ok([stdout, stderr])
}

/// The files in a make rule as nvcc writes it: one on each line, with spaces escaped.
fn prerequisites(rule: &str) -> impl Iterator<Item = PathBuf> {
    let files = rule.split_once(" : ").map_or("", |(_, files)| files);
    let files =
        files.lines().map(|line| line.trim().trim_end_matches('\\').trim_end().replace("\\ ", " "));
    files.filter(|file| !file.is_empty()).map(PathBuf::from)
}

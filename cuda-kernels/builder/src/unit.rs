//! Takes one source file through nvcc and libclang.
//!
//! 1. nvcc compiles the file and keeps its intermediate files, which list what it has [emitted].
//! 2. libclang [reads](read) the signatures of those from nvcc's preprocessed text.
//! 3. nvcc's front end [checks](check) all that was read.
//!
//! So nvcc generates code only once, unless the reading shows that something must be added.
//!
//! [emitted]: crate::emitted

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, fs};

use crate::cache::{self, Trace};
use crate::emitted::{Emitted, text_of};
use crate::libclang::Libclang;
use crate::nvcc::Nvcc;
use crate::read::{self, Reading};
use crate::signature::{Reason, Unit};
use crate::{Result, check, glue, symbols, wrapper};

/// One file to build.
pub(crate) struct Job<'a> {
    pub(crate) source: &'a Path,
    /// Unique in the whole program.
    pub(crate) name: String,
    pub(crate) instances: &'a [String],
    pub(crate) device_only: bool,
    pub(crate) nvcc: &'a Nvcc,
    pub(crate) libclang: &'a Libclang,
}

/// One run of nvcc.
#[derive(Clone)]
struct Attempt {
    /// Each kind of attempt has a folder of its own, so that each can be cached.
    folder: PathBuf,
    text: String,
    device_only: bool,
}

impl Job<'_> {
    /// Builds the file, or returns the last result if nothing has changed.
    pub(crate) fn run(&self, trace: &mut Trace) -> Result<Unit> {
        fs::create_dir_all(self.folder())?;
        // A new build script may hold a new builder. nvcc's own steps are cached by their commands.
        let script = cache::stamp(&env::current_exe()?, SystemTime::now());
        let settings = (script, self.source, self.instances, self.device_only);
        let key = format!("{settings:?} {}", self.nvcc.key(&self.nvcc.for_all("")));
        cache::step(&self.folder().join("unit.json"), key, trace, |trace| self.build(trace))
    }

    fn folder(&self) -> PathBuf {
        self.nvcc.out_dir().join(&self.name)
    }

    fn build(&self, trace: &mut Trace) -> Result<Unit> {
        let start = wrapper::start(self.source, &self.name);
        let text = start.clone() + &self.instances_here(&start)?;
        let folder = self.folder().join("source");
        let mut attempt = Attempt { folder, text, device_only: self.device_only };
        let mut emitted = match self.compile(&attempt, trace) {
            Ok(emitted) => emitted,
            Err(error) if self.device_only => return Err(error),
            Err(error) => match self.get_past_the_host_pass(&mut attempt, trace) {
                Some(emitted) => emitted,
                None => return Err(self.with_advice(error, &attempt)),
            },
        };
        let mut unit = self.read(&attempt, &emitted)?.unit;

        let additions = wrapper::after_reading(&unit);
        if !additions.is_empty() {
            attempt.folder = self.folder().join("completed");
            attempt.text += &additions;
            emitted = self.compile(&attempt, trace)?;
            unit = self.read(&attempt, &emitted)?.unit;
        }
        let file = self.folder().join("check.cu");
        check::confirm(&mut unit, &emitted, |checks| {
            fs::write(&file, start.clone() + checks)?;
            self.nvcc.check_syntax(&file, &trace.inputs)
        })?;
        for (architecture, text) in &emitted.ptx {
            let file = text.with_extension("deflated");
            fs::write(&file, miniz_oxide::deflate::compress_to_vec(&fs::read(text)?, 1))?;
            unit.ptx.push((*architecture, file));
        }
        trace.warnings.extend(warnings(&unit));
        Ok(unit)
    }

    /// Returns the code that makes those of the listed instances whose templates this file has.
    fn instances_here(&self, start: &str) -> Result<String> {
        if self.instances.is_empty() {
            return Ok(String::new());
        }
        let all = self.instances.iter().enumerate();
        let all: Vec<String> = all.map(|(index, text)| wrapper::instance(index, text)).collect();
        let [file, output] = ["instances.cu", "instances.ii"].map(|name| self.folder().join(name));
        fs::write(&file, start.to_owned() + &all.concat())?;
        self.nvcc.preprocess(&file, &output)?;
        self.libclang.parse(&text_of(output)?, |parsed| {
            let is_here = |index: &usize| parsed.target(&wrapper::instance_probe(*index)).is_some();
            (0..all.len()).filter(is_here).map(|index| all[index].as_str()).collect()
        })
    }

    fn wrapper_file(&self, attempt: &Attempt) -> PathBuf {
        attempt.folder.join(format!("{}.cu", self.name))
    }

    fn output(attempt: &Attempt) -> PathBuf {
        attempt.folder.join(if attempt.device_only { "code.fatbin" } else { "code.o" })
    }

    fn compile(&self, attempt: &Attempt, trace: &mut Trace) -> Result<Emitted> {
        let mut command = self.nvcc.for_all(if attempt.device_only { "-fatbin" } else { "-c" });
        let (file, kept) = (self.wrapper_file(attempt), attempt.folder.join("kept"));
        command.args(glue::registration_flags(&self.name));
        fs::create_dir_all(&attempt.folder)?;
        fs::write(&file, &attempt.text)?;
        let files = [&*file, &Self::output(attempt), &kept];
        self.nvcc.compile_keeping(command, files, attempt.device_only, trace)?;
        let emitted = Emitted::read(&kept)?;
        emitted.tidy(&kept)?;
        Ok(emitted)
    }

    fn read(&self, attempt: &Attempt, emitted: &Emitted) -> Result<Reading> {
        let code = Self::output(attempt);
        let mut functions = BTreeSet::new();
        if !attempt.device_only && code.exists() {
            functions = symbols::c_functions(&code)?;
            functions.retain(|name| !name.starts_with(&self.name));
            emitted.items.iter().for_each(|kernel| _ = functions.remove(&kernel.device_name));
        }
        let unit = Unit {
            name: self.name.clone(),
            source: self.source.into(),
            code,
            device_only: attempt.device_only,
            variable_use: emitted.variable_use,
            ..Unit::default()
        };
        read::unit(unit, emitted, &functions, self)
    }

    /// Tries again after a failure that may come from kernels which only device passes see, such
    /// as those inside `#if __CUDA_ARCH__ >= 800`. nvcc's own host code then names them in vain.
    fn get_past_the_host_pass(&self, attempt: &mut Attempt, trace: &mut Trace) -> Option<Emitted> {
        // The fatbin is the last thing that nvcc makes before it compiles the host code.
        let kept = attempt.folder.join("kept");
        kept.join(format!("{}.fatbin", self.name)).exists().then_some(())?;
        _ = fs::remove_file(Self::output(attempt));
        let hidden = self.read(attempt, &Emitted::read(&kept).ok()?).ok()?.hidden_from_host;
        if hidden.is_empty() {
            return None;
        }
        let declared = Attempt {
            folder: self.folder().join("declared"),
            text: attempt.text.clone() + &wrapper::for_host(&hidden.concat()),
            device_only: false,
        };
        let without_host =
            Attempt { folder: self.folder().join("device"), device_only: true, ..attempt.clone() };
        let can_declare = hidden.iter().all(|declaration| !declaration.is_empty());
        let mut next = can_declare.then_some(declared).into_iter().chain([without_host]);
        let (emitted, chosen) =
            next.find_map(|next| Some((self.compile(&next, trace).ok()?, next)))?;
        if chosen.device_only {
            trace.warnings.push(format!(
                "{}: its host code is left out, because the host pass cannot see some of its \
                 kernels or variables; move `#if __CUDA_ARCH__` inside the kernels, or use \
                 `Build::device_only(true)`",
                self.source.display()
            ));
        }
        *attempt = chosen;
        Some(emitted)
    }

    /// Adds the remedy to nvcc's errors, if only the host pass has any.
    fn with_advice(&self, error: crate::Error, attempt: &Attempt) -> crate::Error {
        let file = self.wrapper_file(attempt);
        let outcome = self.nvcc.check_syntax(&file, &BTreeSet::new());
        // Its headers are not known, so the answer must not be remembered.
        _ = fs::remove_file(file.with_extension("checked"));
        match outcome {
            Ok(()) => format!(
                "{error}\nhelp: the device code of {} compiles, and only the host pass fails. If \
                 the file was written for `nvcc -ptx`, build it with `Build::device_only(true)`.",
                self.source.display()
            )
            .into(),
            Err(_) => error,
        }
    }
}

/// Whether a kernel belongs to the insides of CUB or Thrust, which launch it themselves.
fn is_of_a_library(cpp: &str) -> bool {
    ["cub::", "thrust::"].iter().any(|start| cpp.starts_with(start))
}

/// Returns one line for each reason why something in the file gets no Rust function.
fn warnings(unit: &Unit) -> Vec<String> {
    let mut names: BTreeMap<Reason, BTreeSet<String>> = BTreeMap::new();
    for left_out in unit.left_out.iter().filter(|left_out| !is_of_a_library(&left_out.cpp)) {
        let name = match left_out.cpp.split_once('<') {
            Some((template, _)) => format!("`{template}<…>`"),
            None => format!("`{}`", left_out.cpp),
        };
        names.entry(left_out.reason).or_default().insert(name);
    }
    let line = |(reason, names): (Reason, BTreeSet<String>)| {
        let (what, why) = match reason {
            Reason::Lambda => ("launcher", "a template argument is a lambda, which has no name"),
            Reason::Unreadable => ("launcher", "libclang cannot read the declaration"),
            Reason::Unconfirmed => ("launcher", "nvcc cannot confirm the parameter types"),
            Reason::Unregistered => ("launcher", "nvcc does not make it known to the host"),
            Reason::VariableType => ("accessor", "nvcc cannot confirm the variable's type"),
            Reason::HostSignature => ("wrapper", "the signature has no Rust form"),
        };
        let remedy = match reason {
            Reason::HostSignature => "declare it in an `extern \"C\"` block of your own",
            Reason::VariableType => "reach it from a kernel, or give its type a public name",
            _ => "launch it from an `extern \"C\"` host function, which gets a wrapper in `host`",
        };
        let names = Vec::from_iter(names).join(", ");
        format!("{}: no {what} for {names}: {why}; {remedy}", unit.source.display())
    };
    names.into_iter().map(line).collect()
}

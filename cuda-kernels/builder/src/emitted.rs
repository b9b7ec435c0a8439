//! Finds out which kernels and variables nvcc emitted, from the files that `--keep` leaves.
//!
//! For each architecture, nvcc writes a C++ stub that registers them with the runtime. It gives
//! both the name in the PTX and a C++ expression for each, template arguments included:
//!
//! ```text
//! __cudaRegisterEntry(h, ((void ( *)(float *, int))ops::scale<float, (int)4> ), _ZN3ops5sc…, (-1));
//! __cudaRegisterVariable(h, __shadow_var(weights,::weights), 0, 12UL, 1, 0);
//! ```

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::Result;
use crate::ptx::{self, VariableUse};

const STUB: &str = ".cudafe1.stub.c";

/// What one run of nvcc emitted, over all architectures.
#[derive(Default)]
pub(crate) struct Emitted {
    /// The preprocessed source of the host pass, if there was one.
    pub(crate) host_text: Option<PathBuf>,
    /// The newest architecture comes first.
    pub(crate) passes: Vec<Pass>,
    /// Sorted by their names in the PTX.
    pub(crate) items: Vec<Item>,
    /// Declarations of the type names that the items' expressions use.
    pub(crate) typedefs: Vec<String>,
    pub(crate) variable_use: VariableUse,
    /// The PTX for each architecture. The first is the oldest that has the most kernels.
    pub(crate) ptx: Vec<(u32, PathBuf)>,
    /// Kernels in the PTX that no stub registers.
    pub(crate) unregistered: BTreeSet<String>,
}

pub(crate) struct Pass {
    /// The value of `__CUDA_ARCH__`.
    pub(crate) architecture: u32,
    /// The preprocessed source.
    pub(crate) text: PathBuf,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Item {
    pub(crate) device_name: String,
    /// As in `::ops::scale<float, (int)4>`.
    pub(crate) expression: String,
    pub(crate) kind: Kind,
    /// The values of `__CUDA_ARCH__` for which it exists, the newest first.
    pub(crate) architectures: Vec<u32>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Kind {
    Kernel { pointer_type: String },
    Variable { size: usize, constant: bool, managed: bool, external: bool },
}

impl Item {
    /// Returns an expression for its address, which picks the right one of several overloads.
    pub(crate) fn address(&self) -> String {
        match &self.kind {
            Kind::Kernel { pointer_type } => {
                format!("static_cast<{pointer_type}>(&{})", self.expression)
            }
            Kind::Variable { .. } => format!("&{}", self.expression),
        }
    }
}

impl Emitted {
    /// Reads the files that nvcc has kept in `folder`.
    pub(crate) fn read(folder: &Path) -> Result<Self> {
        let (mut emitted, mut passes) = (Self::default(), Vec::new());
        for file in fs::read_dir(folder)? {
            let file = file?.path();
            let name = file.to_string_lossy();
            if let Some(prefix) = name.strip_suffix(STUB) {
                let summary = ptx::summarise(&text_of(format!("{prefix}.ptx"))?);
                passes.push((summary, prefix.to_owned()));
            } else if name.ends_with(".cpp4.ii") {
                emitted.host_text = Some(file);
            }
        }
        passes.sort_by_key(|(summary, prefix)| (u32::MAX - summary.architecture, prefix.clone()));
        let mut fullest = Vec::from_iter(&passes);
        fullest
            .sort_by_key(|(summary, _)| (usize::MAX - summary.kernels.len(), summary.architecture));
        for (summary, prefix) in fullest {
            emitted.ptx.push((summary.architecture / 10, format!("{prefix}.ptx").into()));
        }
        if emitted.ptx.is_empty() {
            return Err("nvcc has kept no list of the file's kernels".into());
        }

        for (summary, prefix) in passes {
            let architecture = summary.architecture;
            emitted.add_stub(&text_of(format!("{prefix}{STUB}"))?, architecture);
            emitted.variable_use = emitted.variable_use.max(summary.variable_use);
            emitted.unregistered.extend(summary.kernels);
            emitted.passes.push(Pass { architecture, text: format!("{prefix}.cpp1.ii").into() });
        }
        for item in &emitted.items {
            emitted.unregistered.remove(&item.device_name);
        }
        Ok(emitted)
    }

    fn add_stub(&mut self, stub: &str, architecture: u32) {
        // Code after the source can name what is in an anonymous namespace without it.
        let stub = stub.replace("_NV_ANON_NAMESPACE::", "");
        for line in stub.lines().filter(|line| line.starts_with("typedef ")) {
            if !is_lambda(line) && !self.typedefs.iter().any(|known| known == line) {
                self.typedefs.push(line.into());
            }
        }
        for mut item in stub.split("__cudaRegister").filter_map(registration) {
            match self.items.binary_search_by(|known| known.device_name.cmp(&item.device_name)) {
                Ok(known) => self.items[known].architectures.push(architecture),
                Err(place) => {
                    item.architectures.push(architecture);
                    self.items.insert(place, item);
                }
            }
        }
    }

    /// Deletes the files in `folder` that will not be read again. They are large.
    pub(crate) fn tidy(&self, folder: &Path) -> Result<()> {
        let is_spare =
            |pass: &&Pass| self.items.iter().all(|item| item.architectures[0] != pass.architecture);
        let spare: Vec<_> = self.passes.iter().skip(1).filter(is_spare).collect();
        for file in fs::read_dir(folder)? {
            let file = file?.path();
            let endings = [".cubin", ".gpu", ".cudafe1.c", ".cudafe1.cpp", ".fatbin.c", ".fatbin"];
            if endings.iter().any(|ending| file.to_string_lossy().ends_with(ending))
                || spare.iter().any(|pass| pass.text == file)
            {
                fs::remove_file(file)?;
            }
        }
        Ok(())
    }
}

/// Reads source text, which need not be UTF-8.
pub(crate) fn text_of(file: impl AsRef<Path>) -> Result<String> {
    let file = file.as_ref();
    let bytes =
        fs::read(file).map_err(|error| format!("cannot read {}: {error}", file.display()))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Whether the text names the type that nvcc makes for a lambda.
pub(crate) fn is_lambda(text: &str) -> bool {
    text.contains("__nv_dl_wrapper_t") || text.contains("__nv_hdl_wrapper_t")
}

/// Parses what follows `__cudaRegister` in one statement of a stub.
fn registration(statement: &str) -> Option<Item> {
    let (what, rest) = statement.split_once('(')?;
    let arguments = rest.split(';').next()?.trim().strip_suffix(')')?;
    let (_handle, arguments) = arguments.split_once(',')?;
    let (device_name, expression, kind) = match what {
        "Entry" => {
            let cast = arguments.trim_start().strip_prefix('(')?;
            let (cast, rest) = cast.split_at(closing_parenthesis(cast)?);
            let (name, cast) = (rest.split(',').nth(1)?.trim(), cast.strip_prefix('(')?);
            let (pointer_type, expression) = cast.split_at(closing_parenthesis(cast)?);
            (name, &expression[1..], Kind::Kernel { pointer_type: pointer_type.into() })
        }
        "Variable" | "ManagedVariable" => {
            let [_, constant, size, external, shadow] = last_arguments(arguments)?;
            let shadow = shadow.strip_prefix("__shadow_var(")?.strip_suffix(')')?;
            let (name, expression) = shadow.split_once(',')?;
            let bare = expression.strip_prefix('(').and_then(|inner| inner.strip_suffix(')'));
            let kind = Kind::Variable {
                size: size.trim_end_matches(char::is_alphabetic).parse().ok()?,
                constant: constant == "1",
                managed: what == "ManagedVariable",
                external: external == "1",
            };
            (name, bare.unwrap_or(expression), kind)
        }
        _ => return None,
    };
    let expression = format!("::{}", expression.trim().trim_start_matches("::"));
    Some(Item { device_name: device_name.into(), expression, kind, architectures: Vec::new() })
}

/// Splits from the right, since only the first argument can hold commas of its own.
fn last_arguments<const N: usize>(list: &str) -> Option<[&str; N]> {
    list.rsplitn(N, ',').map(str::trim).collect::<Vec<_>>().try_into().ok()
}

/// Finds the end of a parenthesis that opened just before `text`.
fn closing_parenthesis(text: &str) -> Option<usize> {
    let mut depth = 1;
    text.bytes().position(|byte| {
        depth += i32::from(byte == b'(') - i32::from(byte == b')');
        depth == 0
    })
}

#[test]
fn a_kernels_limit_on_threads_may_be_any_expression() {
    let item =
        registration("Entry(h, ((void ( *)(int, int))k<(int)1, int> ), _Z1k, (P<1, 2>::N));");
    let item = item.unwrap();
    assert_eq!(item.device_name, "_Z1k");
    assert_eq!(item.address(), "static_cast<void ( *)(int, int)>(&::k<(int)1, int>)");
}

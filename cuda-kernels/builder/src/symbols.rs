//! Renames the symbols of each object, so that files, builds and crates may use the same names.
//!
//! Making them local would not do: the linker merges template instances by name all the same.
//!
//! | what an object defines | its new name is shared by |
//! |---|---|
//! | a kernel, an ordinary function or a variable | nothing, though other files can still refer to it |
//! | an inline function or variable, or a template's instance | the files of one build |
//! | data of the C++ library | the whole program, as before |
//!
//! A C name also stays as a weak alias, so that Rust can declare it by hand. On Windows it does not,
//! because two aliases with one name would be an error there.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use object::{
    BinaryFormat, ComdatKind, Object, ObjectComdat, ObjectSection, ObjectSymbol, SymbolKind,
};

use crate::ptx::VariableUse;
use crate::signature::Unit;
use crate::{Result, coff, nvcc};

/// The runtime's functions that launch a kernel. The glue notes their failures.
const LAUNCHES: [&str; 4] = [
    "cudaLaunchKernel",
    "__cudaLaunchKernel",
    "cudaLaunchCooperativeKernel",
    "cudaLaunchKernelExC",
];

/// The global symbols of one object.
#[derive(Default)]
struct Table {
    /// Those that get a name of the file's own.
    own: BTreeSet<String>,
    /// Those that get a name of the build's.
    merged: BTreeSet<String>,
    wanted: BTreeSet<String>,
    /// Arguments for objcopy's `--add-symbol`.
    aliases: Vec<String>,
}

/// The symbols of one build.
pub(crate) struct Symbols<'a> {
    library: &'a str,
    units: &'a [Unit],
    tables: Vec<Table>,
    /// The first file that has each name among its own.
    owners: BTreeMap<String, usize>,
    merged: BTreeSet<String>,
}

fn is_mangled(name: &str) -> bool {
    name.starts_with("_Z") || name.starts_with('?')
}

/// Returns the names that the linker merges with those of other objects, as it does inline functions.
fn mergeable<'a>(file: &object::File<'a>) -> BTreeSet<&'a str> {
    // Static data of inline functions is "unique", which is merged as weak data is.
    let is_unique = |flags| matches!(flags, object::SymbolFlags::Elf { st_info, .. } if st_info.st_bind() == object::elf::STB_GNU_UNIQUE);
    let weak = file.symbols().filter(|symbol| symbol.is_weak() || is_unique(symbol.flags()));
    // MSVC marks the section, and not the symbol.
    let groups = file.comdats().filter(|group| {
        file.format() == BinaryFormat::Coff && group.kind() != ComdatKind::NoDuplicates
    });
    weak.map(|symbol| symbol.name()).chain(groups.map(|group| group.name())).flatten().collect()
}

/// Returns the functions with C names that an object defines, other than `main`.
pub(crate) fn c_functions(object: &Path) -> Result<BTreeSet<String>> {
    let bytes = fs::read(object)?;
    let file = object::File::parse(&*bytes)?;
    let defined = file.symbols().filter(|symbol| symbol.is_global() && symbol.is_definition());
    let functions = defined.filter(|symbol| symbol.kind() == SymbolKind::Text);
    let (names, mergeable) = (functions.filter_map(|symbol| symbol.name().ok()), mergeable(&file));
    let is_wanted = |name: &&str| !is_mangled(name) && *name != "main" && !mergeable.contains(name);
    Ok(names.filter(is_wanted).map(String::from).collect())
}

/// Whether this is a variable, a vtable or the like in the namespace of the C++ library.
fn is_of_the_cpp_library(name: &str) -> bool {
    let prefixes = ["_Z", "GV", "TV", "TI", "TS", "Z", "N", "K"];
    let rest = prefixes.iter().fold(name, |rest, prefix| rest.strip_prefix(prefix).unwrap_or(rest));
    ["DW.ref.", "@std@@", "?_OptionsStorage@"].iter().any(|part| name.contains(part))
        || is_mangled(name) && (rest.starts_with('S') || rest.starts_with("9__gnu_cxx"))
}

fn read(unit: &Unit) -> Result<Table> {
    let mut table = Table::default();
    if unit.device_only {
        return Ok(table);
    }
    let bytes = fs::read(&unit.code)?;
    let file = object::File::parse(&*bytes)?;
    let (mut globals, mergeable) = (BTreeSet::new(), mergeable(&file));
    for symbol in file.symbols().filter(ObjectSymbol::is_global) {
        let (name, is_function) = (symbol.name()?, symbol.kind() == SymbolKind::Text);
        globals.insert(name);
        let is_kernel = name.contains("device_stub_")
            || unit.symbols.get(unit.index(name)).is_some_and(|s| s.device_name == name);
        if name.starts_with(&unit.name) || name.starts_with("__fatbinwrap") {
            // These are unique already, and the glue or the device link refers to them.
        } else if symbol.is_undefined() {
            table.wanted.insert(name.into());
        } else if is_kernel {
            table.own.insert(name.into());
        } else if mergeable.contains(name) {
            // A weak C function is there to be replaced from outside.
            if if is_function { is_mangled(name) } else { !is_of_the_cpp_library(name) } {
                table.merged.insert(name.into());
            }
        } else {
            table.own.insert(name.into());
            let section = symbol.section_index().and_then(|at| file.section_by_index(at).ok());
            if let Some(section) = section.filter(|_| symbol.kind() != SymbolKind::Tls)
                && !is_mangled(name)
                && name != "main"
            {
                let (section, offset) = (section.name()?, symbol.address());
                let kind = if is_function { "function" } else { "object" };
                table.aliases.push(format!("--add-symbol={name}={section}:{offset},weak,{kind}"));
            }
        }
    }
    // A constructor's group has a name of its own, under which the linker would discard it.
    let groups = file.comdats().filter_map(|group| group.name().ok());
    let unnamed = groups.filter(|name| is_mangled(name) && !globals.contains(name));
    table.merged.extend(unnamed.map(String::from));
    Ok(table)
}

impl<'a> Symbols<'a> {
    pub(crate) fn read(library: &'a str, units: &'a [Unit]) -> Result<Self> {
        let tables = units.iter().map(read).collect::<Result<Vec<Table>>>()?;
        let mut owners = BTreeMap::new();
        for (index, table) in tables.iter().enumerate().rev() {
            owners.extend(table.own.iter().map(|name| (name.clone(), index)));
        }
        let merged = tables.iter().flat_map(|table| &table.merged).cloned().collect();
        Ok(Self { library, units, tables, owners, merged })
    }

    /// Returns the name under which the glue finds one of a file's C functions.
    pub(crate) fn name_of_function(&self, unit: &Unit, name: &str) -> String {
        // Demanglers understand what follows a dot.
        if is_mangled(name) {
            format!("{name}.{}", unit.name)
        } else {
            format!("{}_own_{name}", unit.name)
        }
    }

    /// Returns the launching functions that the objects call, each with its stand-in in the glue.
    pub(crate) fn launch_functions(&self) -> BTreeMap<&str, String> {
        let wanted = self.tables.iter().flat_map(|table| &table.wanted);
        wanted.filter_map(|name| Some((name.as_str(), self.launch_function(name)?))).collect()
    }

    fn launch_function(&self, name: &str) -> Option<String> {
        let launches = LAUNCHES.contains(&name.trim_end_matches("_ptsz"));
        launches.then(|| format!("{}_{name}", self.library))
    }

    /// Returns the files with variables in use whose code one file can reach, itself included.
    pub(crate) fn files_with_variables_behind(&self, index: usize) -> Vec<usize> {
        let (mut found, mut pending) = (BTreeSet::from([index]), vec![index]);
        while let Some(index) = pending.pop() {
            let Table { wanted, merged, .. } = &self.tables[index];
            let named = wanted.iter().filter_map(|name| self.owners.get(name).copied());
            // The linker may take any file's copy of a merged function.
            let has_a_copy = |other: &usize| {
                let theirs = &self.tables[*other].merged;
                self.units[*other].variable_use != VariableUse::None
                    && (!theirs.is_disjoint(wanted) || !theirs.is_disjoint(merged))
            };
            let reached = named.chain((0..self.tables.len()).filter(has_a_copy));
            pending.extend(reached.filter(|other| found.insert(*other)));
        }
        found.into_iter().filter(|at| self.units[*at].variable_use != VariableUse::None).collect()
    }

    fn new_name(&self, index: usize, name: &str) -> Option<String> {
        let is_own = self.tables[index].own.contains(name);
        match is_own.then_some(&index).or(self.owners.get(name)) {
            Some(owner) => Some(self.name_of_function(&self.units[*owner], name)),
            None if self.merged.contains(name) => Some(format!("{name}.{}", self.library)),
            None => self.launch_function(name),
        }
    }

    /// Returns a copy of one file's object with its symbols renamed.
    pub(crate) fn rename(
        &self,
        index: usize,
        objcopy: &dyn Fn() -> Result<PathBuf>,
    ) -> Result<PathBuf> {
        let (unit, Table { own, merged, wanted, aliases }) =
            (&self.units[index], &self.tables[index]);
        // An archive knows its members by their file names.
        let object = unit.code.with_file_name(format!("{}.o", unit.name));
        let bytes = fs::read(&unit.code)?;
        if object::File::parse(&*bytes)?.format() == BinaryFormat::Coff {
            fs::write(&object, coff::rename(&bytes, |name| self.new_name(index, name))?)?;
            return Ok(object);
        }
        let line = |name: &String| Some(format!("{name} {}\n", self.new_name(index, name)?));
        let list: String = own.iter().chain(merged).chain(wanted).filter_map(line).collect();
        let mut objcopy = Command::new(objcopy()?);
        if !list.is_empty() {
            let file = object.with_extension("renames");
            fs::write(&file, list)?;
            objcopy.arg("--redefine-syms").arg(file);
        }
        nvcc::run(objcopy.args(aliases).arg(&unit.code).arg(&object))?;
        Ok(object)
    }
}

#[cfg(test)]
mod tests;

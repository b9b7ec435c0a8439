//! Decides which Rust module each generated item goes in.
//!
//! C++ namespaces become modules, and the files of a build share them. Where two files use one name
//! for different things, a module named after the file tells them apart:
//!
//! - If the name is that of a [named](crate::signature::Kernel::named) kernel, of a variable or of
//!   one of their types, everything in both files moves into their modules.
//! - If it is that of an instance that was merely found, or of a host function, only that moves.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use crate::names::{identifier, rust_name, with_hash};
use crate::signature::{Definition, Name, Unit};
use crate::stem;

/// Modules, outermost first.
pub(crate) type Modules = Vec<String>;

/// Returns a different name for each file: its stem, after its folder if another has that stem too.
pub(crate) fn file_names(sources: &[PathBuf]) -> Vec<String> {
    let mut names: Vec<String> = sources.iter().map(|source| rust_name(&stem(source))).collect();
    let with_folder = |source: &PathBuf, name: &str| {
        let folder = source.parent().and_then(|folder| folder.file_name()).unwrap_or_default();
        rust_name(&format!("{} {name}", folder.to_string_lossy()))
    };
    let hashed = |source: &PathBuf, name: &str| with_hash(name, &source.to_string_lossy());
    for lengthen in [with_folder, hashed] as [fn(&PathBuf, &str) -> String; 2] {
        let before: Vec<String> = names.iter().map(|name| identifier(name)).collect();
        for (index, name) in names.iter_mut().enumerate() {
            if before.iter().filter(|other| **other == before[index]).count() > 1 {
                *name = lengthen(&sources[index], name);
            }
        }
    }
    names
}

/// Where the items of one file go.
pub(crate) struct Place<'a> {
    pub(crate) unit: &'a Unit,
    /// The name of the file's own module.
    module: String,
    /// Whether everything goes in that module.
    pub(crate) is_apart: bool,
    /// The keys of the types that named kernels and variables lead to.
    pub(crate) named_types: BTreeSet<&'a str>,
    /// The types that anything leads to.
    pub(crate) types: Vec<&'a Definition>,
    /// Whether the types that are not named go in the file's module.
    other_types_are_apart: bool,
}

pub(crate) struct Placement<'a> {
    pub(crate) places: Vec<Place<'a>>,
    /// How many files want each path outside their own modules.
    claims: BTreeMap<Modules, usize>,
}

impl<'a> Place<'a> {
    fn new(unit: &'a Unit, module: String) -> Self {
        let variables = || unit.variables.iter().map(|variable| variable.element.as_str());
        let named = unit.kernels.iter().filter(|kernel| kernel.named).flat_map(|k| k.param_types());
        let named_types = unit.reachable(named.chain(variables()).collect());
        let kernels = unit.kernels.iter().flat_map(|kernel| kernel.types());
        let functions = unit.functions.iter().flat_map(|function| function.types());
        let used = unit.reachable(kernels.chain(functions).chain(variables()).collect());
        let types = unit.types.iter().filter(|ty| used.contains(ty.key().as_str())).collect();
        Self { unit, module, is_apart: false, named_types, types, other_types_are_apart: false }
    }

    fn names(&self, named_only: bool) -> impl Iterator<Item = &'a Name> {
        let kernels = self.unit.kernels.iter().filter(move |kernel| kernel.named || !named_only);
        kernels.map(|kernel| &kernel.name).chain(self.unit.variables.iter().map(|v| &v.name))
    }

    fn types_that_are_named(&self, named: bool) -> impl Iterator<Item = &'a Definition> {
        let is_named = |ty: &Definition| self.named_types.contains(ty.key().as_str());
        self.types.iter().copied().filter(move |ty| is_named(ty) == named)
    }

    /// Returns `modules`, inside the file's own module if `apart`.
    pub(crate) fn within(&self, apart: bool, modules: &[String]) -> Modules {
        apart.then(|| self.module.clone()).into_iter().chain(modules.iter().cloned()).collect()
    }

    /// Whether the type with this key goes in the file's own module.
    pub(crate) fn is_type_apart(&self, key: &str) -> bool {
        self.is_apart || self.other_types_are_apart && !self.named_types.contains(key)
    }

    /// Replaces each `@key@` in a Rust type with the type's path from `$root`.
    pub(crate) fn resolve(&self, rust: &str) -> String {
        let piece = |(index, piece): (usize, &str)| match index % 2 {
            0 => piece.to_owned(),
            _ if self.is_type_apart(piece) => format!("$root::{}::{piece}", self.module),
            _ => format!("$root::{piece}"),
        };
        rust.split('@').enumerate().map(piece).collect()
    }

    /// Whether one of this file's kernels or variables has this path within the file.
    pub(crate) fn has(&self, path: &[String]) -> bool {
        self.names(false).any(|name| Some(&name.rust) == path.last() && name.path() == path)
    }
}

/// Counts how often each path occurs.
fn count<'a>(names: impl Iterator<Item = &'a Name>) -> BTreeMap<Modules, usize> {
    let mut counts = BTreeMap::new();
    names.for_each(|name| *counts.entry(name.path()).or_default() += 1);
    counts
}

/// Returns the keys that stand for more than one type. Files that share a header share its types.
fn contested<'a>(types: impl Iterator<Item = &'a Definition>) -> BTreeSet<String> {
    let mut first = BTreeMap::new();
    types.filter(|ty| *first.entry(ty.key()).or_insert(*ty) != *ty).map(Definition::key).collect()
}

impl<'a> Placement<'a> {
    pub(crate) fn new(units: &'a [Unit]) -> Self {
        let sources: Vec<PathBuf> = units.iter().map(|unit| unit.source.clone()).collect();
        let named = units.iter().zip(file_names(&sources));
        let mut places: Vec<Place<'a>> = named.map(|(unit, name)| Place::new(unit, name)).collect();

        let names = count(places.iter().flat_map(|place| place.names(true)));
        let types = contested(places.iter().flat_map(|place| place.types_that_are_named(true)));
        for place in &mut places {
            let clashes = place.names(true).any(|name| names[&name.path()] > 1)
                || place.named_types.iter().any(|key| types.contains(*key));
            place.is_apart = clashes;
        }

        let sharing = || places.iter().filter(|place| !place.is_apart);
        let functions = units.iter().flat_map(|unit| &unit.functions).map(|f| &f.name);
        let claims = count(sharing().flat_map(|place| place.names(false)).chain(functions));
        let types = contested(sharing().flat_map(|place| place.types.iter().copied()));
        for place in &mut places {
            let clashes = place.types_that_are_named(false).any(|ty| types.contains(&ty.key()));
            place.other_types_are_apart = clashes;
        }
        Self { places, claims }
    }

    /// Returns how many files want this path outside their own modules.
    pub(crate) fn claims(&self, path: &[String]) -> usize {
        self.claims.get(path).copied().unwrap_or(0)
    }
}

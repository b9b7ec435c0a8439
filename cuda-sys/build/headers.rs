//! Runs bindgen.

use std::collections::BTreeSet;
use std::path::PathBuf;

use bindgen::callbacks::{DeriveTrait, ImplementsTrait, ParseCallbacks};
use bindgen::{EnumVariation, Formatter};
use cuda_sys_toolkit::Toolkit;
use syn::{ForeignItem, Item, UseTree};

use crate::{Library, Result, macros};

/// Types left out because the driver's module has them keep the traits that they have there.
#[derive(Debug)]
struct SharedTypes {
    /// Not only handles and plain structs are among them.
    any_kind: bool,
}

impl ParseCallbacks for SharedTypes {
    fn blocklisted_type_implements_trait(
        &self,
        name: &str,
        which: DeriveTrait,
    ) -> Option<ImplementsTrait> {
        match which {
            DeriveTrait::Copy => Some(ImplementsTrait::Yes),
            // Enums have no `Default`, so a struct that holds any foreign type is zeroed by hand.
            DeriveTrait::Default if self.any_kind => Some(ImplementsTrait::Manually),
            // Whether CUDA's structs have unions, and so no `Debug`, varies between toolkits.
            DeriveTrait::Debug if self.any_kind && name.to_lowercase().contains("cu") => None,
            DeriveTrait::Debug | DeriveTrait::Default => Some(ImplementsTrait::Yes),
            _ => None,
        }
    }
}

/// Every declaration of `library`, less those in `known`, which an earlier module defines.
/// `folders` are searched for headers, in order.
pub(crate) fn read(
    library: &Library,
    toolkit: &Toolkit,
    folders: &[PathBuf],
    clang_args: &[String],
    known: &BTreeSet<String>,
) -> Result<Vec<Item>> {
    if library.includes.is_empty() {
        return Ok(syn::parse_file(library.declarations)?.items);
    }
    let find = |header: &&str| {
        let mut paths = folders.iter().map(|folder| folder.join(header));
        paths.find(|path| path.is_file()).ok_or_else(|| missing(library, header, toolkit))
    };
    let mut source = library.prelude.to_owned();
    for header in library.includes {
        source += &format!("#include <{header}>\n");
        println!("cargo::rerun-if-changed={}", find(header)?.display());
    }
    let macro_headers: Vec<_> =
        library.macro_headers.iter().map(find).collect::<std::result::Result<_, _>>()?;
    source += &macros::probes(&macro_headers)?;

    let shared: Vec<&str> = known.iter().filter_map(|name| name.strip_prefix("CU")).collect();
    let builder = match library.own_files {
        Some(files) => bindgen::builder()
            .allowlist_file(files)
            .allowlist_var(format!("{}.*", macros::PROBE))
            .allowlist_recursively(false),
        None => bindgen::builder()
            .allowlist_item("_*(cu|CU|nvrtc|libraryPropertyType).*")
            .allowlist_type("dim3|u?(char|short|int|long|longlong)[1-4].*|(float|double)[1-4].*")
            .blocklist_item(format!("CU({})", shared.join("|"))),
    };
    let bindings = builder
        .header_contents(&format!("{}_prelude.h", library.module), &source)
        .clang_args(folders.iter().map(|folder| format!("-I{}", folder.display())))
        .clang_args(clang_args)
        .clang_arg(if library.as_cpp { "-xc++" } else { "-xc" })
        .default_enum_style(EnumVariation::NewType { is_bitfield: false, is_global: true })
        .prepend_enum_name(false)
        .must_use_type(library.status.unwrap_or("cudaError_enum"))
        .derive_default(true)
        .generate_comments(false)
        .generate_cstr(true)
        .layout_tests(true)
        .formatter(Formatter::None)
        .parse_callbacks(Box::new(SharedTypes { any_kind: library.own_files.is_some() }))
        .generate()
        .map_err(|error| explain(&error.to_string()))?;
    Ok(syn::parse_file(&bindings.to_string())?.items)
}

/// For a header that includes an earlier one: takes out the functions, constants and status type
/// that the driver's module has.
pub(crate) fn remove_known(items: &mut Vec<Item>, known: &BTreeSet<String>) {
    let is_new = |item: &Item| names(std::slice::from_ref(item)).is_disjoint(known);
    items.retain(is_new);
}

fn missing(library: &Library, header: &str, toolkit: &Toolkit) -> String {
    let (feature, root) = (library.module, toolkit.root().display());
    if let Some(package) = library.package {
        let remedy = package.remedy(toolkit.version());
        return format!("The `{feature}` feature needs {header}.\nTo mend it: {remedy}");
    }
    format!(
        "The `{feature}` feature needs {header}, which the CUDA toolkit in {root} lacks.\n\
         To mend it: install the toolkit's {feature} package (with conda: cuda-{feature}-dev), \
         or name a whole toolkit in CUDA_HOME"
    )
}

fn explain(error: &str) -> String {
    let remedy = if error.contains("file not found") {
        "\nlibclang needs the C headers of this system and of a compiler.\n\
         To mend it: install a C++ compiler (on Debian and Ubuntu: apt-get install g++), \
         or name yours in CXX"
    } else {
        ""
    };
    format!("Could not read the CUDA headers: {}{remedy}", error.trim())
}

/// The names that `items` define.
pub(crate) fn names(items: &[Item]) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for item in items {
        match item {
            // The checks of layouts have no name.
            Item::Const(item) if item.ident != "_" => names.extend([item.ident.to_string()]),
            Item::Struct(item) => names.extend([item.ident.to_string()]),
            Item::Type(item) => names.extend([item.ident.to_string()]),
            Item::Union(item) => names.extend([item.ident.to_string()]),
            Item::Use(item) => names.extend(new_name(&item.tree)),
            Item::ForeignMod(block) => names.extend(block.items.iter().filter_map(|item| {
                let ForeignItem::Fn(function) = item else { return None };
                Some(function.sig.ident.to_string())
            })),
            _ => {}
        }
    }
    names
}

fn new_name(tree: &UseTree) -> Option<String> {
    match tree {
        UseTree::Path(path) => new_name(&path.tree),
        UseTree::Rename(rename) => Some(rename.rename.to_string()),
        _ => None,
    }
}

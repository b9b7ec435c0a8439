//! Parses C++ with libclang.
//!
//! libclang is given nvcc's own preprocessed output, so it sees the same headers and macros
//! however they were asked for. It parses that as plain C++, with function bodies skipped, and its
//! many complaints about the host compiler's extensions are ignored: nvcc is the judge of the
//! source, and afterwards of what was read.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::sync::Arc;

use clang::{Clang, Entity, EntityKind, EntityVisitResult, Index, Unsaved};

use crate::Result;

/// The namespace of all that the builder adds to a source.
pub(crate) const NAMESPACE: &str = "cuda_kernels_generated";

/// A declaration whose preprocessed form tells the language standard, however that was chosen.
pub(crate) const STANDARD_MARK: &str = "#ifdef _MSVC_LANG\n\
    static_assert(_MSVC_LANG > 0, \"cuda_kernels_standard\");\n#else\n\
    static_assert(__cplusplus > 0, \"cuda_kernels_standard\");\n#endif\n";

/// The loaded library, which several threads may use at once.
pub(crate) struct Libclang {
    clang: Clang,
    library: Option<Arc<clang_sys::SharedLibrary>>,
}

// SAFETY: `Clang` holds no data. It is tied to a thread only because clang-sys keeps the library
// in a thread-local, which `parse` sets. Each parse has an index of its own, as libclang requires.
unsafe impl Sync for Libclang {}

/// One parsed source.
pub(crate) struct Parsed<'tu> {
    pub(crate) root: Entity<'tu>,
    /// The text that the entities' offsets refer to.
    pub(crate) text: &'tu str,
    /// The variables in [`NAMESPACE`], by name.
    probes: HashMap<String, Entity<'tu>>,
}

impl Libclang {
    pub(crate) fn load() -> Result<Self> {
        Ok(Self { clang: Clang::new()?, library: clang_sys::get_library() })
    }

    /// Parses preprocessed text, and lends the result to `read`.
    pub(crate) fn parse<R>(&self, text: &str, read: impl FnOnce(&Parsed<'_>) -> R) -> Result<R> {
        clang_sys::set_library(self.library.clone());
        let text = &without_integer_packs(text);
        let fixed = "-x c++ -undef -nostdinc -w -ferror-limit=0 -fno-access-control \
                     -fno-spell-checking -fno-builtin";
        let target = crate::nvcc::foreign_target().map(|target| format!("--target={target}"));
        let arguments = Vec::from_iter(
            fixed.split_whitespace().chain([standard(text)]).chain(target.as_deref()),
        );
        let (index, path) = (Index::new(&self.clang, false, false), "preprocessed.cpp");
        let mut parser = index.parser(path);
        parser.arguments(&arguments).skip_function_bodies(true).incomplete(true);
        let unit = parser.unsaved(&[Unsaved::new(path, text)]).parse()?;

        let root = unit.get_entity();
        let is_ours = |entity: &Entity<'_>| {
            entity.get_kind() == EntityKind::Namespace
                && entity.get_name().is_some_and(|name| name == NAMESPACE)
        };
        let ours = root.get_children().into_iter().filter(is_ours).flat_map(|n| n.get_children());
        let probes = ours.filter_map(|probe| Some((probe.get_name()?, probe))).collect();
        Ok(read(&Parsed { root, text, probes }))
    }
}

/// Returns a declaration that makes libclang resolve `address`, for [`Parsed::target`].
pub(crate) fn probe(name: &str, address: &str) -> String {
    format!("namespace {NAMESPACE} {{ auto {name} = {address}; }}\n")
}

impl<'tu> Parsed<'tu> {
    /// Returns the function or variable whose address a [`probe`] takes.
    pub(crate) fn target(&self, name: &str) -> Option<Entity<'tu>> {
        let probe = self.probes.get(name).filter(|probe| !probe.is_invalid_declaration())?;
        let mut found = None;
        probe.visit_children(|child, parent| {
            if (parent.get_kind(), child.get_kind())
                != (EntityKind::UnaryOperator, EntityKind::DeclRefExpr)
            {
                return EntityVisitResult::Recurse;
            }
            // The type of a cast comes first, and may take addresses of its own.
            found = child.get_reference();
            EntityVisitResult::Continue
        });
        let is_target = |entity: &Entity<'_>| entity.get_kind() != EntityKind::OverloadedDeclRef;
        found.filter(|entity| is_target(entity) && !entity.is_invalid_declaration())
    }
}

/// Rewrites each `Sequence<T, __integer_pack(N)...>`, which only GCC knows, in clang's terms.
/// Index sequences are made that way, and so tuples would have no layout without this.
fn without_integer_packs(text: &str) -> String {
    let mut done = String::from(
        "template <class T, T... I> struct cuda_kernels_indices \
         { template <template <T...> class Sequence> using as = Sequence<I...>; };\n",
    );
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("__integer_pack(")
        && let Some((before, element)) = before.rsplit_once('<')
        && let Some((count, after)) = after.split_once(")...>")
    {
        let kept = before.trim_end_matches(|c: char| c.is_alphanumeric() || c == '_');
        let sequence = &before[kept.len()..];
        done += kept;
        done += &match element.trim() {
            "" => format!(
                "typename __make_integer_seq<cuda_kernels_indices, decltype(sizeof 0), {count}>\
                 ::template as<{sequence}>"
            ),
            element => format!("__make_integer_seq<{sequence}, {element} {count}>"),
        };
        rest = after;
    }
    done + rest
}

/// Reads [`STANDARD_MARK`]. The flags are spelt as every supported libclang knows them.
fn standard(text: &str) -> &'static str {
    let before = text.rsplit_once("\"cuda_kernels_standard\"").map_or("", |(before, _)| before);
    let number = before.rsplit_once("static_assert(").map_or("", |(_, number)| number);
    let is_year = |word: &&str| word.len() == 7 && word.ends_with('L');
    match crate::names::words(number).find(is_year).unwrap_or_default() {
        year if year > "202002L" => "-std=gnu++2b",
        year if year > "201703L" => "-std=gnu++2a",
        year if year > "201402L" || year.is_empty() => "-std=gnu++17",
        _ => "-std=gnu++14",
    }
}

//! Recovers the macros that bindgen drops: renames (`cuMemAlloc`) and casts (`CU_STREAM_LEGACY`).
//!
//! Their meaning moves between toolkits and depends on `#if`s, so the preprocessor is asked:
//! each macro is expanded into a string constant, which bindgen does evaluate.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use quote::format_ident;
use syn::{Expr, ExprLit, Item, Lit, parse_quote};

use crate::{Result, headers};

pub(crate) const PROBE: &str = "cu_probe_";

/// C source that defines one string for each object-like macro in `headers`.
pub(crate) fn probes(headers: &[PathBuf]) -> Result<String> {
    let mut names = BTreeSet::new();
    for header in headers {
        let bytes = fs::read(header)?;
        names.extend(String::from_utf8_lossy(&bytes).lines().filter_map(defined_name));
    }
    let mut source = String::from("#define QUOTE(...) #__VA_ARGS__\n#define EXPAND(x) QUOTE(x)\n");
    for name in names {
        source += &format!(
            "#ifdef {name}\nstatic const char *const {PROBE}{name} = EXPAND({name});\n#endif\n"
        );
    }
    Ok(source)
}

fn defined_name(line: &str) -> Option<String> {
    let rest = line.trim_start().strip_prefix('#')?.trim_start().strip_prefix("define")?;
    let name = rest.split_whitespace().next()?;
    let ours = ["cu", "CU", "nvml"].iter().any(|prefix| name.starts_with(prefix));
    (ours && !name.contains('(')).then(|| name.to_owned())
}

/// Replaces the strings made by [`probes`] with the items that they describe. Returns the renames.
pub(crate) fn recover(items: &mut Vec<Item>) -> Result<Vec<(String, String)>> {
    let mut renames = Vec::new();
    let mut expansions: Vec<(String, String)> = Vec::new();
    items.retain(|item| probe(item).map(|found| expansions.push(found)).is_none());
    let defined = headers::names(items);
    for (name, expansion) in expansions.iter().filter(|(name, _)| !defined.contains(name)) {
        if defined.contains(expansion) {
            renames.push((name.clone(), expansion.clone()));
            let (name, target) = (format_ident!("{name}"), format_ident!("{expansion}"));
            items.push(parse_quote!(pub use self::#target as #name;));
        } else if let Some((ty, value)) = cast(expansion, &defined) {
            items.push(syn::parse_str(&format!("pub const {name}: {ty} = {value}_isize as _;"))?);
        }
    }
    Ok(renames)
}

fn probe(item: &Item) -> Option<(String, String)> {
    let Item::Const(item) = item else { return None };
    let name = item.ident.to_string().strip_prefix(PROBE)?.to_owned();
    let Expr::Lit(ExprLit { lit: Lit::CStr(text), .. }) = &*item.expr else { return None };
    Some((name, text.value().to_string_lossy().into_owned()))
}

/// Reads `((type)integer)`.
fn cast(expansion: &str, defined: &BTreeSet<String>) -> Option<(String, isize)> {
    let text = expansion.replace(' ', "");
    let (ty, value) = text.strip_prefix("((")?.strip_suffix(')')?.split_once(')')?;
    let value = match value.strip_prefix("0x") {
        Some(hex) => isize::from_str_radix(hex, 16).ok()?,
        None => value.parse().ok()?,
    };
    let ty = match ty {
        "void*" => "*mut ::std::ffi::c_void",
        "int" => "::std::ffi::c_int",
        named if defined.contains(named) => named,
        _ => return None,
    };
    Some((ty.to_owned(), value))
}

//! Renames the symbols of each object, so that files and crates may use the same names.
//!
//! Making them local would not do: the linker merges template instances by name all the same.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use object::{Object, ObjectSymbol};

use crate::signature::Unit;
use crate::{Result, nvcc};

#[derive(Default)]
struct Symbols {
    strong: BTreeSet<String>,
    weak: BTreeSet<String>,
    wanted: BTreeSet<String>,
}

fn read(object: &PathBuf) -> Result<Symbols> {
    let (bytes, mut symbols) = (fs::read(object)?, Symbols::default());
    for symbol in object::File::parse(&*bytes)?.symbols().filter(ObjectSymbol::is_global) {
        let set = match (symbol.is_undefined(), symbol.is_weak()) {
            (true, _) => &mut symbols.wanted,
            (_, true) => &mut symbols.weak,
            _ => &mut symbols.strong,
        };
        // Static data of inline functions is "unique", and must stay shared.
        if !matches!(symbol.flags(), object::SymbolFlags::Elf { st_info, .. } if st_info.st_bind() == object::elf::STB_GNU_UNIQUE)
        {
            set.insert(symbol.name()?.into());
        }
    }
    Ok(symbols)
}

/// Only an `extern "C"` host function, other than `main`, keeps its name, for Rust to call.
/// References from one of the files to another follow the renaming.
pub(crate) fn make_private(units: &[Unit], objects: &[PathBuf]) -> Result<()> {
    let all = objects.iter().map(read).collect::<Result<Vec<Symbols>>>()?;
    let private = |(unit, symbols): (&Unit, &Symbols)| -> BTreeSet<String> {
        let of_kernel = |name: &str| {
            name.contains("device_stub_") || unit.kernels.iter().any(|k| k.device_name == name)
        };
        let shared =
            |name: &str| all.iter().filter(|other| other.strong.contains(name)).count() > 1;
        let strong = symbols
            .strong
            .iter()
            .filter(|n| n.starts_with("_Z") || *n == "main" || of_kernel(n) || shared(n));
        strong.chain(symbols.weak.iter().filter(|name| of_kernel(name))).cloned().collect()
    };
    let private: Vec<BTreeSet<String>> = units.iter().zip(&all).map(private).collect();

    for (index, object) in objects.iter().enumerate() {
        let own = private[index].iter().map(|name| (name, index));
        let others = all[index]
            .wanted
            .iter()
            .filter_map(|name| Some((name, private.iter().position(|p| p.contains(name))?)));
        let list: String = own
            .chain(others)
            .map(|(name, owner)| format!("{name} {name}.{}\n", units[owner].name))
            .collect();
        if !list.is_empty() {
            let file = object.with_extension("renames");
            fs::write(&file, list)?;
            let mut objcopy = Command::new(env::var_os("OBJCOPY").unwrap_or("objcopy".into()));
            nvcc::run(objcopy.arg("--redefine-syms").arg(file).arg(object))?;
        }
    }
    Ok(())
}

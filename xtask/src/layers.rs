//! `layers`: checks that cuda-safe's imports go one way.
//!
//! Its lib.rs declares the modules in groups, with a blank line between groups. A module may name its
//! own group and the groups above it. It may not name a re-export at the crate's root, since that
//! would hide which module is meant.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use anyhow::Result;
use regex_lite::Regex;
use walkdir::WalkDir;

/// Prints each import under `source` that breaks the rule, and says whether there was none.
pub(crate) fn run(source: &Path) -> Result<bool> {
    let faults = faults(source)?;
    faults.iter().for_each(|fault| eprintln!("{fault}"));
    Ok(faults.is_empty())
}

fn faults(source: &Path) -> Result<Vec<String>> {
    let declaration = Regex::new(r"(?m)^(?:pub )?mod (\w+);")?;
    // A macro's `$crate` stands for the place where it is used.
    let path = Regex::new(r"(?:^|[^$])crate::(\w+|\{)")?;
    let root = fs::read_to_string(source.join("lib.rs"))?;
    let mut layers = HashMap::new();
    for (layer, group) in root.split("\n\n").enumerate() {
        layers.extend(declaration.captures_iter(group).map(|found| (found[1].to_owned(), layer)));
    }

    let mut faults = Vec::new();
    for (module, layer) in &layers {
        for entry in WalkDir::new(source.join(module)) {
            let file = entry?.into_path();
            let text = if file.is_file() { fs::read_to_string(&file)? } else { String::new() };
            let code = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().starts_with("//"));
            for (number, line) in code {
                for (_, [name]) in path.captures_iter(line).map(|found| found.extract()) {
                    let fault = match layers.get(name) {
                        Some(other) if other > layer => "is a later layer",
                        // An exported macro is defined at the root.
                        None if name != "check" => "should be the path of the defining module",
                        _ => continue,
                    };
                    faults.push(format!("{}:{number}: `crate::{name}` {fault}", file.display()));
                }
            }
        }
    }
    faults.sort();
    Ok(faults)
}

#[test]
fn an_import_from_a_later_layer_or_from_the_root_is_found() -> Result<()> {
    let source = tempfile::tempdir()?;
    fs::write(source.path().join("lib.rs"), "mod low;\nmod twin;\n\npub mod high;\n")?;
    for (module, text) in [
        ("low", "use crate::twin::A;\n/// See crate::high.\nuse crate::high::B;\n"),
        ("twin", "use crate::B;\n"),
        ("high", "use crate::low::C;\n"),
    ] {
        fs::create_dir(source.path().join(module))?;
        fs::write(source.path().join(module).join("mod.rs"), text)?;
    }
    let found = faults(source.path())?;
    let expected = ["3: `crate::high` is a later layer", "1: `crate::B` should be"];
    assert!(
        found.len() == 2 && found.iter().zip(expected).all(|(a, b)| a.contains(b)),
        "{found:?}"
    );
    Ok(())
}

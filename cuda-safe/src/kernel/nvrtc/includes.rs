//! Finds the files that a program could include, since NVRTC does not say which it has read.
//!
//! It ignores `#if` and the order of the folders, so it may find too many but never too few.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use cuda_sys::nvrtc::include_dir;

/// Returns the contents of each such file, by its path. It gives up if a macro names a header.
pub(super) fn files<'a>(
    texts: impl Iterator<Item = &'a String>,
    options: &[String],
) -> Option<BTreeMap<Vec<u8>, Vec<u8>>> {
    let mut folders = values(options, ["-I", "--include-path"]);
    folders.push(".".into());
    let here = |name| (PathBuf::from("."), name);
    let mut wanted =
        Vec::from_iter(values(options, ["-include", "--pre-include"]).into_iter().map(here));
    for text in texts {
        let (names, false) = names_in(text) else { return None };
        wanted.extend(names.into_iter().map(here));
    }
    let toolkit = include_dir().and_then(|folder| folder.canonicalize().ok());
    let mut found = BTreeMap::new();
    while let Some((beside, name)) = wanted.pop() {
        for candidate in folders.iter().chain([&beside]).map(|folder| folder.join(&name)) {
            let Ok(path) = candidate.canonicalize() else { continue };
            let key = path.as_os_str().as_encoded_bytes().to_vec();
            if found.contains_key(&key) || !path.is_file() {
                continue;
            }
            let contents = fs::read(&path).ok()?;
            let (names, by_macro) = names_in(&String::from_utf8_lossy(&contents));
            // The toolkit's own headers name some through macros. Those go with the compiler's version.
            if by_macro && !toolkit.as_ref().is_some_and(|toolkit| path.starts_with(toolkit)) {
                return None;
            }
            let folder = candidate.parent().unwrap_or(Path::new("."));
            wanted.extend(names.into_iter().map(|name| (folder.into(), name)));
            found.insert(key, contents);
        }
    }
    Some(found)
}

/// Returns the values of an option, however they are joined to its name.
fn values(options: &[String], spellings: [&str; 2]) -> Vec<PathBuf> {
    let value = |(index, option): (usize, &String)| {
        let rest = spellings.iter().find_map(|name| option.strip_prefix(name))?;
        let value = if rest.is_empty() { options.get(index + 1)? } else { rest };
        Some(value.trim_start_matches(['=', ' ']).trim_matches('"').into())
    };
    options.iter().enumerate().filter_map(value).collect()
}

/// Returns the name in each `#include` and `__has_include`, and whether a macro names any other.
fn names_in(text: &str) -> (Vec<PathBuf>, bool) {
    let (mut names, mut by_macro) = (Vec::new(), false);
    for (at, word) in text.match_indices("include") {
        let before = text[..at].trim_end_matches([' ', '\t']);
        let rest = text[at + word.len()..]
            .trim_start_matches("_next")
            .trim_start_matches([' ', '\t', '(']);
        match rest.strip_prefix(['"', '<']) {
            Some(name) => names.extend(name.split(['"', '>', '\n']).next().map(PathBuf::from)),
            None => by_macro |= before.ends_with('#'),
        }
    }
    (names, by_macro)
}

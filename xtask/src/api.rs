//! `api`: the public API as one page, read from rustdoc's pages, whose HTML needs no nightly compiler.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};

use crate::{cargo, workspace};

/// With their folders.
const CRATES: [(&str, &str); 7] = [
    ("cuda_kernels", "cuda-kernels"),
    ("cuda_kernels_build", "cuda-kernels/builder"),
    ("cuda_math", "cuda-safe/math"),
    ("cuda_safe", "cuda-safe"),
    ("cuda_sim", "tests/sim"),
    ("cuda_sys", "cuda-sys"),
    ("cuda_sys_toolkit", "cuda-sys/toolkit"),
];

/// What these hold is whatever the toolkit's headers have.
const GENERATED: [&str; 10] = [
    "cublas", "cublaslt", "cufft", "cupti", "curand", "driver", "nvrtc", "nvtx", "opengl",
    "runtime",
];

/// Compares the API with docs/api.txt, or writes that.
pub(crate) fn run(write: bool) -> Result<bool> {
    let target = workspace().join("target");
    let mut doc = cargo("doc")?;
    // The tests have no API, and their kernels take long to compile.
    doc.args(["--workspace", "--exclude", "cuda-tests", "--no-deps", "--lib", "--target-dir"]);
    doc.arg(&target);
    ensure!(doc.status()?.success(), "rustdoc failed.");

    let mut found = BTreeSet::new();
    for (name, folder) in CRATES {
        read_features(folder, name, &mut found)?;
        read_crate(&target.join("doc").join(name), name, &mut found)?;
    }
    let listing = workspace().join("docs/api.txt");
    if write {
        fs::write(listing, found.into_iter().map(|line| line + "\n").collect::<String>())?;
        return Ok(true);
    }
    let listed = fs::read_to_string(&listing).context("cannot read docs/api.txt")?;
    let listed = BTreeSet::from_iter(listed.lines().map(String::from));
    listed.difference(&found).for_each(|line| println!("gone: {line}"));
    found.difference(&listed).for_each(|line| println!("new:  {line}"));
    if listed != found {
        println!(
            "Whatever is gone may break users. If all is meant, run `cargo xtask api --write`."
        );
    }
    Ok(listed == found)
}

fn read_crate(folder: &Path, name: &str, lines: &mut BTreeSet<String>) -> Result<()> {
    let index = fs::read_to_string(folder.join("all.html"))
        .with_context(|| format!("{name} has no docs"))?;
    for list in between(&index, "<ul class=\"all-items\">", "</ul>") {
        for link in between(list, "<a href=\"", "</a>") {
            let (page, path) = link.split_once("\">").context("rustdoc's index has changed")?;
            if name != "cuda_sys"
                || !GENERATED.iter().any(|module| page.starts_with(&format!("{module}/")))
            {
                let mut items = signatures(&fs::read_to_string(folder.join(page))?);
                // The rest of these pages is the standard library's, or bytemuck's.
                if page.contains("type.") || path == "Pod" {
                    items.truncate(1);
                }
                ensure!(!items.is_empty(), "rustdoc's page for {path} has changed");
                // A constant's value may follow the toolkit, as embedded PTX does.
                for item in items.iter_mut().filter(|item| is_constant(item)) {
                    item.truncate(item.find([';', '=']).unwrap_or(item.len()));
                    item.truncate(item.trim_end().len());
                }
                lines.extend(items.into_iter().map(|item| format!("{name}::{path}: {item}")));
            }
        }
    }
    Ok(())
}

fn is_constant(item: &str) -> bool {
    item.strip_prefix("pub const ").is_some_and(|rest| !rest.contains("fn "))
}

fn read_features(folder: &str, name: &str, lines: &mut BTreeSet<String>) -> Result<()> {
    let manifest = fs::read_to_string(workspace().join(folder).join("Cargo.toml"))?;
    let features = between(&manifest, "\n[features]\n", "\n[").flat_map(str::lines);
    let names = features.filter(|line| !line.starts_with('#')).filter_map(|l| l.split_once(" = "));
    lines.extend(names.map(|(feature, _)| format!("{name}: feature {feature}")));
    Ok(())
}

fn between<'a>(text: &'a str, start: &'a str, end: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(start).skip(1).filter_map(move |rest| Some(rest.split_once(end)?.0))
}

/// The item's declaration, its own methods and constants, and the traits that it has.
fn signatures(page: &str) -> Vec<String> {
    let mut found =
        Vec::from_iter(between(page, "<pre class=\"rust item-decl\">", "</pre>").map(plain));
    for section in page.split("<h2 id=\"") {
        let headers = |level: &str| {
            let [start, end] = [format!("<{level} class=\"code-header\">"), format!("</{level}>")];
            Vec::from_iter(between(section, &start, &end).map(plain))
        };
        match section.split('"').next().unwrap_or_default() {
            "implementations" => found.extend([headers("h3"), headers("h4")].concat()),
            "trait-implementations" | "synthetic-implementations" | "foreign-impls" => {
                found.extend(headers("h3"))
            }
            _ => {}
        }
    }
    // These come and go with the compiler, or follow from private fields.
    let unsteady = ["Freeze", "Unpin", "UnwindSafe", "StructuralPartialEq"];
    found.retain(|line| {
        !line.starts_with("impl")
            || !unsteady.iter().any(|name| line.contains(&format!("{name} for")))
    });
    found
}

/// On one line, with no markup.
fn plain(html: &str) -> String {
    let html = html.replace("<div", " <div").replace('ⓘ', "");
    let hints = Vec::from_iter(between(&html, "<summary class=\"hideme\">", "</summary>"));
    let html = hints.iter().fold(html.clone(), |html, hint| html.replace(hint, ""));
    let text: String =
        html.split('<').map(|part| part.split_once('>').map_or(part, |(_, text)| text)).collect();
    let entities = [("&lt;", "<"), ("&gt;", ">"), ("&quot;", "\""), ("&#39;", "'"), ("&amp;", "&")];
    let text = entities.iter().fold(text, |text, (entity, mark)| text.replace(entity, mark));
    Vec::from_iter(text.split_whitespace()).join(" ").replace("( ", "(").replace(", )", ")")
}

//! `bundle`: the samples, tests and benchmarks as programs, with a script that runs them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context as _, Result, ensure};
use serde_json::Value;

use crate::{cargo, workspace};

const LIMIT: u64 = 56 << 20;

pub(crate) fn write() -> Result<()> {
    // Tests of the build itself need Cargo, so they stay behind.
    let targets = "--lib --bin cuda-samples --test cli --test gpu --test managed_variables --test profiling \
        --bench compare --bench nvtx";
    let output = cargo("build")?
        .args([
            "--workspace",
            "--profile",
            "stripped",
            "--message-format",
            "json-render-diagnostics",
        ])
        .args(targets.split(' '))
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(output.status.success(), "The build failed.");

    let bundle = workspace().join("target/bundle");
    if bundle.exists() {
        fs::remove_dir_all(&bundle)
            .with_context(|| format!("cannot replace {}", bundle.display()))?;
    }
    let mut bytes = 0;
    for line in String::from_utf8(output.stdout)?.lines() {
        if let Some((program, place)) = program(&serde_json::from_str(line)?) {
            bytes += install(&program, &bundle.join(place))?;
        }
    }
    bytes += install(&workspace().join("xtask/run"), &bundle.join("run"))?;

    let mib = bytes as f64 / f64::from(1 << 20);
    ensure!(bytes < LIMIT, "The bundle is {mib:.1} MiB, and must stay under {}.", LIMIT >> 20);
    println!("Wrote {} ({mib:.1} MiB).", bundle.display());
    println!("On the GPU machine: ./run samples|test|bench|sanitize [FILTER]");
    Ok(())
}

/// The program in one of Cargo's messages, and its place in the bundle.
fn program(message: &Value) -> Option<(PathBuf, PathBuf)> {
    let target = &message["target"];
    if target["name"] == "torch_module" {
        let mut files = message["filenames"].as_array()?.iter().filter_map(Value::as_str);
        return Some((
            files.find(|file| file.ends_with(".so"))?.into(),
            "libtorch_module.so".into(),
        ));
    }
    let program = message["executable"].as_str()?;
    let folder = match target["kind"][0].as_str()? {
        "bin" if target["name"] == "cuda-samples" => "",
        "test" => "tests",
        "bench" => "benches",
        _ => return None,
    };
    Some((program.into(), Path::new(folder).join(target["name"].as_str()?)))
}

fn install(from: &Path, to: &Path) -> Result<u64> {
    fs::create_dir_all(to.parent().context("the destination has no folder")?)?;
    fs::copy(from, to)
        .with_context(|| format!("cannot copy {} to {}", from.display(), to.display()))
}

//! Finds the toolkit's libraries and headers when the program runs, which may be on another machine.

use std::env;
use std::path::PathBuf;

/// The folders of libraries and of headers: first those that this crate was built with.
fn toolkits() -> impl Iterator<Item = (PathBuf, PathBuf)> {
    let built_with = (env!("CUDA_SYS_SHARED_DIR").into(), env!("CUDA_SYS_INCLUDE_DIR").into());
    let named = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].into_iter().filter_map(env::var_os);
    let roots = named.map(PathBuf::from).chain(["/usr/local/cuda".into()]);
    let libraries = if cfg!(windows) { ["bin/x64", "bin"] } else { ["lib64", "lib"] };
    [built_with].into_iter().chain(
        roots.flat_map(move |root| libraries.map(|lib| (root.join(lib), root.join("include")))),
    )
}

/// Where a library may be. The last is the bare name, for the system's loader to search for.
pub(crate) fn library(file: &str) -> Vec<String> {
    toolkits()
        .map(|(folder, _)| folder.join(file).display().to_string())
        .chain([file.into()])
        .collect()
}

/// The headers beside a library, or else any.
pub(crate) fn headers(library: &str) -> Option<PathBuf> {
    let with_headers = || toolkits().filter(|(_, headers)| headers.join("cuda_fp16.h").is_file());
    let beside = with_headers().find(|(folder, _)| folder.join(library).is_file());
    beside.or_else(|| with_headers().next()).map(|(_, headers)| headers)
}

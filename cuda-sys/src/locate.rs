//! Finds the toolkit's libraries and headers when the program runs, which may be on another machine.

use std::env;
use std::path::PathBuf;

/// The folders of libraries and of headers: first those that this crate was built with.
fn toolkits() -> impl Iterator<Item = (PathBuf, PathBuf)> {
    let built_with = (env!("CUDA_SYS_SHARED_DIR").into(), env!("CUDA_SYS_INCLUDE_DIR").into());
    let libraries = if cfg!(windows) { ["bin/x64", "bin"] } else { ["lib64", "lib"] };
    [built_with].into_iter().chain(
        roots().flat_map(move |root| libraries.map(|lib| (root.join(lib), root.join("include")))),
    )
}

fn roots() -> impl Iterator<Item = PathBuf> {
    let named = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].into_iter().filter_map(env::var_os);
    named.map(PathBuf::from).chain(["/usr/local/cuda".into()])
}

/// Where a library may be. The last is the bare name, for the system's loader to search for.
pub(crate) fn library(file: &str) -> Vec<String> {
    // NVIDIA's installers keep CUPTI apart.
    let extras = [env!("CUDA_SYS_ROOT").into()].into_iter().chain(roots());
    let extras = extras.map(|root| root.join("extras/CUPTI/lib64")).filter(|path| path.is_dir());
    let folders = toolkits().map(|(folder, _)| folder).chain(extras);
    folders.map(|folder| folder.join(file).display().to_string()).chain([file.into()]).collect()
}

/// Where an optional library may be. `prefixes` are the places that the build would have looked in.
#[cfg(has_packages)]
pub(crate) fn package(file: &str, prefixes: &[&str]) -> Vec<String> {
    let folders = ["lib64", "lib", "bin/x86_64", "bin/x64", "bin", "Library/bin"];
    let named = env::var_os("CUDA_SYS_PREFIX_PATH").unwrap_or_default();
    let named = env::split_paths(&named).filter(|prefix| !prefix.as_os_str().is_empty());
    let files = (named.chain(prefixes.iter().map(PathBuf::from)))
        .flat_map(|prefix| folders.map(|folder| prefix.join(folder).join(file)))
        .map(|path| path.display().to_string());
    let is_present = |path: &String| path != file && PathBuf::from(path).is_file();
    // The bare name finds a copy that PyTorch has loaded, so it goes first.
    [file.into()].into_iter().chain(files.chain(library(file)).filter(is_present)).collect()
}

/// The headers beside a library, or else any.
#[cfg(feature = "nvrtc")]
pub(crate) fn headers(library: &str) -> Option<PathBuf> {
    let with_headers = || toolkits().filter(|(_, headers)| headers.join("cuda_fp16.h").is_file());
    let beside = with_headers().find(|(folder, _)| folder.join(library).is_file());
    beside.or_else(|| with_headers().next()).map(|(_, headers)| headers)
}

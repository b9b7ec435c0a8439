//! Generates the bindings from the toolkit's headers, and links cudart.
#![allow(unsafe_code)]

mod headers;
mod libraries;
mod macros;
#[cfg(feature = "nvtx")]
mod nvtx;
mod subset;
mod table;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

use cuda_sys_toolkit::{Package, Search, Toolkit};
use syn::{Item, parse_quote};

use self::libraries::{Library, has_feature};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Stands in for `GL/gl.h`, of which cudaGL.h needs only these.
const GL_TYPES: &str = "typedef unsigned int GLuint;\ntypedef unsigned int GLenum;\n";

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            error.to_string().lines().for_each(|line| println!("cargo::error={line}"));
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<()> {
    let search = Search::from_env();
    search.rerun_if_changed();
    let toolkit = search.toolkit()?;
    toolkit.rerun_if_moved();
    let libclang = search.libclang()?;
    // SAFETY: this script has one thread.
    unsafe { libclang.select() };
    // Only a libclang without headers of its own needs the compiler, and says so if it is absent.
    let mut clang_args = search.host_compiler().map(|c| c.libclang_args()).unwrap_or_default();

    let out_dir = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    let mut known = BTreeSet::new();
    fs::create_dir_all(out_dir.join("GL"))?;
    fs::write(out_dir.join("GL/gl.h"), GL_TYPES)?;
    clang_args.insert(0, format!("-I{}", out_dir.display()));
    // Read at run time, since Cargo may reuse this program for a checkout in another place.
    let sources = env::var_os("CARGO_MANIFEST_DIR").ok_or("CARGO_MANIFEST_DIR is not set")?;
    let mut folders = vec![
        toolkit.include_dir().to_owned(),
        toolkit.root().join("extras/CUPTI/include"),
        Path::new(&sources).join("build/subset"),
    ];
    for library in libraries::wanted() {
        let mut extras = Vec::new();
        if let Some(package) = library.package {
            let prefixes = search.prefixes(package, &toolkit);
            if has_feature(library.module) {
                // It stays in the list, since cuSOLVER includes cuBLAS and cuSPARSE.
                let folder = package.include_dir(&prefixes, toolkit.version())?;
                folders.extend((!folders.contains(&folder)).then_some(folder));
            }
            extras.extend(for_loading(package, &toolkit, &prefixes));
        }
        let read = |library| headers::read(&library, &toolkit, &folders, &clang_args, &known);
        if let Some(subset) = library.math_subset().filter(|_| has_feature(library.module)) {
            extras.push(subset::checks(&read(subset)?));
        }
        let mut items = read(library)?;
        headers::remove_known(&mut items, &known);
        let renames = macros::recover(&mut items)?;
        known.extend(headers::names(&items));
        #[cfg(feature = "nvtx")]
        if library.module == "nvtx" {
            nvtx::compile(&library, &table::functions(&items), toolkit.include_dir(), &out_dir)?;
        }
        let mut file = table::generate(&library, items, &renames)?;
        file.items.extend(extras);
        fs::write(out_dir.join(format!("{}.rs", library.module)), prettyplease::unparse(&file))?;
    }

    println!("cargo::rustc-check-cfg=cfg(has_packages)");
    if libraries::wanted().any(|library| library.package.is_some()) {
        println!("cargo::rustc-cfg=has_packages");
    }

    link(&toolkit)?;
    let dlls = ["bin/x86_64", "bin/x64", "bin"]
        .map(|bin| toolkit.root().join(bin))
        .into_iter()
        .find(|bin| bin.is_dir());
    let shared_dir = dlls
        .filter(|_| env::var_os("CARGO_CFG_WINDOWS").is_some())
        .unwrap_or(toolkit.lib_dir().into());
    println!("cargo::rustc-env=CUDA_SYS_SHARED_DIR={}", shared_dir.display());
    println!("cargo::rustc-env=CUDA_SYS_INCLUDE_DIR={}", toolkit.include_dir().display());
    println!("cargo::rustc-env=CUDA_SYS_CUPTI_DLL={}", cupti_dll(&toolkit, &shared_dir));
    println!("cargo::rustc-env=CUDA_SYS_ROOT={}", toolkit.root().display());
    println!("cargo::metadata=root={}", toolkit.root().display());
    println!("cargo::metadata=include={}", toolkit.include_dir().display());
    println!("cargo::metadata=lib_dir={}", toolkit.lib_dir().display());
    println!("cargo::metadata=nvcc={}", toolkit.nvcc().display());
    println!("cargo::metadata=version={}", toolkit.version().as_raw());
    Ok(())
}

/// The constants that tell the program where an optional library may be, and how to install it.
fn for_loading(package: Package, toolkit: &Toolkit, prefixes: &[PathBuf]) -> [Item; 2] {
    let prefixes = prefixes.iter().map(|prefix| prefix.display().to_string());
    let remedy = match package {
        Package::NVML => "install NVIDIA's driver; in a container, pass the GPU in".into(),
        _ => package.remedy(toolkit.version()) + "; or name its folder in LD_LIBRARY_PATH",
    };
    [
        parse_quote!(const PREFIXES: &[&str] = &[#(#prefixes),*];),
        parse_quote!(const REMEDY: &str = #remedy;),
    ]
}

/// On Windows the name of CUPTI's library has a version that no header gives.
fn cupti_dll(toolkit: &Toolkit, shared_dir: &Path) -> String {
    let folders = [shared_dir.to_owned(), toolkit.root().join("extras/CUPTI/lib64")];
    let files = folders.into_iter().filter_map(|folder| fs::read_dir(folder).ok()).flatten();
    let mut names = files.flatten().filter_map(|file| file.file_name().into_string().ok());
    names.find(|name| name.starts_with("cupti64_")).unwrap_or("cupti64.dll".into())
}

fn link(toolkit: &Toolkit) -> Result<()> {
    let windows = env::var("CARGO_CFG_TARGET_OS")? == "windows";
    let libraries = match (has_feature("shared-cudart"), windows) {
        (true, true) => "dylib=cudart".to_owned(),
        // The wheels have no unversioned libcudart.so.
        (true, false) => format!("dylib:+verbatim=libcudart.so.{}", toolkit.version().major()),
        (false, true) => "static=cudart_static".to_owned(),
        (false, false) => "static=cudart_static dl rt pthread".to_owned(),
    };
    println!("cargo::rustc-link-search=native={}", toolkit.lib_dir().display());
    libraries.split(' ').for_each(|library| println!("cargo::rustc-link-lib={library}"));
    Ok(())
}

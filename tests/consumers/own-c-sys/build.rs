//! Compiles C and CUDA C++ with the toolkit that cuda-sys found, and links no CUDA library itself.

use std::env;
use std::path::Path;
use std::process::Command;

fn main() {
    let variable = |name: &str| env::var_os(name).expect("Cargo or cuda-sys sets it");
    let object = Path::new(&variable("OUT_DIR")).join("squares.o");
    let mut nvcc = Command::new(variable("DEP_CUDA_SYS_NVCC"));
    nvcc.arg("-ccbin").arg(cc::Build::new().cpp(true).get_compiler().path());
    nvcc.arg("-I").arg(variable("DEP_CUDA_SYS_INCLUDE"));
    nvcc.args(["-arch=sm_75", "-Xcompiler=-fPIC", "-c", "src/squares.cu", "-o"]).arg(&object);
    assert!(nvcc.status().expect("nvcc runs").success(), "{nvcc:?} failed");

    let mut build = cc::Build::new();
    build.include(variable("DEP_CUDA_SYS_INCLUDE")).file("src/fills.c").object(object);
    build.compile("own_c");
    println!("cargo::rustc-link-lib=stdc++");
    println!("cargo::rerun-if-changed=src");
}

//! Tells `src/raw/compat.rs` which headers cuda-sys was built from.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(cuda_13)");
    let version = std::env::var("DEP_CUDA_SYS_VERSION").expect("cuda-sys exports its version");
    if version.parse::<u32>().expect("the version is a number") >= 13000 {
        println!("cargo::rustc-cfg=cuda_13");
    }
}

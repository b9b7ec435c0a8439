//! Links the kernel in, with one more file if `OTHER` names it, and builds it to cubins too.

fn main() {
    let mut build = cuda_kernels_build::Build::new();
    build.file(concat!(env!("KERNELS"), "/k.cu"));
    build.clone().files(option_env!("OTHER")).compile("kernels");
    build.flag("-w").compile_cubin();
}

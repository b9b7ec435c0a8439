//! Links the kernel in, and builds it to cubins too.

fn main() {
    let mut build = cuda_kernels_build::Build::new();
    build.file(concat!(env!("KERNELS"), "/k.cu")).compile("kernels");
    build.flag("-w").compile_cubin();
}

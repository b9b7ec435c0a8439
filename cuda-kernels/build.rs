//! Compiles the kernels.

use cuda_kernels_build::Build;

fn main() {
    Build::new()
        .file("kernels/elementwise.cu")
        .file("kernels/checksum.cu")
        .file("kernels/generic.cu")
        .file("kernels/vector.cu")
        .compile("kernels");
    Build::new().file("kernels/elementwise.cu").compile_ptx();
}

//! Compiles the kernels that only tests use.

use cuda_kernels_build::Build;

fn main() {
    Build::new().file("kernels/probes.cu").compile("kernels");
    Build::new().file("kernels/probes.cu").compile_ptx();
}

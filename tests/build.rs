//! Compiles the kernels that only tests use.

use cuda_kernels_build::Build;

fn main() {
    Build::new().file("kernels/probes.cu").compile("kernels");
    let mut loaded = Build::new();
    loaded.file("kernels/probes.cu").file("kernels/ordinary.cu").file("kernels/libraries.cu");
    loaded.file("../samples/kernels/add_five.cu").compile_ptx();
}

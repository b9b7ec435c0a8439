//! Builds the samples' own kernels.

use cuda_kernels_build::Build;

fn main() {
    Build::new().file("kernels/add_five.cu").compile_ptx();
    Build::new().file("kernels/matmul.cu").instance("matmul<float, 16>").compile("matmul");
    Build::new().file("kernels/cooperative.cu").compile("cooperative");
    Build::new().file("kernels/scramble.cu").compile("scramble");
    Build::new().file("kernels/heat.cu").compile("heat");
    Build::new().file("kernels/shift.cu").compile("shift");
    Build::new().file("kernels/image.cu").compile("image");
    Build::new().file("kernels/polygon.cu").compile("polygon");
    Build::new().file("kernels/decoder.cu").compile("decoder");
}

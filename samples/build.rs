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
    Build::new().file("kernels/jacobi.cu").compile("jacobi");
    Build::new().file("kernels/busy.cu").compile("busy");

    // These need Hopper's instructions, so they get PTX for it whatever CUDAARCHS says.
    let hopper = "-gencode=arch=compute_90,code=compute_90";
    Build::new().file("kernels/dependent.cu").flag(hopper).compile("dependent");
    Build::new().file("kernels/tiles.cu").flag(hopper).compile("tiles");
}

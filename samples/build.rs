//! Builds the PTX that the `driver-api` sample loads.

fn main() {
    cuda_kernels_build::Build::new().file("kernels/add_five.cu").compile_ptx();
}

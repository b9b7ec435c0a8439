//! Compiles the kernel, and hands what cuda-sys says of the toolkit on to the program.

fn main() {
    cuda_kernels_build::Build::new().file("double.cu").compile("kernels");
    for key in ["ROOT", "INCLUDE", "LIB_DIR", "NVCC", "VERSION"] {
        let value = std::env::var(format!("DEP_CUDA_SYS_{key}")).expect("cuda-sys sets it");
        println!("cargo::rustc-env=TOOLKIT_{key}={value}");
    }
}

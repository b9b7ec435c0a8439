//! Compiles the kernels that only tests use, and their NVTX tool.

use std::env;
use std::path::Path;

use cuda_kernels_build::Build;

/// The tests use half floats and system-wide atomics, which older GPUs lack.
fn build() -> Build {
    Build::new().min_architecture(75).clone()
}

fn main() {
    build().file("kernels/probes.cu").compile("kernels");
    build()
        .file("kernels/foreign/one.cu")
        .file("kernels/foreign/two.cu")
        .include("kernels/foreign/include")
        .define("SEVEN", "7")
        .instance("reduce::sum<float, 32>")
        .instance("reduce::sum<unsigned long long, 64>")
        .instance("constant<-3>")
        .compile("foreign");
    let mut relocatable = build();
    relocatable.file("kernels/foreign/caller.cu").file("kernels/foreign/callee.cu");
    relocatable.relocatable(true).compile("relocatable");

    let mut features = build();
    features.file("kernels/features.cu").compile("features");
    features.compile_ptx();
    features.compile_fatbin();

    build().file("kernels/programs.cu").compile("programs");
    build().file("kernels/link.cu").compile("linking");
    build().file("kernels/textures.cu").compile("textures");
    let mut managed = build();
    managed.file("kernels/managed.cu").compile("managed");
    managed.compile_ptx();

    let mut samples = build();
    samples.file("../samples/kernels/matmul.cu").file("../samples/kernels/cooperative.cu");
    samples.instance("matmul<float, 16>").compile("samples");

    let mut loaded = build();
    loaded.file("kernels/probes.cu").file("kernels/ordinary.cu").file("kernels/libraries.cu");
    loaded.file("../samples/kernels/add_five.cu").compile_ptx();

    build().file("kernels/conditions.cu").compile("conditions");
    // These need Hopper's instructions, so they get PTX for it whatever CUDAARCHS says.
    let mut hopper = build();
    hopper.files(["hopper", "mistakes", "modern"].map(|name| format!("kernels/{name}.cu")));
    hopper.flag("-gencode=arch=compute_90,code=compute_90").flag("-lineinfo").compile("hopper");

    patterns();
    nvtx_tool();
}

/// The ways in which real projects write their kernels.
fn patterns() {
    let file = |name: &str| format!("kernels/patterns/{name}.cu");
    let mut templates = build();
    templates.files(["templates", "wrappers"].map(file)).instance("walk<Step::Up, false, 9>");
    templates.compile("patterns");
    build().file(file("for_ptx")).device_only(true).instance("set<short>").compile("for_ptx");
    build().file(file("twin")).define("AMOUNT", "1").compile("small_twin");
    let mut large = build();
    large.flag("--default-stream=per-thread");
    large.file(file("twin")).define("AMOUNT", "1000").compile("large_twin");

    // It needs an old and a new architecture, whatever CUDAARCHS says.
    let mut varied = build();
    varied.flag("-gencode=arch=compute_75,code=compute_75");
    varied.flag("-gencode=arch=compute_80,code=compute_80");
    varied.file(file("by_architecture")).compile("by_architecture");
}

fn nvtx_tool() {
    const SOURCE: &str = "tests/profiling/tool.c";
    println!("cargo::rerun-if-changed={SOURCE}");
    let [out, include] = ["OUT_DIR", "DEP_CUDA_SYS_INCLUDE"].map(|name| env::var_os(name).unwrap());
    let mut compiler = cc::Build::new().include(include).get_compiler().to_command();
    compiler.args(["-shared", SOURCE, "-o"]).arg(Path::new(&out).join("tool.so"));
    assert!(compiler.status().unwrap().success(), "{compiler:?}");
}

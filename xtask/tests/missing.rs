//! xtask on machines where something is missing.

use std::process::Command;

fn xtask(task: &str, variables: &[(&str, &std::path::Path)]) -> (bool, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_xtask"));
    let output = command.arg(task).envs(variables.iter().copied()).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn doctor_runs_with_no_toolkit_libclang_or_compiler_and_names_each_remedy() {
    let empty = tempfile::tempdir().unwrap();
    let variables = ["CUDA_HOME", "LIBCLANG_PATH", "NVCC_CCBIN"].map(|name| (name, empty.path()));
    let (healthy, text) = xtask("doctor", &variables);
    assert!(!healthy);
    for part in
        ["no include/cuda.h", "no libclang", "no C++ compiler", "cargo xtask setup", "device"]
    {
        assert!(text.contains(part), "no `{part}` in:\n{text}");
    }
}

#[test]
fn bench_refuses_to_run_without_a_gpu() {
    let (ran, text) = xtask("bench", &[("CUDA_VISIBLE_DEVICES", "".as_ref())]);
    assert!(!ran && text.contains("never use the simulator"), "{text}");
}

#[test]
fn after_setup_doctor_finds_that_nvcc_and_the_compiler_fit() {
    let (done, text) = xtask("setup", &[]);
    assert!(done && text.contains("libclang is "), "{text}");
    let (_, text) =
        xtask("doctor", &[("CUDAARCHS", "".as_ref()), ("CUDA_COMPUTE_CAP", "86".as_ref())]);
    assert!(text.contains("86 (CUDA_COMPUTE_CAP)"), "{text}");
    assert!(text.contains("compiles a kernel with that compiler"), "{text}");
}

#[test]
#[cfg(target_os = "linux")]
fn doctor_explains_a_driver_or_a_gpu_that_is_too_old_for_the_toolkit() {
    let folder = tempfile::tempdir().unwrap();
    let source = "int cuInit() { return 0; }
        int cuDriverGetVersion(int *version) { return *version = 11080, 0; }
        int cuDeviceGetCount(int *count) { return *count = 1, 0; }
        int cuDeviceGetName(char *name) { return *name = 'K', 0; }
        int cuDeviceGetAttribute(int *value) { return *value = 3, 0; }";
    std::fs::write(folder.path().join("old.c"), source).unwrap();
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", "old.c", "-o", "libcuda.so.1"]).current_dir(&folder);
    assert!(compiler.status().unwrap().success());

    let mut doctor = Command::new(env!("CARGO_BIN_EXE_xtask"));
    let output = doctor.arg("doctor").env("LD_LIBRARY_PATH", folder.path()).output().unwrap();
    let said = String::from_utf8(output.stdout).unwrap();
    let parts = [
        "it runs CUDA 11.8, and the toolkit is",
        "update the driver",
        "K, sm_33; this toolkit starts",
    ];
    assert!(!output.status.success() && parts.iter().all(|part| said.contains(part)), "{said}");

    let mut setup = Command::new(env!("CARGO_BIN_EXE_xtask"));
    setup.arg("setup").env_clear().env("LD_LIBRARY_PATH", folder.path()).env("HOME", folder.path());
    let output = setup.output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    // It succeeds without a download only if a toolkit is installed for the whole system.
    assert!(output.status.success() || said.contains("driver runs only CUDA 11.8"), "{said}");
}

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
    let (_, text) = xtask("doctor", &[]);
    assert!(text.contains("compiles a kernel with that compiler"), "{text}");
}

use std::collections::BTreeSet;
use std::process::Command;
use std::{env, fs};

use cuda_sys_toolkit::Search;

use crate::consumer::{Consumer, output_of};
use crate::fatbin::architectures;

#[test]
fn with_no_gpu_asked_there_is_code_for_each_major_architecture_and_ptx() {
    let consumer = Consumer::new("fallback");
    let asked = consumer.scratch.path().join("asked");
    consumer.script("nvidia-smi", &format!("touch '{}'", asked.display()));
    let path = format!("{}:{}", consumer.scratch.path().display(), env::var("PATH").unwrap());

    output_of(consumer.build().env("PATH", &path).env("CUDAARCHS", "80-real;90"), true);
    assert_eq!(
        architectures(&consumer.program()),
        ["compute_90", "sm_80", "sm_90"].map(String::from).into()
    );

    output_of(consumer.build().env("PATH", &path), true);
    let built = architectures(&consumer.program());
    let nvcc = Search::from_env().toolkit().unwrap().nvcc().to_owned();
    let offered = output_of(Command::new(nvcc).arg("--list-gpu-code"), true);
    let major = |name: &str| name.strip_prefix("sm_").map(|n| n.parse::<u32>().unwrap() / 10);
    let majors: BTreeSet<u32> = offered.lines().filter_map(major).collect();
    assert_eq!(built.iter().filter_map(|name| major(name)).collect::<BTreeSet<_>>(), majors);
    assert!(built.contains(&format!("compute_{}0", majors.last().unwrap())), "{built:?}");
    assert!(!asked.exists());
}

#[test]
fn an_unknown_architecture_lists_those_that_nvcc_offers() {
    let text = output_of(Consumer::new("fallback").build().env("CUDAARCHS", "12"), false);
    assert!(
        text.contains("CUDAARCHS names `12`, but this nvcc offers") && text.contains("80, 86"),
        "{text}"
    );
}

#[test]
fn a_dependant_is_told_where_the_toolkit_is_and_falls_back_without_a_driver() {
    let consumer = Consumer::new("fallback");
    output_of(&mut consumer.build(), true);
    for name in ["libcuda.so.1", "libcuda.so"] {
        fs::write(consumer.scratch.path().join(name), "").unwrap();
    }
    let mut program = Command::new(consumer.program());
    let text = output_of(program.env_clear().env("LD_LIBRARY_PATH", consumer.scratch.path()), true);

    let toolkit = Search::from_env().toolkit().unwrap();
    let version = toolkit.version().as_raw();
    for part in [
        format!("root={}\n", toolkit.root().display()),
        format!("include={}\n", toolkit.include_dir().display()),
        format!("lib_dir={}\n", toolkit.lib_dir().display()),
        format!("nvcc={}\n", toolkit.nvcc().display()),
        format!("version={version} headers={version}\n"),
        "libcuda.so.1".into(),
        "CPU: [2, 4, 6]".into(),
    ] {
        assert!(text.contains(&part), "no `{part}` in:\n{text}");
    }
}

#[track_caller]
fn assert_names_the_remedy(build: &mut Command, missing: &str) {
    let text = output_of(build, false);
    assert!(text.contains(missing) && text.contains("CUDA_SYS_FETCH=1"), "{text}");
    assert!(!text.contains("panicked"), "{text}");
}

#[test]
fn a_build_without_headers_names_what_is_missing_and_the_remedy() {
    let consumer = Consumer::new("fallback");
    let empty = consumer.scratch.path();
    assert_names_the_remedy(consumer.build().env("CUDA_HOME", empty), "no include/cuda.h");
}

/// One test, and the last, since each new `LIBCLANG_PATH` compiles bindgen again.
#[test]
fn without_libclang_or_its_own_headers_a_build_borrows_the_compilers_or_names_the_remedy() {
    let consumer = Consumer::new("fallback");
    let folder = consumer.scratch.path();
    let build = || {
        let mut build = consumer.build();
        build.env("LIBCLANG_PATH", folder).env("CLANG_PATH", consumer.script("clang", "exit 1"));
        build
    };
    assert_names_the_remedy(&mut build(), "no libclang");

    // Alone in a folder, libclang cannot find headers of its own even if it came with some.
    fs::copy(Search::from_env().libclang().unwrap().path(), folder.join("libclang.so")).unwrap();
    let text = output_of(build().env("CXX", "no-such-compiler").env_remove("NVCC_CCBIN"), false);
    assert!(text.contains("stddef.h") && text.contains("apt-get install g++"), "{text}");
    output_of(&mut build(), true);
}

//! `cuda-kernels-build` on sources that each test writes, in a folder whose name has a space.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::consumer::{Consumer, output_of};

const SOURCE: &str = "#include \"amount.h\"\n#define TWICE(x) \\\n    ((x) * 2)\n\n\
    /// Adds to one element.\n__global__ void bump(int *data) { *data += TWICE(AMOUNT); }\n";

struct Project {
    consumer: Consumer,
    folder: PathBuf,
}

impl Project {
    fn new() -> Self {
        let consumer = Consumer::new("own-kernels");
        let folder = consumer.scratch.path().join("my kernels");
        fs::create_dir(&folder).unwrap();
        let project = Self { consumer, folder };
        project.write("k.cu", SOURCE);
        project.write("amount.h", "#define AMOUNT 1\n");
        project
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.folder.join(name), text).unwrap();
    }

    fn build(&self) -> Command {
        let mut build = self.consumer.build();
        build.env("KERNELS", &self.folder).env("CUDAARCHS", "75;80;90");
        build
    }

    #[track_caller]
    fn assert_prints(&self, expected: &str) {
        output_of(&mut self.build(), true);
        assert_eq!(output_of(&mut Command::new(self.consumer.program()), true).trim(), expected);
    }
}

#[test]
fn a_changed_header_rebuilds_and_nothing_else_does() {
    let project = Project::new();
    project.assert_prints("[12]");
    project.write("unrelated.h", "");
    assert!(!output_of(&mut project.build(), true).contains("Compiling"));
    project.write("amount.h", "#define AMOUNT 4\n");
    project.assert_prints("[18]");
}

#[test]
fn sources_saved_on_windows_give_the_same_result() {
    let project = Project::new();
    project.write("k.cu", &format!("\u{feff}{}", SOURCE.replace('\n', "\r\n")));
    project.write("amount.h", "\u{feff}#define AMOUNT 1\r\n");
    project.assert_prints("[12]");
}

#[test]
fn nvccs_errors_and_warnings_are_shown_in_its_own_words() {
    let project = Project::new();
    project.write("k.cu", &format!("{SOURCE}__global__ void idle() {{ int unused; }}\n"));
    let text = output_of(&mut project.build(), true);
    assert_eq!(text.matches("k.cu(7): warning #177-D: variable \"unused\"").count(), 1, "{text}");
    project.write("k.cu", &format!("{SOURCE}__global__ void broken(Mystery m) {{ oops; }}\n"));
    let text = output_of(&mut project.build(), false);
    assert!(text.contains("k.cu(7): error: identifier \"oops\" is undefined"), "{text}");
}

#[test]
fn a_type_that_libclang_and_nvcc_see_differently_fails_the_build() {
    let project = Project::new();
    let two_faced = "#ifdef __clang__\nusing T = int;\n#else\nusing T = float;\n#endif\n";
    project.write(
        "k.cu",
        &format!("{SOURCE}{two_faced}struct S {{ T t; }};\n__global__ void k(S) {{}}\n"),
    );
    assert!(output_of(&mut project.build(), false).contains("libclang and nvcc disagree"));
    project.write("k.cu", &format!("{SOURCE}{two_faced}__global__ void k(T) {{}}\n"));
    assert!(output_of(&mut project.build(), false).contains("signature_as_read"));
}

#[test]
fn a_kernel_that_gets_no_launcher_is_named() {
    let project = Project::new();
    project.write(
        "k.cu",
        &format!("{SOURCE}#ifndef __clang__\n__global__ void unseen() {{}}\n#endif\n"),
    );
    let text = output_of(&mut project.build(), true);
    assert!(
        text.contains("`_Z6unseenv` has no launcher") && text.matches("no launcher").count() == 1,
        "{text}"
    );
}

#[test]
fn nvcc_ccbin_is_honoured() {
    let project = Project::new();
    let used = project.folder.join("used");
    let compiler =
        project.consumer.script("g++", &format!("touch '{}'; exec g++ \"$@\"", used.display()));
    // The default compiler stands for one that is too new: nvcc must not be given it.
    let refusing = project
        .consumer
        .script("c++", "case \"$*\" in *__CUDACC__*) exit 1;; esac; exec g++ \"$@\"");
    output_of(project.build().env("CXX", &refusing), false);
    _ = fs::remove_file(&used);
    output_of(project.build().env("CXX", refusing).env("NVCC_CCBIN", compiler), true);
    assert!(used.exists());
}

#[test]
fn debug_info_leaves_kernels_optimised() {
    let project = Project::new();
    project
        .write("k.cu", &format!("#ifdef __CUDACC_DEBUG__\n#error built with -G\n#endif\n{SOURCE}"));
    let settings = ["debug=true", "opt-level=3"]
        .map(|set| format!("--config=profile.dev.package.own-kernels.{set}"));
    output_of(project.build().args(settings), true);
    assert!(
        output_of(project.build().env("NVCC_APPEND_FLAGS", "-G").env("CUDAARCHS", "80"), false)
            .contains("built with -G")
    );
}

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
fn the_flags_that_distributions_build_their_packages_with_work() {
    let debian = "-g -O2 -ffile-prefix-map=/build=. -fstack-protector-strong -fstack-clash-protection \
        -Wformat -Werror=format-security -Wdate-time -D_FORTIFY_SOURCE=2";
    let fedora = "-O2 -flto=auto -ffat-lto-objects -fexceptions -g -grecord-gcc-switches -pipe -Wall \
        -Wp,-U_FORTIFY_SOURCE,-D_FORTIFY_SOURCE=3 -Wp,-D_GLIBCXX_ASSERTIONS -fno-omit-frame-pointer \
        -Werror=format-security -fstack-protector-strong -fasynchronous-unwind-tables -fcf-protection";
    let arch = "-O2 -pipe -fno-plt -fexceptions -Wp,-D_FORTIFY_SOURCE=3 -g -flto=auto";
    let project = Project::new();
    for flags in [debian, fedora, arch] {
        output_of(project.build().env("CUDAARCHS", "80").env("CXXFLAGS", flags), true);
        assert_eq!(output_of(&mut Command::new(project.consumer.program()), true).trim(), "[12]");
    }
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
fn a_type_that_differs_between_passes_fails_the_build() {
    let project = Project::new();
    let two_faced = "#if __CUDA_ARCH__ == 800\nusing T = int;\n#else\nusing T = float;\n#endif\n";
    for kernel in
        ["struct S { T t; };\n__global__ void k(S) {}", "extern \"C\" __global__ void k(T) {}"]
    {
        project.write("k.cu", &format!("{SOURCE}{two_faced}{kernel}\n"));
        let text = output_of(&mut project.build(), false);
        assert!(text.contains("libclang and nvcc disagree on this type, in `k`"), "{text}");
    }
}

#[test]
fn libclang_sees_the_headers_the_macros_and_the_standard_that_nvcc_sees() {
    let project = Project::new();
    fs::create_dir(project.consumer.scratch.path().join("system")).unwrap();
    let header = "template <class T> concept Small = sizeof(T) < 8;\n\
        #if defined(__NVCC__) && !defined(__clang__)\nusing Element = int;\n#endif\n";
    project.write("../system/element.h", header);
    let kernel = "template <Small T> struct Same { using type = T; };\n\
        __global__ void bump(Same<Element>::type *data) { *data += 3; }\n";
    project.write("k.cu", &format!("#include <element.h>\n{kernel}"));
    let flags =
        format!("--std c++20 -isystem {}/system", project.consumer.scratch.path().display());
    output_of(project.build().env("NVCC_APPEND_FLAGS", flags).env("CUDAARCHS", "80"), true);
    assert_eq!(output_of(&mut Command::new(project.consumer.program()), true).trim(), "[13]");
}

#[test]
fn kernels_that_get_no_launcher_are_named_once_with_the_reason_and_the_remedy() {
    let project = Project::new();
    let lambdas = "template <class F> __global__ void each(F f) { f(); }\n\
        void launch() { each<<<1, 1>>>([] __device__ {}); each<<<1, 1>>>([] __device__ {}); }\n";
    project.write("k.cu", &format!("{SOURCE}{lambdas}"));
    let mut build = project.build();
    let text =
        output_of(build.env("NVCC_APPEND_FLAGS", "-extended-lambda").env("CUDAARCHS", "80"), true);
    let warning = "k.cu: no launcher for `each<…>`: a template argument is a lambda, which has no \
                   name; launch it from an `extern \"C\"` host function";
    assert!(text.contains(warning) && text.matches("no launcher").count() == 1, "{text}");
}

#[test]
fn a_failure_of_the_host_pass_alone_suggests_device_only() {
    let project = Project::new();
    for (mistake, suggested) in
        [("#ifndef __CUDA_ARCH__\noops;\n#endif\n", true), ("oops;\n", false)]
    {
        project.write("k.cu", &format!("{SOURCE}{mistake}"));
        let text = output_of(project.build().env("CUDAARCHS", "80"), false);
        assert_eq!(text.contains("`Build::device_only(true)`"), suggested, "{text}");
    }
}

#[test]
fn a_variable_that_the_host_pass_cannot_see_costs_only_the_host_code() {
    let project = Project::new();
    let source = "#if __CUDA_ARCH__ >= 700\n__device__ int step = 5;\n\
        __global__ void bump(int *data) { *data += step; }\n#endif\n";
    project.write("k.cu", source);
    let text = output_of(project.build().env("CUDAARCHS", "80"), true);
    assert!(text.contains("k.cu: its host code is left out"), "{text}");
    assert_eq!(output_of(&mut Command::new(project.consumer.program()), true).trim(), "[15]");
}

#[test]
fn editing_one_file_or_adding_one_compiles_no_other() {
    let project = Project::new();
    let log = project.folder.join("calls");
    let logging = format!("echo \"$*\" >> '{}'; exec g++ \"$@\"", log.display());
    let compiler = project.consumer.script("g++", &logging);
    let compiled_after_writing = |name: &str, text: &str| {
        project.write(name, text);
        project.write("calls", "");
        let (mut build, other) = (project.build(), project.folder.join("other.cu"));
        build.env("UNRELATED", text).envs(other.exists().then_some(("OTHER", other)));
        output_of(build.env("NVCC_CCBIN", &compiler).env("CUDAARCHS", "80"), true);
        let calls = fs::read_to_string(&log).unwrap();
        ["_k_cu", "_other_cu"].map(|unit| calls.contains(unit))
    };
    assert_eq!(compiled_after_writing("amount.h", "#define AMOUNT 2\n"), [true, false]);
    assert_eq!(compiled_after_writing("other.cu", "__global__ void other() {}\n"), [false, true]);
    assert_eq!(compiled_after_writing("amount.h", "#define AMOUNT 30\n"), [true, false]);
    assert_eq!(output_of(&mut Command::new(project.consumer.program()), true).trim(), "[70]");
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

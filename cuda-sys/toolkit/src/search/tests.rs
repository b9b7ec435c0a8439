//! Searches of made-up machines, each in a folder of its own.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::{Mutex, MutexGuard};

use super::*;

struct Machine {
    folder: tempfile::TempDir,
    search: Search,
    // A script cannot be run while a child forked by another test holds it open for writing.
    _alone: MutexGuard<'static, ()>,
}

impl Machine {
    fn bare() -> Self {
        static ALONE: Mutex<()> = Mutex::new(());
        let _alone = ALONE.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let folder = tempfile::Builder::new().prefix("a machine ").tempdir().unwrap();
        let search = Search {
            variables: HashMap::new(),
            system_root: folder.path().into(),
            target: Target::from_env(),
            driver: || None,
            fetch: false,
            python_path: OnceLock::new(),
        };
        let mut machine = Self { folder, search, _alone };
        machine.set("HOME", "home");
        machine.set("PATH", "bin");
        machine
    }

    fn at(&self, path: &str) -> PathBuf {
        self.folder.path().join(path)
    }

    fn set(&mut self, name: &str, path: &str) {
        self.search.variables.insert(name.into(), self.at(path).into());
    }

    fn write(&self, path: &str, text: &str) {
        fs::create_dir_all(self.at(path).parent().unwrap()).unwrap();
        fs::write(self.at(path), text).unwrap();
        fs::set_permissions(self.at(path), fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn toolkit(&self, root: &str, base: &str, version: u32) {
        let define = format!("#define CUDA_VERSION {version}\r\n");
        for header in ["cuda.h", "cuda_runtime.h", "cudaProfiler.h", "crt/host_config.h"] {
            self.write(&format!("{root}/{base}/include/{header}"), &define);
        }
        self.write(&format!("{root}/{base}/lib/libcudart_static.a"), "");
        self.write(&format!("{root}/bin/nvcc"), "");
    }

    /// A Python whose pip runs `script` with `$target` set, and counts its runs in `pip.log`.
    fn python(&mut self, script: &str) {
        self.search.python_path.take();
        let here = self.folder.path().display();
        self.write(
            "bin/python3",
            &format!(
                "#!/bin/sh\ncd '{here}'\n[ \"$1\" = -c ] && echo '{here}/site-packages' && exit\n\
                 echo \"$@\" >> pip.log\nfor target; do :; done\n{script}\n"
            ),
        );
    }

    fn cached(&self) -> Vec<PathBuf> {
        let all = newest_first(&self.at("home/.cache/cuda-sys"), "");
        all.into_iter().filter(|path| path.is_dir()).collect()
    }
}

#[test]
fn no_headers_anywhere_lists_every_place_and_the_remedy() {
    let machine = Machine::bare();
    machine.toolkit("usr/local/cuda-11.8", "", 11080);
    machine.write("opt/cuda/readme", "");
    let text = machine.search.toolkit().unwrap_err().to_string();
    for part in [
        "CUDA_HOME, CUDA_PATH, CUDA_ROOT, CUDA_TOOLKIT_PATH, NVCC, CUDACXX: not set",
        "nvcc on PATH: there is none",
        "usr/local/cuda: no such folder",
        "it is CUDA 11.8, and the oldest supported is 12.4",
        "opt/cuda: it has no include/cuda.h",
        "CONDA_PREFIX is not set",
        "there is no Python on PATH",
        ".cache/cuda-sys",
        "CUDA_SYS_FETCH=1",
    ] {
        assert!(text.contains(part), "no `{part}` in:\n{text}");
    }
}

#[test]
fn no_libclang_names_it_and_the_remedy() {
    let machine = Machine::bare();
    machine.write("usr/lib/llvm-14/lib/libclang-cpp.so.14", "");
    machine.write("usr/lib/llvm-15/lib/libclang-15.so.1", "not a library");
    let text = machine.search.libclang().unwrap_err().to_string();
    for part in [
        "no usable libclang",
        "llvm-14/lib: it holds no libclang",
        "llvm-15/lib: it does not load",
        "CUDA_SYS_FETCH=1",
    ] {
        assert!(text.contains(part), "no `{part}` in:\n{text}");
    }
}

#[test]
fn places_are_tried_in_the_documented_order() {
    let mut machine = Machine::bare();
    let next = |machine: &Machine, root: &str, base: &str| {
        machine.toolkit(root, base, 13000);
        assert_eq!(machine.search.toolkit().unwrap().root(), machine.at(root));
    };
    next(&machine, "home/.cache/cuda-sys/cuda-13.0.88/nvidia/cu13", "");
    machine.python("exit 1");
    next(&machine, "site-packages/nvidia/cu13", "");
    machine.set("CONDA_PREFIX", "conda");
    next(&machine, "conda", &format!("targets/{ARCH}-linux"));
    next(&machine, "usr/local/cuda-12.9", "");
    next(&machine, "usr/local/cuda-12.10", "");
    next(&machine, "usr/local/cuda", "");
    symlink(machine.at("linked/bin/nvcc"), machine.at("bin/nvcc")).unwrap();
    next(&machine, "linked", "");
    for (name, root, tail) in [
        ("CUDACXX", "cmake", "/bin/nvcc"),
        ("NVCC", "make", "/bin/nvcc"),
        ("CUDA_TOOLKIT_PATH", "bazel", ""),
        ("CUDA_ROOT", "root", "/bin"),
        ("CUDA_PATH", "path", ""),
        ("CUDA_HOME", "named", ""),
    ] {
        machine.set(name, &format!("{root}{tail}"));
        next(&machine, root, "");
        assert_eq!(machine.search.toolkit().unwrap().origin(), name);
    }
}

#[test]
fn a_compiler_cache_ahead_of_nvcc_is_passed_over() {
    let mut machine = Machine::bare();
    machine.toolkit("usr", "", 12040);
    machine.toolkit("mine", "", 13000);
    machine.write("usr/bin/ccache", "");
    machine.write("usr/lib/ccache/gcc", "");
    symlink("../../bin/ccache", machine.at("usr/lib/ccache/nvcc")).unwrap();
    let path = env::join_paths(["usr/lib/ccache", "mine/bin"].map(|folder| machine.at(folder)));
    machine.search.variables.insert("PATH".into(), path.unwrap());
    for (name, value) in [("CUDACXX", "clang++"), ("NVCC", "sccache nvcc -w")] {
        machine.search.variables.insert(name.into(), value.into());
        assert_eq!(machine.search.toolkit().unwrap().root(), machine.at("mine"));
    }
}

#[test]
fn nvcc_is_called_through_a_toolkit_that_is_all_links() {
    let mut machine = Machine::bare();
    machine.toolkit("merged", "", 13000);
    fs::remove_file(machine.at("merged/bin/nvcc")).unwrap();
    for file in ["bin/nvcc", "bin/nvcc.profile"] {
        machine.write(&format!("part/{file}"), "");
        symlink(machine.at("part").join(file), machine.at("merged").join(file)).unwrap();
    }
    machine.set("PATH", "merged/bin");
    assert_eq!(machine.search.toolkit().unwrap().nvcc(), machine.at("merged/bin/nvcc"));
}

#[test]
fn a_wrong_explicit_path_does_not_fall_through() {
    let mut machine = Machine::bare();
    machine.toolkit("usr/local/cuda", "", 13000);
    machine.toolkit("half", "", 13000);
    fs::remove_file(machine.at("half/bin/nvcc")).unwrap();
    machine.set("CUDA_HOME", "half");
    let text = machine.search.toolkit().unwrap_err().to_string();
    assert!(text.contains("CUDA_HOME") && text.contains("no bin/nvcc"), "{text}");
}

#[test]
fn nothing_is_downloaded_unless_allowed() {
    let mut machine = Machine::bare();
    machine.python("exit 0");
    assert!(machine.search.toolkit().is_err());
    assert!(!machine.at("pip.log").exists());
}

#[test]
fn builds_that_race_download_once_with_hashes_required() {
    let mut machine = Machine::bare();
    machine.search.fetch = true;
    machine.toolkit("wheel/nvidia/cu13", "", 13000);
    machine.python("sleep 0.2; cp -r wheel/nvidia \"$target\"");
    let search = &machine.search;
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!(search.toolkit().unwrap().version().to_string(), "13.0"));
        }
    });
    let log = fs::read_to_string(machine.at("pip.log")).unwrap();
    assert_eq!(log.lines().count(), 1);
    assert!(log.contains("--require-hashes"));
}

#[test]
fn a_failed_download_leaves_nothing_and_quotes_pip() {
    let mut machine = Machine::bare();
    machine.search.fetch = true;
    machine.toolkit("wheel/nvidia/cu13", "", 13000);
    machine.python("cp -r wheel/nvidia \"$target\"; echo 'hash mismatch' >&2; exit 1");
    assert!(machine.search.toolkit().unwrap_err().to_string().contains("hash mismatch"));
    assert_eq!(machine.cached(), Vec::<PathBuf>::new());
}

#[test]
fn a_damaged_cache_is_replaced() {
    let mut machine = Machine::bare();
    machine.search.fetch = true;
    machine.toolkit("wheel/nvidia/cu13", "", 13000);
    machine.python("cp -r wheel/nvidia \"$target\"");
    fs::remove_file(machine.search.toolkit().unwrap().nvcc()).unwrap();
    assert!(machine.search.toolkit().unwrap().nvcc().is_file());
    assert_eq!(machine.cached().len(), 1);
}

#[test]
fn an_optional_library_is_found_wherever_its_installers_put_it() {
    let places = [
        (Package::CUBLAS, 13000, "named/targets/x86_64-linux/include/cublas_v2.h"),
        (Package::CUFFT, 13000, "cuda/include/cufft.h"),
        (Package::CUDNN, 13000, "conda/include/cudnn.h"),
        (Package::CURAND, 13000, "site-packages/nvidia/cu13/include/curand.h"),
        (Package::CUDNN, 13000, "site-packages/nvidia/cudnn/include/cudnn.h"),
        (Package::NVML, 12040, "site-packages/nvidia/nvml_dev/include/nvml.h"),
        (Package::CUDNN, 12040, "usr/include/x86_64-linux-gnu/cudnn.h"),
    ];
    for (package, version, header) in places {
        let (mut machine, header) = (Machine::bare(), header.replace("x86_64", ARCH));
        machine.toolkit("cuda", ".", version);
        machine.set("CUDA_HOME", "cuda");
        machine.set("CONDA_PREFIX", "conda");
        machine.set("CUDA_SYS_PREFIX_PATH", "named");
        machine.python("");
        machine.write(&header, "");
        let toolkit = machine.search.toolkit().unwrap();
        let prefixes = machine.search.prefixes(package, &toolkit);
        let found = package.include_dir(&prefixes, toolkit.version()).unwrap();
        assert_eq!(found, machine.at(&header).parent().unwrap());
    }
}

#[test]
fn a_missing_library_names_its_packages_and_is_never_downloaded() {
    let mut machine = Machine::bare();
    machine.toolkit("cuda", ".", 12040);
    machine.set("CUDA_HOME", "cuda");
    machine.python("");
    machine.search.fetch = true;
    // This wheel is for another major version than the toolkit.
    machine.write("site-packages/nvidia/cu13/include/cublas_v2.h", "");
    let toolkit = machine.search.toolkit().unwrap();
    let prefixes = machine.search.prefixes(Package::CUBLAS, &toolkit);
    let text = Package::CUBLAS.include_dir(&prefixes, toolkit.version()).unwrap_err().to_string();
    for part in ["cublas_v2.h", "nvidia-cublas-cu12`", "libcublas-dev`", "libcublas-dev-12-4`"] {
        assert!(text.contains(part), "no {part} in: {text}");
    }
    assert!(!machine.at("pip.log").exists());
}

#[test]
fn a_driver_that_cannot_run_the_download_is_named_before_it_starts() {
    let mut machine = Machine::bare();
    (machine.search.fetch, machine.search.driver) = (true, || Some(Version::from_raw(12020)));
    machine.toolkit("wheel/nvidia/cu13", "", 13000);
    machine.python("cp -r wheel/nvidia \"$target\"");
    let text = machine.search.toolkit().unwrap_err().to_string();
    for part in ["runs only CUDA 12.2", "R580", "cuda-toolkit=12.4", "CUDA_SYS_FETCH=anyway"] {
        assert!(text.contains(part), "no `{part}` in:\n{text}");
    }
    assert!(!machine.at("pip.log").exists());
    machine.search.variables.insert("CUDA_SYS_FETCH".into(), "anyway".into());
    assert_eq!(machine.search.toolkit().unwrap().version().major(), 13);
}

#[test]
fn a_cross_build_takes_the_targets_files_and_never_this_machines() {
    let mut machine = Machine::bare();
    let (arch, folder) = if ARCH == "aarch64" { ("x86_64", "x86_64") } else { ("aarch64", "sbsa") };
    (machine.search.target.arch, machine.search.fetch) = (arch.into(), true);
    machine.python("");
    machine.toolkit("usr/local/cuda", "", 13000);
    let text = machine.search.toolkit().unwrap_err().to_string();
    assert!(text.contains(&format!("no static cudart for {arch}")), "{text}");
    assert!(text.contains("cuda-cross-sbsa") && !machine.at("pip.log").exists(), "{text}");

    let base = format!("targets/{folder}-linux");
    machine.toolkit("usr/local/cuda", &base, 13000);
    let (toolkit, base) =
        (machine.search.toolkit().unwrap(), machine.at("usr/local/cuda").join(base));
    assert_eq!(
        [toolkit.include_dir(), toolkit.lib_dir()],
        [base.join("include"), base.join("lib")]
    );
}

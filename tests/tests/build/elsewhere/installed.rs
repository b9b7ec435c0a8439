//! The crates as users get them. Their sources are deleted before anything built from them is run.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::assert_runs;
use crate::consumer::output_of;

const CRATES: [&str; 7] = [
    "cuda-sys-toolkit",
    "cuda-sys",
    "cuda-safe",
    "cuda-math",
    "cuda-kernels-build",
    "cuda-kernels",
    "cuda-sim",
];
const VERSION: &str = env!("CARGO_PKG_VERSION");

fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn target() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("installed")
}

/// In `folder`, where the checkout's Cargo configuration does not apply.
fn cargo(folder: &Path, args: &str) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(args.split(' ')).current_dir(folder).env_remove("CUDA_SYS_FETCH");
    cargo.envs([
        ("CUDAARCHS", "80"),
        ("CARGO_PROFILE_DEV_DEBUG", "0"),
        ("CARGO_TERM_COLOR", "never"),
    ]);
    cargo.env("CARGO_TARGET_DIR", target());
    cargo
}

/// Builds the first program with `source` as the origin of each crate, and installs the samples.
fn use_them(folder: &Path, source: &str, origin: &[&str], delete: impl FnOnce()) {
    let first = folder.join("first");
    fs::create_dir_all(first.join("src")).unwrap();
    let main = checkout().join("tests/consumers/first-program/src/main.rs");
    fs::copy(main, first.join("src/main.rs")).unwrap();
    let needs =
        ["cuda-safe", "cuda-kernels", "cuda-sim"].map(|name| format!("{name} = {source}\n"));
    let head =
        "[package]\nname = 'first'\nedition = '2024'\n[features]\nsimulator = []\n[dependencies]\n";
    fs::write(first.join("Cargo.toml"), head.to_owned() + &needs.concat()).unwrap();
    fs::copy(checkout().join("Cargo.lock"), first.join("Cargo.lock")).unwrap();

    let build = || output_of(&mut cargo(&first, "build --features simulator"), true);
    assert!(build().contains("Compiling cuda-safe"));
    assert!(!build().contains("Compiling"));
    fs::copy(target().join("debug/first"), folder.join("program")).unwrap();
    output_of(cargo(folder, "install --debug --root .").args(origin), true);

    delete();
    assert_runs(&folder.join("program"));
    let mut samples = Command::new(folder.join("bin/cuda-samples"));
    let said = output_of(samples.arg("--sim").env_clear().current_dir(folder), true);
    assert!(said.contains("24 passed, 0 failed"), "{said}");
}

#[test]
#[ignore = "is slow, and .ci/run runs it"]
fn from_packages() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, unpacked) = (folder.path(), folder.path().join("unpacked"));
    let all = || CRATES.into_iter().chain(["cuda-samples"]);
    let mut package = cargo(checkout(), "package --no-verify --allow-dirty");
    output_of(package.args(all().flat_map(|name| ["--package", name])), true);
    fs::create_dir(&unpacked).unwrap();
    for name in all() {
        let archive = target().join(format!("package/{name}-{VERSION}.crate"));
        output_of(Command::new("tar").arg("-xmf").arg(archive).current_dir(&unpacked), true);
        assert!(unpacked.join(format!("{name}-{VERSION}/LICENSE-MIT")).is_file(), "{name}");
    }
    let patches = CRATES.map(|name| format!("{name}.path = 'unpacked/{name}-{VERSION}'\n"));
    fs::create_dir(folder.join(".cargo")).unwrap();
    fs::write(
        folder.join(".cargo/config.toml"),
        "[patch.crates-io]\n".to_owned() + &patches.concat(),
    )
    .unwrap();

    let samples = format!("unpacked/cuda-samples-{VERSION}");
    use_them(folder, &format!("'{VERSION}'"), &["--path", &samples], || {
        fs::remove_dir_all(&unpacked).unwrap()
    });
}

#[test]
#[ignore = "is slow, and .ci/run runs it"]
fn from_a_git_url() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, origin) = (folder.path(), folder.path().join("cuda-tests-origin"));
    output_of(Command::new("git").args(["init", "--quiet"]).arg(&origin), true);
    let git = |args: &str| {
        let mut git = Command::new("git");
        git.args(["-c", "user.name=test", "-c", "user.email=test@localhost"]).args(args.split(' '));
        git.env("GIT_DIR", origin.join(".git")).env("GIT_WORK_TREE", checkout());
        output_of(git.current_dir(checkout()), true)
    };
    git("add --all");
    git("commit --quiet --message all");

    let url = format!("file://{}", origin.display());
    let home = Path::new(env!("CARGO_HOME")).join("git");
    let clones =
        || ["db", "checkouts"].into_iter().flat_map(|kind| fs::read_dir(home.join(kind))).flatten();
    use_them(
        folder,
        &format!("{{ git = '{url}' }}"),
        &["--locked", "--git", &url, "cuda-samples"],
        || {
            let ours = clones().flatten().filter(|clone| {
                clone.file_name().to_string_lossy().starts_with("cuda-tests-origin-")
            });
            ours.map(|clone| clone.path())
                .chain([origin.clone()])
                .for_each(|path| fs::remove_dir_all(path).unwrap());
        },
    );
}

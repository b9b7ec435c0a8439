//! The toolkit as distributions lay it out, and the flags that they build their packages with.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use cuda_sys_toolkit::{Search, Toolkit};

use crate::consumer::{Consumer, output_of};

fn toolkit() -> Toolkit {
    Search::from_env().toolkit().unwrap()
}

/// Makes real folders in `to`, with a link for each file of `from`.
fn link_files(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    output_of(Command::new("cp").arg("-rsf").arg(from.join(".")).arg(to), true);
}

/// Builds the crate, and returns what it says of its toolkit.
#[track_caller]
fn said_after(consumer: &Consumer, build: &mut Command) -> String {
    output_of(build.env("CUDAARCHS", "80"), true);
    let said = output_of(&mut Command::new(consumer.program()), true);
    assert!(said.contains("[2, 4, 6]"), "{said}");
    said
}

#[test]
#[ignore = "is slow, and .ci/run runs it"]
fn a_toolkit_made_of_links_builds_and_a_link_that_moves_is_followed() {
    let (consumer, real) = (Consumer::new("fallback"), toolkit());
    let home = consumer.scratch.path().join("cuda");
    for version in [13080, 13090] {
        let root = consumer.scratch.path().join(version.to_string());
        link_files(real.root(), &root);
        let header =
            root.join(real.include_dir().strip_prefix(real.root()).unwrap()).join("cuda.h");
        let text = fs::read_to_string(&header).unwrap();
        let define = |version| format!("#define CUDA_VERSION {version}");
        fs::remove_file(&header).unwrap();
        fs::write(&header, text.replace(&define(real.version().as_raw()), &define(version)))
            .unwrap();
    }
    for version in [13080, 13090] {
        _ = fs::remove_file(&home);
        symlink(version.to_string(), &home).unwrap();
        let said = said_after(&consumer, consumer.build().env("CUDA_HOME", &home));
        assert!(said.contains(&format!("version={version} headers={version}")), "{said}");
    }
}

#[test]
#[ignore = "is slow, and .ci/run runs it"]
fn a_toolkit_that_shares_usr_with_the_c_library_builds() {
    let (consumer, real) = (Consumer::new("fallback"), toolkit());
    let (root, arch) = (consumer.scratch.path(), std::env::consts::ARCH);
    let usr = root.join("usr");
    link_files("/usr/include".as_ref(), &usr.join("include"));
    link_files(real.include_dir(), &usr.join("include"));
    link_files(real.lib_dir(), &usr.join(format!("lib/{arch}-linux-gnu")));
    fs::create_dir(usr.join("bin")).unwrap();
    consumer.script("usr/bin/nvcc", &format!("exec '{}' \"$@\"", real.nvcc().display()));

    let (mut build, sysroot) = (consumer.build(), format!("--sysroot={}", root.display()));
    build.env("NVCC", usr.join("bin/nvcc")).env("CXXFLAGS", sysroot).env_remove("CUDA_HOME");
    assert!(said_after(&consumer, &mut build).contains(&format!("root={}\n", usr.display())));
}

#[test]
#[ignore = "is slow, and .ci/run runs it"]
fn the_rustflags_of_distributions_and_a_static_c_runtime_build() {
    let consumer = Consumer::new("fallback");
    let target = format!("{}-unknown-linux-gnu", std::env::consts::ARCH);
    let flags = "-Cdebuginfo=2 -Cstrip=none -Ccodegen-units=1 -Cforce-frame-pointers=yes --cap-lints=warn \
        -Clink-arg=-Wl,-z,relro,-z,now --remap-path-prefix=/build=. -Ctarget-feature=+crt-static";
    let mut build = consumer.build();
    output_of(
        build.args(["--target", &target]).env("RUSTFLAGS", flags).env("CUDAARCHS", "80"),
        true,
    );
    let program =
        consumer.program().ancestors().nth(2).unwrap().join(target).join("debug/fallback");
    assert!(output_of(&mut Command::new(program), true).contains("[2, 4, 6]"));
}

//! Follows the README and the guide in an empty folder, as a reader would.
//!
//! A listing that starts with a comment is written to the file that the comment names. A `console`
//! block is a command and then lines that it must print, in which `…` stands for any text.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Command;

/// Returns how many commands it has run.
fn follow(page: &str) -> usize {
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let (folder, text) = (tempfile::tempdir().unwrap(), fs::read_to_string(checkout.join(page)));
    let text = text.unwrap().replace("../cuda/", &format!("{}/", checkout.display()));
    fs::copy(checkout.join("Cargo.lock"), folder.path().join("Cargo.lock")).unwrap();
    let mut commands = 0;
    for block in text.split("```").skip(1).step_by(2) {
        let listing = block.split_once('\n').unwrap().1;
        let (first, rest) = listing.split_once('\n').unwrap();
        if let Some(args) = first.strip_prefix("$ cargo ") {
            run(folder.path(), args, rest);
            commands += 1;
        } else if let Some(name) = first.strip_prefix("// ").or(first.strip_prefix("# ")) {
            let (name, continued) = name.split_once(", ").map_or((name, false), |(n, _)| (n, true));
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            let file = if continued {
                File::options().append(true).open(path)
            } else {
                File::create(path)
            };
            file.unwrap().write_all(listing.as_bytes()).unwrap();
        }
    }
    commands
}

fn run(folder: &Path, args: &str, expected: &str) {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(args.split(' ')).args(["--offline", "--color=never"]).current_dir(folder);
    cargo.env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("manual"));
    let output = cargo.env("CUDAARCHS", "75").output().unwrap();
    let said = String::from_utf8([output.stderr, output.stdout].concat()).unwrap();
    assert_eq!(output.status.success(), !expected.contains("FAILED"), "{said}");
    assert!(!said.contains("warning"), "{said}");
    expected.split(['…', '\n']).fold(said.as_str(), |rest, part| {
        rest.split_once(part).unwrap_or_else(|| panic!("no `{part}` in:\n{said}")).1
    });
}

#[test]
#[ignore = "is slow, and .ci/run runs it"]
fn each_step_prints_what_the_page_shows() {
    assert_eq!([follow("README.md"), follow("docs/guide.md")], [1, 8]);
}

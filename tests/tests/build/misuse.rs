use std::collections::BTreeSet;
use std::fs;

use crate::consumer::{Consumer, output_of};

/// Compares lines and error codes, which unlike rustc's wording are the same in every release.
#[test]
fn each_misuse_is_refused_on_its_own_line_for_its_own_reason() {
    let consumer = Consumer::new("misuse");
    let mut expected = BTreeSet::new();
    for entry in fs::read_dir(consumer.folder().join("src/bin")).unwrap().map(Result::unwrap) {
        for (line, number) in fs::read_to_string(entry.path()).unwrap().lines().zip(1..) {
            if let Some((_, code)) = line.split_once(" // E") {
                expected
                    .insert(format!("src/bin/{}:{number} E{code}", entry.file_name().display()));
            }
        }
    }

    let text = output_of(consumer.build().args(["--keep-going", "--message-format=short"]), false);
    let refusal = |line: &str| {
        let (place, rest) = line.split_once(": error[")?;
        Some(format!("{} {}", place.rsplit_once(':')?.0, rest.split_once(']')?.0))
    };
    assert!(!expected.is_empty());
    assert_eq!(text.lines().filter_map(refusal).collect::<BTreeSet<_>>(), expected, "{text}");

    let text = output_of(consumer.build().arg("--bin=wrong_arguments"), false);
    let instances = "the instances of `add_elements` are <f64>, <f32>, <i32>";
    assert!(
        text.contains("`add_elements::<u8>` was not compiled") && text.contains(instances),
        "{text}"
    );
}

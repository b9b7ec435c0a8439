//! Lists the device code that a program holds.

use std::collections::BTreeSet;
use std::path::Path;

use object::{Object, ObjectSection};

fn number(bytes: &[u8], at: usize, len: usize) -> usize {
    bytes[at..at + len].iter().rev().fold(0, |sum, byte| sum << 8 | usize::from(*byte))
}

/// `sm_90` for machine code, and `compute_90` for PTX.
pub(crate) fn architectures(program: &Path) -> BTreeSet<String> {
    let file = std::fs::read(program).unwrap();
    let section =
        object::File::parse(&*file).unwrap().section_by_name(".nv_fatbin").unwrap().data();
    let (mut rest, mut found) = (section.unwrap(), BTreeSet::new());
    while !rest.is_empty() {
        assert_eq!(number(rest, 0, 4), 0xba55_ed50);
        let (mut entries, after) = rest[number(rest, 6, 2)..].split_at(number(rest, 8, 8));
        while !entries.is_empty() {
            let form = if number(entries, 0, 2) == 1 { "compute" } else { "sm" };
            found.insert(format!("{form}_{}", number(entries, 28, 4)));
            entries = &entries[number(entries, 4, 4) + number(entries, 8, 8)..];
        }
        rest = after;
    }
    found
}

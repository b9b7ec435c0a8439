//! Finds the doc comment of a declaration. Preprocessing has removed it, so it is read from the file.

use std::collections::HashMap;

use clang::Entity;

use crate::emitted::text_of;

/// The lines of each file that has been looked at.
#[derive(Default)]
pub(crate) struct Comments(HashMap<String, Vec<String>>);

impl Comments {
    /// Returns the comment above the function, or else the one above its first declaration.
    pub(crate) fn of(&mut self, function: Entity<'_>) -> Vec<String> {
        let declared = function.get_template().unwrap_or(function);
        let mut places = [declared, declared.get_canonical_entity()].into_iter();
        places
            .find_map(|place| self.above(place).filter(|lines| !lines.is_empty()))
            .unwrap_or_default()
    }

    fn above(&mut self, declaration: Entity<'_>) -> Option<Vec<String>> {
        let (file, line, _) = declaration.get_range()?.get_start().get_presumed_location();
        let lines = self.0.entry(file).or_insert_with_key(|file| {
            let text = text_of(file).unwrap_or_default();
            text.lines().map(|line| line.trim_start_matches('\u{feff}').trim().into()).collect()
        });
        Some(last_comment(lines.get(..(line as usize).checked_sub(1)?)?))
    }
}

/// Returns the text of the doc comment that `lines` end with.
fn last_comment(mut lines: &[String]) -> Vec<String> {
    while let [before @ .., last] = lines
        && (last.is_empty() || last == "extern \"C\"")
    {
        lines = before;
    }
    let starts_with = |line: &str, marks: [&str; 2]| marks.iter().any(|m| line.starts_with(m));
    let start = if lines.last().is_some_and(|last| last.ends_with("*/")) {
        let opening = lines.iter().rposition(|line| line.contains("/*"));
        opening.filter(|at| starts_with(&lines[*at], ["/**", "/*!"])).unwrap_or(lines.len())
    } else {
        lines.iter().rposition(|line| !starts_with(line, ["///", "//!"])).map_or(0, |at| at + 1)
    };
    let bare = |line: &String| -> String {
        line.trim_end_matches("*/").trim_start_matches(['/', '*', '!']).trim().replace('\r', " ")
    };
    lines[start..].iter().map(bare).collect()
}

#[test]
fn only_a_doc_comment_just_above_counts() {
    let of = |text: &str| last_comment(&Vec::from_iter(text.lines().map(String::from)));
    assert_eq!(of("/// Old.\nint x;\n/// One.\n//! Two.\n\n"), ["One.", "Two."]);
    assert_eq!(of("/** One.\n* Two. */\nextern \"C\""), ["One.", "Two."]);
    assert!(of("/** Old. */\n/* Plain. */").is_empty() && of("// Plain.").is_empty());
}

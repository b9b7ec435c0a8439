//! Where each instruction came from, as the `.file` and `.loc` directives tell it.

use std::collections::HashMap;

use super::lex::Token;

/// A file's number, a line and a column.
type Position = [u32; 3];

/// An instruction's own position, and that of the kernel's line which it was inlined into.
#[derive(Clone, Copy, Default)]
pub(crate) struct Location {
    own: Position,
    outermost: Position,
}

#[derive(Default)]
pub(crate) struct Sources {
    files: HashMap<u32, String>,
    /// For each position, the outermost one that it was last inlined into.
    callers: HashMap<Position, Position>,
    /// That of the instructions which follow.
    pub(super) current: Location,
}

fn numbers(tokens: &[Token<'_>]) -> Vec<u32> {
    let number =
        |token: &Token<'_>| if let Token::Number(text) = token { text.parse().ok() } else { None };
    tokens.iter().filter_map(number).collect()
}

impl Sources {
    /// Reads `.file 1 "a.cu"`.
    pub(super) fn add_file(&mut self, directive: &[Token<'_>]) {
        if let (Some(number), Some(Token::Text(name))) =
            (numbers(directive).first(), directive.get(2))
        {
            self.files.insert(*number, name.replace(r"\\", r"\"));
        }
    }

    /// Reads `.loc 2 10 5`, which may go on with `, function_name f, inlined_at 1 20 9`.
    pub(super) fn add_location(&mut self, directive: &[Token<'_>]) {
        let all = numbers(directive);
        let (Some(own), Some(last)) = (all.first_chunk(), all.last_chunk()) else { return };
        let is_inlined = directive.contains(&Token::Name("inlined_at"));
        let outermost = if is_inlined { *self.callers.get(last).unwrap_or(last) } else { *own };
        self.callers.insert(*own, outermost);
        self.current = Location { own: *own, outermost };
    }

    /// Writes a location as a compiler would. Without line information, it gives the line in the PTX.
    pub(crate) fn describe(&self, location: Location, ptx_line: u32) -> String {
        let text = |[file, line, _]: Position| {
            self.files.get(&file).filter(|_| line > 0).map(|file| format!("{file}:{line}"))
        };
        match (text(location.own), text(location.outermost)) {
            (Some(own), Some(outer)) if own != outer => format!("{own}, inlined at {outer}"),
            (Some(only), _) | (_, Some(only)) => only,
            _ => format!("PTX line {ptx_line}"),
        }
    }
}

//! From PTX text to a [`Program`]: tokens, then syntax, then one closure for each instruction.

mod body;
pub(crate) mod decode;
mod lex;
mod parse;
pub(crate) mod program;
pub(crate) mod source;
pub(crate) mod syntax;
pub(crate) mod types;

use std::fmt;

pub(crate) use self::program::Program;

/// Text that is not PTX.
#[derive(Debug)]
pub(crate) struct SyntaxError {
    pub(crate) line: u32,
    pub(crate) message: String,
}

type Result<T> = std::result::Result<T, SyntaxError>;

impl fmt::Display for SyntaxError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PTX line {}: {}", self.line, self.message)
    }
}

pub(crate) fn compile(text: &str) -> Result<Program> {
    if text.len() > 64 << 20 {
        return Err(SyntaxError { line: 1, message: "the simulator takes at most 64 MiB".into() });
    }
    Program::new(parse::module(lex::Tokens::new(text)?)?)
}

//! The one error type: what is missing, where we looked, and what mends it.

use std::fmt;

/// A tool that could not be found or installed.
///
/// Its text lists each place tried, why it was refused, and the command that mends it.
pub struct Error {
    problem: String,
    details: Vec<String>,
    remedy: String,
}

impl Error {
    pub(crate) fn new(
        problem: impl Into<String>,
        details: Vec<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self { problem: problem.into(), details, remedy: remedy.into() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.problem)?;
        for detail in &self.details {
            writeln!(f, "  - {detail}")?;
        }
        write!(f, "To mend it: {}", self.remedy)
    }
}

// `unwrap` and `main` print errors with `Debug`, and the prose is what their reader needs.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

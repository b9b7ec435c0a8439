//! The host's borrows of pinned memory.
//!
//! Rust's own borrows keep ordinary work away from them, but a graph holds its memory without one.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard};

use super::Access;
use super::uses::overlap;
use crate::{Result, lock};

type List = Vec<(Range<usize>, bool)>;

/// The bytes that are lent, and whether to write.
#[derive(Default)]
pub(crate) struct Loans(Mutex<List>);

/// The GPU keeps off some bytes until this is dropped. Forgetting it bars replays for good.
pub(crate) struct Loan<'a> {
    loans: &'a Loans,
    terms: (Range<usize>, bool),
}

/// While this lives, nothing more is lent.
pub(super) struct Frozen<'a>(MutexGuard<'a, List>);

impl Loans {
    /// Bars replays that would race `access`, and then waits for the work that would.
    #[track_caller]
    pub(crate) fn lend(&self, access: &Access<'_>) -> Result<Loan<'_>> {
        let terms = (access.range(), access.write);
        lock(&self.0).push(terms.clone());
        let loan = Loan { loans: self, terms };
        access.wait_on_host().map(|()| loan)
    }

    pub(super) fn freeze(&self) -> Frozen<'_> {
        Frozen(lock(&self.0))
    }
}

impl Frozen<'_> {
    pub(super) fn bars(&self, access: &Access<'_>) -> bool {
        self.0
            .iter()
            .any(|(lent, write)| (*write || access.write) && overlap(lent, &access.range()))
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let Ok(mut list) = crate::fork::checked_lock(&self.loans.0) else { return };
        if let Some(index) = list.iter().position(|terms| *terms == self.terms) {
            list.swap_remove(index);
        }
    }
}

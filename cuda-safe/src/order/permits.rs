//! Which bytes of an allocation may be used at present, for memory that comes and goes.
//!
//! Graphs and textures hold memory without a borrow, so each use is checked as it is queued. Only
//! the slow path checks. The others need an open use of the same bytes, and
//! [`withdraw`](Access::withdraw) closes all of those.

use std::ops::Range;
use std::sync::Mutex;

use super::uses::overlap;
use super::{Access, Tracker};
use crate::{Error, Result, lock};

/// Each level allows all that the lower ones do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Permit {
    Nothing,
    Read,
    Write,
}

pub(crate) struct Permits {
    /// The bytes that can be read, and those that can be written: in order, with gaps between.
    allowed: Mutex<[Vec<Range<usize>>; 2]>,
    /// What to say of bytes that cannot be read.
    absence: &'static str,
    /// Whether what is allowed is one range from the start, whose end a graph follows.
    grows: bool,
}

impl Permits {
    /// At first nothing is allowed.
    pub(crate) fn new(absence: &'static str) -> Self {
        Self { allowed: Mutex::default(), absence, grows: false }
    }

    /// For a buffer that changes its length.
    pub(crate) fn growing(absence: &'static str) -> Self {
        Self { grows: true, ..Self::new(absence) }
    }

    fn set(&self, range: Range<usize>, permit: Permit) {
        for (list, level) in lock(&self.allowed).iter_mut().zip([Permit::Read, Permit::Write]) {
            if permit >= level { include(list, range.clone()) } else { exclude(list, &range) }
        }
    }

    fn allow(&self, range: Range<usize>, write: bool) -> bool {
        let list = &lock(&self.allowed)[usize::from(write)];
        let holder = list.get(list.partition_point(|known| known.end <= range.start));
        holder.is_some_and(|known| known.start <= range.start && range.end <= known.end)
    }
}

/// Adds to a list that is in order, and joins what touches.
pub(super) fn include(list: &mut Vec<Range<usize>>, new: Range<usize>) {
    let first = list.partition_point(|known| known.end < new.start);
    let touched = first..list.partition_point(|known| known.start <= new.end);
    let join = |all: Range<usize>, k: &Range<usize>| all.start.min(k.start)..all.end.max(k.end);
    let joined = list[touched.clone()].iter().fold(new, join);
    list.splice(touched, [joined]);
}

fn exclude(list: &mut Vec<Range<usize>>, cut: &Range<usize>) {
    let rest = |known: &Range<usize>| match overlap(known, cut) {
        true => [known.start..cut.start, cut.end..known.end],
        false => [known.clone(), 0..0],
    };
    *list = list.iter().flat_map(rest).filter(|part| !part.is_empty()).collect();
}

impl Tracker {
    /// Its present size, if that is one that changes.
    #[cold]
    pub(crate) fn growing_end(&self) -> Option<usize> {
        let permits = self.permits.as_ref().filter(|permits| permits.grows)?;
        Some(crate::fork::checked_lock(&permits.allowed).ok()?[0].last().map_or(0, |all| all.end))
    }
}

impl Access<'_> {
    /// Whether a graph that records it must also use whatever the buffer gains later.
    pub(super) fn follows_growth(&self) -> bool {
        self.tracker.growing_end().is_some_and(|end| self.end >= end)
    }

    /// All that it may come to cover, if it is recorded.
    pub(super) fn recorded_range(&self) -> Range<usize> {
        self.start..if self.follows_growth() { usize::MAX } else { self.end }
    }

    pub(crate) fn is_permitted(&self) -> bool {
        let allows =
            |permits: &Permits| self.start == self.end || permits.allow(self.range(), self.write);
        self.tracker.permits.as_deref().is_none_or(allows)
    }

    pub(crate) fn check_permit(&self) -> Result<()> {
        let Some(permits) = self.tracker.permits.as_ref().filter(|_| !self.is_permitted()) else {
            return Ok(());
        };
        Err(Error::invalid(match permits.allow(self.range(), false) {
            true => "some of the memory is protected against writing",
            false => permits.absence,
        }))
    }

    /// Allows uses of these bytes. To allow fewer than before, [withdraw](Self::withdraw) first.
    pub(crate) fn permit(&self, permit: Permit) {
        self.tracker.permits.iter().for_each(|permits| permits.set(self.range(), permit));
    }

    /// Refuses new uses of these bytes, and waits for those that are queued.
    pub(crate) fn withdraw(&self) -> Result<()> {
        self.permit(Permit::Nothing);
        Self { write: true, ..*self }.wait_on_host()
    }
}

#[test]
fn permits_agree_with_a_table_of_bytes() {
    let mut random = fastrand::Rng::with_seed(1);
    let (permits, mut bytes) = (Permits::new(""), [Permit::Nothing; 24]);
    for step in 0..5000 {
        let start = random.usize(..bytes.len());
        let range = start..random.usize(start + 1..=bytes.len().min(start + 9));
        for (write, level) in [(false, Permit::Read), (true, Permit::Write)] {
            let expected = bytes[range.clone()].iter().all(|permit| *permit >= level);
            assert_eq!(permits.allow(range.clone(), write), expected, "step {step}");
        }
        let permit =
            [Permit::Nothing, Permit::Read, Permit::Write, Permit::Write][random.usize(..4)];
        bytes[range.clone()].fill(permit);
        permits.set(range, permit);
    }
}

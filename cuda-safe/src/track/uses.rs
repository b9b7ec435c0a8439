//! Who last wrote each byte of one allocation, and who has read it since. No CUDA call is made here.

use std::ops::Range;

use smallvec::SmallVec;

use super::Ranges;

/// A point in one stream's work, or in one branch of a capture.
pub(crate) trait Stamp: Clone + Eq {
    /// Names the stream, whose points run in the order in which they are noted.
    fn stream(&self) -> u64;
}

pub(crate) struct Uses<S> {
    writes: Ranges<S>,
    /// For each stream, its latest read of the bytes that it has read since their last write.
    reads: SmallVec<[(u64, Ranges<S>); 1]>,
}

impl<S> Default for Uses<S> {
    fn default() -> Self {
        Self { writes: Ranges::default(), reads: SmallVec::new() }
    }
}

impl<S: Stamp> Uses<S> {
    fn reads_of(&self, stream: u64) -> Option<&Ranges<S>> {
        self.reads.iter().find(|(reader, _)| *reader == stream).map(|(_, reads)| reads)
    }

    /// Whether `stamp` has made this use already, or a write of those bytes.
    #[inline]
    pub(crate) fn has(&self, stamp: &S, range: &Range<usize>, write: bool) -> bool {
        let read = || self.reads_of(stamp.stream())?.covering(range);
        self.writes.covering(range) == Some(stamp) || (!write && read() == Some(stamp))
    }

    #[inline]
    pub(crate) fn are_all_on(&self, stream: u64) -> bool {
        let mut all = self.reads.iter().all(|(reader, _)| *reader == stream);
        self.writes.for_each(|_, stamp| all &= stamp.stream() == stream);
        all
    }

    /// Whether `stamp` has written `range` together with other bytes.
    pub(crate) fn has_wider_write(&self, stamp: &S, range: &Range<usize>) -> bool {
        let first = self.writes.overlapping(range).next();
        self.has(stamp, range, true) && first.is_some_and(|(known, _)| known != range)
    }

    /// Calls `visit` with each use on another stream that this use must follow, perhaps several
    /// times. A `stream` of `None` is the host.
    pub(crate) fn conflicts<E>(
        &self,
        stream: Option<u64>,
        range: &Range<usize>,
        write: bool,
        mut visit: impl FnMut(&S) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut visit_all = |uses: &Ranges<S>, range: &Range<usize>| {
            let mut stamps = uses.overlapping(range).map(|(_, stamp)| stamp);
            stamps.try_for_each(|s| if Some(s.stream()) == stream { Ok(()) } else { visit(s) })
        };
        if write {
            visit_all(&self.writes, range)?;
            return self.reads.iter().try_for_each(|(_, reads)| visit_all(reads, range));
        }
        // The stream already follows the writes of whatever it has read since.
        match stream.and_then(|stream| self.reads_of(stream)) {
            Some(read) => read.gaps(range).iter().try_for_each(|gap| visit_all(&self.writes, gap)),
            None => visit_all(&self.writes, range),
        }
    }

    /// Notes a use whose stream follows all of its conflicts.
    pub(crate) fn add(&mut self, stamp: &S, range: Range<usize>, write: bool) {
        if write {
            self.reads.retain(|(_, reads)| {
                reads.remove(&range);
                reads.len() > 0
            });
            return self.writes.insert(range, stamp.clone());
        }
        let known = self.reads.iter().position(|(reader, _)| *reader == stamp.stream());
        let index = known.unwrap_or_else(|| {
            self.reads.push((stamp.stream(), Ranges::default()));
            self.reads.len() - 1
        });
        self.reads[index].1.insert(range, stamp.clone());
    }

    /// The number of entries.
    pub(crate) fn len(&self) -> usize {
        self.writes.len() + self.reads.iter().map(|(_, reads)| reads.len()).sum::<usize>()
    }

    /// Forgets the reads, or the writes, that are `finished`.
    pub(crate) fn forget(&mut self, writes: bool, mut finished: impl FnMut(&S) -> bool) {
        if writes {
            return self.writes.retain(|stamp| !finished(stamp));
        }
        self.reads.retain(|(_, reads)| {
            reads.retain(|stamp| !finished(stamp));
            reads.len() > 0
        });
    }
}

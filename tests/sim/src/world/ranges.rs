//! Sets of byte offsets.

use std::ops::Range;

/// Quick to add to in order. The queries need [`Self::normalize`] first.
#[derive(Default)]
pub(super) struct Ranges {
    list: Vec<Range<usize>>,
    normal_len: usize,
}

impl Ranges {
    #[inline]
    pub(super) fn add(&mut self, new: Range<usize>) {
        match self.list.last_mut() {
            Some(last) if last.start <= new.start && new.start <= last.end => {
                last.end = last.end.max(new.end)
            }
            _ => {
                self.list.push(new);
                if self.list.len() > 2 * self.normal_len + 4096 {
                    self.normalize();
                }
            }
        }
    }

    /// Sorts the ranges, and joins those that touch.
    pub(super) fn normalize(&mut self) {
        self.list.sort_by_key(|range| range.start);
        self.list.dedup_by(|next, last| {
            let joins = next.start <= last.end;
            if joins {
                last.end = last.end.max(next.end);
            }
            joins
        });
        self.normal_len = self.list.len();
    }

    pub(super) fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    fn first_ending_after(&self, offset: usize) -> Option<&Range<usize>> {
        self.list.get(self.list.partition_point(|range| range.end <= offset))
    }

    /// The first bytes that are in both sets.
    pub(super) fn overlap(&self, other: &Self) -> Option<Range<usize>> {
        other.list.iter().find_map(|theirs| {
            let ours =
                self.first_ending_after(theirs.start).filter(|ours| ours.start < theirs.end)?;
            Some(ours.start.max(theirs.start)..ours.end.min(theirs.end))
        })
    }

    pub(super) fn contains(&self, other: &Self) -> bool {
        other.list.iter().all(|theirs| {
            self.first_ending_after(theirs.start)
                .is_some_and(|ours| ours.start <= theirs.start && theirs.end <= ours.end)
        })
    }
}

/// Which bytes of an allocation have been written.
pub(super) struct Written {
    bits: Vec<u64>,
    missing: usize,
}

impl Written {
    pub(super) fn none(len: usize) -> Self {
        Self { bits: vec![0; len.div_ceil(64)], missing: len }
    }

    pub(super) fn all() -> Self {
        Self { bits: Vec::new(), missing: 0 }
    }

    /// Each word that a non-empty `range` touches, with the mask of its bits there.
    #[inline]
    fn words(range: Range<usize>) -> impl Iterator<Item = (usize, u64)> {
        (range.start / 64..range.end.div_ceil(64)).map(move |word| {
            let (from, to) =
                (range.start.saturating_sub(word * 64), (range.end - word * 64).min(64));
            (word, u64::MAX >> (64 - (to - from)) << from)
        })
    }

    #[inline]
    pub(super) fn mark(&mut self, range: Range<usize>) {
        if self.missing > 0 {
            for (word, mask) in Self::words(range) {
                self.missing -= (mask & !self.bits[word]).count_ones() as usize;
                self.bits[word] |= mask;
            }
        }
    }

    /// The first byte of `range` that has not been written.
    #[inline]
    pub(super) fn gap(&self, range: Range<usize>) -> Option<usize> {
        if self.missing == 0 {
            return None;
        }
        let mut gaps = Self::words(range).map(|(word, mask)| (word, mask & !self.bits[word]));
        gaps.find(|(_, gaps)| *gaps != 0)
            .map(|(word, gaps)| word * 64 + gaps.trailing_zeros() as usize)
    }
}

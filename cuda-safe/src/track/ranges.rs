//! A map from byte ranges to values, which allocates nothing while it has one entry.

use std::mem;
use std::ops::Range;

use rangemap::RangeMap;
use smallvec::SmallVec;

/// Entries never overlap, and neighbours with equal values are joined.
#[derive(Clone)]
pub(crate) struct Ranges<V> {
    /// The only entry, in which case `many` is empty.
    one: Option<(Range<usize>, V)>,
    many: RangeMap<usize, V>,
}

pub(crate) fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start < b.end && b.start < a.end
}

fn contains(outer: &Range<usize>, inner: &Range<usize>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

impl<V> Default for Ranges<V> {
    fn default() -> Self {
        Self { one: None, many: RangeMap::new() }
    }
}

impl<V: Clone + Eq> Ranges<V> {
    pub(crate) fn len(&self) -> usize {
        usize::from(self.one.is_some()) + self.many.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Range<usize>, &V)> {
        self.one.iter().map(|(range, value)| (range, value)).chain(self.many.iter())
    }

    /// As [`iter`](Self::iter), and faster while there is one entry.
    #[inline]
    pub(crate) fn for_each(&self, mut visit: impl FnMut(&Range<usize>, &V)) {
        match &self.one {
            Some((range, value)) => visit(range, value),
            None => self.many.iter().for_each(|(range, value)| visit(range, value)),
        }
    }

    /// The entries that have bytes in `range`, whole and in order.
    pub(crate) fn overlapping<'a>(
        &'a self,
        range: &Range<usize>,
    ) -> impl Iterator<Item = (&'a Range<usize>, &'a V)> + use<'a, V> {
        #[cfg(test)]
        super::tests::count_step();
        let one = self.one.as_ref().filter(|(known, _)| overlap(known, range)).into_iter();
        let many = (!self.many.is_empty()).then(|| self.many.overlapping(range.clone()));
        let all = one.map(|(range, value)| (range, value)).chain(many.into_iter().flatten());
        #[cfg(test)]
        let all = all.inspect(|_| super::tests::count_step());
        all
    }

    /// The entry that holds the byte at `offset`.
    #[inline]
    pub(crate) fn entry_at(&self, offset: usize) -> Option<(&Range<usize>, &V)> {
        match &self.one {
            Some((known, value)) => known.contains(&offset).then_some((known, value)),
            None => self.many.get_key_value(&offset),
        }
    }

    /// The value of the entry that holds all of `range`.
    #[inline]
    pub(crate) fn covering(&self, range: &Range<usize>) -> Option<&V> {
        let one = self.one.as_ref().map(|(known, value)| (known, value));
        let (known, value) = one.or_else(|| self.many.get_key_value(&range.start))?;
        contains(known, range).then_some(value)
    }

    /// The parts of `range` that have no value.
    pub(crate) fn gaps(&self, range: &Range<usize>) -> SmallVec<[Range<usize>; 2]> {
        let (mut gaps, mut start) = (SmallVec::new(), range.start);
        for (known, _) in self.overlapping(range) {
            gaps.extend((start < known.start).then_some(start..known.start));
            start = known.end;
        }
        gaps.extend((start < range.end).then_some(start..range.end));
        gaps
    }

    /// Gives `range` this value, in place of any that it had. An empty range is ignored.
    pub(crate) fn insert(&mut self, range: Range<usize>, value: V) {
        if range.is_empty() {
            return;
        }
        match &mut self.one {
            None if self.many.is_empty() => self.one = Some((range, value)),
            Some(one) if contains(&range, &one.0) => *one = (range, value),
            Some((known, old))
                if *old == value && range.start <= known.end && known.start <= range.end =>
            {
                *known = known.start.min(range.start)..known.end.max(range.end);
            }
            _ => self.spilled().insert(range, value),
        }
    }

    pub(crate) fn remove(&mut self, range: &Range<usize>) {
        if self.one.take_if(|(known, _)| contains(range, known)).is_none()
            && !range.is_empty()
            && self.overlapping(range).next().is_some()
        {
            self.spilled().remove(range.clone());
        }
    }

    pub(crate) fn retain(&mut self, mut keep: impl FnMut(&V) -> bool) {
        let Self { one, many } = mem::take(self);
        let kept = one.into_iter().chain(many).filter(|(_, value)| keep(value));
        kept.for_each(|(range, value)| self.insert(range, value));
    }

    fn spilled(&mut self) -> &mut RangeMap<usize, V> {
        self.many.extend(self.one.take());
        &mut self.many
    }
}

impl Ranges<bool> {
    /// For a map of whether bytes are written: adds a read or a write.
    #[inline]
    pub(crate) fn add_use(&mut self, range: Range<usize>, write: bool) {
        if write || (self.one.is_none() && self.many.is_empty()) {
            return self.insert(range, write);
        }
        self.gaps(&range).into_iter().for_each(|gap| self.insert(gap, false));
    }

    /// For a map of whether bytes are written: whether a read or a write would race those uses.
    pub(crate) fn conflicts(&self, range: &Range<usize>, write: bool) -> bool {
        self.overlapping(range).any(|(_, written)| write || *written)
    }
}

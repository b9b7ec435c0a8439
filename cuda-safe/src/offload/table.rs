//! Which host ranges are mapped, and how often. An address is only a key, and is never followed.
#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::ops::Range;

use super::Map;

/// Entries by their start. They never overlap, and no range given to it is empty.
pub(crate) struct Table<V> {
    entries: BTreeMap<usize, Entry<V>>,
}

struct Entry<V> {
    end: usize,
    /// `None` for an associated one, which stays until it is disassociated.
    count: Option<u64>,
    value: V,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    Absent,
    /// The range meets this entry, and either does not lie inside it or must not meet any.
    Overlap(Range<usize>),
    NotAssociated,
}

/// Where a range lies, and whether it is to be copied.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Hit<V> {
    pub(super) value: V,
    /// The whole entry.
    pub(super) entry: Range<usize>,
    pub(super) copy: bool,
    /// By how much an exit has lowered the count.
    lowered: u64,
}

type Outcome<V> = Result<Option<Hit<V>>, Refusal>;

impl<V> Default for Table<V> {
    fn default() -> Self {
        Self { entries: BTreeMap::new() }
    }
}

impl<V: Clone + PartialEq> Table<V> {
    fn locate(&mut self, range: &Range<usize>) -> Result<Option<(usize, &mut Entry<V>)>, Refusal> {
        match self.entries.range_mut(..range.end).next_back() {
            Some((&start, entry)) if start <= range.start && range.end <= entry.end => {
                Ok(Some((start, entry)))
            }
            Some((&start, entry)) if range.start < entry.end => {
                Err(Refusal::Overlap(start..entry.end))
            }
            _ => Ok(None),
        }
    }

    /// Finds the range, and has `change` say whether to copy, given its count to alter.
    fn visit(
        &mut self,
        range: &Range<usize>,
        map: Map,
        change: impl FnOnce(&mut Option<u64>) -> bool,
    ) -> Outcome<V> {
        let Some((start, entry)) = self.locate(range)? else {
            return if map.present { Err(Refusal::Absent) } else { Ok(None) };
        };
        let (before, copy) = (entry.count.unwrap_or(0), change(&mut entry.count));
        let lowered = before.saturating_sub(entry.count.unwrap_or(0));
        let hit = Hit { value: entry.value.clone(), entry: start..entry.end, copy, lowered };
        if entry.count == Some(0) {
            self.entries.remove(&start);
        }
        Ok(Some(hit))
    }

    /// An absent range becomes an entry for `fresh`, which is ready to use. Without that, the
    /// result is `None`, and nothing has changed.
    pub(super) fn enter(
        &mut self,
        range: &Range<usize>,
        map: Map,
        fresh: Option<&V>,
    ) -> Outcome<V> {
        let found = self.visit(range, map, |count| {
            *count = count.map(|count| count + 1);
            map.copies_in() && map.always
        })?;
        let (None, Some(value)) = (&found, fresh) else { return Ok(found) };
        self.entries
            .insert(range.start, Entry { end: range.end, count: Some(1), value: value.clone() });
        Ok(Some(Hit { value: value.clone(), entry: range.clone(), copy: false, lowered: 0 }))
    }

    pub(super) fn exit(&mut self, range: &Range<usize>, map: Map) -> Outcome<V> {
        self.visit(range, map, |count| {
            *count = count.map(|count| if map.deletes() { 0 } else { count - 1 });
            map.copies_out() && (map.always || *count == Some(0))
        })
    }

    pub(super) fn update(&mut self, range: &Range<usize>, map: Map) -> Outcome<V> {
        self.visit(range, map, |_| true)
    }

    /// Takes back the enter that gave `hit`, unless its entry has gone since.
    pub(super) fn undo_enter(&mut self, hit: &Hit<V>) {
        if self.entries.get(&hit.entry.start).is_some_and(|entry| entry.value == hit.value) {
            _ = self.exit(&hit.entry, Map::RELEASE);
        }
    }

    /// Takes back the exit that gave `hit`, unless another entry has taken its place.
    pub(super) fn undo_exit(&mut self, Hit { value, entry: range, lowered, .. }: &Hit<V>) {
        match self.locate(range) {
            Ok(Some((_, entry))) if entry.value == *value => {
                entry.count = entry.count.map(|count| count + lowered);
            }
            Ok(None) if *lowered > 0 => {
                let entry = Entry { end: range.end, count: Some(*lowered), value: value.clone() };
                self.entries.insert(range.start, entry);
            }
            _ => {}
        }
    }

    /// Takes out the entries that start in `range`, whatever their counts.
    pub(super) fn remove_all(&mut self, range: &Range<usize>) -> Vec<V> {
        let starts: Vec<usize> = self.entries.range(range.clone()).map(|(at, _)| *at).collect();
        starts.iter().filter_map(|at| self.entries.remove(at)).map(|entry| entry.value).collect()
    }

    pub(super) fn associate(&mut self, range: &Range<usize>, value: &V) -> Result<(), Refusal> {
        if let Some((start, entry)) = self.locate(range)? {
            return Err(Refusal::Overlap(start..entry.end));
        }
        self.entries
            .insert(range.start, Entry { end: range.end, count: None, value: value.clone() });
        Ok(())
    }

    pub(super) fn disassociate(&mut self, range: &Range<usize>) -> Result<V, Refusal> {
        let fits = |entry: &Entry<V>| entry.end == range.end && entry.count.is_none();
        let start = self.entries.get(&range.start).filter(|entry| fits(entry)).map(|_| range.start);
        let entry = start.and_then(|start| self.entries.remove(&start));
        entry.map(|entry| entry.value).ok_or(Refusal::NotAssociated)
    }
}

#[cfg(test)]
mod tests;

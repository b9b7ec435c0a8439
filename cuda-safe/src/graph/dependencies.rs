//! Finds the nodes of a graph that a new or changed node would race. Nodes are known by their
//! numbers, and a node only ever depends on lower ones.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::track::{ResourceSet, overlap};

/// How many of an allocation's latest uses are looked at before its index is.
const RECENT: usize = 16;

/// One node's use of a range.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Use {
    start: usize,
    end: usize,
    write: bool,
    node: usize,
}

/// The uses of one allocation.
#[derive(Default)]
struct Index {
    /// The uses by the last nodes, newest first. An edit empties it.
    recent: VecDeque<Use>,
    /// Every use, sorted first by the logarithm of its length. That bounds how far before a range
    /// the uses that overlap it can start.
    by_range: BTreeSet<(u32, Use)>,
    /// How many of the uses are writes.
    writes: usize,
}

#[derive(Default)]
pub(super) struct Dependencies {
    /// By the key of the tracker.
    indexes: FxHashMap<usize, Index>,
    /// For each node, the first node of its *chain*, in which each node depends on the one before.
    chain_of: Vec<usize>,
    /// For each node, whether its chain goes on after it.
    continued: Vec<bool>,
}

fn uses_of(node: usize, resources: &ResourceSet) -> impl Iterator<Item = (usize, Use)> {
    resources
        .uses()
        .map(move |(key, Range { start, end }, write)| (key, Use { start, end, write, node }))
}

impl Use {
    fn class(self) -> u32 {
        (self.end - self.start).ilog2()
    }

    fn covers(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }
}

impl Index {
    fn insert(&mut self, new: Use) {
        self.by_range.insert((new.class(), new));
        self.writes += usize::from(new.write);
    }

    /// Calls `visit` with each different range that overlaps that of `of`, as a read by node 0.
    fn each_range(&self, of: Use, mut visit: impl FnMut(Use)) {
        let first = |start: usize, end: usize| Use { start, end, write: false, node: 0 };
        let mut from = (0, first(0, 0));
        while let Some(&(class, next)) = self.by_range.range(from..).next() {
            #[cfg(test)]
            crate::track::count_step();
            let earliest = of.start.saturating_sub((1_usize << class).saturating_mul(2));
            if next.start < earliest {
                from = (class, first(earliest, 0));
            } else if next.start >= of.end {
                from = (class + 1, first(0, 0));
            } else {
                if next.end > of.start {
                    visit(first(next.start, next.end));
                }
                from = (class, Use { write: true, node: usize::MAX, ..next });
            }
        }
    }

    /// The nodes within `nodes` that read, or write, exactly the range of `like`.
    fn users(
        &self,
        like: Use,
        write: bool,
        nodes: Range<usize>,
    ) -> impl DoubleEndedIterator<Item = usize> {
        let bound = |node: usize| (like.class(), Use { write, node, ..like });
        self.by_range.range(bound(nodes.start)..bound(nodes.end)).map(|(_, found)| found.node)
    }

    /// Adds the nearest nodes that `new` would race to `before` and `after`. The farther ones are
    /// already ordered against those.
    fn neighbours(&self, new: Use, before: &mut Vec<usize>, after: &mut Vec<usize>) {
        if !new.write && self.writes == 0 {
            return;
        }
        self.each_range(new, |range| {
            let previous = self.users(range, true, 0..new.node).next_back();
            let next = self.users(range, true, new.node + 1..usize::MAX).next();
            let earlier = previous.map_or(0, |node| node + 1)..new.node;
            let later = new.node + 1..next.unwrap_or(usize::MAX);
            for (found, between, writer) in
                [(&mut *before, earlier, previous), (&mut *after, later, next)]
            {
                let count = found.len();
                found.extend(self.users(range, false, between).take_while(|_| new.write));
                if found.len() == count {
                    found.extend(writer);
                }
            }
        });
    }

    /// As [`neighbours`](Self::neighbours) for the last node, if the latest uses settle it. They do
    /// once one of them covers `new`, and is known to come before it and after all its other conflicts.
    fn recent_parents(&self, new: Use, chain_of: &[usize], parents: &mut Vec<usize>) -> bool {
        for earlier in &self.recent {
            if (earlier.write || new.write)
                && overlap(&(earlier.start..earlier.end), &(new.start..new.end))
            {
                parents.push(earlier.node);
            }
            let follows = |parent: &usize| {
                chain_of[*parent] == chain_of[earlier.node] && *parent >= earlier.node
            };
            if earlier.covers(new) && (earlier.write || !new.write) && parents.iter().any(follows) {
                return true;
            }
        }
        self.recent.len() == self.by_range.len()
    }
}

impl Dependencies {
    pub(super) fn is_empty(&self) -> bool {
        self.chain_of.is_empty()
    }

    /// Returns the nodes that a new last node must depend on: those `asked` for, and those that it
    /// would race. Of the latter it leaves out any that comes before another in the same chain.
    pub(super) fn parents(&self, resources: &ResourceSet, asked: &[usize]) -> Vec<usize> {
        let mut parents = asked.to_vec();
        for (key, new) in uses_of(self.chain_of.len(), resources) {
            if let Some(index) = self.indexes.get(&key)
                && !index.recent_parents(new, &self.chain_of, &mut parents)
            {
                index.neighbours(new, &mut parents, &mut Vec::new());
            }
        }
        parents.sort_unstable_by_key(|node| (self.chain_of[*node], usize::MAX - node));
        parents.dedup_by_key(|node| self.chain_of[*node]);
        parents.extend(asked);
        parents.sort_unstable();
        parents.dedup();
        parents
    }

    /// Notes a new last node.
    pub(super) fn push(&mut self, resources: &ResourceSet, parents: &[usize]) {
        let node = self.chain_of.len();
        let tail = parents.iter().copied().rfind(|parent| !self.continued[*parent]);
        tail.into_iter().for_each(|tail| self.continued[tail] = true);
        self.chain_of.push(tail.map_or(node, |tail| self.chain_of[tail]));
        self.continued.push(false);
        for (key, new) in uses_of(node, resources) {
            let index = self.indexes.entry(key).or_default();
            index.insert(new);
            index.recent.truncate(RECENT - 1);
            index.recent.push_front(new);
        }
    }

    /// Notes that `node` uses `new` in place of `old`. Returns the edges that this needs, of which
    /// the graph may have some already.
    pub(super) fn replace(
        &mut self,
        node: usize,
        old: &ResourceSet,
        new: &ResourceSet,
    ) -> Vec<[usize; 2]> {
        old.each_use_unlike(new, |key, Range { start, end }, write| {
            let gone = Use { start, end, write, node };
            let Some(index) = self.indexes.get_mut(&key) else { return };
            index.recent.clear();
            index.by_range.remove(&(gone.class(), gone));
            index.writes -= usize::from(write);
            if index.by_range.is_empty() {
                self.indexes.remove(&key);
            }
        });
        let (mut before, mut after) = (Vec::new(), Vec::new());
        new.each_use_unlike(old, |key, Range { start, end }, write| {
            let added = Use { start, end, write, node };
            let index = self.indexes.entry(key).or_default();
            index.recent.clear();
            index.neighbours(added, &mut before, &mut after);
            index.insert(added);
        });
        let edges = before
            .into_iter()
            .map(|from| [from, node])
            .chain(after.into_iter().map(|to| [node, to]));
        edges.filter(|[from, to]| self.chain_of[*from] != self.chain_of[*to]).collect()
    }
}

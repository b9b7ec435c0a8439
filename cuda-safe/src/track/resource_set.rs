//! All that some recorded work uses. It is kept alive here, and ordered anew at each replay.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rustc_hash::FxHashMap;

use super::{Access, Conditional, Length, Purpose, Ranges, Request, Stop, Tracked};
use crate::error::{Error, ErrorKind, Result};
use crate::stream::{LockedQueue, Stream};

/// Something that is not tracked, and must live until the work has run.
pub(crate) type KeepAlive = Arc<dyn Any + Send + Sync>;

/// Up to this many items are searched one by one.
const FEW: usize = 8;

#[derive(Default)]
pub(crate) struct ResourceSet {
    items: Vec<Item>,
    /// The position of each item after the first few, by its key.
    positions: FxHashMap<usize, usize>,
    pub(crate) keep_alive: Vec<KeepAlive>,
    /// Whether a launch has a priority of its own.
    pub(crate) has_priorities: bool,
    pub(crate) conditionals: Vec<Conditional>,
    /// The id of the last segment that all of it was noted in. It plays the part of a tracker's
    /// `fast_owner`.
    noted_in: AtomicU64,
}

struct Item {
    /// The key of the tracker.
    key: usize,
    owner: Arc<dyn Tracked>,
    /// Whether each range is written. One that ends at `usize::MAX` follows a buffer's length.
    ranges: Ranges<bool>,
    /// The end of the last byte that was recorded.
    end: usize,
    /// The least and the greatest size, of a buffer that grows, that was built into the work.
    lengths: Option<[usize; 2]>,
}

impl Item {
    fn require_lengths(&mut self, [least, most]: [usize; 2]) {
        let known = self.lengths.get_or_insert([least, most]);
        *known = [known[0].min(least), known[1].max(most)];
    }
}

impl ResourceSet {
    fn position(&self, key: usize) -> Option<usize> {
        let early = self.items.iter().take(FEW).position(|item| item.key == key);
        early.or_else(|| self.positions.get(&key).copied())
    }

    #[inline]
    fn push(&mut self, key: usize, owner: Arc<dyn Tracked>) -> usize {
        let position = self.items.len();
        if position >= FEW {
            self.positions.insert(key, position);
        }
        self.items.push(Item { key, owner, ranges: Ranges::default(), end: 0, lengths: None });
        position
    }

    pub(super) fn add(&mut self, access: &Access<'_>) -> Result<()> {
        *self.noted_in.get_mut() = 0;
        let position = match self.position(access.tracker.key()) {
            Some(position) => position,
            None => {
                let owner = access.tracker.owner();
                if owner.is_borrowed() {
                    let text = "a slice that is mapped in place cannot be captured, since the graph could \
                                outlive it; use a buffer, or pinned or managed memory";
                    return Err(Error::refused(ErrorKind::Capture, text));
                }
                self.push(access.tracker.key(), owner)
            }
        };
        let item = &mut self.items[position];
        item.ranges.add_use(access.recorded_range(), access.write);
        item.end = item.end.max(access.end);
        if let (Length::Recorded, Some(length)) = (access.length, access.tracker.length()) {
            item.require_lengths([length; 2]);
        }
        if let Some(through) = access.through {
            self.keep_alive.push(Arc::clone(through));
        }
        Ok(())
    }

    pub(crate) fn extend(&mut self, other: &Self) {
        *self.noted_in.get_mut() = 0;
        for theirs in &other.items {
            let known = self.position(theirs.key);
            let position =
                known.unwrap_or_else(|| self.push(theirs.key, Arc::clone(&theirs.owner)));
            let item = &mut self.items[position];
            theirs
                .ranges
                .iter()
                .for_each(|(range, write)| item.ranges.add_use(range.clone(), *write));
            item.end = item.end.max(theirs.end);
            theirs.lengths.into_iter().for_each(|lengths| item.require_lengths(lengths));
        }
        self.keep_alive.extend_from_slice(&other.keep_alive);
        self.conditionals.extend_from_slice(&other.conditionals);
        self.has_priorities |= other.has_priorities;
    }

    /// Fails if the work has conditional nodes, which the driver cannot copy. `attempt` completes
    /// the sentence "it cannot be".
    pub(crate) fn check_no_conditionals(&self, attempt: &str) -> Result<()> {
        if self.conditionals.is_empty() {
            return Ok(());
        }
        let text =
            format!("a graph with conditional nodes cannot be {attempt}; capture its work anew");
        Err(Error::refused(ErrorKind::Capture, text))
    }

    /// The key of each tracker, with each range that may ever be used and whether it is written.
    pub(crate) fn uses(&self) -> impl Iterator<Item = (usize, Range<usize>, bool)> {
        self.items.iter().flat_map(|item| {
            item.ranges.iter().map(|(range, write)| (item.key, range.clone(), *write))
        })
    }

    /// Visits those of its [uses](Self::uses) that `other` does not have.
    pub(crate) fn each_use_unlike(
        &self,
        other: &Self,
        mut visit: impl FnMut(usize, Range<usize>, bool),
    ) {
        for Item { key, ranges, .. } in &self.items {
            let theirs = other.position(*key).map(|position| &other.items[position].ranges);
            ranges.for_each(|range, write| {
                if theirs.and_then(|theirs| theirs.entry_at(range.start)) != Some((range, write)) {
                    visit(*key, range.clone(), *write);
                }
            });
        }
    }

    /// Whether `access` would race this work.
    pub(crate) fn conflicts_with(&self, access: &Access<'_>) -> bool {
        let item = self.position(access.tracker.key()).map(|position| &self.items[position]);
        item.is_some_and(|item| item.ranges.conflicts(&access.range(), access.write))
    }

    /// What a replay would use now. It fails if a buffer has a length that the work does not suit.
    fn accesses(&self) -> Result<Vec<Access<'_>>> {
        let mut accesses = Vec::with_capacity(self.items.len());
        for item in &self.items {
            let (all, length) = (item.owner.tracker().everything(), item.owner.tracker().length());
            let recorded = item.lengths.into_iter().flatten().find(|then| Some(*then) != length);
            if let (Some(then), Some(now)) = (recorded, length) {
                return Err(Error::refused(
                    ErrorKind::Inaccessible,
                    format!(
                        "the graph was captured when a `Growable` had {then} bytes, and it now has {now}; \
                     capture again, or give the graph a slice with a fixed end. A kernel that reads the \
                     length from memory can take `device_ptr()`, with the buffer named in \
                     `Launch::reads` or `writes`"
                    ),
                ));
            }
            let end = length.unwrap_or(0).max(item.end);
            accesses.extend(item.ranges.iter().map(|(range, write)| Access {
                start: range.start,
                end: range.end.min(end),
                write: *write,
                ..all
            }));
        }
        Ok(accesses)
    }

    /// Fails unless all of its memory is there at present. Queueing checks that again.
    pub(crate) fn check_memory(&self) -> Result<()> {
        self.accesses()?.iter().try_for_each(Access::check_protection)
    }

    /// As [`Stream::submit_live`], for `launch` that runs the recorded work on `stream`.
    pub(crate) fn submit<R>(
        &self,
        stream: &Stream,
        mut launch: impl FnMut(&mut LockedQueue<'_>) -> Result<R, Stop>,
    ) -> Result<R> {
        stream.check_live_work(&[])?;
        stream.queue().retry(|queue| {
            if self.noted_in.load(Ordering::Relaxed) == queue.segment().id {
                return launch(queue);
            }
            let accesses = &self.accesses()?;
            Request { accesses, purpose: Purpose::Replay, foreign_call: None }.run(queue, |queue| {
                // A buffer can grow without closing the segments that use it.
                if self.items.iter().all(|item| item.owner.tracker().length().is_none()) {
                    self.noted_in.store(queue.segment().id, Ordering::Relaxed);
                }
                launch(queue)
            })
        })
    }
}

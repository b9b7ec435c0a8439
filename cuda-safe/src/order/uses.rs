//! What one allocation remembers of the streams that have used it. No CUDA call is made here.

use std::mem;
use std::ops::Range;

/// How many uses in a row must need no wait before events stop following each one.
const FIRST_PATIENCE: u32 = 16;

/// The length at which the list is first tidied.
const FIRST_LIMIT: usize = 64;

/// Who makes a use: one leg of a stream.
pub(crate) trait Lane: PartialEq + Clone {
    /// Whether the two run in the order of their calls anyway.
    fn shares_queue(&self, other: &Self) -> bool {
        self == other
    }

    /// Whether its work cannot start until a write that is yet to be queued. Others may overtake it.
    fn is_held(&self) -> bool {
        false
    }
}

impl Lane for u64 {}

/// Work, perhaps unfinished, that one stream has queued on some bytes.
#[derive(Clone)]
pub(crate) struct Use<S, M> {
    range: Range<usize>,
    pub(crate) stream: S,
    pub(crate) write: bool,
    /// An event that follows the work. Without one the use is *open*: it also stands for whatever
    /// its stream does next, so repeating it costs nothing.
    pub(crate) marker: Option<M>,
    /// Whether the stream touched all of `range`, and so has waited for every write to it.
    exact: bool,
    /// Whether it allocates or initialises the memory, so that nothing may overtake it.
    founding: bool,
}

/// Generic over the stream and the event, so that it can be tested without either.
pub(crate) struct Uses<S, M> {
    list: Vec<Use<S, M>>,
    /// While above zero, each use is closed at once. An event recorded only when another stream
    /// asks would also cover later, unrelated work, and end all overlap in a double-buffered loop.
    eager: u32,
    patience: u32,
    written_in_part: bool,
    limit: usize,
}

pub(super) fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start < b.end && b.start < a.end
}

impl<S: Lane, M: Clone> Use<S, M> {
    #[inline]
    fn covers(&self, range: &Range<usize>) -> bool {
        self.exact && self.range.start <= range.start && range.end <= self.range.end
    }

    pub(crate) fn can_be_overtaken(&self) -> bool {
        !self.founding && self.stream.is_held()
    }
}

impl<S: Lane, M: Clone> Uses<S, M> {
    pub(crate) const fn new() -> Self {
        Self { list: Vec::new(), eager: 0, patience: 0, written_in_part: false, limit: FIRST_LIMIT }
    }

    /// Whether this use needs no wait and would change nothing here.
    ///
    /// Other streams need not be looked at: a use of theirs that conflicted would have closed ours.
    #[inline]
    pub(crate) fn is_settled(
        &self,
        is_own: impl Fn(&S) -> bool,
        range: &Range<usize>,
        write: bool,
    ) -> bool {
        let stands_for_it = |earlier: &Use<S, M>| {
            earlier.marker.is_none()
                && is_own(&earlier.stream)
                && earlier.covers(range)
                && (!write || earlier.write && (self.written_in_part || earlier.range == *range))
        };
        self.eager == 0 && self.list.iter().any(stands_for_it)
    }

    /// The uses that this one must wait for. A `stream` of `None` is the host.
    pub(crate) fn conflicts<'a>(
        &'a self,
        stream: Option<&'a S>,
        range: &'a Range<usize>,
        write: bool,
    ) -> impl Iterator<Item = &'a Use<S, M>> {
        let own =
            move |earlier: &Use<S, M>| stream.is_some_and(|s| s.shares_queue(&earlier.stream));
        let waited_before = !write && self.list.iter().any(|e| own(e) && e.covers(range));
        self.list.iter().filter(move |earlier| {
            !waited_before
                && !own(earlier)
                && (write || earlier.write)
                && overlap(&earlier.range, range)
        })
    }

    /// True for the first write to a part of what `stream` has open, and never again. An event
    /// just before that write lets another stream take the rest without waiting for it.
    pub(crate) fn first_partial_write(&mut self, stream: &S, range: &Range<usize>) -> bool {
        let partial = self.list.iter().any(|e| {
            e.stream == *stream && e.marker.is_none() && e.covers(range) && e.range != *range
        });
        partial && !mem::replace(&mut self.written_in_part, true)
    }

    /// Adds a use whose stream has waited for its conflicts.
    pub(crate) fn add(&mut self, stream: &S, range: Range<usize>, write: bool) {
        if !stream.is_held() {
            // Whoever waits for this use thereby waits for those that it replaces.
            let replaces = |e: &Use<S, M>| write || (e.stream.shares_queue(stream) && !e.write);
            return self.insert(stream, range, write, true, replaces);
        }
        // Whoever overtakes this use must still find those before it, and has not waited for it.
        for earlier in self.list.iter_mut().filter(|e| write && overlap(&e.range, &range)) {
            earlier.exact &= earlier.stream == *stream;
        }
        let replaces = |e: &Use<S, M>| e.stream == *stream && !e.founding && (write || !e.write);
        self.insert(stream, range, write, true, replaces);
    }

    /// Adds a use whose stream has waited for its conflicts, except those that it could overtake.
    pub(crate) fn add_overtaking(&mut self, stream: &S, range: Range<usize>, write: bool) {
        let replaces = |e: &Use<S, M>| {
            (write || (e.stream.shares_queue(stream) && !e.write)) && !e.can_be_overtaken()
        };
        self.insert(stream, range, write, false, replaces);
    }

    /// Bars overtaking the uses so far.
    pub(crate) fn found(&mut self) {
        self.list.iter_mut().for_each(|earlier| earlier.founding = true);
    }

    fn insert(
        &mut self,
        stream: &S,
        mut range: Range<usize>,
        write: bool,
        exact: bool,
        replaces: impl Fn(&Use<S, M>) -> bool,
    ) {
        let mut tails = Vec::new();
        self.list.retain_mut(|earlier| {
            if !overlap(&earlier.range, &range) || !replaces(earlier) {
                return true;
            }
            if earlier.range.end > range.end {
                tails.push(Use { range: range.end..earlier.range.end, ..earlier.clone() });
            }
            earlier.range.end = range.start;
            earlier.range.start < range.start
        });
        self.list.append(&mut tails);

        self.list.retain(|e| {
            let alike = e.stream == *stream && e.write == write && e.marker.is_none() && e.exact;
            let alike = alike && !(e.founding && stream.is_held());
            let joins = alike && (e.range.end == range.start || e.range.start == range.end);
            if joins {
                range = range.start.min(e.range.start)..range.end.max(e.range.end);
            }
            !joins
        });
        let stream = stream.clone();
        self.list.push(Use { range, stream, write, marker: None, exact, founding: false });
    }

    /// Gives `marker`, just recorded on `stream`, to that stream's open uses.
    pub(crate) fn close(&mut self, stream: &S, marker: &M) {
        for open in self.list.iter_mut().filter(|e| e.marker.is_none() && e.stream == *stream) {
            open.marker = Some(marker.clone());
        }
    }

    /// Notes that a write, or the host, had to wait: the memory is being passed back and forth.
    pub(crate) fn note_hand_over(&mut self) {
        if self.eager == 0 {
            self.patience = self.patience.saturating_mul(2).max(FIRST_PATIENCE);
        }
        self.eager = self.patience;
    }

    /// Notes a use that needed no wait.
    pub(crate) fn note_quiet_use(&mut self) {
        self.eager = self.eager.saturating_sub(1);
    }

    pub(crate) fn is_eager(&self) -> bool {
        self.eager > 0
    }

    /// Of each use, the latest first.
    pub(crate) fn streams(&self) -> impl Iterator<Item = &S> {
        self.list.iter().rev().map(|earlier| &earlier.stream)
    }

    pub(crate) fn forget(&mut self, mut finished: impl FnMut(&Use<S, M>) -> bool) {
        self.list.retain(|earlier| !finished(earlier));
    }

    pub(crate) fn is_crowded(&self) -> bool {
        self.list.len() > self.limit
    }

    /// Whether tidying has done enough.
    pub(crate) fn is_short(&self) -> bool {
        self.list.len() <= self.limit / 2
    }

    /// Bounds the list, at the price of some needless waits: if it is still long, each stream
    /// keeps one read and one write, which span all of its others.
    pub(crate) fn coarsen(&mut self) {
        if !self.is_short() {
            for next in mem::take(&mut self.list) {
                match self
                    .list
                    .iter_mut()
                    .find(|e| e.stream == next.stream && e.write == next.write)
                {
                    Some(span) => {
                        span.range = span.range.start.min(next.range.start)
                            ..span.range.end.max(next.range.end);
                        span.marker = None;
                        span.exact = false;
                        span.founding |= next.founding;
                    }
                    None => self.list.push(next),
                }
            }
        }
        self.limit = FIRST_LIMIT.max(2 * self.list.len());
    }
}

#[cfg(test)]
mod tests;

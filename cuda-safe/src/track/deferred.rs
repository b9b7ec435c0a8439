//! The uses that are behind a wait on a flag, and the hook through which the flag module orders
//! them. The tracker only stores them, and has the host wait for them.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::{Access, Ranges, Request, Stop, Tracker};
use crate::error::Result;
use crate::stream::{Blocker, LockedQueue, Segment};

/// Takes the place of [`order`](super::order) when the stream has a blocker, or the memory has
/// deferred uses. With a blocker as its last argument, it also puts the stream behind that.
pub(crate) type FlagHook =
    fn(&mut LockedQueue<'_>, &Request<'_>, Option<&Arc<dyn Blocker>>) -> Result<bool, Stop>;

/// Set by the first flag.
pub(crate) static FLAG_HOOK: OnceLock<FlagHook> = OnceLock::new();

#[derive(Default)]
pub(crate) struct DeferredUses {
    /// In the order of their calls.
    pub(crate) list: Vec<Deferred>,
    /// The bytes that were computed from data that was never produced, and who wrote them.
    pub(crate) spoiled: Ranges<Arc<Segment>>,
}

/// What one blocked segment does to one allocation.
pub(crate) struct Deferred {
    pub(crate) segment: Arc<Segment>,
    /// Whether each range is written.
    pub(crate) ranges: Ranges<bool>,
    /// Whether other work must wait for it, and not go first.
    pub(crate) strict: bool,
}

impl DeferredUses {
    pub(crate) fn add(
        &mut self,
        segment: &Arc<Segment>,
        range: Range<usize>,
        write: bool,
        strict: bool,
    ) {
        if !self.list.last().is_some_and(|last| last.segment == *segment && last.strict == strict) {
            self.list.push(Deferred {
                segment: Arc::clone(segment),
                ranges: Ranges::default(),
                strict,
            });
        }
        self.list.last_mut().expect("it has an entry").ranges.add_use(range, write);
    }

    /// The uses that `access` would race.
    pub(crate) fn conflicts(&self, access: &Access<'_>) -> impl Iterator<Item = &Deferred> {
        let (range, write) = (access.range(), access.write);
        self.list.iter().filter(move |earlier| earlier.ranges.conflicts(&range, write))
    }

    /// Fails if any of the bytes were written by work whose flag was abandoned.
    pub(super) fn check(&self, access: &Access<'_>) -> Result<()> {
        let read = Access { write: false, ..*access };
        self.conflicts(&read).try_for_each(|writer| writer.segment.check())?;
        self.spoiled.overlapping(&access.range()).try_for_each(|(_, writer)| writer.check())
    }
}

impl Tracker {
    /// Says that the uses so far have initialised the memory, so that no work may go before them.
    #[inline]
    pub(crate) fn mark_initialised(&self) {
        if FLAG_HOOK.get().is_some()
            && let Some(deferred) = &mut self.lock().deferred
        {
            deferred.list.iter_mut().for_each(|earlier| earlier.strict = true);
        }
    }
}

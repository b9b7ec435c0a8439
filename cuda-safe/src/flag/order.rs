//! Lets a producer pass a consumer that is waiting for it.
//!
//! ```text
//! consumer.wait_value(&ready, AtLeast(1));   consumer.copy(&data, &mut seen);
//! producer.fill(&mut data, 7);               producer.write_value(&ready, 1);
//! ```
//!
//! Normally the fill would wait for the copy, which was called first. But the copy is waiting for the
//! producer's write, so the two would deadlock. Therefore the uses of a stream that is behind a pending
//! wait are *deferred*: they are kept beside the allocation's other uses, and join them only when the
//! write has been queued. Until then:
//!
//! - Work on a stream that is not blocked goes ahead of them, and the write is made to follow it.
//! - Work on a stream that is blocked too waits for them, and so is behind their waits as well.
//! - So does any work, if the deferred use is *strict*, as the making of a buffer is.
//!
//! If a flag is dropped before the write, its waits are *abandoned*. They end, so that the streams can
//! drain, and what those streams write is *spoiled*. A stream that computes from spoiled bytes is behind
//! the abandoned wait too. The host gets an error in place of any such result.

use std::any::Any;
use std::sync::Arc;

use super::counter::{FlagGraphGuard, PendingWait, abandoned, strongest};
use crate::error::Result;
use crate::stream::{Blocker, LockedQueue, Segment};
use crate::track::{Deferred, DeferredUses, Purpose, Request, Stop, TrackerState, close_or_stop};

/// The waits that a stream is behind, at most one for each counter.
struct Waits(Vec<PendingWait>);

impl Blocker for Waits {
    fn is_pending(&self) -> bool {
        self.0.iter().any(PendingWait::is_pending)
    }

    fn check(&self) -> Result<()> {
        if self.0.iter().any(PendingWait::is_abandoned) { Err(abandoned()) } else { Ok(()) }
    }
}

pub(super) fn waits_of(blocker: Option<&Arc<dyn Blocker>>) -> &[PendingWait] {
    let waits = blocker.and_then(|blocker| (&**blocker as &dyn Any).downcast_ref());
    waits.map_or(&[], |Waits(waits)| waits)
}

/// Notes that the next work of `queue` is behind `waits` too. Those must have been queued since its
/// segment was closed, and nothing noted since.
pub(super) fn put_behind(queue: &mut LockedQueue<'_>, mut waits: Vec<PendingWait>) {
    waits.extend_from_slice(waits_of(queue.blocker.as_ref()));
    waits.retain(PendingWait::matters);
    queue.blocker = (!waits.is_empty()).then(|| Arc::new(Waits(strongest(waits))) as _);
    queue.open_segment();
}

/// The tracker's [hook](crate::track::FLAG_HOOK).
pub(super) fn order(
    queue: &mut LockedQueue<'_>,
    request: &Request<'_>,
    behind: Option<&Arc<dyn Blocker>>,
) -> Result<bool, Stop> {
    if behind.is_some() {
        put_behind(queue, waits_of(behind).to_vec());
        return Ok(false);
    }
    let guard = FlagGraphGuard::new();
    if !waits_of(queue.blocker.as_ref()).iter().any(PendingWait::matters) {
        queue.blocker = None;
    }
    let obstacles = Obstacles::find(request)?;
    if obstacles.strict || is_blocked(queue) {
        follow(queue, &obstacles.blocked, &obstacles.spoilers)?;
    } else {
        follow(queue, &[], &obstacles.spoilers)?;
        for consumer in &obstacles.blocked {
            let mut waits = waits_of(consumer.blocker.as_ref()).iter();
            waits.any(|wait| wait.put_after(&guard, queue.segment(), request.foreign_call));
        }
    }
    note(queue, request)
}

fn is_blocked(queue: &LockedQueue<'_>) -> bool {
    queue.blocker.as_ref().is_some_and(|blocker| blocker.is_pending())
}

/// What flags have put in an operation's way.
#[derive(Default)]
struct Obstacles {
    /// The blocked segments that it would race.
    blocked: Vec<Arc<Segment>>,
    /// Whether it must follow any of those.
    strict: bool,
    /// The segments that spoiled its input.
    spoilers: Vec<Arc<Segment>>,
}

impl Obstacles {
    fn find(request: &Request<'_>) -> Result<Self> {
        let (mut found, takes_over) = (Self::default(), request.purpose == Purpose::TakeOver);
        for access in request.accesses {
            let mut state = access.tracker.lock();
            admit_released(&mut state);
            let Some(deferred) = &state.deferred else { continue };
            for earlier in deferred.conflicts(access) {
                found.strict |= earlier.strict || takes_over;
                found.blocked.push(Arc::clone(&earlier.segment));
            }
            if !access.overwrites && !takes_over {
                let spoilers = deferred.spoiled.overlapping(&access.range());
                found.spoilers.extend(spoilers.map(|(_, segment)| Arc::clone(segment)));
            }
        }
        // A download has nothing to spoil but its stream, which is of more use as it is.
        if !found.spoilers.is_empty() && request.accesses.iter().all(|access| !access.write) {
            return Err(abandoned());
        }
        Ok(found)
    }
}

/// Moves the deferred uses whose writes have been queued in among the others. They come after all of
/// those, since each waited for the earlier ones, and the write followed any that went ahead.
fn admit_released(state: &mut TrackerState) {
    let Some(deferred) = &mut state.deferred else { return };
    let DeferredUses { list, spoiled } = &mut **deferred;
    for Deferred { segment, ranges, .. } in list.extract_if(.., |uses| !uses.segment.is_blocked()) {
        let failed = segment.check().is_err();
        for (range, write) in ranges.iter() {
            state.uses.add(&segment, range.clone(), *write);
            if *write && failed {
                spoiled.insert(range.clone(), Arc::clone(&segment));
            }
        }
    }
    state.deferred.take_if(|deferred| deferred.list.is_empty() && deferred.spoiled.len() == 0);
}

/// Makes `queue` wait for the `blocked` segments, and puts it behind their waits and the spoilers'.
fn follow(
    queue: &mut LockedQueue<'_>,
    blocked: &[Arc<Segment>],
    spoilers: &[Arc<Segment>],
) -> Result<(), Stop> {
    let known = waits_of(queue.blocker.as_ref());
    let theirs =
        blocked.iter().chain(spoilers).flat_map(|segment| waits_of(segment.blocker.as_ref()));
    let is_new =
        |wait: &&PendingWait| !known.iter().any(|own| wait.is_implied_by(own)) && wait.matters();
    let inherited: Vec<PendingWait> = theirs.filter(is_new).cloned().collect();
    blocked.iter().filter(|segment| !queue.follows(segment)).try_for_each(close_or_stop)?;
    if !inherited.is_empty() {
        queue.close_segment()?;
    }
    blocked.iter().try_for_each(|segment| queue.wait_for(segment))?;
    if !inherited.is_empty() {
        put_behind(queue, inherited);
    }
    Ok(())
}

/// Does the tracker's usual work on each access, and defers the use if its stream is blocked.
fn note(queue: &mut LockedQueue<'_>, request: &Request<'_>) -> Result<bool, Stop> {
    let (blocked, failed, mut close) = (is_blocked(queue), queue.segment().check().is_err(), false);
    for access in request.accesses.iter().filter(|access| access.start < access.end) {
        let mut state = access.tracker.lock();
        close |= state.wait_for_conflicts(queue, access, request)?;
        if blocked {
            let strict = access.tracker.strict || request.purpose == Purpose::TakeOver;
            let deferred = state.deferred.get_or_insert_default();
            deferred.add(queue.segment(), access.range(), access.write, strict);
        } else {
            state.note(queue, access);
        }
        if access.write && failed && request.purpose != Purpose::TakeOver {
            let deferred = state.deferred.get_or_insert_default();
            deferred.spoiled.insert(access.range(), Arc::clone(queue.segment()));
        } else if let Some(deferred) = state.deferred.as_mut().filter(|_| access.overwrites) {
            deferred.spoiled.remove(&access.range());
        }
    }
    Ok(close)
}

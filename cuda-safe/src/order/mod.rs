//! Orders work between streams, and between streams and the host.
//!
//! Every operation on tracked memory goes through [`Stream::submit`], which looks at the state of
//! each allocation and queues the work in one critical section.

mod marker;
mod tracker;
mod uses;
mod variables;

use std::ops::Range;
use std::panic::Location;
use std::sync::RwLockReadGuard;
use std::sync::atomic::Ordering;
use std::{fmt, ptr};

pub(crate) use self::marker::{Marker, create_event};
use self::tracker::Locked;
pub(crate) use self::tracker::Tracker;
pub(crate) use self::variables::{Globals, VariableOrder};
use crate::{Context, Error, Result, Stream};

type Uses = uses::Uses<Stream, Marker>;

/// One operation's use of some tracked bytes.
#[derive(Clone, Copy)]
pub(crate) struct Access<'a> {
    pub(crate) tracker: &'a Tracker,
    pub(crate) start: usize,
    pub(crate) end: usize,
    pub(crate) write: bool,
    /// The only context whose streams can reach the bytes, if there is just one.
    pub(crate) home: Option<&'a Context>,
    /// Whether contexts with peer access to `home` can reach them too.
    pub(crate) open_to_peers: bool,
}

impl Access<'_> {
    #[inline]
    fn range(&self) -> Range<usize> {
        self.start..self.end
    }

    #[inline]
    pub(crate) fn is_reachable_from(&self, stream: &Stream) -> bool {
        let ctx = stream.context();
        self.home.is_none_or(|home| home == ctx || (self.open_to_peers && ctx.reaches(home)))
    }

    /// Blocks until the host may make this access. The caller's borrow keeps new conflicts away.
    #[track_caller]
    pub(crate) fn wait_on_host(&self) -> Result<()> {
        let caller = Location::caller();
        let wait = || -> Result<()> {
            let mut uses = self.tracker.lock();
            let markers = close_conflicts(&mut uses, None, self, &mut Vec::new())?;
            if markers.is_empty() {
                return Ok(());
            }
            uses.note_hand_over();
            // Other threads may go on queueing work while this one waits.
            drop(uses);
            markers.iter().try_for_each(Marker::synchronize)?;
            self.tracker.lock().forget(|u| u.marker.as_ref().is_some_and(|m| markers.contains(m)));
            Ok(())
        };
        wait().map_err(|error| error.at(caller))
    }
}

impl fmt::Debug for Access<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of bytes {:?}", if self.write { "write" } else { "read" }, self.range())
    }
}

impl Tracker {
    /// An access that conflicts with every other.
    #[inline]
    pub(crate) fn everything(&self) -> Access<'_> {
        Access {
            tracker: self,
            start: 0,
            end: usize::MAX,
            write: true,
            home: None,
            open_to_peers: false,
        }
    }

    /// Orders a stream after every use, and returns it. That is the stream of the last use, which
    /// most often has nothing to wait for, unless it is of another context than `fallback`.
    pub(crate) fn join(&self, fallback: &Stream) -> Result<Stream> {
        let mut uses = self.lock();
        let last = uses.last_stream().filter(|last| last.context() == fallback.context());
        let stream = last.unwrap_or(fallback).clone();
        for marker in
            close_conflicts(&mut uses, Some(&stream), &self.everything(), &mut Vec::new())?
        {
            stream.context().scope(|| marker.hold(&stream))?;
        }
        Ok(stream)
    }
}

impl Stream {
    /// Runs `queue`, which puts work on this stream, after making the stream wait for whatever
    /// the accesses would race. `queue` runs with the context current, must not block for long,
    /// and must not use tracked memory itself.
    #[inline]
    #[track_caller]
    pub(crate) fn submit<'a, const N: usize>(
        &self,
        accesses: [Option<Access<'a>>; N],
        more: &[Access<'a>],
        mut queue: impl FnMut() -> Result<()>,
    ) -> Result<()> {
        self.context().scope(|| {
            let quick =
                |access: &Access<'_>| access.has_shortcut(self) && access.is_reachable_from(self);
            if let Ok(_gate) = self.0.gate.try_read()
                && accesses.iter().flatten().all(quick)
                && more.iter().all(quick)
            {
                return queue();
            }
            if more.is_empty() {
                let mut guards = [const { None }; N];
                if self.hold_if_settled(&accesses, &mut guards) {
                    return queue();
                }
            }
            self.submit_unsettled(
                accesses.iter().flatten().chain(more).copied().collect(),
                &mut queue,
            )
        })
    }

    /// For when there is no shortcut, but still nothing to wait for or to note. The locks are shared and only
    /// tried, so their order does not matter and an allocation may appear twice.
    #[inline]
    fn hold_if_settled<'a>(
        &self,
        accesses: &[Option<Access<'a>>],
        guards: &mut [Option<RwLockReadGuard<'a, Uses>>],
    ) -> bool {
        accesses.iter().zip(guards).all(|(access, guard)| {
            let Some(access) = access else { return true };
            let Some(uses) = access.tracker.try_share() else { return false };
            guard.insert(uses).is_settled(self, &access.range(), access.write)
                && access.is_reachable_from(self)
        })
    }

    #[inline(never)]
    fn submit_unsettled(
        &self,
        mut accesses: Vec<Access<'_>>,
        queue: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        if !accesses.iter().all(|access| access.is_reachable_from(self)) {
            return Err(Error::invalid(
                "a buffer or kernel belongs to another context than the stream",
            ));
        }
        // Each lock once, in address order.
        accesses.sort_by_key(|access| ptr::from_ref(access.tracker));
        let mut locked: Vec<(Locked<'_>, &[Access<'_>])> = accesses
            .chunk_by(|a, b| ptr::eq(a.tracker, b.tracker))
            .map(|group| (group[0].tracker.lock(), group))
            .collect();

        let (mut recorded, mut held) = (Vec::new(), Vec::new());
        for (uses, group) in &mut locked {
            self.wait_for_conflicts(uses, group, &mut recorded, &mut held)?;
        }
        // Noted first: a failing `queue` may have queued part of its work.
        for (uses, group) in &mut locked {
            group.iter().for_each(|access| uses.add(self, access.range(), access.write));
        }
        queue()?;

        if locked.iter().any(|(uses, _)| uses.is_eager()) {
            let marker = Marker::record(self)?;
            for (uses, _) in locked.iter_mut().filter(|(uses, _)| uses.is_eager()) {
                uses.close(self, &marker);
            }
        }
        Ok(())
    }

    /// `recorded` and `held` are the events that this operation has recorded and waited for.
    fn wait_for_conflicts(
        &self,
        uses: &mut Uses,
        accesses: &[Access<'_>],
        recorded: &mut Vec<(Stream, Marker)>,
        held: &mut Vec<Marker>,
    ) -> Result<()> {
        if uses.is_crowded() {
            tidy(uses)?;
        }
        let mut quiet = true;
        for access in accesses {
            if access.write
                && uses.first_partial_write(self, &access.range())
                && self.context().0.live_streams.load(Ordering::Relaxed) > 1
            {
                uses.close(self, &record_once(self, recorded)?);
            }
            for marker in close_conflicts(uses, Some(self), access, recorded)? {
                quiet = false;
                if access.write {
                    uses.note_hand_over();
                }
                if !held.contains(&marker) {
                    marker.hold(self)?;
                    held.push(marker);
                }
            }
        }
        if quiet {
            uses.note_quiet_use();
        }
        Ok(())
    }
}

/// The events that `access` must wait for, recording one on each stream whose use is still open.
fn close_conflicts(
    uses: &mut Uses,
    stream: Option<&Stream>,
    access: &Access<'_>,
    recorded: &mut Vec<(Stream, Marker)>,
) -> Result<Vec<Marker>> {
    let range = access.range();
    loop {
        let open = uses.conflicts(stream, &range, access.write).find(|u| u.marker.is_none());
        let Some(other) = open.map(|open| open.stream.clone()) else { break };
        uses.close(&other, &record_once(&other, recorded)?);
    }
    let mut markers: Vec<Marker> =
        uses.conflicts(stream, &range, access.write).filter_map(|u| u.marker.clone()).collect();
    markers.dedup();
    Ok(markers)
}

fn record_once(stream: &Stream, recorded: &mut Vec<(Stream, Marker)>) -> Result<Marker> {
    if let Some((_, marker)) = recorded.iter().find(|(on, _)| on == stream) {
        return Ok(marker.clone());
    }
    let marker = Marker::record(stream)?;
    recorded.push((stream.clone(), marker.clone()));
    Ok(marker)
}

/// Forgets finished work, which also lets go of streams that have come and gone.
///
/// Writes go only if they must. With its writer forgotten a new reader waits for nothing, which
/// is right, but compute-sanitizer's stream-order check cannot see that it is.
fn tidy(uses: &mut Uses) -> Result<()> {
    let mut outcome = Ok(());
    for writes in [false, true] {
        if !uses.is_short() {
            uses.forget(|earlier| {
                let done = || {
                    earlier
                        .marker
                        .as_ref()
                        .map_or_else(|| earlier.stream.is_done(), Marker::is_done)
                };
                earlier.write == writes && done().map_err(|error| outcome = Err(error)) == Ok(true)
            });
        }
    }
    uses.coarsen();
    outcome
}

//! Orders work between streams, and between streams and the host.
//!
//! Every operation on tracked memory goes through [`Stream::submit`], which looks at the state of
//! each allocation and queues the work in one critical section.

mod capture;
mod counter;
mod footprint;
mod leg;
mod loans;
mod marker;
mod permits;
mod submit;
mod tracker;
mod turnstile;
mod uses;
mod variables;

use std::fmt;
use std::ops::Range;
use std::panic::Location;

pub(crate) use self::capture::Capture;
pub(crate) use self::counter::{Counter, Hold, Standstill};
pub(crate) use self::footprint::{Footprint, Keepsake};
use self::leg::Leg;
pub(crate) use self::leg::{Held, Legs};
pub(crate) use self::loans::{Loan, Loans};
pub(crate) use self::marker::{Marker, create_event};
pub(crate) use self::permits::{Permit, Permits};
pub(crate) use self::tracker::{Tracked, Tracker, share};
pub(crate) use self::turnstile::Turnstile;
use self::uses::Lane;
pub(crate) use self::variables::{Globals, VariableOrder};
use crate::{Context, Error, Result, Stream};

type Uses = uses::Uses<Leg, Marker>;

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
    /// What the bytes are reached through, which a graph must then keep too.
    pub(crate) through: Option<&'a Keepsake>,
}

impl Access<'_> {
    #[inline]
    pub(crate) fn range(&self) -> Range<usize> {
        self.start..self.end
    }

    #[inline]
    pub(crate) fn is_reachable_from(&self, stream: &Stream) -> bool {
        let ctx = stream.context();
        self.home.is_none_or(|home| home == ctx || (self.open_to_peers && ctx.reaches(home)))
    }

    /// Blocks until the host may make this access. The caller must keep new conflicts away.
    #[track_caller]
    pub(crate) fn wait_on_host(&self) -> Result<()> {
        let caller = Location::caller();
        let wait = || -> Result<()> {
            crate::fork::check()?;
            let mut uses = self.tracker.lock();
            let markers = close_conflicts(&mut uses, None, self, false, &mut Vec::new())?;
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
            through: None,
        }
    }

    /// Orders a stream after every use, and returns it. That is one that is held up anyway, or else
    /// that of the last use, which most often has nothing to wait for. It is `fallback` if those
    /// are of another context.
    pub(crate) fn join(&self, fallback: &Stream) -> Result<Stream> {
        let mut uses = self.lock();
        let last = uses.streams().find(|leg| leg.is_held()).or(uses.streams().next());
        let last = last.filter(|last| last.stream.context() == fallback.context()).cloned();
        let stream = last.as_ref().map_or(fallback, |last| &last.stream).clone();
        let all = self.everything();
        for marker in close_conflicts(&mut uses, last.as_ref(), &all, false, &mut Vec::new())? {
            stream.context().scope(|| marker.hold(&stream))?;
        }
        Ok(stream)
    }

    /// Puts an event behind its uses now, so that whoever comes later waits for nothing else.
    pub(crate) fn seal(&self) -> Result<()> {
        close_conflicts(&mut self.lock(), None, &self.everything(), false, &mut Vec::new())
            .map(drop)
    }
}

impl Stream {
    /// Makes this stream follow every use of the bytes, and every later use follow this point of it.
    ///
    /// Unlike [`submit`](Self::submit) it needs no permit, overtakes nothing, and is never overtaken.
    pub(crate) fn take_over(&self, bytes: &Access<'_>) -> Result<()> {
        let all = Access { write: true, ..*bytes };
        self.context().scope(|| {
            loop {
                let span = self.0.legs.current();
                let (leg, mut uses) = (Leg::new(self, &span), all.tracker.lock());
                let markers = close_conflicts(&mut uses, Some(&leg), &all, false, &mut Vec::new())?;
                let mut wait = || markers.iter().try_for_each(|marker| marker.hold(self));
                let range = all.range();
                let theirs =
                    uses.conflicts(Some(&leg), &range, true).flat_map(|u| u.stream.holds());
                let inherited: Vec<Hold> =
                    theirs.filter(|hold| !leg.knows_of(hold)).cloned().collect();
                if !inherited.is_empty() {
                    drop((uses, span));
                    self.submit_waiting(&mut [], inherited, &mut wait)?;
                    continue;
                }
                wait()?;
                // Closed at once, since an open use would stand for later ones.
                let marker = Marker::record(self)?;
                uses.add(&leg, all.range(), true);
                uses.close(&leg, &marker);
                if leg.is_held() {
                    uses.found();
                }
                return Ok(());
            }
        })
    }
}

fn check_reach(stream: &Stream, accesses: &[Access<'_>]) -> Result<()> {
    if accesses.iter().all(|access| access.is_reachable_from(stream)) {
        return Ok(());
    }
    Err(Error::invalid("a buffer or kernel belongs to another context than the stream"))
}

/// The events that `access` must wait for, recording one on each leg whose use is still open.
fn close_conflicts(
    uses: &mut Uses,
    leg: Option<&Leg>,
    access: &Access<'_>,
    overtaking: bool,
    recorded: &mut Vec<(Leg, Marker)>,
) -> Result<Vec<Marker>> {
    let range = access.range();
    let awaited = |earlier: &&uses::Use<Leg, Marker>| !(overtaking && earlier.can_be_overtaken());
    loop {
        let open =
            uses.conflicts(leg, &range, access.write).filter(awaited).find(|u| u.marker.is_none());
        let Some(other) = open.map(|open| open.stream.clone()) else { break };
        uses.close(&other, &record_once(&other, recorded)?);
    }
    let conflicts = uses.conflicts(leg, &range, access.write).filter(awaited);
    let mut markers: Vec<Marker> = conflicts.filter_map(|u| u.marker.clone()).collect();
    markers.dedup();
    Ok(markers)
}

fn record_once(leg: &Leg, recorded: &mut Vec<(Leg, Marker)>) -> Result<Marker> {
    if let Some((_, marker)) = recorded.iter().find(|(on, _)| on == leg) {
        return Ok(marker.clone());
    }
    let marker = leg.marker()?;
    recorded.push((leg.clone(), marker.clone()));
    Ok(marker)
}

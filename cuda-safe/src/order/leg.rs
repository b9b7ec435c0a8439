//! A stream's work, cut at each wait for a value.
//!
//! Whatever comes after such a wait may be held up for good, so an event recorded there cannot
//! stand for earlier work. So may whatever follows work that is held up. Each *leg* therefore gets
//! an event at its end, and allocations remember legs, not streams. Most streams have only one.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, PoisonError, RwLock, RwLockReadGuard};

use super::counter::Hold;
use super::uses::Lane;
use super::{Access, Marker};
use crate::{Result, Stream};

/// A stream's present leg.
pub(crate) struct Legs {
    /// Shared by each operation that does not take the shortcut, from before it locks anything.
    current: RwLock<Arc<Span>>,
    /// That of `current`, for the shortcut.
    pub(super) number: AtomicU64,
}

pub(super) struct Span {
    /// Never used again, on any stream.
    number: u64,
    end: OnceLock<Marker>,
    /// The waits that held it up when it began, its stream's own or not. One for each counter.
    holds: Vec<Hold>,
}

impl Span {
    fn new(all: impl IntoIterator<Item = Hold>) -> Arc<Self> {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let mut holds: Vec<Hold> = Vec::new();
        for hold in all {
            if !holds.iter().any(|known| hold.is_implied_by(known)) {
                holds.retain(|known| !known.is_implied_by(&hold));
                holds.push(hold);
            }
        }
        Arc::new(Self { number: MADE.fetch_add(1, Ordering::Relaxed), end: OnceLock::new(), holds })
    }

    /// The waits that are sure to hold it up until a write is queued.
    fn holds(&self) -> impl Iterator<Item = &Hold> {
        self.holds.iter().filter(|hold| hold.is_closed())
    }
}

impl Default for Legs {
    fn default() -> Self {
        let first = Span::new(Vec::new());
        Self { number: AtomicU64::new(first.number), current: RwLock::new(first) }
    }
}

impl Legs {
    #[inline]
    pub(super) fn current(&self) -> RwLockReadGuard<'_, Arc<Span>> {
        crate::fork::before_lock();
        self.current.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn is_held(&self) -> bool {
        self.current().holds().next().is_some()
    }
}

/// It keeps its stream alive.
#[derive(Clone)]
pub(super) struct Leg {
    pub(super) stream: Stream,
    span: Arc<Span>,
}

impl Leg {
    pub(super) fn new(stream: &Stream, span: &Arc<Span>) -> Self {
        Self { stream: stream.clone(), span: Arc::clone(span) }
    }

    pub(super) fn number(&self) -> u64 {
        self.span.number
    }

    #[inline]
    pub(super) fn is(&self, span: &Arc<Span>) -> bool {
        Arc::ptr_eq(&self.span, span)
    }

    pub(super) fn holds(&self) -> impl Iterator<Item = &Hold> {
        self.span.holds()
    }

    pub(super) fn knows_of(&self, hold: &Hold) -> bool {
        self.span.holds.iter().any(|known| hold.is_implied_by(known))
    }

    /// Stands for all of its work so far, and for nothing after its end.
    pub(super) fn marker(&self) -> Result<Marker> {
        if let Some(end) = self.span.end.get() {
            return Ok(end.clone());
        }
        let now = Marker::record(&self.stream)?;
        // It may have ended meanwhile.
        Ok(self.span.end.get().cloned().unwrap_or(now))
    }

    pub(super) fn is_done(&self) -> Result<bool> {
        self.span.end.get().map_or_else(|| self.stream.gpu_is_done(), Marker::is_done)
    }
}

impl PartialEq for Leg {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.is(&other.span)
    }
}

impl Lane for Leg {
    fn shares_queue(&self, other: &Self) -> bool {
        self.stream == other.stream
    }

    fn is_held(&self) -> bool {
        self.holds().next().is_some()
    }
}

/// A point in a stream that is held up, for others to wait for.
#[derive(Clone)]
pub(crate) struct Held(Marker, Vec<Hold>);

impl Stream {
    /// What holds up its next work. It must not be called inside [`submit`](Self::submit).
    pub(crate) fn holds(&self) -> Vec<Hold> {
        self.0.legs.current().holds().cloned().collect()
    }

    /// Its present point, if that is held up.
    #[track_caller]
    pub(crate) fn held(&self) -> Result<Option<Held>> {
        let holds = self.holds();
        if holds.is_empty() {
            Ok(None)
        } else {
            self.context().scope(|| Ok(Some(Held(Marker::record(self)?, holds))))
        }
    }

    /// Waits for that point, and so is held up too.
    #[track_caller]
    pub(crate) fn follow(&self, held: Option<Held>) -> Result<()> {
        let Some(Held(marker, holds)) = held else { return Ok(()) };
        self.context().scope(|| self.submit_waiting(&mut [], holds, &mut || marker.hold(self)))
    }

    /// As [`submit`](Self::submit), for work that will be behind `holds`, and so starts a new leg.
    pub(crate) fn submit_waiting(
        &self,
        accesses: &mut [Access<'_>],
        mut holds: Vec<Hold>,
        queue: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        let legs = &self.0.legs;
        let mut current = legs.current.write().unwrap_or_else(PoisonError::into_inner);
        // The new holds are true only once their waits have been queued.
        let without = Span::new(current.holds().cloned());
        legs.number.store(without.number, Ordering::Relaxed);
        drop(self.0.gate.write());
        let begun = Marker::record(self).and_then(|end| {
            _ = current.end.set(end);
            loop {
                let with = Span::new(without.holds.iter().chain(&holds).cloned());
                match self.submit_unsettled(&Leg::new(self, &with), accesses, false, queue)? {
                    Some(more) => holds.extend(more),
                    None => return Ok(with),
                }
            }
        });
        *current = begun.as_ref().map_or(without, Arc::clone);
        legs.number.store(current.number, Ordering::Relaxed);
        begun.map(drop)
    }
}

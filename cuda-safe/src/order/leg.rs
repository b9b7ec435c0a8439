//! A stream's work, cut at each wait for a value.
//!
//! Whatever comes after such a wait may be held up for good, so an event recorded there cannot
//! stand for earlier work. Each *leg* therefore gets an event at its end, and allocations remember
//! legs, not streams. Most streams have only one.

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
    /// The waits before it that no write had been queued for when it began. Oldest first.
    holds: Vec<Hold>,
}

impl Span {
    fn new(holds: Vec<Hold>) -> Arc<Self> {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self { number: MADE.fetch_add(1, Ordering::Relaxed), end: OnceLock::new(), holds })
    }

    /// The latest wait that is sure to hold it up until a write is queued.
    fn hold(&self) -> Option<&Hold> {
        self.holds.iter().rfind(|hold| hold.is_closed())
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
        self.current.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn is_held(&self) -> bool {
        self.current().hold().is_some()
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

    pub(super) fn hold(&self) -> Option<&Hold> {
        self.span.hold()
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
        self.hold().is_some()
    }
}

impl Stream {
    /// As [`submit`](Self::submit), for work that waits for values and so starts a new leg.
    pub(crate) fn submit_waiting(
        &self,
        accesses: Vec<Access<'_>>,
        holds: Vec<Hold>,
        queue: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        let legs = &self.0.legs;
        let mut current = legs.current.write().unwrap_or_else(PoisonError::into_inner);
        let earlier = || current.holds.iter().filter(|hold| hold.is_closed()).cloned();
        // The holds are true only once the waits have been queued.
        let [without, with] =
            [Span::new(earlier().collect()), Span::new(earlier().chain(holds).collect())];

        legs.number.store(without.number, Ordering::Relaxed);
        drop(self.0.gate.write());
        let ended = Marker::record(self).map(|end| _ = current.end.set(end));
        let queued =
            ended.and_then(|()| self.submit_unsettled(&Leg::new(self, &with), accesses, queue));
        *current = if queued.is_ok() { with } else { without };
        legs.number.store(current.number, Ordering::Relaxed);
        queued
    }
}

//! Which accesses of a block's threads are ordered before which.
//!
//! Time counts the block's synchronisations. In general each thread needs a vector clock, which says up
//! to what time it follows each other thread. But nearly all synchronisation is a barrier for a whole
//! block or a whole warp, and one number stands for each of those.

use std::rc::Rc;

use super::lanes_of;

/// For each thread, a time. The thread's accesses before that are followed.
#[derive(Clone, Default)]
pub(super) struct Clock(Option<Rc<Vec<u64>>>);

pub(crate) struct Clocks {
    pub(super) now: u64,
    /// The time of the last barrier for the whole block.
    pub(super) floor: u64,
    warp_floors: Vec<u64>,
    known: Vec<Clock>,
    /// Whether any of `known` has a value.
    any_known: bool,
}

impl Clock {
    fn is(&self, other: &Self) -> bool {
        self.0.as_ref().map(Rc::as_ptr) == other.0.as_ref().map(Rc::as_ptr)
    }

    fn join(&mut self, other: &Self) {
        match (&mut self.0, &other.0) {
            (Some(own), Some(other)) if !Rc::ptr_eq(own, other) => {
                let pairs = Rc::make_mut(own).iter_mut().zip(other.iter());
                pairs.for_each(|(own, other)| *own = (*own).max(*other));
            }
            (None, _) => *self = other.clone(),
            _ => {}
        }
    }
}

impl Clocks {
    /// With no threads, it keeps no order, as for a block that has no shared memory.
    pub(super) fn new(threads: usize) -> Self {
        let warps = threads.div_ceil(32);
        let (warp_floors, known) = (vec![0; warps], vec![Clock::default(); 32 * warps]);
        Self { now: 1, floor: 1, warp_floors, known, any_known: false }
    }

    /// Whether what `other` did at `time` is ordered before what `thread` does now.
    #[inline]
    pub(super) fn follows(&self, thread: usize, other: usize, time: u64) -> bool {
        time < self.floor
            || other == thread
            || (other / 32 == thread / 32 && time < self.warp_floors[thread / 32])
            || self.known[thread].0.as_ref().is_some_and(|known| time < known[other])
    }

    /// Whether a thread follows more than barriers for its whole block or warp give.
    pub(super) fn has_acquired(&self, thread: usize) -> bool {
        self.known[thread].0.is_some()
    }

    pub(super) fn sync_block(&mut self) {
        self.now += 1;
        self.floor = self.now;
        if std::mem::take(&mut self.any_known) {
            self.known.fill(Clock::default());
        }
    }

    /// Orders some lanes against each other. They are `whole` if the warp has no others left.
    pub(super) fn sync_warp(&mut self, warp: usize, mask: u32, whole: bool) {
        let Some(known) = self.known.get(32 * warp..32 * warp + 32) else { return };
        if whole && (!self.any_known || known.iter().all(|one| one.is(&known[0]))) {
            self.now += 1;
            self.warp_floors[warp] = self.now;
        } else {
            let mut clock = Clock::default();
            self.release(warp, mask, &mut clock);
            lanes_of(mask).for_each(|lane| self.known[32 * warp + lane] = clock.clone());
            self.any_known = true;
        }
    }

    /// Adds to `clock` all that some lanes have done and followed.
    pub(super) fn release(&mut self, warp: usize, mask: u32, clock: &mut Clock) {
        let Some(floor) = self.warp_floors.get(warp) else { return };
        let mut last = &Clock::default();
        for known in lanes_of(mask).map(|lane| &self.known[32 * warp + lane]) {
            if !known.is(last) {
                clock.join(known);
            }
            last = known;
        }
        self.now += 1;
        let times = Rc::make_mut(clock.0.get_or_insert_with(|| vec![0; self.known.len()].into()));
        for (lane, time) in times[32 * warp..][..32].iter_mut().enumerate() {
            *time = if mask >> lane & 1 == 1 { self.now } else { (*time).max(*floor) };
        }
    }

    /// Makes some lanes follow `clock`.
    pub(super) fn acquire(&mut self, warp: usize, mask: u32, clock: &Clock) {
        if clock.0.is_none() {
            return;
        }
        self.any_known = true;
        // Lanes that knew the same before go on sharing one clock.
        let mut last: Option<[Clock; 2]> = None;
        for lane in lanes_of(mask) {
            let known = &mut self.known[32 * warp + lane];
            if last.as_ref().is_none_or(|[before, _]| !before.is(known)) {
                let mut after = known.clone();
                after.join(clock);
                last = Some([known.clone(), after]);
            }
            last.iter().for_each(|[_, after]| *known = after.clone());
        }
    }
}

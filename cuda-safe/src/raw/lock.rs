//! A mutex that has a [rank](super::rank). Debug builds panic when one is taken out of order.
//!
//! It is parking_lot's underneath, which is fair in the end: a thread that launches in a tight loop
//! cannot keep another away from its stream.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::time::Duration;
use std::{fmt, thread};

use super::rank::Rank;
use super::{check_not_forked, is_forked_child};
use crate::error::Result;
pub(crate) use parking_lot::Condvar;

thread_local! {
    /// In debug builds, one bit for each rank that this thread holds.
    static HELD: Cell<u64> = const { Cell::new(0) };
}

/// Whatever it guards must be consistent wherever a panic can start, since it is never poisoned.
pub(crate) struct Mutex<R, T>(parking_lot::Mutex<T>, PhantomData<fn() -> R>);

impl<R, T> UnwindSafe for Mutex<R, T> {}
impl<R, T> RefUnwindSafe for Mutex<R, T> {}

pub(crate) struct MutexGuard<'a, T> {
    inner: parking_lot::MutexGuard<'a, T>,
    /// The bit that this guard has set in [`HELD`].
    bit: u64,
}

impl<R, T> Mutex<R, T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(parking_lot::Mutex::new(value), PhantomData)
    }

    pub(crate) fn get_mut(&mut self) -> &mut T {
        self.0.get_mut()
    }
}

/// Locks `mutex`. The caller must have checked for a fork, as entering a context does, or else use
/// [`checked_lock`].
#[inline]
#[cfg_attr(debug_assertions, track_caller)]
pub(crate) fn lock<R: Rank, T>(mutex: &Mutex<R, T>) -> MutexGuard<'_, T> {
    debug_assert!(!cfg!(test) || !is_forked_child(), "a forked child asked for a lock");
    debug_assert!(
        HELD.get() >> R::LEVEL == 0 || thread::panicking(),
        "{} was locked out of order: the thread holds rank number {}",
        std::any::type_name::<R>(),
        HELD.get().ilog2(),
    );
    #[cfg(test)]
    model::wait_until(|| !mutex.0.is_locked());
    MutexGuard::new::<R>(mutex.0.lock())
}

/// As [`lock`], but it fails in a forked child, where a vanished thread may hold the mutex.
#[inline]
#[track_caller]
pub(crate) fn checked_lock<R: Rank, T>(mutex: &Mutex<R, T>) -> Result<MutexGuard<'_, T>> {
    check_not_forked()?;
    Ok(lock(mutex))
}

/// Locks `mutex` if it is free. That never waits, and so is allowed in any order.
pub(crate) fn try_lock<R: Rank, T>(mutex: &Mutex<R, T>) -> Option<MutexGuard<'_, T>> {
    #[cfg(test)]
    model::wait_until(|| true);
    mutex.0.try_lock().map(MutexGuard::new::<R>)
}

/// Runs the body of a function that the driver calls back. Ranks start afresh there, even if the
/// driver has borrowed a thread that is inside one of our calls.
pub(crate) fn called_by_driver(body: impl FnOnce()) {
    let held = HELD.take();
    body();
    HELD.set(held);
}

/// One round of a wait that is most often over at once. `round` counts from 0.
pub(crate) fn back_off(round: usize) {
    #[cfg(test)]
    if model::wait_until(|| true) {
        return;
    }
    if round < 1000 { thread::yield_now() } else { thread::sleep(Duration::from_micros(100)) }
}

impl<'a, T> MutexGuard<'a, T> {
    #[inline]
    fn new<R: Rank>(inner: parking_lot::MutexGuard<'a, T>) -> Self {
        let mut bit = 0;
        if cfg!(debug_assertions) {
            bit = 1 << R::LEVEL & !HELD.replace(HELD.get() | 1 << R::LEVEL);
        }
        Self { inner, bit }
    }

    /// Sleeps on `changed`, with the mutex unlocked, for as long as `waiting` is true.
    pub(crate) fn wait_while(&mut self, changed: &Condvar, waiting: impl FnMut(&mut T) -> bool) {
        changed.wait_while(&mut self.inner, waiting);
    }

    /// As [`wait_while`](Self::wait_while), but for no longer than `limit`.
    pub(crate) fn wait_while_for(
        &mut self,
        changed: &Condvar,
        limit: Duration,
        waiting: impl FnMut(&mut T) -> bool,
    ) {
        changed.wait_while_for(&mut self.inner, waiting, limit);
    }
}

impl<T> Drop for MutexGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if cfg!(debug_assertions) {
            HELD.set(HELD.get() & !self.bit);
        }
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.inner
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.inner
    }
}

impl<R, T: Default> Default for Mutex<R, T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<R, T> fmt::Debug for Mutex<R, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Mutex")
    }
}

/// Lets the model checker switch threads at every lock. Its threads share one real thread.
#[cfg(test)]
pub(crate) mod model {
    use super::{Cell, HELD};

    thread_local! {
        pub(crate) static CHECKING: Cell<bool> = const { Cell::new(false) };
    }

    /// In a model check, runs other threads until `ready`. Returns whether this is one.
    pub(crate) fn wait_until(ready: impl Fn() -> bool) -> bool {
        if CHECKING.get() {
            let held = HELD.take();
            shuttle::thread::sleep(std::time::Duration::ZERO);
            while !ready() {
                shuttle::thread::yield_now();
            }
            HELD.set(held);
        }
        CHECKING.get()
    }
}

#[test]
#[cfg(debug_assertions)]
#[should_panic = "rank::Queue was locked out of order"]
fn a_lock_that_is_taken_out_of_order_panics() {
    use super::rank::{Queue, Tracker};
    let (queue, tracker) = (Mutex::<Queue, ()>::new(()), Mutex::<Tracker, ()>::new(()));
    drop((lock(&queue), lock(&tracker)));
    drop((lock(&tracker), lock(&queue)));
}

//! Knowing that this process is a fork of one that had started CUDA.
//!
//! The driver is unusable there, and so are we: our threads are gone, and their locks stay taken.
//! So every call and destructor comes here before its first lock, as entering a context does.
#![allow(unsafe_code)]

#[cfg(all(test, unix))]
#[allow(clippy::undocumented_unsafe_blocks)]
mod tests;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};

use crate::{Error, Result};

static FORKED: AtomicBool = AtomicBool::new(false);

/// To be called when CUDA has started.
pub(crate) fn watch() {
    #[cfg(unix)]
    {
        static ONCE: std::sync::Once = std::sync::Once::new();
        extern "C" fn in_child() {
            FORKED.store(true, Ordering::Relaxed);
        }
        // SAFETY: the handler only stores to an atomic.
        ONCE.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
    }
}

#[inline]
pub(crate) fn is_child() -> bool {
    FORKED.load(Ordering::Relaxed)
}

#[inline]
#[track_caller]
pub(crate) fn check() -> Result<()> {
    if is_child() {
        return Err(Error::invalid(
            "CUDA cannot be used after `fork`; start a new program instead",
        ));
    }
    Ok(())
}

/// For a lock that can be reached with no [`check`] before it.
#[inline]
#[track_caller]
pub(crate) fn checked_lock<T>(mutex: &Mutex<T>) -> Result<MutexGuard<'_, T>> {
    check().map(|()| crate::lock(mutex))
}

/// Lets this crate's tests see a lock that a child could wait at for ever.
#[inline]
#[cfg_attr(test, track_caller)]
pub(crate) fn before_lock() {
    #[cfg(test)]
    assert!(!is_child(), "a forked child asked for a lock");
}

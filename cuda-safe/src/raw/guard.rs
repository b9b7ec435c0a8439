//! Decides whether this thread may call CUDA at all.
//!
//! It may not in the child of a `fork`, where the driver is unusable, our threads are gone and
//! their locks stay taken. Nor may it in a host function, which the GPU is waiting for. Every
//! driver call and every entry into a context passes [`check_may_call`], so wrappers need not.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};

use cuda_sys::driver::{CU_STREAM_CAPTURE_MODE_RELAXED, cuThreadExchangeStreamCaptureMode};

use crate::error::{Error, ErrorKind, Result};

/// What a thread is running at present.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ThreadKind {
    User,
    /// One of this crate's threads, between callbacks.
    Helper,
    /// The user's callback, which later callbacks and futures are queued behind.
    Callback,
    /// A host function, or a CUPTI subscriber inside a CUDA call.
    HostFunction,
}

static FORKED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static KIND: Cell<ThreadKind> = const { Cell::new(ThreadKind::User) };
}

pub(crate) fn thread_kind() -> ThreadKind {
    KIND.get()
}

/// Prepares a new thread of this crate for calling CUDA.
///
/// A thread starts in CUDA's global capture mode. While another library captures in that mode, the
/// driver refuses such a thread's waits and frees, and spoils that library's capture.
pub(crate) fn become_helper() {
    KIND.set(ThreadKind::Helper);
    // SAFETY: the mode is valid. The call fails only if the driver is gone, as later ones will.
    _ = unsafe { cuThreadExchangeStreamCaptureMode(&mut { CU_STREAM_CAPTURE_MODE_RELAXED }) };
}

/// Runs `f` with this thread counting as `kind`.
pub(crate) fn run_as(kind: ThreadKind, f: impl FnOnce()) {
    struct Restore(ThreadKind);
    impl Drop for Restore {
        fn drop(&mut self) {
            KIND.set(self.0);
        }
    }
    let _restore = Restore(KIND.replace(kind));
    f();
}

/// Fails in a forked child, and in a host function.
#[inline]
#[track_caller]
pub(crate) fn check_may_call() -> Result<()> {
    if KIND.get() == ThreadKind::HostFunction {
        return Err(Error::refused(
            ErrorKind::Deadlock,
            "a host function cannot call CUDA, nor can a CUPTI subscriber; make the call in a \
             callback from `Stream::add_callback`",
        ));
    }
    check_not_forked()
}

/// Fails in a forked child. Code that locks before it enters a context calls this first.
#[inline]
#[track_caller]
pub(crate) fn check_not_forked() -> Result<()> {
    if is_forked_child() {
        let text = "CUDA cannot be used after `fork`; start a new program instead";
        return Err(Error::refused(ErrorKind::Forked, text));
    }
    Ok(())
}

#[inline]
pub(crate) fn is_forked_child() -> bool {
    FORKED.load(Ordering::Relaxed)
}

/// Has every later `fork` noticed. It is called once CUDA has started.
pub(crate) fn watch_for_fork() {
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

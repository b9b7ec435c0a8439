//! Where the failures of destructors go.

use std::cell::Cell;
use std::io::Write;
use std::panic::{AssertUnwindSafe, Location, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arc_swap::ArcSwapOption;
use cuda_sys::driver::CUDA_ERROR_DEINITIALIZED;

use super::{Code, Error, ErrorKind, Result};

type Hook = Box<dyn Fn(&Error) + Send + Sync>;

/// This needs no lock, so a failure can be reported under any, and in a forked child.
static HOOK: ArcSwapOption<Hook> = ArcSwapOption::const_empty();
static SAID_FATAL: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// While [`close`] runs on this thread, the outcome so far.
    static CLOSING: Cell<Option<Result<()>>> = const { Cell::new(None) };
}

/// Sets what happens when a destructor fails, or a [callback](crate::Stream::add_callback) panics.
/// The default writes the error to standard error, but only the first that [is fatal](Error::is_fatal).
///
/// A destructor never panics, and never passes its failure on to a later call. What it could not
/// free safely is leaked. The hook may run on any thread and inside any call of this crate, so it
/// should only take note; a panic in it is swallowed.
pub fn set_drop_hook(hook: impl Fn(&Error) + Send + Sync + 'static) {
    HOOK.store(Some(Arc::new(Box::new(hook))));
}

/// Drops `value`, and returns the first failure instead of sending it to the [drop
/// hook](set_drop_hook).
///
/// It takes any of this crate's types, or a value that holds some. A resource that is still in
/// use elsewhere, such as a context with a live stream, is released later as usual.
///
/// # Errors
///
/// It returns the first error of any destructor that ran. The value is gone either way, and what could
/// not be freed safely is leaked.
#[track_caller]
pub fn close<T>(value: T) -> Result<()> {
    struct Restore(Option<Result<()>>);
    impl Drop for Restore {
        fn drop(&mut self) {
            _ = CLOSING.try_with(|closing| closing.set(self.0.take()));
        }
    }
    let _outer = Restore(CLOSING.try_with(|closing| closing.replace(Some(Ok(())))).ok().flatten());
    drop(value);
    let caller = Location::caller();
    CLOSING.try_with(Cell::take).ok().flatten().unwrap_or(Ok(())).map_err(|error| error.at(caller))
}

/// Sends the failure of a destructor of your own to [`close`], or else to the [drop hook](set_drop_hook).
pub fn report_drop(outcome: Result<()>) {
    report(outcome);
}

/// Disposes of a destructor's outcome.
#[inline]
pub(crate) fn report(outcome: Result<()>) {
    outcome.unwrap_or_else(report_error);
}

#[cold]
fn report_error(error: Error) {
    // The process is ending, and the driver has freed everything already. Or it is all the parent's.
    if error.code() == Some(Code::Driver(CUDA_ERROR_DEINITIALIZED))
        || error.kind() == ErrorKind::Forked
    {
        return;
    }
    if let Ok(Some(so_far)) = CLOSING.try_with(Cell::take) {
        return CLOSING.set(Some(so_far.and(Err(error))));
    }
    match HOOK.load_full() {
        Some(hook) => {
            let panic = catch_unwind(AssertUnwindSafe(|| hook(&error))).err();
            // Even its destructor may panic.
            std::mem::forget(catch_unwind(AssertUnwindSafe(|| drop(panic))));
        }
        None if error.kind() == ErrorKind::Panic => {
            _ = writeln!(std::io::stderr(), "cuda-safe: {error}")
        }
        // After a fault every destructor fails alike, and would bury the error that matters.
        None if error.is_fatal() && SAID_FATAL.swap(true, Ordering::Relaxed) => {}
        None => _ = writeln!(std::io::stderr(), "cuda-safe: while dropping: {error}"),
    }
}

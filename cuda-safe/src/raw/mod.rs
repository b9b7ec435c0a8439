//! What every wrapper is made from: checked driver calls, owned handles, ranked locks and slots.

pub(crate) mod compat;
mod guard;
mod lock;
mod ownership;
pub(crate) mod rank;
mod slots;

pub(crate) use self::guard::{
    ThreadKind, become_helper, check_may_call, check_not_forked, is_forked_child, run_as,
    thread_kind, watch_for_fork,
};
#[cfg(test)]
pub(crate) use self::lock::model;
pub(crate) use self::lock::{
    Condvar, Mutex, MutexGuard, back_off, called_by_driver, checked_lock, lock, try_lock,
};
pub(crate) use self::ownership::{Handle, Ownership, adopters};
pub(crate) use self::slots::Slots;

/// `check!` for a driver function, which need not be imported. It fails without calling the driver
/// on a thread that [may not call CUDA](check_may_call).
macro_rules! driver {
    ($function:ident($($argument:expr),* $(,)?)) => {
        match $crate::raw::check_may_call() {
            Ok(()) => $crate::error::check_status(
                cuda_sys::driver::$function($($argument),*),
                stringify!($function),
            ),
            refused => refused,
        }
    };
}

pub(crate) use driver;

//! Whether a handle is ours to destroy.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::error::{Result, report};

pub(crate) struct Ownership {
    owned: AtomicBool,
    /// Whatever keeps a borrowed handle valid. It is dropped after our last use of the handle.
    owner: Option<Box<dyn Send + Sync>>,
}

impl Ownership {
    pub(crate) fn owned() -> Self {
        Self { owned: AtomicBool::new(true), owner: None }
    }

    pub(crate) fn borrowed(owner: impl Send + Sync + 'static) -> Self {
        Self { owned: AtomicBool::new(false), owner: Some(Box::new(owner)) }
    }

    // Relaxed will do: the flag is read by a destructor, which `Arc` orders after every store.
    pub(crate) fn disown(&self) {
        self.owned.store(false, Ordering::Relaxed);
    }

    pub(crate) fn is_owned(&self) -> bool {
        self.owned.load(Ordering::Relaxed)
    }

    /// For a destructor that has tried to wait for the GPU. If that failed, the resource may
    /// still be in use, so it is leaked and so is its owner.
    pub(crate) fn may_free_after(&mut self, waited: Result<()>) -> bool {
        if waited.is_err() {
            self.leak();
        }
        report(waited);
        self.is_owned()
    }

    pub(crate) fn leak(&mut self) {
        self.disown();
        std::mem::forget(self.owner.take());
    }
}

/// A CUDA handle, or an address that CUDA gave out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Handle<P>(pub(crate) P);

// SAFETY: it is only a name; the driver accepts it from any thread and does its own locking.
#[allow(unsafe_code)]
unsafe impl<T> Send for Handle<*mut T> {}
// SAFETY: as for `Send`.
#[allow(unsafe_code)]
unsafe impl<T> Sync for Handle<*mut T> {}

/// Writes `from_raw` and `borrow_raw` for a type whose `adopt` takes these and an [`Ownership`].
/// The comment is what the caller must promise of them.
macro_rules! adopters {
    ($(#[$promise:meta])* ($($arg:ident: $ty:ty),*)) => {
        /// Takes ownership of `raw`.
        ///
        /// # Safety
        ///
        $(#[$promise])*
        /// Nobody else may destroy it.
        ///
        /// # Errors
        ///
        /// It fails if an argument can be seen to be wrong, such as a null or misaligned address, and
        /// as [any call can](crate::Error#failures-that-every-call-shares).
        #[track_caller]
        pub unsafe fn from_raw($($arg: $ty),*) -> $crate::Result<Self> {
            Self::adopt($($arg,)* $crate::raw::Ownership::owned())
        }

        /// Uses `raw`, which something else owns, and holds `owner` for as long as it is needed.
        ///
        /// # Safety
        ///
        $(#[$promise])*
        /// It must stay so until `owner` is dropped.
        ///
        /// # Errors
        ///
        /// It fails as [`from_raw`](Self::from_raw) does, and then drops `owner`.
        #[track_caller]
        pub unsafe fn borrow_raw(
            $($arg: $ty,)*
            owner: impl Send + Sync + 'static,
        ) -> $crate::Result<Self> {
            Self::adopt($($arg,)* $crate::raw::Ownership::borrowed(owner))
        }
    };
}

pub(crate) use adopters;

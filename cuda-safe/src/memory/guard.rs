//! The host's access to pinned and managed memory.
#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use super::View;
use crate::error::Result;
use crate::track::HostBorrow;

/// The contents of [`Pinned`](crate::Pinned) or [`Managed`](crate::Managed) memory, to read. While
/// it lives, a graph that writes the buffer cannot be replayed.
pub struct ReadGuard<'a, T> {
    // Not a reference, which would claim the memory for a moment longer than the borrow does.
    elements: NonNull<[T]>,
    _borrow: Option<HostBorrow>,
    owner: PhantomData<&'a [T]>,
}

/// The contents of [`Pinned`](crate::Pinned) or [`Managed`](crate::Managed) memory, to change.
/// While it lives, a graph that uses the buffer cannot be replayed.
pub struct WriteGuard<'a, T>(ReadGuard<'a, T>, PhantomData<&'a mut [T]>);

// SAFETY: it stands for a slice of `T`, shared or not.
unsafe impl<T: Send + Sync> Send for ReadGuard<'_, T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Sync> Sync for ReadGuard<'_, T> {}

impl<'a, T> ReadGuard<'a, T> {
    /// # Safety
    ///
    /// The host must be able to touch the view, which if `write` must be borrowed exclusively for `'a`.
    #[track_caller]
    pub(crate) unsafe fn new(view: View<'a, T>, write: bool) -> Result<Self> {
        let _borrow = view.region.borrow_on_host(write)?;
        Ok(Self {
            elements: NonNull::slice_from_raw_parts(view.region.elements(), view.len),
            _borrow,
            owner: PhantomData,
        })
    }
}

impl<'a, T> WriteGuard<'a, T> {
    /// # Safety
    ///
    /// The host must be able to touch the view, which must be borrowed exclusively for `'a`.
    #[track_caller]
    pub(crate) unsafe fn new(view: View<'a, T>) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { ReadGuard::new(view, true) }.map(|guard| Self(guard, PhantomData))
    }
}

#[cfg(feature = "offload")]
impl<T> ReadGuard<'_, T> {
    /// # Safety
    ///
    /// The elements must be valid, and not written, for as long as the guard lives.
    pub(crate) unsafe fn of_plain(elements: NonNull<[T]>) -> Self {
        Self { elements, _borrow: None, owner: PhantomData }
    }
}

#[cfg(feature = "offload")]
impl<T> WriteGuard<'_, T> {
    /// # Safety
    ///
    /// The elements must be valid, and the guard's alone, for as long as it lives.
    pub(crate) unsafe fn of_plain(elements: NonNull<[T]>) -> Self {
        Self(ReadGuard { elements, _borrow: None, owner: PhantomData }, PhantomData)
    }
}

impl<T> Deref for ReadGuard<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: no conflicting work is pending; Rust's borrow bars new work, and ours bars replays.
        unsafe { self.elements.as_ref() }
    }
}

impl<T> Deref for WriteGuard<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> DerefMut for WriteGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `ReadGuard`, and this one was made for writing.
        unsafe { self.0.elements.as_mut() }
    }
}

impl<T, U: ?Sized> PartialEq<U> for ReadGuard<'_, T>
where
    [T]: PartialEq<U>,
{
    fn eq(&self, other: &U) -> bool {
        **self == *other
    }
}

impl<T: fmt::Debug> fmt::Debug for ReadGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}

impl<T: fmt::Debug> fmt::Debug for WriteGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

//! Untracked device addresses.
#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;

use cuda_sys::driver::CUdeviceptr;

/// An address that kernels can use. Nothing is ordered or kept alive through it.
///
/// Every pointer parameter of a kernel takes one, and it can be stored in a buffer. Name the
/// memory behind it with [`Launch::reads`](crate::Launch::reads) or
/// [`writes`](crate::Launch::writes) to have it tracked.
#[repr(transparent)]
pub struct DevicePtr<T>(CUdeviceptr, PhantomData<fn() -> T>);

impl<T> DevicePtr<T> {
    /// Returns the null pointer.
    pub const fn null() -> Self {
        Self::from_raw(0)
    }

    /// Wraps any address.
    pub const fn from_raw(raw: CUdeviceptr) -> Self {
        Self(raw, PhantomData)
    }

    /// Returns the address, as the driver API takes it.
    pub const fn as_raw(self) -> CUdeviceptr {
        self.0
    }

    /// Returns the address, as the runtime API and C libraries take it.
    pub fn as_ptr(self) -> *mut T {
        std::ptr::with_exposed_provenance_mut(self.0 as usize)
    }

    /// Returns whether it is the null pointer.
    pub const fn is_null(self) -> bool {
        self.0 == 0
    }

    /// Returns the same address, for another type.
    pub const fn cast<U>(self) -> DevicePtr<U> {
        DevicePtr::from_raw(self.0)
    }

    /// Returns the address that is `count` elements further on. Nothing checks that it is in bounds.
    #[must_use]
    pub const fn add(self, count: usize) -> Self {
        Self::from_raw(self.0.wrapping_add(count.wrapping_mul(size_of::<T>()) as u64))
    }
}

impl<T> Clone for DevicePtr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for DevicePtr<T> {}

impl<T> PartialEq for DevicePtr<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for DevicePtr<T> {}

impl<T> fmt::Debug for DevicePtr<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DevicePtr({:#x})", self.0)
    }
}

// SAFETY: it is one integer, and zero is the null pointer.
unsafe impl<T> bytemuck::Zeroable for DevicePtr<T> {}
// SAFETY: it is one integer, and no safe code follows it.
unsafe impl<T: 'static> bytemuck::Pod for DevicePtr<T> {}

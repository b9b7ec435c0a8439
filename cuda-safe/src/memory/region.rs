//! Untyped parts of allocations, which every view is made from.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr::{self, NonNull};

use cuda_sys::driver::CUdeviceptr;

use super::{Allocation, Kind};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::raw::{check_may_call, driver};
use crate::stream::{Stream, as_transfer};
use crate::track::{Access, HostBorrow, Length, Tracked};

/// Some bytes of an allocation.
#[derive(Clone, Copy)]
pub(crate) struct Region<'a> {
    pub(crate) allocation: &'a Allocation,
    pub(crate) offset: usize,
    pub(crate) bytes: usize,
    /// Whether it stands for "up to the end" of a buffer that can grow.
    pub(crate) open_ended: bool,
}

impl<'a> Region<'a> {
    #[inline]
    pub(crate) fn address(self) -> CUdeviceptr {
        self.allocation.address() + self.offset as u64
    }

    /// The address as the host sees it, which means something only for some kinds of memory.
    #[inline]
    pub(crate) fn host(self) -> *mut c_void {
        ptr::with_exposed_provenance_mut(self.allocation.host + self.offset)
    }

    /// [`host`](Self::host), as a slice needs it even when there are no bytes.
    pub(crate) fn elements<T>(self) -> NonNull<T> {
        NonNull::new(self.host().cast()).filter(|_| self.bytes > 0).unwrap_or(NonNull::dangling())
    }

    /// Whether copies treat it as host memory.
    #[inline]
    pub(crate) fn is_pinned(self) -> bool {
        self.is_seen_by_host() && !self.is_managed()
    }

    #[inline]
    pub(crate) fn is_managed(self) -> bool {
        matches!(self.allocation.kind, Kind::Managed { .. })
    }

    #[inline]
    pub(crate) fn is_seen_by_host(self) -> bool {
        let kind = &self.allocation.kind;
        !matches!(
            kind,
            Kind::Pooled { .. } | Kind::Temporary { .. } | Kind::Recycled { .. } | Kind::Device
        ) && !kind.is_mapped()
    }

    /// Whether it starts an allocation of `cuMemAlloc`.
    pub(crate) fn is_plain_device_memory(self) -> bool {
        matches!(self.allocation.kind, Kind::Device) && self.offset == 0
    }

    /// Whether the host may touch it as soon as the GPU has finished with it.
    #[inline]
    pub(crate) fn is_host_accessible(self) -> bool {
        self.is_pinned() || matches!(self.allocation.kind, Kind::Managed { concurrent: true })
    }

    #[track_caller]
    pub(crate) fn check_host_accessible(self) -> Result<()> {
        match self.is_seen_by_host() {
            _ if self.is_host_accessible() => Ok(()),
            true => Err(Error::invalid(
                "a device lacks concurrent managed access, so host access is `unsafe`; use \
                 `Stream::copy`, or `read_unchecked` and `write_unchecked`",
            )),
            false => Err(Error::invalid(
                "the host can reach only pinned or managed memory; copy device memory there first",
            )),
        }
    }

    #[inline]
    pub(crate) fn context(self) -> &'a Context {
        &self.allocation.ctx
    }

    /// `bytes` bytes from `offset`, which the caller has checked to lie inside.
    #[inline]
    pub(crate) fn part(self, offset: usize, bytes: usize) -> Self {
        debug_assert!(offset + bytes <= self.bytes);
        Self { offset: self.offset + offset, bytes, open_ended: false, ..self }
    }

    #[inline]
    pub(crate) fn access(self, write: bool) -> Option<Access<'a>> {
        let borrowed = self.allocation.is_borrowed();
        // A graph must keep even an empty buffer, if that can grow.
        (self.bytes > 0 || self.open_ended).then(|| Access {
            tracker: &self.allocation.tracker,
            address: self.address(),
            start: self.offset,
            end: self.offset + self.bytes,
            write,
            overwrites: false,
            length: if self.open_ended { Length::Recorded } else { Length::Fixed },
            // A fault in one context would hide another's use of memory that cannot be leaked.
            home: (!self.is_seen_by_host() || borrowed).then_some(self.context()),
            open_to_peers: !borrowed && !self.allocation.kind.is_mapped(),
            through: None,
        })
    }

    /// The access of work that writes every byte, and reads none.
    #[inline]
    pub(crate) fn overwrite(self) -> Option<Access<'a>> {
        self.access(true).map(|access| Access { overwrites: true, ..access })
    }

    /// Queues clearing memory that has just been allocated.
    #[track_caller]
    pub(crate) fn clear(self, stream: &Stream) -> Result<()> {
        // SAFETY: the bytes are tracked.
        let clear = |raw| unsafe { driver!(cuMemsetD8Async(self.address(), 0, self.bytes, raw)) };
        if self.bytes == 0 {
            Ok(())
        } else {
            as_transfer(|| stream.submit([self.overwrite()], &[], clear))
        }
    }

    /// Blocks until no work uses these bytes.
    #[cfg(feature = "offload")]
    pub(crate) fn wait_on_host(self) -> Result<()> {
        self.access(true).map_or(Ok(()), |access| access.wait_on_host())
    }

    /// Blocks until the host may read, or write, these bytes, and keeps graphs off them meanwhile.
    #[track_caller]
    pub(crate) fn borrow_on_host(self, write: bool) -> Result<Option<HostBorrow>> {
        check_may_call()?;
        let borrow = match self.access(write) {
            Some(access) => Some(access.borrow_on_host()?),
            None => None,
        };
        self.context().check_poison().map(|()| borrow)
    }
}

impl std::fmt::Debug for Region<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let elsewhere = if self.is_managed() { "managed" } else { "device" };
        let place = if self.is_pinned() { "pinned" } else { elsewhere };
        write!(f, "{} {place} bytes at {:#x}", self.bytes, self.address())
    }
}

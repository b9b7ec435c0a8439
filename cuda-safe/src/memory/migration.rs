//! Telling the driver where managed memory will be used.
#![allow(unsafe_code)]

use cuda_sys::driver::*;

use super::{Managed, Memory, Region};
use crate::context::Context;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::raw::{compat, driver};
use crate::stream::Stream;
use bytemuck::Pod;

/// Where managed memory can be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Processor {
    /// The CPU.
    Host,
    /// A GPU.
    Device(Device),
}

/// How managed memory will be used, for [`Context::advise`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Advice {
    /// Whether each reader gets a copy of its own. Writes are then slow.
    ReadMostly(bool),
    /// Where it should stay, if anywhere. Others then reach it across the bus.
    PreferredLocation(Option<Processor>),
    /// Whether a processor keeps it mapped wherever it is, and so never faults on it.
    AccessedBy(Processor, bool),
}

/// Who may use a managed buffer, for [`Stream::attach`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Attach {
    /// Every stream, as at first.
    Global,
    /// Only the host.
    Host,
    /// The host, and this stream for as long as it lives.
    Stream,
}

impl Processor {
    fn as_raw(self) -> CUmemLocation {
        match self {
            Self::Host => compat::location(CU_MEM_LOCATION_TYPE_HOST, 0),
            Self::Device(device) => compat::location_of(device.as_raw()),
        }
    }
}

/// `None` if a hint would mean nothing.
#[track_caller]
fn movable(memory: &impl Memory) -> Result<Option<Region<'_>>> {
    let region = memory.view().region;
    if !region.is_managed() {
        return Err(Error::invalid(
            "only managed memory can be prefetched or advised; allocate it with `Context::managed`",
        ));
    }
    Ok(Some(region).filter(|region| region.bytes > 0 && region.is_host_accessible()))
}

impl Context {
    /// Gives advice on some [`Managed`] memory, widened to whole pages. It changes only speed, and
    /// does nothing on a device without concurrent access.
    ///
    /// # Errors
    ///
    /// It fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the memory is not
    /// managed.
    #[doc(alias("cuMemAdvise", "cudaMemAdvise", "hipMemAdvise"))]
    #[track_caller]
    pub fn advise(&self, memory: &impl Memory, advice: Advice) -> Result<()> {
        let Some(region) = movable(memory)? else { return Ok(()) };
        let (advice, place) = match advice {
            Advice::ReadMostly(true) => (CU_MEM_ADVISE_SET_READ_MOSTLY, None),
            Advice::ReadMostly(false) => (CU_MEM_ADVISE_UNSET_READ_MOSTLY, None),
            Advice::PreferredLocation(None) => (CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION, None),
            Advice::PreferredLocation(place) => (CU_MEM_ADVISE_SET_PREFERRED_LOCATION, place),
            Advice::AccessedBy(user, true) => (CU_MEM_ADVISE_SET_ACCESSED_BY, Some(user)),
            Advice::AccessedBy(user, false) => (CU_MEM_ADVISE_UNSET_ACCESSED_BY, Some(user)),
        };
        let (address, place) = (region.address(), place.unwrap_or(Processor::Host).as_raw());
        // SAFETY: the range is live, and advice never changes its contents.
        self.scope(|| unsafe { driver!(cuMemAdvise_v2(address, region.bytes, advice, place)) })
    }
}

impl Stream {
    /// Queues moving some [`Managed`] memory, which is far quicker than faulting it in page by
    /// page. It changes only speed, and does nothing on a device without concurrent access.
    ///
    /// # Errors
    ///
    /// It fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the memory is not
    /// managed, and with [`Capture`](crate::ErrorKind::Capture) if this thread is capturing the stream.
    #[doc(alias("cuMemPrefetchAsync", "cudaMemPrefetchAsync", "hipMemPrefetchAsync"))]
    #[track_caller]
    pub fn prefetch(&self, memory: &impl Memory, to: Processor) -> Result<()> {
        self.check_live("a prefetch")?;
        let Some(region) = movable(memory)? else { return Ok(()) };
        let (address, to) = (region.address(), to.as_raw());
        // SAFETY: the range is live until this has run, and keeps its contents.
        self.submit([region.access(false)], &[], |raw| unsafe {
            driver!(cuMemPrefetchAsync_v2(address, region.bytes, to, 0, raw))
        })
    }

    /// Queues a change of which streams may use a managed buffer. With concurrent managed access that
    /// is only a hint.
    ///
    /// # Errors
    ///
    /// It fails as [`attach_unchecked`](Self::attach_unchecked) does. If a device lacks concurrent
    /// managed access, anything but [`Attach::Global`] fails with
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument).
    #[doc(alias("cuStreamAttachMemAsync", "cudaStreamAttachMemAsync", "hipStreamAttachMemAsync"))]
    #[track_caller]
    pub fn attach<T: Pod>(&self, memory: &mut Managed<T>, to: Attach) -> Result<()> {
        if to != Attach::Global && !memory.view().region.is_host_accessible() {
            return Err(Error::invalid(
                "a device lacks concurrent managed access, so only `Attach::Global` is safe; the \
                 others need `attach_unchecked`",
            ));
        }
        // SAFETY: every stream may still use the buffer.
        unsafe { self.attach_unchecked(memory, to) }
    }

    /// Does what [`attach`](Self::attach) does, on any device. It lets the host
    /// [touch](Managed::read_unchecked) the buffer while the streams that it is not attached to are
    /// busy.
    ///
    /// # Errors
    ///
    /// It fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the buffer came from
    /// `borrow_raw`, and with [`Capture`](crate::ErrorKind::Capture) if this thread is capturing the
    /// stream.
    ///
    /// # Safety
    ///
    /// Until it is attached otherwise, those streams must not use it.
    #[track_caller]
    pub unsafe fn attach_unchecked<T: Pod>(
        &self,
        memory: &mut Managed<T>,
        to: Attach,
    ) -> Result<()> {
        self.check_live("attaching memory")?;
        if !memory.allocation.ownership.is_owned() {
            return Err(Error::invalid(
                "only a whole allocation can be attached, and a borrowed buffer may be part of one",
            ));
        }
        let flags = match to {
            Attach::Global => CU_MEM_ATTACH_GLOBAL,
            Attach::Host => CU_MEM_ATTACH_HOST,
            Attach::Stream => CU_MEM_ATTACH_SINGLE,
        };
        let region = memory.view().region;
        let base = region.address() - memory.allocation.padding as u64;
        let Some(access) = region.access(true) else { return Ok(()) };
        // SAFETY: it is a managed allocation, which is live until this has run. Zero means all of it.
        self.submit([Some(access)], &[], |raw| unsafe {
            driver!(cuStreamAttachMemAsync(raw, base, 0, flags.0 as _))
        })
    }
}

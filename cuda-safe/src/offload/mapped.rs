//! The handle to data that a region has mapped.
#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::ptr::NonNull;

use bytemuck::Pod;

use super::entry::Section;
use super::host::{Host, Place};
use super::region::RegionState;
use super::{Map, OnDevice, OnDeviceMut};
use crate::error::{Error, Result};
use crate::kernel::Variable;
use crate::memory::{
    DevicePtr, Memory, ReadGuard, Region, View, WriteGuard, check_alignment, checked_range,
};
use crate::raw::lock;
use crate::stream::Stream;

/// What kernels use in place of the host's data.
#[derive(Clone)]
pub(super) enum Target {
    Copy(Section),
    /// The host's own memory, which is tracked.
    Itself,
    /// The host's own plain memory, which this tracks for as long as the region lasts.
    Lent(Section),
}

/// Host data that a [region](super::Region) has mapped. It holds the borrow, so all goes through it:
/// kernel arguments, updates, the host's access, and mapping the data again in a nested region.
pub struct Mapped<'a, T> {
    region: &'a RegionState,
    host: Host<'a>,
    target: Target,
    element: PhantomData<&'a mut [T]>,
}

impl<'a, T: Pod> Mapped<'a, T> {
    pub(super) fn new(region: &'a RegionState, host: Host<'a>, target: Target) -> Self {
        Self { region, host, target, element: PhantomData }
    }

    pub(super) fn host_side(&self) -> Host<'_> {
        match &self.target {
            Target::Lent(section) => {
                let view = View::<T>::new(section.region(), self.host.len);
                Host { guard: self.host.guard, ..Host::tracked(view, self.host.writable) }
            }
            _ => Host { expected: Some(&self.region.arrivals), ..self.host },
        }
    }

    fn device_side(&self) -> (Region<'_>, Option<&Section>) {
        match (&self.target, self.host.place) {
            (Target::Copy(section), _) => (section.region(), Some(section)),
            (Target::Lent(section), _) => (section.region(), None),
            (Target::Itself, Place::Tracked(region)) => (region, None),
            (Target::Itself, Place::Plain(..)) => unreachable!("plain memory is lent"),
        }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.host.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.host.len == 0
    }

    /// A handle to some elements, which cannot change the host's data. It fails if the range is
    /// backwards or out of bounds.
    #[track_caller]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Mapped<'_, T>> {
        self.part(&range, false)
    }

    /// As [`slice`](Self::slice), but the result can do all that this handle can.
    #[track_caller]
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<Mapped<'_, T>> {
        self.part(&range, self.host.writable)
    }

    #[track_caller]
    fn part(&self, range: &impl RangeBounds<usize>, writable: bool) -> Result<Mapped<'_, T>> {
        let range = checked_range(range, self.host.len)?;
        let bytes = range.start * size_of::<T>()..range.end * size_of::<T>();
        let target = match &self.target {
            Target::Copy(section) => Target::Copy(section.part(bytes.clone())),
            Target::Lent(section) => Target::Lent(section.part(bytes.clone())),
            Target::Itself => Target::Itself,
        };
        Ok(Mapped::new(
            self.region,
            Host { writable, ..self.host.part(bytes, range.len()) },
            target,
        ))
    }

    /// The device's side, for a kernel or a copy to read. It fails if another handle has a mutable
    /// view of the same bytes.
    #[track_caller]
    pub fn device(&self) -> Result<OnDevice<'_, T>> {
        let (region, section) = self.device_side();
        OnDevice::new(region, self.host.len, section, false)
    }

    /// The device's side, for a kernel or a copy to write.
    ///
    /// It fails if another handle has a mutable view of the same entry, or any view of the same bytes.
    /// Data that is used [where it is](super::Offload::unified) must have been lent with `&mut`.
    #[track_caller]
    pub fn device_mut(&mut self) -> Result<OnDeviceMut<'_, T>> {
        let (region, section) = self.device_side();
        if section.is_none() && !self.host.writable && region.bytes > 0 {
            return Err(Error::invalid(
                "the data is used where it is, so it must be lent with `&mut` to be written",
            ));
        }
        OnDevice::new(region, self.host.len, section, true).map(OnDeviceMut)
    }

    /// The host's side. It waits for whatever is on its way there, and copies nothing by itself.
    #[track_caller]
    pub fn host(&self) -> Result<ReadGuard<'_, T>> {
        // SAFETY: the bytes are borrowed and ready, and the guard's borrow bars new writes.
        self.region.offload.context().scope(|| unsafe {
            match self.lendable(false)? {
                Ok(view) => ReadGuard::new(view, false),
                Err(elements) => Ok(ReadGuard::of_plain(elements)),
            }
        })
    }

    /// As [`host`](Self::host), to change. The data must have been lent with `&mut`.
    #[track_caller]
    pub fn host_mut(&mut self) -> Result<WriteGuard<'_, T>> {
        // SAFETY: the bytes are borrowed exclusively and ready, and so is the handle.
        self.region.offload.context().scope(|| unsafe {
            match self.lendable(true)? {
                Ok(view) => WriteGuard::new(view),
                Err(elements) => Ok(WriteGuard::of_plain(elements)),
            }
        })
    }

    /// The host's side, as tracked memory or else as plain memory.
    fn lendable(&self, write: bool) -> Result<Result<View<'_, T>, NonNull<[T]>>> {
        match self.host_side().ready(write)?.place {
            Place::Tracked(region) => {
                region.check_host_accessible().map(|()| Ok(View::new(region, self.host.len)))
            }
            Place::Plain(start, _) => {
                let start = NonNull::new(start.0.cast()).expect("it came from a slice");
                Ok(Err(NonNull::slice_from_raw_parts(start, self.host.len)))
            }
        }
    }

    /// Copies the data [to](Map::TO) or [from](Map::FROM) the device, and waits for the region's
    /// transfers. For a part of it, [slice](Self::slice_mut) the handle.
    #[track_caller]
    pub fn update(&mut self, map: Map) -> Result<()> {
        let RegionState { offload, arrivals, .. } = self.region;
        offload
            .context()
            .scope(|| self.queue(&offload.stream, map, true).and_then(|()| arrivals.finish()))
    }

    /// As [`update`](Self::update), but it only queues the copy, on `stream`. Using the host's side
    /// waits for it, and so does the end of the region.
    ///
    /// An upload of plain memory has finished with that on return, as any [copy](Stream::copy) has.
    #[track_caller]
    pub fn update_async(&mut self, stream: &Stream, map: Map) -> Result<()> {
        self.region.offload.context().scope(|| self.queue(stream, map, false))
    }

    fn queue(&mut self, stream: &Stream, map: Map, may_block: bool) -> Result<()> {
        let (RegionState { offload, arrivals, .. }, host) = (self.region, self.host_side());
        map.check("an update", &[Map::TO, Map::FROM])?;
        offload.check_stream(stream).and_then(|()| host.ready(map.copies_out()))?;
        arrivals.watch(stream);
        match &self.target {
            Target::Copy(section) if host.bytes > 0 && map.copies_in() => {
                host.upload(stream, section.region())
            }
            // SAFETY: the region has the borrow, and every use of the bytes goes through `ready`.
            Target::Copy(section) if host.bytes > 0 => unsafe {
                arrivals.expect(stream, section.region(), host, may_block)
            },
            _ => Ok(()),
        }
    }

    /// Points a kernel-side pointer variable at the device's side of the data, until the region
    /// ends. Then it gets its old value back. In unified mode that side may be the host's own data.
    ///
    /// A launch that goes through the variable must name the data, with
    /// [`Launch::reads`](crate::Launch::reads) or [`writes`](crate::Launch::writes).
    #[track_caller]
    pub fn link(&self, variable: &Variable<DevicePtr<T>>) -> Result<()> {
        let (RegionState { offload, links, .. }, variable) =
            (self.region, variable.retyped::<u64>());
        let stream = &offload.stream;
        offload.context().scope(|| {
            if variable.len() != 1 {
                return Err(Error::invalid("a link variable is one pointer, and not an array"));
            }
            let (address, before) = (self.device_side().0.address(), stream.zeros::<u64>(1)?);
            check_alignment::<T>(address, self.host.bytes)?;
            variable.exchange(stream, before.view().region, false)?;
            lock(links).push((variable.clone(), before));
            stream.write_variable(&[address], &variable)
        })
    }
}

impl<T> fmt::Debug for Mapped<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let in_place = !matches!(self.target, Target::Copy(_));
        f.debug_struct("Mapped").field("len", &self.host.len).field("in_place", &in_place).finish()
    }
}

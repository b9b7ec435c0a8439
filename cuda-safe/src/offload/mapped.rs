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

/// Host data that a [region](super::Region) has mapped. The handle holds the borrow, so every use goes
/// through it: kernel arguments, updates, host access, and mapping the data again in a nested region.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// use cuda_safe::offload::{Map, Offload};
///
/// let offload = Offload::new(&cuda_safe::Context::primary(0)?.new_stream()?);
/// let mut x = vec![0.0_f32; 2];
/// offload.region(|r| {
///     let mut x = r.tofrom(&mut x)?;
///     cuda_kernels::fill(r.stream(), &mut x.device_mut()?, 5.0)?;
///     x.update(Map::FROM)?;
///     assert_eq!(x.host()?[0], 5.0);
///     Ok(())
/// })?;
/// # Ok::<(), cuda_safe::Error>(())
/// ```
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

    /// Returns the number of elements.
    pub fn len(&self) -> usize {
        self.host.len
    }

    /// Returns whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.host.len == 0
    }

    /// Returns a handle to some elements, which cannot change the host's data.
    ///
    /// # Errors
    ///
    /// It fails with `OutOfBounds` if the range is backwards or past the end.
    #[track_caller]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Mapped<'_, T>> {
        self.part(&range, false)
    }

    /// Returns a handle to some elements, which can do all that this handle can.
    ///
    /// # Errors
    ///
    /// It fails with `OutOfBounds` if the range is backwards or past the end.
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

    /// Returns the device's copy, for a kernel or a copy to read. It does not wait.
    ///
    /// # Errors
    ///
    /// It fails with `InUse` if another handle has a mutable view of the same bytes, and with
    /// `InvalidArgument` if the entry was made for another type and is not aligned for `T`.
    #[track_caller]
    pub fn device(&self) -> Result<OnDevice<'_, T>> {
        let (region, section) = self.device_side();
        OnDevice::new(region, self.host.len, section, false)
    }

    /// Returns the device's copy, for a kernel or a copy to write. It does not wait.
    ///
    /// # Errors
    ///
    /// It fails with `InUse` if another handle has a mutable view of the same entry, or any view of the
    /// same bytes. It fails with `InvalidArgument` if the copy is not aligned for `T`, or if data that
    /// is used [in place](super::Offload::unified) was not lent with `&mut`.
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

    /// Waits for any queued work that writes the host's data, and lends that data to read. It copies
    /// nothing: [`update`](Self::update) fetches the device's values.
    ///
    /// # Errors
    ///
    /// It fails with `InvalidArgument` for managed memory, if a device lacks concurrent managed access.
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

    /// Waits for any queued work that uses the host's data, and lends that data to change.
    ///
    /// # Errors
    ///
    /// It fails as [`host`](Self::host) does, and with `InvalidArgument` unless the data was lent with
    /// `&mut`.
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
    ///
    /// # Errors
    ///
    /// It fails with `InvalidArgument` for any other map type, and for `FROM` unless the data was lent
    /// with `&mut`.
    #[track_caller]
    pub fn update(&mut self, map: Map) -> Result<()> {
        let RegionState { offload, arrivals, .. } = self.region;
        offload
            .context()
            .scope(|| self.queue(&offload.stream, map, true).and_then(|()| arrivals.finish()))
    }

    /// Queues the copy of an [`update`](Self::update) on `stream`. Host access waits for it, and so
    /// does the end of the region.
    ///
    /// An upload has finished reading pageable memory when this returns, as any [copy](Stream::copy)
    /// has.
    ///
    /// # Errors
    ///
    /// It fails as [`update`](Self::update) does, with `WrongContext` for a stream of another context,
    /// and with `Capture` for one that is capturing.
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
    ///
    /// # Errors
    ///
    /// It fails with `InvalidArgument` if the variable is an array or the device's copy is not aligned
    /// for `T`, and with `WrongContext` if the variable belongs to another context.
    #[track_caller]
    pub fn link(&self, variable: &Variable<DevicePtr<T>>) -> Result<()> {
        let (RegionState { offload, links, .. }, variable) =
            (self.region, variable.retyped::<u64>());
        let stream = &offload.stream;
        offload.context().scope(|| {
            if variable.len() != 1 {
                return Err(Error::invalid(format!(
                    "a link variable must be one pointer, and this is an array of {}",
                    variable.len()
                )));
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

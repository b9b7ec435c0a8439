//! The device's side of a mapping, and the views of it that are out.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;

use super::table::Hit;
use crate::copy::end;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::{Buffer, Memory, Region, View, check_alignment, memory};
use crate::raw::{Mutex, checked_lock, rank};

/// A clone is the same entry. Its memory lasts as long as any clone, in the table or not.
#[derive(Clone)]
pub(crate) struct Entry(Arc<EntryState>);

struct EntryState {
    buffer: Buffer<u8>,
    /// Their bytes, and whether they are mutable.
    views: Mutex<rank::OffloadViews, Vec<(Range<usize>, bool)>>,
}

impl Entry {
    pub(super) fn new(buffer: Buffer<u8>) -> Self {
        Self(Arc::new(EntryState { buffer, views: Mutex::default() }))
    }

    pub(super) fn into_buffer(self) -> Result<Buffer<u8>, Self> {
        Arc::try_unwrap(self.0).map(|shared| shared.buffer).map_err(Self)
    }

    pub(super) fn whole(self) -> Section {
        Section { bytes: 0..self.0.buffer.len(), entry: self }
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// Some bytes of an entry.
#[derive(Clone)]
pub(super) struct Section {
    pub(super) entry: Entry,
    bytes: Range<usize>,
}

impl Section {
    /// Where `range`, which gave `hit`, lies in its entry.
    pub(super) fn of(hit: &Hit<Entry>, range: &Range<usize>) -> Self {
        hit.value.clone().whole().part(range.start - hit.entry.start..range.end - hit.entry.start)
    }

    pub(super) fn part(&self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.bytes.len());
        let bytes = self.bytes.start + range.start..self.bytes.start + range.end;
        Self { entry: self.entry.clone(), bytes }
    }

    pub(super) fn region(&self) -> Region<'_> {
        self.entry.0.buffer.view().region.part(self.bytes.start, self.bytes.len())
    }

    #[track_caller]
    fn claim(&self, mutable: bool) -> Result<Claim<'_>> {
        let (ours, mut views) = (&self.bytes, checked_lock(&self.entry.0.views)?);
        let clashes = |(theirs, also): &(Range<usize>, bool)| {
            let overlap = ours.start < theirs.end && theirs.start < ours.end;
            (mutable && *also) || (overlap && (mutable || *also))
        };
        if views.iter().any(clashes) {
            return Err(Error::refused(
                ErrorKind::InUse,
                "another handle has a view of the same entry; an entry has one mutable view at most, \
                 which no other view may overlap",
            ));
        }
        views.push((ours.clone(), mutable));
        Ok(Claim(self, mutable))
    }
}

struct Claim<'a>(&'a Section, bool);

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let Ok(mut views) = checked_lock(&self.0.entry.0.views) else { return };
        let terms = (self.0.bytes.clone(), self.1);
        if let Some(index) = views.iter().position(|other| *other == terms) {
            views.swap_remove(index);
        }
    }
}

/// Mapped data as the device has it, to read. A reference to it is a kernel argument.
pub struct OnDevice<'a, T> {
    view: View<'a, T>,
    _claim: Option<Claim<'a>>,
}

/// Mapped data as the device has it, to change. A mutable reference to it is a kernel argument.
pub struct OnDeviceMut<'a, T>(pub(super) OnDevice<'a, T>);

impl<'a, T: Pod> OnDevice<'a, T> {
    /// `section` is that of `region`, if other handles can reach it.
    #[track_caller]
    pub(super) fn new(
        region: Region<'a>,
        len: usize,
        section: Option<&'a Section>,
        mutable: bool,
    ) -> Result<Self> {
        // The entry may have been made for another type, which started elsewhere.
        check_alignment::<T>(region.address(), region.bytes)?;
        let _claim = match section {
            Some(section) => Some(section.claim(mutable)?),
            None => None,
        };
        Ok(Self { view: View::new(region, len), _claim })
    }
}

impl<T> fmt::Debug for OnDevice<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view.fmt(f)
    }
}

impl<T> fmt::Debug for OnDeviceMut<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

memory!(OnDevice<'_, T>, |guard| guard.view);
memory!(mut OnDeviceMut<'_, T>, |guard| guard.0.view);
end!(OnDevice<'_, T>);
end!(mut OnDeviceMut<'_, T>);

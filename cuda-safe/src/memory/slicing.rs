//! The methods that make views. Every buffer and view has the same ones, and none calls CUDA.

use std::ops::{Bound, Range, RangeBounds};

use bytemuck::Pod;

use super::allocation::check_alignment;
use super::{Region, View, ViewMut};
use crate::error::{Error, ErrorKind, Result};

#[inline]
#[track_caller]
pub(crate) fn checked_range(range: &impl RangeBounds<usize>, len: usize) -> Result<Range<usize>> {
    // Wide enough that `..=usize::MAX` cannot wrap.
    let start = match range.start_bound() {
        Bound::Included(&start) => start as u128,
        Bound::Excluded(&start) => start as u128 + 1,
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&end) => end as u128 + 1,
        Bound::Excluded(&end) => end as u128,
        Bound::Unbounded => len as u128,
    };
    if start > end || end > len as u128 {
        return Err(Error::refused(
            ErrorKind::OutOfBounds,
            format!("the range {start}..{end} is not within 0..{len}"),
        ));
    }
    Ok(start as usize..end as usize)
}

impl<'a, T: Pod> View<'a, T> {
    #[inline]
    pub(super) fn part(self, start: usize, len: usize, to_end: bool) -> Self {
        let part = self.region.part(start * size_of::<T>(), len * size_of::<T>());
        View::new(Region { open_ended: to_end && self.region.open_ended, ..part }, len)
    }

    #[inline]
    #[track_caller]
    pub(crate) fn checked_part(self, range: &impl RangeBounds<usize>) -> Result<Self> {
        let open = range.end_bound() == Bound::Unbounded;
        checked_range(range, self.len).map(|range| self.part(range.start, range.len(), open))
    }

    #[track_caller]
    pub(crate) fn parts(self, size: usize) -> Result<impl ExactSizeIterator<Item = Self>> {
        if size == 0 {
            return Err(Error::invalid("the chunk size is 0, and must be at least 1"));
        }
        Ok((0..self.len).step_by(size).map(move |start| {
            self.part(start, size.min(self.len - start), size >= self.len - start)
        }))
    }

    #[track_caller]
    pub(crate) fn retype<U: Pod>(self) -> Result<View<'a, U>> {
        let (bytes, size) = (self.region.bytes, size_of::<U>());
        if bytes.checked_rem(size) != Some(0) {
            return Err(Error::invalid(format!(
                "{bytes} bytes do not divide into elements of {size} bytes"
            )));
        }
        check_alignment::<U>(self.region.address(), bytes)?;
        Ok(View::new(self.region, bytes / size))
    }
}

/// `$life` is how long the results may live: a `View` can hand on its own borrow.
macro_rules! shared_methods {
    ($life:lifetime, |$this:ident| $view:expr) => {
        /// Returns the number of elements.
        pub fn len(&self) -> usize {
            $crate::Memory::view(self).len
        }

        /// Returns whether there are no elements.
        pub fn is_empty(&self) -> bool {
            self.len() == 0
        }

        /// Returns the address of the first element, as kernels see it.
        pub fn device_ptr(&self) -> $crate::DevicePtr<T> {
            $crate::DevicePtr::from_raw($crate::Memory::view(self).region.address())
        }

        /// Returns a view of some of the elements.
        ///
        /// # Errors
        ///
        /// It fails with [`OutOfBounds`](crate::ErrorKind::OutOfBounds) if the range is backwards or
        /// reaches past the end.
        #[inline]
        #[track_caller]
        pub fn slice(
            &self,
            range: impl std::ops::RangeBounds<usize>,
        ) -> $crate::Result<$crate::View<$life, T>> {
            let $this = self;
            $view.checked_part(&range)
        }

        /// Returns views of `size` elements each. The last may have fewer.
        ///
        /// # Errors
        ///
        /// It fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `size` is 0.
        #[track_caller]
        pub fn chunks(
            &self,
            size: usize,
        ) -> $crate::Result<impl ExactSizeIterator<Item = $crate::View<$life, T>>> {
            let $this = self;
            $view.parts(size)
        }

        /// Returns a view of the same bytes as another type.
        ///
        /// # Errors
        ///
        /// It fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) unless the bytes are a
        /// whole number of `U`, at an address that is aligned for `U`.
        #[track_caller]
        pub fn cast<U: $crate::Pod>(&self) -> $crate::Result<$crate::View<$life, U>> {
            let $this = self;
            $view.retype()
        }
    };
}

macro_rules! exclusive_methods {
    () => {
        /// Returns a writable view of some of the elements.
        ///
        /// # Errors
        ///
        /// It fails with [`OutOfBounds`](crate::ErrorKind::OutOfBounds) if the range is backwards or
        /// reaches past the end.
        #[inline]
        #[track_caller]
        pub fn slice_mut(
            &mut self,
            range: impl std::ops::RangeBounds<usize>,
        ) -> $crate::Result<$crate::ViewMut<'_, T>> {
            self.slice(range).map($crate::ViewMut)
        }

        /// Returns writable views of the elements before `mid`, and of the rest.
        ///
        /// # Errors
        ///
        /// It fails with [`OutOfBounds`](crate::ErrorKind::OutOfBounds) if `mid` is past the end.
        #[track_caller]
        pub fn split_at_mut(
            &mut self,
            mid: usize,
        ) -> $crate::Result<($crate::ViewMut<'_, T>, $crate::ViewMut<'_, T>)> {
            Ok(($crate::ViewMut(self.slice(..mid)?), $crate::ViewMut(self.slice(mid..)?)))
        }

        /// Returns writable views of `size` elements each. The last may have fewer.
        ///
        /// # Errors
        ///
        /// It fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `size` is 0.
        #[track_caller]
        pub fn chunks_mut(
            &mut self,
            size: usize,
        ) -> $crate::Result<impl ExactSizeIterator<Item = $crate::ViewMut<'_, T>>> {
            Ok(self.chunks(size)?.map($crate::ViewMut))
        }

        /// Returns a writable view of the same bytes as another type.
        ///
        /// # Errors
        ///
        /// It fails as [`cast`](Self::cast) does.
        #[track_caller]
        pub fn cast_mut<U: $crate::Pod>(&mut self) -> $crate::Result<$crate::ViewMut<'_, U>> {
            self.cast().map($crate::ViewMut)
        }

        /// Returns a kernel argument that can be given for several parameters, as in `add(a, b, a)`.
        pub fn alias(&mut self) -> $crate::Alias<'_, T> {
            $crate::Alias($crate::Memory::view(self))
        }
    };
}

pub(crate) use {exclusive_methods, shared_methods};

impl<'a, T: Pod> View<'a, T> {
    shared_methods!('a, |this| this);
}

impl<'a, T: Pod> ViewMut<'a, T> {
    /// Splits the view as [`split_at_mut`](Self::split_at_mut) does, but the halves keep this view's
    /// borrow, so a loop can cut one buffer into any number of unequal parts.
    ///
    /// # Errors
    ///
    /// It fails with [`OutOfBounds`](crate::ErrorKind::OutOfBounds) if `mid` is past the end.
    #[track_caller]
    pub fn into_split_at(self, mid: usize) -> Result<(Self, Self)> {
        Ok((Self(self.0.slice(..mid)?), Self(self.0.slice(mid..)?)))
    }
}

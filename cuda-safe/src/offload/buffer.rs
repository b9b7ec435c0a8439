//! Pageable host memory that can stay mapped outside a region.

use std::ops::{Deref, DerefMut, Range, RangeBounds};
use std::{fmt, mem};

use super::Mappings;
use crate::context::Context;
use crate::error::Result;
use crate::memory::{Allocation, checked_range};
use crate::raw::{Mutex, checked_lock, rank};

/// A `Vec` that can be [entered](super::Offload::enter) or [associated](super::Offload::associate).
///
/// A mapping is found by its host address, so it must end before that memory is used for anything
/// else. A plain `Vec` could be freed without the library knowing. This type owns the memory, and
/// ends its mappings on every device when it is dropped. If it is forgotten, the memory is never
/// freed. It costs no copy and no pinning, and derefs to a slice.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// use cuda_safe::offload::{HostBuffer, Map, Offload};
///
/// let offload = Offload::new(&cuda_safe::Context::primary(0)?.new_stream()?);
/// let mut x = HostBuffer::from(vec![1.0_f32; 2]);
/// offload.enter(Map::TO, &x)?;
/// offload.region(|r| cuda_kernels::fill(r.stream(), &mut r.to(&x)?.device_mut()?, 5.0))?;
/// offload.exit(Map::FROM, &mut x)?;
/// assert_eq!(x.into_vec(), [5.0, 5.0]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
pub struct HostBuffer<T> {
    /// Declared first, so that the mappings end before the elements are freed.
    pub(super) mappings: MappingGuard,
    pub(super) elements: Vec<T>,
}

/// A part of a [`HostBuffer`], to enter or associate. For anything else an ordinary slice will do.
pub struct HostView<'a, T> {
    pub(super) mappings: &'a MappingGuard,
    pub(super) elements: &'a [T],
}

/// Ends the mappings of one host allocation when it is dropped.
pub(super) struct MappingGuard {
    addresses: Range<usize>,
    /// Every context in which some of the buffer has been entered or associated.
    contexts: Mutex<rank::OffloadRegion, Vec<Context>>,
}

impl MappingGuard {
    fn new(addresses: Range<usize>) -> Self {
        Self { addresses, contexts: Mutex::default() }
    }

    /// Returns the guard of some pinned or managed memory, which the allocation keeps.
    pub(super) fn of(allocation: &Allocation) -> &Self {
        let (start, bytes) = (allocation.whole().host().addr(), allocation.whole().bytes);
        let guard =
            allocation.before_free.get_or_init(|| Box::new(Self::new(start..start + bytes)));
        guard.downcast_ref().expect("only mappings are found by a host address")
    }

    pub(super) fn add(&self, ctx: &Context) -> Result<()> {
        let mut contexts = checked_lock(&self.contexts)?;
        if !contexts.contains(ctx) {
            contexts.push(ctx.clone());
        }
        Ok(())
    }
}

impl Drop for MappingGuard {
    fn drop(&mut self) {
        // The locks fail only in a forked child, where no table can be used again.
        let contexts = checked_lock(&self.contexts).map(|mut contexts| mem::take(&mut *contexts));
        for ctx in contexts.unwrap_or_default() {
            let table = checked_lock(ctx.slot::<Mappings>());
            let ended = table.map(|mut table| table.remove_all(&self.addresses));
            // The device's copies are freed here, with the table unlocked.
            drop(ended);
        }
    }
}

impl<T> HostBuffer<T> {
    /// Borrows some elements, as OpenMP's array section does.
    ///
    /// # Errors
    ///
    /// It fails with `OutOfBounds` if the range is backwards or past the end.
    #[track_caller]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<HostView<'_, T>> {
        let range = checked_range(&range, self.elements.len())?;
        Ok(HostView { mappings: &self.mappings, elements: &self.elements[range] })
    }

    /// Gives the `Vec` back. Any mapping that is left ends as with
    /// [`Map::DELETE`](super::Map::DELETE), so [exit](super::Offload::exit) first to get the
    /// device's values.
    pub fn into_vec(self) -> Vec<T> {
        self.elements
    }
}

impl<T> From<Vec<T>> for HostBuffer<T> {
    fn from(elements: Vec<T>) -> Self {
        let Range { start, end } = elements.as_ptr_range();
        Self { mappings: MappingGuard::new(start.addr()..end.addr()), elements }
    }
}

impl<T> Deref for HostBuffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.elements
    }
}

impl<T> DerefMut for HostBuffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.elements
    }
}

impl<T: fmt::Debug> fmt::Debug for HostBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.elements.fmt(f)
    }
}

impl<T: fmt::Debug> fmt::Debug for HostView<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.elements.fmt(f)
    }
}

//! The host's side of a mapping.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::{ptr, slice};

use bytemuck::Pod;

use self::sealed::{Borrowed, Data, Watched};
use super::arrivals::Arrivals;
use super::buffer::MappingGuard;
use super::{HostBuffer, HostView, Mapped};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::memory::{Managed, Memory, Pinned, Region, View, ViewMut};
use crate::raw::Handle;
use crate::stream::Stream;
use crate::track::Tracked;

/// Host data that can be mapped: `&` or `&mut` of a slice, array, `Vec` or boxed slice, of a
/// [`HostBuffer`], [`Pinned`] or [`Managed`] memory or a view of one, or of a [`Mapped`] handle.
///
/// Whatever copies to the host needs `&mut`, and is an error without.
pub trait Mappable<'a>: sealed::Borrowed<'a, Self::Item> {
    /// The element type.
    type Item: Pod;
}

/// [`Mappable`] data that a queued transfer can keep alive: pinned or managed memory.
pub trait Owned<'a>: Mappable<'a> {}

/// [`Mappable`] data that can stay mapped after the call, because the library learns when it is
/// freed: a [`HostBuffer`], pinned or managed memory, or a view or a [`Mapped`] handle of one.
#[diagnostic::on_unimplemented(
    message = "`{Self}` could be freed while it is still mapped",
    note = "move the data into a `HostBuffer`, and take a part with its `slice`; or map it in a region"
)]
pub trait Enterable<'a>: Mappable<'a> {}

/// Some host bytes, borrowed for `'a`.
#[derive(Clone, Copy)]
pub struct Host<'a> {
    pub(super) place: Place<'a>,
    pub(super) bytes: usize,
    /// In elements, which may have no size.
    pub(super) len: usize,
    /// Whether the borrow is exclusive.
    pub(super) writable: bool,
    /// Downloads that may be on their way to these bytes.
    pub(super) expected: Option<&'a Arrivals>,
    /// Present if the bytes are in a [`HostBuffer`].
    pub(super) guard: Option<&'a MappingGuard>,
}

#[derive(Clone, Copy)]
pub(super) enum Place<'a> {
    Plain(Handle<*mut u8>, PhantomData<&'a [u8]>),
    Tracked(Region<'a>),
}

impl std::fmt::Debug for Host<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:#x?}", self.range())
    }
}

impl<'a> Host<'a> {
    fn plain<T>(slice: *mut [T], writable: bool) -> Self {
        let place = Place::Plain(Handle(slice.cast()), PhantomData);
        let len = slice.len();
        Self { place, bytes: len * size_of::<T>(), len, writable, expected: None, guard: None }
    }

    pub(super) fn tracked<T: Pod>(view: View<'a, T>, writable: bool) -> Self {
        let (place, bytes) = (Place::Tracked(view.region), view.region.bytes);
        Self { place, bytes, len: view.len(), writable, expected: None, guard: None }
    }

    fn guarded_by(self, guard: &'a MappingGuard) -> Self {
        Self { guard: Some(guard), ..self }
    }

    /// Makes sure that a mapping in `ctx` which outlasts the borrow cannot outlast the memory.
    pub(super) fn end_mappings_when_freed(&self, ctx: &Context) -> Result<()> {
        match (self.guard, self.place) {
            _ if self.bytes == 0 => Ok(()),
            (Some(guard), _) => guard.add(ctx),
            (None, Place::Tracked(region)) if !region.allocation.is_borrowed() => {
                MappingGuard::of(region.allocation).add(ctx)
            }
            _ => Err(Error::invalid(
                "the data is borrowed only until its region ends, so it cannot stay mapped; \
                 move it into a `HostBuffer`",
            )),
        }
    }

    /// Its key in the table.
    pub(super) fn range(&self) -> Range<usize> {
        let start = match self.place {
            Place::Plain(start, _) => start.0.addr(),
            Place::Tracked(region) => region.host().addr(),
        };
        start..start + self.bytes
    }

    /// The `len` elements in these bytes, which must lie inside.
    pub(super) fn part(self, range: Range<usize>, len: usize) -> Self {
        assert!(range.end <= self.bytes);
        let place = match self.place {
            Place::Plain(start, life) => {
                Place::Plain(Handle(start.0.wrapping_add(range.start)), life)
            }
            Place::Tracked(region) => Place::Tracked(region.part(range.start, range.len())),
        };
        Self { place, bytes: range.len(), len, ..self }
    }

    /// Checks that it can be used as asked, and waits for any download that is on its way.
    pub(super) fn ready(self, write: bool) -> Result<Self> {
        if matches!(self.place, Place::Tracked(region) if !region.is_seen_by_host()) {
            return Err(Error::invalid(
                "only host memory can be mapped, and this is device memory",
            ));
        }
        if write && !self.writable {
            return Err(Error::invalid(
                "this call writes the host's data, so the data must be lent with `&mut`",
            ));
        }
        self.expected.map_or(Ok(()), |arrivals| arrivals.settle(&self.range()))?;
        Ok(Self { expected: None, ..self })
    }

    /// Queues the copy. It has finished with plain memory on return.
    pub(super) fn upload(self, stream: &Stream, to: Region<'_>) -> Result<()> {
        match self.ready(false)?.place {
            Place::Plain(start, _) => {
                // SAFETY: the bytes are borrowed, and no download is on its way.
                stream.copy_in(unsafe { slice::from_raw_parts(start.0, self.bytes) }, to)
            }
            Place::Tracked(from) => stream.copy_tracked(from, to),
        }
    }

    /// Queues the copy. It waits for one into plain memory.
    pub(super) fn download(self, stream: &Stream, from: Region<'_>) -> Result<()> {
        match self.ready(true)?.place {
            // SAFETY: the bytes are borrowed exclusively, and no download is on its way.
            Place::Plain(start, _) => unsafe { download_to(start.0, stream, from) },
            Place::Tracked(to) => stream.copy_tracked(from, to),
        }
    }
}

/// # Safety
///
/// As many bytes as `from` has must be the caller's to write.
pub(super) unsafe fn download_to(to: *mut u8, stream: &Stream, from: Region<'_>) -> Result<()> {
    // SAFETY: the caller's promise.
    let to = unsafe { slice::from_raw_parts_mut(to.cast::<MaybeUninit<u8>>(), from.bytes) };
    stream.copy_out(from, to, false)
}

pub(super) mod sealed {
    use super::Host;

    pub trait Borrowed<'a, T> {
        fn into_host(self) -> Host<'a>;
    }

    pub trait Data {
        type Item: bytemuck::Pod;

        fn shared(&self) -> Host<'_>;
        fn exclusive(&mut self) -> Host<'_>;
    }

    /// Data behind an [`Enterable`](super::Enterable) reference.
    pub trait Watched: Data {}
}

impl<'a, D: Data + ?Sized> Mappable<'a> for &'a D {
    type Item = D::Item;
}

impl<'a, D: Data + ?Sized> Mappable<'a> for &'a mut D {
    type Item = D::Item;
}

impl<'a, D: Data + Memory> Owned<'a> for &'a D {}
impl<'a, D: Data + Memory> Owned<'a> for &'a mut D {}

#[diagnostic::do_not_recommend]
impl<'a, D: Watched> Enterable<'a> for &'a D {}
#[diagnostic::do_not_recommend]
impl<'a, D: Watched> Enterable<'a> for &'a mut D {}

impl<T: Pod> Watched for HostBuffer<T> {}
impl<T: Pod> Watched for HostView<'_, T> {}
impl<T: Pod> Watched for Pinned<T> {}
impl<T: Pod> Watched for Managed<T> {}
impl<T: Pod> Watched for View<'_, T> {}
impl<T: Pod> Watched for ViewMut<'_, T> {}
impl<T: Pod> Watched for Mapped<'_, T> {}
impl<D: Watched> Watched for &D {}
impl<D: Watched> Watched for &mut D {}

impl<'a, D: Data + ?Sized> Borrowed<'a, D::Item> for &'a D {
    fn into_host(self) -> Host<'a> {
        self.shared()
    }
}

impl<'a, D: Data + ?Sized> Borrowed<'a, D::Item> for &'a mut D {
    fn into_host(self) -> Host<'a> {
        self.exclusive()
    }
}

macro_rules! data {
    ($([$($generics:tt)*] $ty:ty, |$this:ident| $shared:expr, $exclusive:expr;)*) => {$(
        impl<T: Pod, $($generics)*> Data for $ty {
            type Item = T;

            fn shared(&self) -> Host<'_> {
                let $this = self;
                $shared
            }

            fn exclusive(&mut self) -> Host<'_> {
                let $this = self;
                $exclusive
            }
        }
    )*};
}

data! {
    [] [T], |s| Host::plain(ptr::from_ref(s).cast_mut(), false), Host::plain(ptr::from_mut(s), true);
    [const N: usize] [T; N], |s| s[..].shared(), s[..].exclusive();
    [] Vec<T>, |s| s[..].shared(), s[..].exclusive();
    [] Box<[T]>, |s| s[..].shared(), s[..].exclusive();
    [] HostBuffer<T>, |b| b[..].shared().guarded_by(&b.mappings), {
        let HostBuffer { mappings, elements } = b;
        elements.exclusive().guarded_by(mappings)
    };
    [] HostView<'_, T>, |v| v.elements.shared().guarded_by(v.mappings), HostView::shared(v);
    [] Pinned<T>, |m| Host::tracked(m.view(), false), Host::tracked(m.view(), true);
    [] Managed<T>, |m| Host::tracked(m.view(), false), Host::tracked(m.view(), true);
    [] ViewMut<'_, T>, |m| Host::tracked(m.0, false), Host::tracked(m.0, true);
    [] View<'_, T>, |m| Host::tracked(*m, false), Host::tracked(*m, false);
    [] Mapped<'_, T>, |m| Host { writable: false, ..m.host_side() }, m.host_side();
    [D: Data<Item = T> + ?Sized] &D, |r| D::shared(r), D::shared(r);
    [D: Data<Item = T> + ?Sized] &mut D, |r| D::shared(r), D::exclusive(r);
}

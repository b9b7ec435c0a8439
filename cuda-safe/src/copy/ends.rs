//! What a copy can start from and end in.

use bytemuck::Pod;

use self::sealed::{Reading, Writing};
use crate::memory::array::Level;
use crate::memory::{
    Buffer, Managed, Memory, MemoryMut, Pinned, ReadGuard, Region, SharedBuffer, View, ViewMut,
    WriteGuard,
};
use crate::raw::Handle;

/// What [`Stream::copy`](crate::Stream::copy) reads: a slice, array, `Vec` or boxed slice, any
/// [`Memory`](crate::Memory), an [`Array`](crate::texture::Array), or a reference to one of those.
pub trait Source: sealed::Sealed {
    /// The element type.
    type Item: Pod;

    #[doc(hidden)]
    fn reading(&self) -> Reading<'_, Self::Item>;
}

/// What [`Stream::copy`](crate::Stream::copy) writes: a slice, array, `Vec` or boxed slice, any
/// [`MemoryMut`](crate::MemoryMut), an [`Array`](crate::texture::Array), or a mutable reference to one of those.
pub trait Destination: Source {
    #[doc(hidden)]
    fn writing(&mut self) -> Writing<'_, Self::Item>;
}

pub(crate) mod sealed {
    use crate::memory::array::Level;
    use crate::memory::{View, ViewMut};

    pub trait Sealed {}

    #[derive(Debug)]
    pub enum Reading<'a, T> {
        Plain(&'a [T]),
        Tracked(View<'a, T>),
        Array(Level<'a>),
    }

    #[derive(Debug)]
    pub enum Writing<'a, T> {
        Plain(&'a mut [T]),
        Tracked(ViewMut<'a, T>),
        Array(Level<'a>),
    }
}

/// Either end of a copy, with its element type forgotten.
#[derive(Clone, Copy)]
pub(super) enum Side<'a> {
    Flat(End<'a>),
    Array(Level<'a>),
}

/// An end that has an address.
#[derive(Clone, Copy)]
pub(super) enum End<'a> {
    /// It may be written only if it came from a [`Writing`], and is borrowed for as long.
    Plain(Handle<*mut u8>),
    Tracked(Region<'a>),
}

impl<'a> Side<'a> {
    #[inline]
    pub(super) fn flat(self) -> Option<End<'a>> {
        match self {
            Self::Flat(end) => Some(end),
            Self::Array(_) => None,
        }
    }
}

impl<T> Clone for Reading<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Reading<'_, T> {}

impl<'a, T> Reading<'a, T> {
    #[inline]
    pub(super) fn len(self) -> usize {
        match self {
            Self::Plain(slice) => slice.len(),
            Self::Tracked(view) => view.len,
            Self::Array(level) => level.extent().iter().product(),
        }
    }

    #[inline]
    pub(super) fn side(self) -> Side<'a> {
        match self {
            Self::Plain(slice) => Side::Flat(End::Plain(Handle(slice.as_ptr().cast_mut().cast()))),
            Self::Tracked(view) => Side::Flat(End::Tracked(view.region)),
            Self::Array(level) => Side::Array(level),
        }
    }
}

impl<'a, T> Writing<'a, T> {
    #[inline]
    pub(super) fn as_reading(&self) -> Reading<'_, T> {
        match self {
            Self::Plain(slice) => Reading::Plain(slice),
            Self::Tracked(view) => Reading::Tracked(view.0),
            Self::Array(level) => Reading::Array(*level),
        }
    }

    #[inline]
    pub(super) fn side(self) -> Side<'a> {
        match self {
            Self::Plain(slice) => Side::Flat(End::Plain(Handle(slice.as_mut_ptr().cast()))),
            Self::Tracked(view) => Side::Flat(End::Tracked(view.0.region)),
            Self::Array(level) => Side::Array(level),
        }
    }
}

impl<M: Memory> sealed::Sealed for M {}

impl<M: Memory> Source for M {
    type Item = M::Item;

    #[inline]
    fn reading(&self) -> Reading<'_, M::Item> {
        Reading::Tracked(self.view())
    }
}

impl<M: MemoryMut> Destination for M {
    #[inline]
    fn writing(&mut self) -> Writing<'_, M::Item> {
        Writing::Tracked(self.view_mut())
    }
}

/// Makes a type a copy's end, or with the short forms makes references to some [`Memory`] one.
/// References are listed, because an implementation for all of them would overlap those above.
macro_rules! end {
    (@reading [$($generics:tt)*] $ty:ty, |$this:ident| $reading:expr) => {
        impl<T: $crate::Pod, $($generics)*> $crate::copy::sealed::Sealed for $ty {}

        impl<T: $crate::Pod, $($generics)*> $crate::Source for $ty {
            type Item = T;

            #[inline]
            fn reading(&self) -> $crate::copy::sealed::Reading<'_, T> {
                let $this = self;
                $reading
            }
        }
    };
    (@writing [$($generics:tt)*] $ty:ty, |$this:ident| $writing:expr) => {
        impl<T: $crate::Pod, $($generics)*> $crate::Destination for $ty {
            #[inline]
            fn writing(&mut self) -> $crate::copy::sealed::Writing<'_, T> {
                let $this = self;
                $writing
            }
        }
    };
    (@shared $generics:tt $ty:ty) => {
        $crate::copy::end!(@reading $generics &$ty, |to| <$ty as $crate::Source>::reading(to));
        $crate::copy::end!(@reading $generics &&$ty, |to| <$ty as $crate::Source>::reading(to));
        $crate::copy::end!(@reading $generics &mut $ty, |to| <$ty as $crate::Source>::reading(to));
        $crate::copy::end!(@reading $generics &mut &mut $ty, |to| <$ty as $crate::Source>::reading(to));
    };
    (@exclusive $generics:tt $ty:ty) => {
        $crate::copy::end!(@writing $generics &mut $ty, |to| <$ty as $crate::Destination>::writing(to));
        $crate::copy::end!(@writing $generics &mut &mut $ty, |to| <$ty as $crate::Destination>::writing(to));
    };
    ([$($generics:tt)*] $ty:ty, |$this:ident| $reading:expr) => {
        $crate::copy::end!(@reading [$($generics)*] $ty, |$this| $reading);
        $crate::copy::end!(@shared [$($generics)*] $ty);
    };
    ([$($generics:tt)*] $ty:ty, |$this:ident| $reading:expr, $writing:expr) => {
        $crate::copy::end!([$($generics)*] $ty, |$this| $reading);
        $crate::copy::end!(@writing [$($generics)*] $ty, |$this| $writing);
        $crate::copy::end!(@exclusive [$($generics)*] $ty);
    };
    (mut $ty:ty) => {
        $crate::copy::end!(@shared [] $ty);
        $crate::copy::end!(@exclusive [] $ty);
    };
    ($ty:ty) => {
        $crate::copy::end!(@shared [] $ty);
    };
}

pub(crate) use end;

end!([][T], |s| Reading::Plain(s), Writing::Plain(s));
end!([const N: usize] [T; N], |s| Reading::Plain(s), Writing::Plain(s));
end!([] Vec<T>, |s| Reading::Plain(s), Writing::Plain(s));
end!([] Box<[T]>, |s| Reading::Plain(s), Writing::Plain(s));
end!([] ReadGuard<'_, T>, |s| Reading::Plain(s));
end!([] WriteGuard<'_, T>, |s| Reading::Plain(s), Writing::Plain(s));
end!(mut Buffer<T>);
end!(mut Pinned<T>);
end!(mut Managed<T>);
end!(mut ViewMut<'_, T>);
end!(View<'_, T>);
end!(SharedBuffer<T>);

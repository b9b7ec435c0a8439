//! What a copy can start from and end in.

use bytemuck::Pod;

use self::sealed::{Reading, Writing};
use crate::memory::Region;
use crate::ownership::Handle;
use crate::{Buffer, Managed, Memory, MemoryMut, Pinned, ReadGuard, View, ViewMut, WriteGuard};

/// What [`Stream::copy`](crate::Stream::copy) reads: a slice, array, `Vec` or boxed slice, any
/// [`Memory`], or a reference to one of those.
pub trait Source: sealed::Sealed {
    /// The element type.
    type Item: Pod;

    #[doc(hidden)]
    fn reading(&self) -> Reading<'_, Self::Item>;
}

/// What [`Stream::copy`](crate::Stream::copy) writes: a slice, array, `Vec` or boxed slice, any
/// [`MemoryMut`], or a mutable reference to one of those.
pub trait Destination: Source {
    #[doc(hidden)]
    fn writing(&mut self) -> Writing<'_, Self::Item>;
}

pub(super) mod sealed {
    use crate::{View, ViewMut};

    pub trait Sealed {}

    #[derive(Debug)]
    pub enum Reading<'a, T> {
        Plain(&'a [T]),
        Tracked(View<'a, T>),
    }

    #[derive(Debug)]
    pub enum Writing<'a, T> {
        Plain(&'a mut [T]),
        Tracked(ViewMut<'a, T>),
    }
}

/// Either end of a copy, with its element type forgotten.
#[derive(Clone, Copy)]
pub(super) enum End<'a> {
    /// It may be written only if it came from a [`Writing`], and is borrowed for as long.
    Plain(Handle<*mut u8>),
    Tracked(Region<'a>),
}

impl<'a, T> From<Reading<'a, T>> for End<'a> {
    fn from(reading: Reading<'a, T>) -> Self {
        match reading {
            Reading::Plain(slice) => Self::Plain(Handle(slice.as_ptr().cast_mut().cast())),
            Reading::Tracked(view) => Self::Tracked(view.region),
        }
    }
}

impl<'a, T> From<Writing<'a, T>> for End<'a> {
    fn from(writing: Writing<'a, T>) -> Self {
        match writing {
            Writing::Plain(slice) => Self::Plain(Handle(slice.as_mut_ptr().cast())),
            Writing::Tracked(view) => Self::Tracked(view.0.region),
        }
    }
}

macro_rules! end {
    ([$($generics:tt)*] $ty:ty, |$this:ident| $reading:expr $(, $writing:expr)?) => {
        impl<T: Pod, $($generics)*> sealed::Sealed for $ty {}

        impl<T: Pod, $($generics)*> Source for $ty {
            type Item = T;

            #[inline]
            fn reading(&self) -> Reading<'_, T> {
                let $this = self;
                $reading
            }
        }

        end!(@writing [$($generics)*] $ty, $this $(, $writing)?);
    };
    (@writing [$($generics:tt)*] $ty:ty, $this:ident) => {};
    (@writing [$($generics:tt)*] $ty:ty, $this:ident, $writing:expr) => {
        impl<T: Pod, $($generics)*> Destination for $ty {
            #[inline]
            fn writing(&mut self) -> Writing<'_, T> {
                let $this = self;
                $writing
            }
        }
    };
}

end!([][T], |s| Reading::Plain(s), Writing::Plain(s));
end!([const N: usize] [T; N], |s| Reading::Plain(s), Writing::Plain(s));
end!([] Vec<T>, |s| Reading::Plain(s), Writing::Plain(s));
end!([] Box<[T]>, |s| Reading::Plain(s), Writing::Plain(s));
end!([] ReadGuard<'_, T>, |s| Reading::Plain(s));
end!([] WriteGuard<'_, T>, |s| Reading::Plain(s), Writing::Plain(s));
end!([] Buffer<T>, |m| Reading::Tracked(m.view()), Writing::Tracked(m.view_mut()));
end!([] Pinned<T>, |m| Reading::Tracked(m.view()), Writing::Tracked(m.view_mut()));
end!([] Managed<T>, |m| Reading::Tracked(m.view()), Writing::Tracked(m.view_mut()));
#[cfg(feature = "offload")]
end!([] crate::offload::OnDevice<'_, T>, |m| Reading::Tracked(m.view()));
#[cfg(feature = "offload")]
end!([] crate::offload::OnDeviceMut<'_, T>, |m| Reading::Tracked(m.view()), Writing::Tracked(m.view_mut()));
end!([] ViewMut<'_, T>, |m| Reading::Tracked(m.view()), Writing::Tracked(m.view_mut()));
end!([] View<'_, T>, |m| Reading::Tracked(*m));
end!([S: Source<Item = T> + ?Sized] &S, |r| S::reading(r));
end!([D: Destination<Item = T> + ?Sized] &mut D, |r| D::reading(r), D::writing(r));

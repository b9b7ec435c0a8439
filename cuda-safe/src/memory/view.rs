//! Borrowed parts of tracked memory, and the traits that buffers and views share.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;

use super::Region;

/// A shared borrow of part of any [`Memory`]: what `&[T]` is to a `Vec`.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// let stream = cuda_safe::Context::primary(0)?.new_stream()?;
/// let buffer = stream.upload(&[1, 2, 3, 4])?;
/// let middle = buffer.slice(1..3)?;
/// assert_eq!(stream.download(&middle)?, [2, 3]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
pub struct View<'a, T> {
    pub(crate) region: Region<'a>,
    pub(crate) len: usize,
    element: PhantomData<T>,
}

/// An exclusive borrow of part of any [`Memory`].
///
/// Views that do not overlap can be written on different streams at once.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// let ctx = cuda_safe::Context::primary(0)?;
/// let (first, second) = (ctx.new_stream()?, ctx.new_stream()?);
/// let mut buffer = first.zeros::<i32>(4)?;
/// let (mut left, mut right) = buffer.split_at_mut(2)?;
/// first.fill(&mut left, 1)?;
/// second.fill(&mut right, 2)?;
/// assert_eq!(first.download(&buffer)?, [1, 1, 2, 2]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[derive(Debug)]
pub struct ViewMut<'a, T>(pub(crate) View<'a, T>);

/// An exclusive borrow that can be passed to one kernel several times, so that it runs in place.
/// Each use counts as a write.
#[derive(Clone, Copy, Debug)]
pub struct Alias<'a, T>(pub(crate) View<'a, T>);

impl<'a, T> View<'a, T> {
    #[inline]
    pub(crate) fn new(region: Region<'a>, len: usize) -> Self {
        Self { region, len, element: PhantomData }
    }
}

impl<T> Clone for View<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for View<'_, T> {}

impl<T> fmt::Debug for View<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("View").field("len", &self.len).field("memory", &self.region).finish()
    }
}

/// Memory that the GPU can read and whose use is tracked: a buffer of any kind, or a view.
///
/// Implement it for your own tensor type, and that can be a kernel's argument and a copy's source.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// use cuda_safe::{Context, Memory, SharedBuffer, View};
///
/// struct Tensor { data: SharedBuffer<f32>, shape: [usize; 2] }
/// impl Memory for Tensor {
///     type Item = f32;
///     fn view(&self) -> View<'_, f32> {
///         self.data.view()
///     }
/// }
///
/// let stream = Context::primary(0)?.new_stream()?;
/// let x = Tensor { data: stream.upload(&[1.0, 2.0])?.into_shared(), shape: [1, 2] };
/// let mut y = stream.upload(&x)?;
/// cuda_kernels::axpy(&stream, 2.0, &x, &mut y)?;
/// assert_eq!(stream.download(&y)?, [3.0, 6.0]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
///
/// Nothing obliges two calls of `view` to agree. A safe wrapper must therefore take one view, and
/// both check and pass that one.
pub trait Memory {
    /// The element type.
    type Item: Pod;

    /// Returns a view of all the elements.
    fn view(&self) -> View<'_, Self::Item>;
}

/// [`Memory`] that can be written. Every write goes through `view_mut`, so your own type can copy
/// shared storage there first.
pub trait MemoryMut: Memory {
    /// Returns a writable view of all the elements.
    fn view_mut(&mut self) -> ViewMut<'_, Self::Item>;
}

/// Makes a type [`Memory`], and with `mut` [`MemoryMut`], given how to view all of it.
macro_rules! memory {
    (mut $ty:ty, $($view:tt)*) => {
        $crate::memory::memory!($ty, $($view)*);

        impl<T: $crate::Pod> $crate::MemoryMut for $ty {
            #[inline]
            fn view_mut(&mut self) -> $crate::ViewMut<'_, T> {
                $crate::ViewMut($crate::Memory::view(self))
            }
        }

        impl<T: $crate::Pod> $ty {
            $crate::memory::exclusive_methods!();
        }
    };
    ($ty:ty, |$this:ident| $view:expr) => {
        impl<T: $crate::Pod> $crate::Memory for $ty {
            type Item = T;

            #[inline]
            fn view(&self) -> $crate::View<'_, T> {
                let $this = self;
                $view
            }
        }

        impl<T: $crate::Pod> $ty {
            $crate::memory::shared_methods!('_, |this| $crate::Memory::view(this));
        }
    };
}

pub(crate) use memory;

memory!(mut ViewMut<'_, T>, |view| view.0);

impl<T: Pod> Memory for View<'_, T> {
    type Item = T;

    #[inline]
    fn view(&self) -> View<'_, T> {
        *self
    }
}

impl<M: Memory + ?Sized> Memory for Arc<M> {
    type Item = M::Item;

    #[inline]
    fn view(&self) -> View<'_, M::Item> {
        M::view(self)
    }
}

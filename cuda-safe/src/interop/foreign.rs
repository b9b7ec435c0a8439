//! Ordering work that another library queues.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr;

use bytemuck::Pod;
use cuda_sys::driver::CUstream;
use smallvec::SmallVec;

use crate::error::Result;
use crate::memory::{Memory, MemoryMut, Resource, ResourceMut, View, ViewMut, access, access_mut};
use crate::stream::Stream;
use crate::track::Access;

/// The memory that a call into another library will use, from [`Stream::foreign`].
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// use cuda_safe::{Context, check, sys::driver::cuMemsetD32Async};
///
/// let stream = Context::primary(0)?.new_stream()?;
/// let mut x = stream.zeros::<u32>(2)?;
/// let address = x.as_raw();
/// // SAFETY: the call writes the two elements of `x`, on the stream that it is given.
/// let set = |raw| unsafe { check!(cuMemsetD32Async(address, 7, 2, raw)) };
/// stream.foreign().writes(&mut x).run(set)??;
/// assert_eq!(stream.download(&x)?, [7, 7]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "nothing happens until `run`"]
pub struct Foreign<'a> {
    stream: &'a Stream,
    accesses: SmallVec<[Access<'a>; 8]>,
    locked: bool,
}

impl Stream {
    /// Starts describing work that cuBLAS, or any raw code, will queue on this stream. That work
    /// is then ordered, keeps its memory alive, and can be captured, as our own is.
    ///
    /// ```
    /// # cuda_sim::install_if_no_gpu();
    /// use cuda_safe::{Context, check, sys::driver::cuMemsetD32Async};
    ///
    /// let stream = Context::primary(0)?.new_stream()?;
    /// let mut x = stream.zeros::<u32>(2)?;
    /// stream.foreign().run_on(&mut x, |raw, x: *mut u32| {
    ///     // SAFETY: the call writes the two elements of `x`, on the stream that it is given.
    ///     unsafe { check!(cuMemsetD32Async(x as u64, 7, 2, raw)) }
    /// })??;
    /// assert_eq!(stream.download(&x)?, [7, 7]);
    /// # Ok::<(), cuda_safe::Error>(())
    /// ```
    #[inline]
    pub fn foreign(&self) -> Foreign<'_> {
        Foreign { stream: self, accesses: SmallVec::new(), locked: false }
    }
}

impl<'a> Foreign<'a> {
    /// Runs the closure with the stream locked, as a launch does. That makes the call as cheap as a
    /// launch, which matters to a wrapper around a library's shortest functions.
    ///
    /// # Safety
    ///
    /// The closure must not use or drop any stream, event, graph or memory of this crate, and must not
    /// wait for a thread that does. It could deadlock, or queue work out of order.
    #[inline]
    #[allow(unsafe_code)]
    pub unsafe fn locked(mut self) -> Self {
        self.locked = true;
        self
    }

    /// Says that the work reads `memory`.
    pub fn reads(mut self, memory: &'a impl Resource) -> Self {
        self.declare(access(memory, false));
        self
    }

    /// Says that the work writes `memory`, and perhaps reads it.
    pub fn writes(mut self, memory: &'a mut impl ResourceMut) -> Self {
        self.declare(access_mut(memory));
        self
    }

    /// Calls `f` as [`run`](Self::run) does, and also gives it device pointers: a `*const T` for each
    /// `&memory`, which the work reads, and a `*mut T` for each `&mut memory`, which it writes.
    ///
    /// The pointers are for work that `f` queues on this stream, and for nothing later.
    ///
    /// # Errors
    ///
    /// It fails as [`run`](Self::run) does.
    #[inline]
    #[track_caller]
    pub fn run_on<A: Operands + 'a, R>(
        mut self,
        operands: A,
        f: impl FnOnce(CUstream, A::Pointers) -> R,
    ) -> Result<R> {
        let pointers = operands.declare(&mut self);
        self.submit(|stream| f(stream, pointers))
    }

    /// Makes the stream wait for whatever the work would race, and calls `f` with the stream's handle
    /// and with its context current. It returns what `f` returns, and does not wait for the work.
    ///
    /// Other threads' work on the declared memory waits for `f` to return if it would race, and so do
    /// their replays on this stream. `f` may make any call of this crate. A call that would wait for
    /// `f` itself, as a replay on this stream would, fails at once.
    ///
    /// # Errors
    ///
    /// It fails, without calling `f`, with `WrongContext` if the stream cannot reach some of the
    /// declared memory, and with `Inaccessible` if some is unmapped or protected.
    #[track_caller]
    pub fn run<R>(self, f: impl FnOnce(CUstream) -> R) -> Result<R> {
        self.submit(f)
    }

    #[inline]
    fn declare(&mut self, access: Option<Access<'a>>) {
        if let Some(access) = access {
            self.accesses.push(access);
        }
    }

    #[inline]
    #[track_caller]
    fn submit<R>(&self, f: impl FnOnce(CUstream) -> R) -> Result<R> {
        let (mut f, mut outcome) = (Some(f), None);
        // The panic waits until the ordering state is whole again.
        let mut work = |raw| {
            outcome = f.take().map(|f| catch_unwind(AssertUnwindSafe(|| f(raw))));
            Ok(())
        };
        match self.locked {
            true => self.stream.submit([], &self.accesses, work)?,
            false => self.stream.submit_foreign(&self.accesses, &mut work)?,
        }
        Ok(outcome
            .expect("a successful submission has queued")
            .unwrap_or_else(|p| resume_unwind(p)))
    }
}

/// What [`Foreign::run_on`] takes: `&memory`, `&mut memory`, a view, an `Option` of one of those, or
/// a tuple of up to twelve operands. `None` gives a null pointer.
pub trait Operands: sealed::Sealed {
    /// `*const T`, `*mut T`, or a tuple of the same shape.
    type Pointers;

    #[doc(hidden)]
    fn declare<'a>(self, work: &mut Foreign<'a>) -> Self::Pointers
    where
        Self: 'a;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! operands {
    ($([$($generics:tt)*] $ty:ty as *$mutability:tt, |$this:ident| $view:expr, write: $write:expr;)*) => {$(
        impl<T: Pod, $($generics)*> sealed::Sealed for $ty {}

        impl<T: Pod, $($generics)*> Operands for $ty {
            type Pointers = *$mutability T;

            #[inline]
            fn declare<'a>(self, work: &mut Foreign<'a>) -> Self::Pointers
            where
                Self: 'a,
            {
                let $this = self;
                let view: View<'a, T> = $view;
                work.declare(view.region.access($write));
                view.device_ptr().as_ptr()
            }
        }

        impl<T: Pod, $($generics)*> sealed::Sealed for Option<$ty> {}

        impl<T: Pod, $($generics)*> Operands for Option<$ty> {
            type Pointers = *$mutability T;

            #[inline]
            fn declare<'a>(self, work: &mut Foreign<'a>) -> Self::Pointers
            where
                Self: 'a,
            {
                self.map_or(ptr::null_mut::<T>() as _, |operand| operand.declare(work))
            }
        }
    )*};
}

operands! {
    [M: Memory<Item = T>] &M as *const, |memory| M::view(memory), write: false;
    [M: MemoryMut<Item = T>] &mut M as *mut, |memory| M::view_mut(memory).0, write: true;
    [] View<'_, T> as *const, |view| view, write: false;
    [] ViewMut<'_, T> as *mut, |view| view.0, write: true;
}

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first: Operands, $($rest: Operands),*> sealed::Sealed for ($first, $($rest,)*) {}

        impl<$first: Operands, $($rest: Operands),*> Operands for ($first, $($rest,)*) {
            type Pointers = ($first::Pointers, $($rest::Pointers,)*);

            #[inline]
            #[allow(non_snake_case)]
            fn declare<'a>(self, work: &mut Foreign<'a>) -> Self::Pointers
            where
                Self: 'a,
            {
                let ($first, $($rest,)*) = self;
                ($first.declare(work), $($rest.declare(work),)*)
            }
        }

        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H I J K L);

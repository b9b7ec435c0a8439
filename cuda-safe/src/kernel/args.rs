//! Which Rust values may be given for which kernel parameters.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr;

use bytemuck::Pod;

use self::sealed::Lowered;
use super::{Kernel, LaunchWith};
use crate::error::Result;
use crate::memory::{
    Alias, BFloat16, Bool, DevicePtr, Half, Memory, MemoryMut, View, ViewMut, Void,
};
use crate::stream::Stream;

pub(super) use self::sealed::RawArg;

/// The type of a kernel parameter, written as in C: `i32`, `*const f32`, `*mut u8`.
///
/// A struct of your own becomes one like this. Generated launchers do it for theirs.
///
/// ```
/// #[repr(C)]
/// #[derive(Clone, Copy)]
/// struct Market { spot: f32, paths: u32 }
/// // SAFETY: it is laid out as `struct Market { float spot; unsigned paths; }` is.
/// unsafe impl cuda_safe::Param for Market {}
///
/// type Price = cuda_safe::Kernel<(Market, *mut f64)>;
/// ```
///
/// # Safety
///
/// The type must be laid out as some C type is, so that a kernel can be given its bytes.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not known to be a kernel parameter",
    note = "a `#[repr(C)]` struct becomes one with `unsafe impl cuda_safe::Param for {Self} {{}}`"
)]
pub unsafe trait Param: Copy {}

macro_rules! params {
    ($($ty:ty),*) => {$(
        // SAFETY: C has a type of the same size and representation.
        unsafe impl Param for $ty {}
    )*};
}

params!(
    bool, i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize, f32, f64, Half, BFloat16
);

params!(Bool, float8::F8E4M3, float8::F8E5M2, num_complex::Complex32, num_complex::Complex64);
params!(cuda_sys::driver::CUtensorMap);

// SAFETY: a thin pointer is a C pointer.
unsafe impl<T> Param for *const T {}
// SAFETY: a thin pointer is a C pointer.
unsafe impl<T> Param for *mut T {}
// SAFETY: it is a 64-bit address, as a kernel's pointers are.
unsafe impl<T> Param for DevicePtr<T> {}
// SAFETY: it is laid out as a struct of `N` such fields is, such as `float4`.
unsafe impl<T: Param, const N: usize> Param for [T; N] {}

/// A value for a kernel parameter of type `P`.
///
/// | parameter | takes |
/// |---|---|
/// | `*mut T` | `&mut` of any [`MemoryMut`], a [`ViewMut`], an [`Alias`], a [`DevicePtr`] |
/// | `*const T` | all of those, `&` of any [`Memory`], a [`View`] |
/// | either, with [`Void`] for `T` | the same, whatever the element type |
/// | either | [`Null`]; an `Option` of what it takes, where `None` is null; a raw pointer, which is not tracked |
/// | `TextureObject`, `SurfaceObject` | `&` of a [texture](crate::texture), `&mut` of a surface |
/// | any other [`Param`] | itself |
#[diagnostic::on_unimplemented(
    message = "a kernel parameter of type `{P}` cannot take `{Self}`",
    label = "the kernel wants `{P}` here",
    note = "`*const T` takes `&buffer` and `*mut T` takes `&mut buffer`, of a buffer or view of `T`; \
            `Null` is the null pointer"
)]
pub trait Arg<P>: sealed::Lower<P> {}

/// The null pointer, as an argument for any pointer parameter.
///
/// A bare `None` cannot serve, because Rust would not know which kind of memory it lacks.
#[derive(Clone, Copy, Debug)]
#[doc(alias("nullptr", "NULL"))]
pub struct Null;

/// A kernel's parameter list: a tuple of up to 24 [`Param`]s, or [`Dynamic`](crate::Dynamic).
pub trait Signature: sealed::Sizes {}

/// A tuple with one [`Arg`] for each parameter in `P`.
#[diagnostic::on_unimplemented(message = "a kernel with parameters `{P}` cannot take `{Self}`")]
pub trait Args<P>: sealed::Start<P> {}

pub(crate) mod sealed {
    use super::{Kernel, LaunchWith, Result, Stream, c_void};
    use crate::track::Access;

    pub trait Lower<P> {
        fn lower(&mut self) -> Lowered<'_, P>;
    }

    pub trait Sizes {
        const SIZES: Option<&[usize]>;
    }

    pub trait Start<P> {
        /// Launches `kernel` with these arguments.
        ///
        /// # Errors
        ///
        /// It fails as [`Kernel::launch`] does.
        ///
        /// # Safety
        ///
        /// As for [`Kernel::launch`].
        #[track_caller]
        unsafe fn start(
            &mut self,
            kernel: &Kernel<P>,
            stream: &Stream,
            launch: &LaunchWith<'_>,
        ) -> Result<()>;
    }

    /// What the kernel receives, and the memory that it stands for.
    #[derive(Debug)]
    pub struct Lowered<'a, P> {
        pub(crate) value: P,
        pub(crate) access: Option<Access<'a>>,
    }

    /// A [`Lowered`] without its type, so that the arguments fit in one array.
    #[derive(Clone, Copy, Debug)]
    pub struct RawArg<'a> {
        pub(crate) value: *mut c_void,
        pub(crate) size: usize,
        pub(crate) access: Option<Access<'a>>,
    }
}

/// Passes a value that has the parameter's own type, and so needs no conversion.
#[inline]
pub fn by_value<P>(value: &P) -> RawArg<'_> {
    RawArg { value: ptr::from_ref(value).cast_mut().cast(), size: size_of::<P>(), access: None }
}

/// Converts an argument for a parameter of type `P`, and keeps the value in `place`.
///
/// The driver is given the address of `place`. Since the access is not stored beside the value, the
/// compiler can keep it in registers.
#[inline]
pub fn lower<'a, P>(arg: &'a mut impl Arg<P>, place: &'a mut MaybeUninit<P>) -> RawArg<'a> {
    let Lowered { value, access } = arg.lower();
    RawArg { access, ..by_value(place.write(value)) }
}

impl<P: Param> Arg<P> for P {}

impl<P: Param> sealed::Lower<P> for P {
    #[inline]
    fn lower(&mut self) -> Lowered<'_, P> {
        Lowered { value: *self, access: None }
    }
}

/// Each kind of memory, as a pointer to its own elements and as a pointer to `void`.
macro_rules! memory_args {
    ($([$($generics:tt)*] $ty:ty as *$mutability:tt, |$this:ident| $view:expr, write: $write:expr;)*) => {$(
        memory_args!(@one [$($generics)*] $ty, *$mutability T, $this, $view, $write);
        memory_args!(@one [$($generics)*] $ty, *$mutability Void, $this, $view, $write);
    )*};
    (@one [$($generics:tt)*] $ty:ty, $param:ty, $this:ident, $view:expr, $write:expr) => {
        impl<T: Pod, $($generics)*> Arg<$param> for $ty {}

        impl<T: Pod, $($generics)*> sealed::Lower<$param> for $ty {
            #[inline]
            fn lower(&mut self) -> Lowered<'_, $param> {
                let $this = self;
                let view: View<'_, T> = $view;
                Lowered { value: view.device_ptr().cast().as_ptr(), access: view.region.access($write) }
            }
        }
    };
}

memory_args! {
    [M: Memory<Item = T>] &M as *const, |memory| M::view(memory), write: false;
    [M: Memory<Item = T>] &mut M as *const, |memory| M::view(memory), write: false;
    [M: MemoryMut<Item = T>] &mut M as *mut, |memory| M::view_mut(memory).0, write: true;
    [] View<'_, T> as *const, |view| *view, write: false;
    [] ViewMut<'_, T> as *const, |view| view.0, write: false;
    [] ViewMut<'_, T> as *mut, |view| view.0, write: true;
    [] Alias<'_, T> as *const, |alias| alias.0, write: true;
    [] Alias<'_, T> as *mut, |alias| alias.0, write: true;
}

macro_rules! nullable_args {
    ($($param:ty),*) => {$(
        impl<T> Arg<$param> for DevicePtr<T> {}

        impl<T> sealed::Lower<$param> for DevicePtr<T> {
            #[inline]
            fn lower(&mut self) -> Lowered<'_, $param> {
                Lowered { value: self.as_ptr(), access: None }
            }
        }

        impl<T> Arg<$param> for Null {}

        impl<T> sealed::Lower<$param> for Null {
            #[inline]
            fn lower(&mut self) -> Lowered<'_, $param> {
                Lowered { value: ptr::null_mut::<T>() as _, access: None }
            }
        }

        impl<T, A: Arg<$param>> Arg<$param> for Option<A> {}

        impl<T, A: Arg<$param>> sealed::Lower<$param> for Option<A> {
            #[inline]
            fn lower(&mut self) -> Lowered<'_, $param> {
                self.as_mut().map_or(Lowered { value: ptr::null_mut::<T>() as _, access: None }, A::lower)
            }
        }
    )*};
}

nullable_args!(*const T, *mut T);

macro_rules! tuples {
    ([$($param:ident $arg:ident $index:tt)*] $($next:tt $($rest:tt)*)?) => {
        impl<$($param: Param),*> Signature for ($($param,)*) {}

        impl<$($param: Param),*> sealed::Sizes for ($($param,)*) {
            const SIZES: Option<&[usize]> = Some(&[$(size_of::<$param>()),*]);
        }

        impl<$($param, $arg: Arg<$param>),*> Args<($($param,)*)> for ($($arg,)*) {}

        impl<$($param, $arg: Arg<$param>),*> sealed::Start<($($param,)*)> for ($($arg,)*) {
            #[inline]
            unsafe fn start(
                &mut self,
                kernel: &Kernel<($($param,)*)>,
                stream: &Stream,
                launch: &LaunchWith<'_>,
            ) -> Result<()> {
                // SAFETY: the caller's promise, and the arguments have the kernel's types.
                unsafe {
                    launch.submit(stream, kernel, [$(lower(&mut self.$index, &mut MaybeUninit::uninit()),)* kernel.module_arg()], None)
                }
            }
        }

        tuples!(@grow [$($param $arg $index)*] $($next $($rest)*)?);
    };
    (@grow [$($done:tt)*]) => {};
    (@grow [$($done:tt)*] ($($next:tt)*) $($rest:tt)*) => {
        tuples!([$($done)* $($next)*] $($rest)*);
    };
}

tuples!([]
    (P0 A0 0) (P1 A1 1) (P2 A2 2) (P3 A3 3) (P4 A4 4) (P5 A5 5) (P6 A6 6) (P7 A7 7)
    (P8 A8 8) (P9 A9 9) (P10 A10 10) (P11 A11 11) (P12 A12 12) (P13 A13 13) (P14 A14 14)
    (P15 A15 15) (P16 A16 16) (P17 A17 17) (P18 A18 18) (P19 A19 19) (P20 A20 20)
    (P21 A21 21) (P22 A22 22) (P23 A23 23)
);

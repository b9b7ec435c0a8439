//! The layouts and numbers of DLPack 1.

use std::ffi::c_void;

use crate::memory::{BFloat16, Bool, Half};
use bytemuck::Pod;

pub(super) const MAJOR: u32 = 1;
pub(super) const CUDA: i32 = 2;
pub(super) const READ_ONLY: u64 = 1;

/// `DLDataType`
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub struct Format {
    family: u8,
    bits: u8,
    lanes: u16,
}

/// `DLTensor`
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Description {
    pub(super) data: *mut c_void,
    pub(super) device_kind: i32,
    pub(super) device: i32,
    pub(super) axes: i32,
    pub(super) format: Format,
    pub(super) shape: *const i64,
    /// In elements. Null means row by row with no gaps.
    pub(super) strides: *const i64,
    pub(super) byte_offset: u64,
}

/// `DLManagedTensorVersioned`
#[repr(C)]
pub(super) struct Versioned {
    pub(super) version: [u32; 2],
    pub(super) owner: *mut c_void,
    pub(super) deleter: Option<unsafe extern "C" fn(*mut Self)>,
    pub(super) flags: u64,
    pub(super) description: Description,
}

/// `DLManagedTensor`
#[repr(C)]
pub(super) struct Legacy {
    pub(super) description: Description,
    pub(super) owner: *mut c_void,
    pub(super) deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

/// What a tensor can hold: integers of 8 to 64 bits, [`Half`], [`BFloat16`], `f32`, `f64` and [`Bool`].
pub trait Element: Pod + Send + Sync + Sealed {}

pub trait Sealed {
    const FORMAT: Format;
}

macro_rules! elements {
    ($($family:literal: $($ty:ident),*;)*) => {
        $($(
            impl Element for $ty {}

            impl Sealed for $ty {
                const FORMAT: Format =
                    Format { family: $family, bits: 8 * size_of::<$ty>() as u8, lanes: 1 };
            }
        )*)*

        impl std::fmt::Display for Format {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                $($(if *self == $ty::FORMAT {
                    return write!(f, "`{}`", stringify!($ty));
                })*)*
                let Self { family, bits, lanes } = self;
                write!(f, "of type code {family}, with {lanes} lanes of {bits} bits")
            }
        }
    };
}

elements! {
    0: i8, i16, i32, i64;
    1: u8, u16, u32, u64;
    2: Half, f32, f64;
    4: BFloat16;
    6: Bool;
}

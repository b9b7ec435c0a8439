//! The C++ scalar types that Rust lacks, or has with a narrower range of bytes.
#![allow(unsafe_code)]

/// C's `void`, for a pointer parameter that takes memory of any type.
#[derive(Debug)]
#[non_exhaustive]
pub struct Void;

/// A C++ `bool` in memory, where a kernel could leave any byte.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Bool(u8);

impl From<bool> for Bool {
    fn from(value: bool) -> Self {
        Self(value.into())
    }
}

impl From<Bool> for bool {
    fn from(value: Bool) -> Self {
        value.0 != 0
    }
}

// SAFETY: it is one integer.
unsafe impl bytemuck::Zeroable for Bool {}
// SAFETY: it is one integer.
unsafe impl bytemuck::Pod for Bool {}

/// CUDA's `__half`, which is IEEE binary16.
pub type Half = half::f16;

/// CUDA's `__nv_bfloat16`, which is the upper half of an `f32`.
pub type BFloat16 = half::bf16;

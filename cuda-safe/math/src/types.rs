//! The element types that the libraries take.

use cuda_safe::Pod;
use cuda_safe::float8::{F8E4M3, F8E5M2};
use cuda_safe::half::{bf16, f16};
use cuda_sys::runtime::*;

pub(crate) mod sealed {
    pub trait Sealed {
        const TYPE: super::cudaDataType;
    }
}

/// What a matrix can hold: a [`Float`], or one of the two fp8 types.
pub trait Element: Pod + Send + Sync + sealed::Sealed {}

/// `f16`, `bf16`, `f32` or `f64`.
pub trait Float: Element {
    /// The type of factors such as `alpha`, in which sums are formed too: `f64` for `f64`, and
    /// otherwise `f32`.
    type Scalar: Real;
}

/// `f32` or `f64`.
pub trait Real: Float + Into<f64> + From<f32> {}

/// The type that a product of matrices of `T` can be stored in: `T` itself, or `f32` for 16-bit inputs.
pub trait Product<T>: Float {}

macro_rules! elements {
    ($($ty:ty = $code:ident $(in $scalar:ty)?),*) => {$(
        impl sealed::Sealed for $ty {
            const TYPE: cudaDataType = $code;
        }

        impl Element for $ty {}

        $(
            impl Float for $ty {
                type Scalar = $scalar;
            }

            impl Product<$ty> for $ty {}
        )?
    )*};
}

elements!(F8E4M3 = CUDA_R_8F_E4M3, F8E5M2 = CUDA_R_8F_E5M2);
elements!(f16 = CUDA_R_16F in f32, bf16 = CUDA_R_16BF in f32);
elements!(f32 = CUDA_R_32F in f32, f64 = CUDA_R_64F in f64);

impl Real for f32 {}
impl Real for f64 {}
impl Product<f16> for f32 {}
impl Product<bf16> for f32 {}

pub(crate) fn type_of<T: Element>() -> cudaDataType {
    T::TYPE
}

pub(crate) fn is_double<T: Element>() -> bool {
    T::TYPE == CUDA_R_64F
}

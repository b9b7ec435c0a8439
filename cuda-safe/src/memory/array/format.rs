//! The element types that the texture unit knows.

use bytemuck::Pod;
use cuda_sys::driver::*;

use crate::memory::Half;

/// An element of an array or a texture: an integer of 8, 16 or 32 bits, [`Half`] or `f32`, or an
/// array of two or four of one of those.
#[diagnostic::on_unimplemented(note = "a texel has 1, 2 or 4 channels, each of 8, 16 or 32 bits")]
pub trait Texel: Pod + sealed::Sealed {}

mod sealed {
    pub trait Sealed {
        const FORMAT: super::Format;
    }
}

/// It is `pub` only for the sealed trait.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Format {
    pub(crate) channel: CUarray_format,
    pub(crate) channels: u32,
}

impl Format {
    pub(crate) fn of<T: Texel>() -> Self {
        T::FORMAT
    }

    pub(crate) fn is_float(self) -> bool {
        matches!(self.channel, CU_AD_FORMAT_HALF | CU_AD_FORMAT_FLOAT)
    }

    pub(crate) fn is_wide_integer(self) -> bool {
        matches!(self.channel, CU_AD_FORMAT_SIGNED_INT32 | CU_AD_FORMAT_UNSIGNED_INT32)
    }
}

macro_rules! texels {
    ($($ty:ty => $channel:ident),*) => {
        $(texels!(@each $channel: $ty, 1; [$ty; 2], 2; [$ty; 4], 4);)*

        impl std::fmt::Display for Format {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let name = match self.channel {
                    $($channel => stringify!($ty),)*
                    other => return write!(f, "format {:#x}", other.0),
                };
                if self.channels == 1 { write!(f, "`{name}`") } else { write!(f, "`[{name}; {}]`", self.channels) }
            }
        }
    };
    (@each $channel:ident: $($ty:ty, $channels:literal);*) => {$(
        impl Texel for $ty {}

        impl sealed::Sealed for $ty {
            const FORMAT: Format = Format { channel: $channel, channels: $channels };
        }
    )*};
}

texels! {
    u8 => CU_AD_FORMAT_UNSIGNED_INT8, u16 => CU_AD_FORMAT_UNSIGNED_INT16, u32 => CU_AD_FORMAT_UNSIGNED_INT32,
    i8 => CU_AD_FORMAT_SIGNED_INT8, i16 => CU_AD_FORMAT_SIGNED_INT16, i32 => CU_AD_FORMAT_SIGNED_INT32,
    Half => CU_AD_FORMAT_HALF, f32 => CU_AD_FORMAT_FLOAT
}

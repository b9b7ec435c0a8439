//! The C++ scalar types that Rust lacks, or has with a narrower range of bytes.
#![allow(unsafe_code)]

use std::fmt;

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

macro_rules! short_float {
    ($(#[$doc:meta])* $name:ident, $fraction:literal) => {
        $(#[$doc])*
        ///
        /// It is for storage, and has no arithmetic. A buffer of the `half` crate's type
        /// [casts](crate::Buffer::cast) to it.
        #[derive(Clone, Copy, Default)]
        #[repr(transparent)]
        pub struct $name(u16);

        impl $name {
            /// The nearest value, with ties to even.
            pub fn from_f32(value: f32) -> Self {
                Self(narrow(value, $fraction))
            }

            /// The same value.
            pub fn to_f32(self) -> f32 {
                widen(self.0, $fraction)
            }

            /// From its bits.
            pub const fn from_bits(bits: u16) -> Self {
                Self(bits)
            }

            /// Its bits.
            pub const fn to_bits(self) -> u16 {
                self.0
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.to_f32() == other.to_f32()
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.to_f32().fmt(f)
            }
        }

        // SAFETY: it is one integer.
        unsafe impl bytemuck::Zeroable for $name {}
        // SAFETY: it is one integer.
        unsafe impl bytemuck::Pod for $name {}
    };
}

short_float!(
    /// CUDA's `__half`: IEEE binary16.
    Half, 10
);
short_float!(
    /// CUDA's `__nv_bfloat16`: the upper half of an `f32`.
    BFloat16, 7
);

/// The bits of infinity, and the least exponent of a normal number, with `fraction` bits after
/// the point.
fn limits(fraction: i32) -> (u16, i32) {
    (0x7fff >> fraction << fraction, 2 - (1 << (14 - fraction)))
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

fn narrow(value: f32, fraction: i32) -> u16 {
    if value.is_nan() {
        return 0x7fff;
    }
    let ((infinity, least), size) = (limits(fraction), f64::from(value.abs()));
    let exponent = ((size.to_bits() >> 52) as i32 - 1023).max(least);
    let digits = (size * power_of_two(fraction - exponent)).round_ties_even() as u64;
    // The leading one of a normal number carries into the exponent's field.
    let bits = digits.saturating_add(((exponent - least) as u64) << fraction);
    u16::from(value.is_sign_negative()) << 15 | bits.min(infinity.into()) as u16
}

fn widen(bits: u16, fraction: i32) -> f32 {
    let ((infinity, least), magnitude) = (limits(fraction), bits & 0x7fff);
    let steps = i32::from(magnitude >> fraction).max(1) - 1;
    let size = match magnitude.cmp(&infinity) {
        std::cmp::Ordering::Greater => f64::NAN,
        std::cmp::Ordering::Equal => f64::INFINITY,
        std::cmp::Ordering::Less => {
            f64::from(i32::from(magnitude) - (steps << fraction))
                * power_of_two(least + steps - fraction)
        }
    };
    (if bits >> 15 == 1 { -size } else { size }) as f32
}

#[test]
fn every_short_float_survives_a_round_trip_and_ties_go_to_even() {
    assert_eq!(
        [1.0, -2.5, 65504.0, 65520.0, 6e-8].map(|x| Half::from_f32(x).to_bits()),
        [0x3c00, 0xc100, 0x7bff, 0x7c00, 1]
    );
    for bits in 0..=u16::MAX {
        let wide = f32::from_bits(u32::from(bits) << 16);
        assert!(
            widen(bits, 7).to_bits() == wide.to_bits() || wide.is_nan() && widen(bits, 7).is_nan()
        );
        for fraction in [10, 7] {
            let (value, next) = (widen(bits, fraction), widen(bits.wrapping_add(1), fraction));
            assert!(value.is_nan() || narrow(value, fraction) == bits);
            let between = (f64::from(value) + f64::from(next)) / 2.0;
            assert!(
                !between.is_finite()
                    || narrow(between as f32, fraction) == bits.next_multiple_of(2)
            );
        }
    }
}

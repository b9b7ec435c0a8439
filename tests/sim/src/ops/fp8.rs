//! The two 8-bit floats, and `cvt` to and from pairs of them.

use super::rounding::{Exact, Format};
use crate::exec::Action;
use crate::ptx::decode::{Decoder, Problem, Result};
use crate::ptx::types::Type;

const NAN: u64 = 0x7f;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fp8 {
    E4M3,
    E5M2,
}

impl Fp8 {
    pub(super) fn parse(name: &str) -> Option<Self> {
        [("e4m3", Self::E4M3), ("e5m2", Self::E5M2)]
            .into_iter()
            .find_map(|(own, ty)| (own == name).then_some(ty))
    }

    /// The bits of the largest finite value.
    fn largest(self) -> u64 {
        if self == Self::E4M3 { 0x7e } else { 0x7b }
    }

    pub(super) fn read(self, bits: u64) -> f64 {
        let (fraction, bias) = if self == Self::E4M3 { (3, 7) } else { (2, 15) };
        let (size, one) = (bits & 0x7f, 1 << fraction);
        let (exponent, digits) = ((size >> fraction) as i32, size % one);
        let value = match size {
            0x7c if self == Self::E5M2 => f64::INFINITY,
            _ if size > self.largest() => f64::NAN,
            _ => {
                (digits + if exponent == 0 { 0 } else { one }) as f64
                    * 2_f64.powi(exponent.max(1) - bias - fraction)
            }
        };
        if bits & 0x80 == 0 { value } else { -value }
    }

    /// Rounds to nearest even, and saturates.
    fn write(self, value: f64) -> u64 {
        if value.is_nan() {
            return NAN;
        }
        let is_nearest = |bits: &u64| {
            let middle = (self.read(*bits) + self.read(bits + 1)) / 2.0;
            value.abs() < middle || (value.abs() == middle && bits & 1 == 0)
        };
        (0..self.largest()).find(is_nearest).unwrap_or(self.largest())
            | u64::from(value.is_sign_negative()) << 7
    }
}

/// Returns `None` if neither type of the `cvt` is a pair of 8-bit floats.
pub(super) fn decode(d: &mut Decoder<'_, '_>) -> Result<Option<Action>> {
    let pair = |name: &str| Fp8::parse(name.strip_suffix("x2")?);
    let is_source = d.modifiers.last().is_some_and(|last| pair(last).is_some());
    let Some(fp8) = d.take(pair) else { return Ok(None) };
    let (wide, relu) = (d.ty()?, d.flag("relu"));
    if !d.flag("rn") || !wide.is_float() || d.flag("satfinite") == is_source {
        return Err(Problem::Unsupported);
    }
    let format = Format::plain(wide);
    let clamp = move |value: f64| if relu && value <= 0.0 { 0.0 } else { value };
    let narrow = move |bits: u64| fp8.write(clamp(format.read(bits)));
    let action = if is_source {
        let widen = move |bits: u64| format.write(Exact(clamp(fp8.read(bits)), 0.0));
        d.map([Type::U32], move |[both]| widen(both >> 8) << 16 | widen(both))
    } else if wide.pair {
        d.map([wide], move |[both]| narrow(both >> 16) << 8 | narrow(both))
    } else {
        d.map([wide; 2], move |[high, low]| narrow(high) << 8 | narrow(low))
    };
    action.map(Some)
}

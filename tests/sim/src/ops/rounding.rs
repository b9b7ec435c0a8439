//! Floating-point formats, and rounding to them in each of the four directions.
//!
//! Every operation is done in `f64`, and also says on which side its exact result lies. That is
//! enough to round correctly to any format in any direction.

use crate::ptx::decode::Decoder;
use crate::ptx::types::{Kind, Type};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    Nearest,
    Zero,
    Down,
    Up,
}

impl Direction {
    pub(super) fn parse(name: &str) -> Option<Self> {
        [("rn", Self::Nearest), ("rz", Self::Zero), ("rm", Self::Down), ("rp", Self::Up)]
            .into_iter()
            .find_map(|(known, direction)| (known == name).then_some(direction))
    }

    pub(super) fn to_integer(self, value: f64) -> f64 {
        match self {
            Self::Nearest => value.round_ties_even(),
            Self::Zero => value.trunc(),
            Self::Down => value.floor(),
            Self::Up => value.ceil(),
        }
    }

    fn shrinks(self, value: f64) -> bool {
        self == Self::Zero || self == if value > 0.0 { Self::Down } else { Self::Up }
    }
}

/// The `f64` nearest to a result, and a number with the sign of what that leaves out.
#[derive(Clone, Copy)]
pub(super) struct Exact(pub(super) f64, pub(super) f64);

impl Exact {
    #[inline]
    pub(super) fn sum(a: f64, b: f64) -> Self {
        let (large, small) = if a.abs() < b.abs() { (b, a) } else { (a, b) };
        let sum = a + b;
        // If the sum has overflowed, this is an infinity of the other sign, which is right.
        Self(sum, small - (sum - large))
    }

    /// What `result` leaves out has the sign of the sum of `products`. One of their factors is
    /// `result` itself.
    pub(super) fn with_rest(result: f64, products: &[[f64; 2]]) -> Self {
        let factors = products.as_flattened();
        match factors.iter().filter(|factor| !factor.is_finite()).count() {
            0 => Self(result, sign_of_sum(products)),
            // Only the result is infinite, so the exact one is short of it.
            1 if result.is_infinite() => Self(result, -result),
            _ => Self(result, 0.0),
        }
    }
}

/// Adds in fixed point, wide enough for any product of finite doubles.
fn sign_of_sum(products: &[[f64; 2]]) -> f64 {
    const DIGIT: usize = 16;
    let split = |value: f64| {
        let (field, fraction) =
            ((exponent(value) + 1023) as usize, value.to_bits() & ((1 << 52) - 1));
        let size = i128::from(fraction | u64::from(field > 0) << 52);
        (if value < 0.0 { -size } else { size }, field.max(1))
    };
    let mut digits = [0_i128; 4096 / DIGIT];
    for [(a, a_place), (b, b_place)] in products.iter().map(|factors| factors.map(split)) {
        digits[(a_place + b_place) / DIGIT] += (a * b) << ((a_place + b_place) % DIGIT);
    }
    let (carry, any_left) = digits.into_iter().fold((0, false), |(carry, any_left), digit| {
        ((digit + carry) >> DIGIT, any_left || (digit + carry) % (1 << DIGIT) != 0)
    });
    if carry == 0 { f64::from(u8::from(any_left)) } else { carry as f64 }
}

/// A type, and the modifiers that say how its values are read and written.
#[derive(Clone, Copy)]
pub(super) struct Format {
    pub(super) ty: Type,
    pub(super) direction: Direction,
    flushes: bool,
    /// For `sat` and `relu`.
    most: Option<f64>,
    nan_to_zero: bool,
}

impl Format {
    pub(super) fn plain(ty: Type) -> Self {
        Self { ty, direction: Direction::Nearest, flushes: false, most: None, nan_to_zero: false }
    }

    pub(super) fn decode(d: &mut Decoder<'_, '_>, ty: Type) -> Self {
        let limit = d.pick("sat relu");
        Self {
            ty,
            direction: d.take(Direction::parse).unwrap_or(Direction::Nearest),
            flushes: d.flag("ftz"),
            most: limit.map(|limit| if limit == "sat" { 1.0 } else { f64::INFINITY }),
            nan_to_zero: limit == Some("sat"),
        }
    }

    pub(super) fn flushing(self, flushes: bool) -> Self {
        Self { flushes, ..self }
    }

    pub(super) fn flushes(self) -> bool {
        self.flushes
    }

    /// The bits after the point, and the least exponent of a normal number.
    fn precision(self) -> (i32, i32) {
        match (self.ty.kind, self.ty.bits) {
            (Kind::BFloat, _) => (7, -126),
            (_, 16) => (10, -14),
            (_, 32) => (23, -126),
            _ => (52, -1022),
        }
    }

    #[inline]
    fn flush(self, value: f64) -> f64 {
        if self.flushes && value.abs() < power_of_two(self.precision().1) {
            0_f64.copysign(value)
        } else {
            value
        }
    }

    /// The value of the lowest element.
    #[inline]
    pub(super) fn read(self, bits: u64) -> f64 {
        self.flush(match (self.ty.kind, self.ty.bits) {
            (_, 32) => f32::from_bits(bits as u32).into(),
            (_, 64) => f64::from_bits(bits),
            (Kind::BFloat, _) => f32::from_bits((bits as u32) << 16).into(),
            _ => read_half(bits as u16),
        })
    }

    #[inline]
    pub(super) fn write(self, exact: Exact) -> u64 {
        let mut value = self.flush(if self.ty.bits == 64 {
            self.round_wide(exact)
        } else {
            self.round_narrow(exact)
        });
        if let Some(most) = self.most
            && (self.nan_to_zero || !value.is_nan())
        {
            value = if value > 0.0 { value.min(most) } else { 0.0 };
        }
        match (self.ty.kind, self.ty.bits) {
            (_, 64) => value.to_bits(),
            (_, bits) if value.is_nan() => (1 << (bits - 1)) - 1,
            (_, 32) => (value as f32).to_bits().into(),
            (Kind::BFloat, _) => ((value as f32).to_bits() >> 16).into(),
            _ => write_half(value).into(),
        }
    }

    /// Applies `f` to the one element of each operand, or to both in turn.
    #[inline]
    pub(super) fn each<const N: usize>(
        self,
        operands: [u64; N],
        f: impl Fn([f64; N]) -> Exact,
    ) -> u64 {
        let element = |shift: u32| {
            self.write(f(std::array::from_fn(|i| self.read(operands[i] >> shift)))) << shift
        };
        if self.ty.pair { element(0) | element(16) } else { element(0) }
    }

    fn round_wide(self, Exact(value, rest): Exact) -> f64 {
        match self.direction {
            Direction::Up | Direction::Zero
                if rest > 0.0 && (self.direction == Direction::Up || value < 0.0) =>
            {
                value.next_up()
            }
            Direction::Down | Direction::Zero
                if rest < 0.0 && (self.direction == Direction::Down || value > 0.0) =>
            {
                value.next_down()
            }
            _ => value,
        }
    }

    #[inline]
    fn round_narrow(self, Exact(mut value, rest): Exact) -> f64 {
        // An odd last bit marks the value as inexact, so that rounding twice is as good as once.
        if rest.abs() > 0.0 && value.to_bits() & 1 == 0 {
            value = if rest > 0.0 { value.next_up() } else { value.next_down() };
        }
        if self.ty.bits == 32 && self.direction == Direction::Nearest && !self.flushes {
            return (value as f32).into();
        }
        if !value.is_finite() {
            return value;
        }
        let (fraction, least) = self.precision();
        // What will be flushed is first rounded as if it were normal.
        let step = power_of_two(exponent(value).max(least - i32::from(self.flushes)) - fraction);
        let rounded = self.direction.to_integer(value / step) * step;
        let largest = (2.0 - power_of_two(-fraction)) * power_of_two(1 - least);
        match rounded.abs() > largest {
            true if self.direction.shrinks(value) => largest.copysign(value),
            true => f64::INFINITY.copysign(value),
            false => rounded,
        }
    }
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

fn exponent(value: f64) -> i32 {
    (value.to_bits() >> 52 & 0x7ff) as i32 - 1023
}

fn read_half(bits: u16) -> f64 {
    let fraction = f64::from(bits & 0x3ff);
    let size = match bits >> 10 & 0x1f {
        0 => fraction * power_of_two(-24),
        31 if fraction == 0.0 => f64::INFINITY,
        31 => f64::NAN,
        exponent => (fraction + 1024.0) * power_of_two(i32::from(exponent) - 25),
    };
    if bits >> 15 == 1 { -size } else { size }
}

/// `value` must be one that a half can hold.
fn write_half(value: f64) -> u16 {
    let sign = u16::from(value.is_sign_negative()) << 15;
    if value.is_infinite() {
        return sign | 0x7c00;
    }
    // The leading one of a normal number carries into the exponent's field.
    let exponent = exponent(value).max(-14);
    sign | ((((exponent + 14) as u16) << 10) + (value.abs() * power_of_two(10 - exponent)) as u16)
}

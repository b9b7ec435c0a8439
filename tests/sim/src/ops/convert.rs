//! `cvt`.

use super::fp8;
use super::rounding::{Direction, Exact, Format};
use crate::exec::Action;
use crate::ptx::decode::{Decoder, Problem, Result};
use crate::ptx::types::Type;

pub(super) fn decode(d: &mut Decoder<'_, '_>) -> Result<Action> {
    if let Some(action) = fp8::decode(d)? {
        return Ok(action);
    }
    if d.flag("tf32") {
        return to_tf32(d);
    }
    let (to, from) = (d.ty()?, d.ty()?);
    if !to.is_float() && !from.is_float() {
        let saturates = d.flag("sat");
        return d.map([from], move |[a]| match from.integer(a) {
            value if saturates => to.clamp(value),
            value => to.integer(value as u64) as u64,
        });
    }

    let to_integer = d.take(|modifier| Direction::parse(modifier.strip_suffix('i')?));
    let whole = move |value: f64| to_integer.map_or(value, |direction| direction.to_integer(value));
    let output = Format::decode(d, to);
    // Here `ftz` concerns single precision alone.
    let input = Format::plain(from).flushing(output.flushes() && from == Type::F32);
    let output = output.flushing(output.flushes() && to == Type::F32);

    if !from.is_float() {
        d.map([from], move |[a]| {
            let (exact, near) = (from.integer(a), from.integer(a) as f64);
            output.write(Exact(near, (exact - near as i128) as f64))
        })
    } else if !to.is_float() {
        let from_nan = if from.bits == 64 || to.bits == 64 {
            to.integer(1 << (to.bits - 1)) as u64
        } else {
            0
        };
        d.map([from], move |[a]| match whole(input.read(a)) {
            value if value.is_nan() => from_nan,
            value => to.clamp(value as i128),
        })
    } else {
        let convert = move |a: u64| output.write(Exact(whole(input.read(a)), 0.0));
        if to.pair {
            d.map([from; 2], move |[high, low]| convert(high) << 16 | convert(low))
        } else {
            d.map([from], move |[a]| convert(a))
        }
    }
}

/// A `tf32` is an `f32` whose lowest 13 bits are not used.
fn to_tf32(d: &mut Decoder<'_, '_>) -> Result<Action> {
    let (from, mode) = (d.ty()?, d.pick("rna rn rz").ok_or(Problem::Unsupported)?);
    d.map([from], move |[bits]| {
        let (bits, value) = (bits as u32, f32::from_bits(bits as u32));
        let half = match mode {
            _ if value.is_nan() => return 0x7fff_e000,
            "rna" => 0x1000,
            "rn" => 0xfff + (bits >> 13 & 1),
            _ => 0,
        };
        ((bits + half) & !0x1fff).into()
    })
}

//! Logic, shifts and bit fields.

use crate::exec::Action;
use crate::ptx::decode::{Decoder, Problem, Result};
use crate::ptx::types::Type;

const NOT_FOUND: u64 = 0xffff_ffff;

/// The lowest `count` bits.
fn ones(count: u64) -> u64 {
    if count >= 64 { u64::MAX } else { (1 << count) - 1 }
}

pub(super) fn decode(d: &mut Decoder<'_, '_>) -> Result<Action> {
    let ty = d.ty()?;
    let width = u64::from(ty.bits);
    let amount = |value: u64| Type::U32.cut(value);
    let wraps =
        matches!(d.opcode, "shf" | "bmsk" | "szext") && d.pick("wrap clamp") == Some("wrap");
    let up_to_32 = move |value: u64| if wraps { value & 31 } else { amount(value).min(32) };
    match d.opcode {
        "and" => d.map([ty; 2], |[a, b]| a & b),
        "or" => d.map([ty; 2], |[a, b]| a | b),
        "xor" => d.map([ty; 2], |[a, b]| a ^ b),
        "not" => d.map([ty], |[a]| !a),
        "cnot" => d.map([ty], move |[a]| (ty.cut(a) == 0).into()),
        "lop3" => d.map([ty; 4], |[a, b, c, table]| {
            let literal = |value: u64, set: u64| if set == 0 { !value } else { value };
            let rows = (0..8).filter(|row| table >> row & 1 == 1);
            rows.fold(0, |sum, row| {
                sum | literal(a, row & 4) & literal(b, row & 2) & literal(c, row & 1)
            })
        }),
        "shl" => d.map([ty; 2], move |[a, b]| a.checked_shl(b as u32).unwrap_or(0)),
        "shr" => d.map([ty; 2], move |[a, b]| (ty.integer(a) >> amount(b).min(64)) as u64),
        "shf" => {
            let left = d.pick("l r").ok_or(Problem::Unsupported)? == "l";
            d.map([ty; 3], move |[low, high, by]| {
                let both = high << 32 | amount(low);
                if left { both << up_to_32(by) >> 32 } else { both >> up_to_32(by) }
            })
        }
        "popc" => d.map([ty], move |[a]| ty.cut(a).count_ones().into()),
        "clz" => d.map([ty], move |[a]| (ty.cut(a).leading_zeros() + ty.bits - 64).into()),
        "brev" => d.map([ty], move |[a]| a.reverse_bits() >> (64 - width)),
        "bfind" => {
            let as_shift = d.flag("shiftamt");
            d.map([ty], move |[a]| {
                match ty.cut(if ty.integer(a) < 0 { !a } else { a }).checked_ilog2() {
                    Some(bit) => (if as_shift { ty.bits - 1 - bit } else { bit }).into(),
                    None => NOT_FOUND,
                }
            })
        }
        "bfe" => d.map([ty; 3], move |[a, start, len]| {
            // Past its top, a signed value goes on with copies of its sign.
            let shifted = (ty.integer(a) >> (start & 0xff).min(64)) as u64;
            field(ty, shifted, len & 0xff)
        }),
        "bfi" => d.map([ty; 4], |[a, b, start, len]| {
            let place = |value: u64| value.checked_shl(start as u32 & 0xff).unwrap_or(0);
            b & !place(ones(len & 0xff)) | place(a & ones(len & 0xff))
        }),
        "bmsk" => d.map([ty; 2], move |[start, len]| ones(up_to_32(len)) << up_to_32(start)),
        "szext" => d.map([ty; 2], move |[a, len]| field(ty, a, up_to_32(len))),
        "prmt" => d.map([ty; 3], move |[a, b, selectors]| {
            let bytes = (b << 32 | amount(a)).to_le_bytes();
            (0..4).fold(0, |sum, index| {
                let selector = selectors >> (4 * index);
                let byte = bytes[selector as usize & 7];
                sum | u64::from(if selector & 8 == 0 { byte } else { (byte as i8 >> 7) as u8 })
                    << (8 * index)
            })
        }),
        _ => d.map([ty; 3], |[mask, base, offset]| {
            let (base, offset) = (base & 31, offset as i32);
            let is_set = |bit: &u64| mask >> bit & 1 == 1;
            let skip = offset.unsigned_abs().saturating_sub(1) as usize;
            let found = match offset {
                0 => Some(base).filter(is_set),
                1.. => (base..32).filter(is_set).nth(skip),
                _ => (0..=base).rev().filter(is_set).nth(skip),
            };
            found.unwrap_or(NOT_FOUND)
        }),
    }
}

/// The lowest `len` bits, extended as `ty` says.
fn field(ty: Type, value: u64, len: u64) -> u64 {
    if len == 0 { 0 } else { Type { bits: len.min(64) as u32, ..ty }.integer(value) as u64 }
}

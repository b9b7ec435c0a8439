//! Integer arithmetic.

use crate::exec::{Action, Reg};
use crate::ptx::decode::{Decoder, Problem, Result};
use crate::ptx::types::Type;

pub(super) fn decode(d: &mut Decoder<'_, '_>) -> Result<Action> {
    let ty = d.ty()?;
    let int = move |value: u64| ty.integer(value);
    let sets_carry = d.flag("cc");
    if sets_carry || matches!(d.opcode, "addc" | "subc" | "madc") {
        return with_carry(d, ty, sets_carry);
    }
    let saturates = matches!(d.opcode, "add" | "sub" | "mad" | "mad24") && d.flag("sat");
    match d.opcode {
        "add" if saturates => d.map([ty; 2], move |[a, b]| ty.clamp(int(a) + int(b))),
        "sub" if saturates => d.map([ty; 2], move |[a, b]| ty.clamp(int(a) - int(b))),
        "add" => d.map([ty; 2], |[a, b]| a.wrapping_add(b)),
        "sub" => d.map([ty; 2], |[a, b]| a.wrapping_sub(b)),
        "mul" | "mul24" => {
            let product = product(d, ty)?;
            d.map([ty; 2], move |[a, b]| product(a, b))
        }
        "mad" | "mad24" => {
            let product = product(d, ty)?;
            if saturates {
                return d.map([ty; 3], move |[a, b, c]| ty.clamp(int(product(a, b)) + int(c)));
            }
            d.map([ty; 3], move |[a, b, c]| product(a, b).wrapping_add(c))
        }
        "sad" => d.map([ty; 3], move |[a, b, c]| c.wrapping_add(int(a).abs_diff(int(b)) as u64)),
        // Division by zero does not fault, and PTX leaves its result open.
        "div" => d.map([ty; 2], move |[a, b]| int(a).checked_div(int(b)).unwrap_or(-1) as u64),
        "rem" => d.map([ty; 2], move |[a, b]| int(a).checked_rem(int(b)).unwrap_or(-1) as u64),
        "abs" => d.map([ty], move |[a]| int(a).unsigned_abs() as u64),
        "neg" => d.map([ty], |[a]| a.wrapping_neg()),
        "min" => d.map([ty; 2], move |[a, b]| int(a).min(int(b)) as u64),
        "max" => d.map([ty; 2], move |[a, b]| int(a).max(int(b)) as u64),
        _ => dot_product(d, ty),
    }
}

/// The half of the product that the modifiers ask for, or for `wide` all of it.
fn product(d: &mut Decoder<'_, '_>, ty: Type) -> Result<impl Fn(u64, u64) -> u64 + use<>> {
    let narrow = d.opcode.ends_with("24");
    let factor = if narrow { Type { bits: 24, ..ty } } else { ty };
    let shift = match d.pick("lo hi wide").ok_or(Problem::Unsupported)? {
        "hi" if narrow => 16,
        "hi" => ty.bits,
        _ => 0,
    };
    Ok(move |a: u64, b: u64| (factor.integer(a).wrapping_mul(factor.integer(b)) >> shift) as u64)
}

fn with_carry(d: &mut Decoder<'_, '_>, ty: Type, sets_carry: bool) -> Result<Action> {
    // The GPU subtracts by adding the complement, so its flag means "no borrow". nvcc relies on that.
    let carry_in =
        if d.opcode.ends_with('c') { Reg::CARRY } else { d.constant((d.opcode == "sub").into()) };
    let carry_out = if sets_carry { Reg::CARRY } else { Reg::SINK };
    let wide = move |value: u64| i128::from(ty.cut(value));
    let split = move |total: i128| [total as u64, (total >> ty.bits) as u64 & 1];
    let flipped = match d.opcode {
        "add" | "addc" => 0,
        "sub" | "subc" => u64::MAX,
        "mad" | "madc" => {
            let product = product(d, ty)?;
            let (to, [a, b, c]) = d.registers([ty; 3])?;
            return Ok(Action::map(
                [to, carry_out],
                [a, b, c, carry_in],
                move |[a, b, c, carry]| split(wide(product(a, b)) + wide(c) + wide(carry)),
            ));
        }
        _ => return Err(Problem::Unsupported),
    };
    let (to, [a, b]) = d.registers([ty; 2])?;
    Ok(Action::map([to, carry_out], [a, b, carry_in], move |[a, b, carry]| {
        split(wide(a) + wide(b ^ flipped) + wide(carry))
    }))
}

/// `dp4a` and `dp2a`.
fn dot_product(d: &mut Decoder<'_, '_>, ty: Type) -> Result<Action> {
    let terms = if d.opcode == "dp4a" { 4 } else { 2 };
    let (left, right) = (Type { bits: 32 / terms, ..ty }, Type { bits: 8, ..d.ty()? });
    let skipped = if d.pick("lo hi") == Some("hi") { 16 } else { 0 };
    d.map([ty; 3], move |[a, b, c]| {
        let term =
            |i: u32| left.integer(a >> (i * left.bits)) * right.integer(b >> (skipped + i * 8));
        c.wrapping_add((0..terms).map(term).sum::<i128>() as u64)
    })
}

//! Loads and stores. One lane runs at a time, so caches and fences have nothing to do.

use crate::exec::{Action, Reg, Touch, lanes_of};
use crate::ptx::decode::{Decoder, Result, malformed};
use crate::ptx::syntax::Operand;

const HINTS: &str =
    "weak volatile relaxed acquire release acq_rel sc mmio cta gpu gl sys nc ca cg cs lu cv wb wt";

pub(super) fn skip_hints(d: &mut Decoder<'_, '_>) {
    while d.pick(HINTS).is_some() {}
    d.modifiers.retain(|modifier| !modifier.starts_with("L1") && !modifier.starts_with("L2"));
}

#[inline]
pub(super) fn load(bytes: &[u8]) -> u64 {
    match *bytes {
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        [a, b, c, d, e, f, g, h] => u64::from_le_bytes([a, b, c, d, e, f, g, h]),
        _ => bytes.iter().rev().fold(0, |sum, byte| sum << 8 | u64::from(*byte)),
    }
}

#[inline]
pub(super) fn store(bytes: &mut [u8], value: u64) {
    bytes.iter_mut().zip(value.to_le_bytes()).for_each(|(byte, new)| *byte = new);
}

pub(super) fn decode(d: &mut Decoder<'_, '_>) -> Result<Action> {
    if !matches!(d.opcode, "ld" | "ldu" | "st") {
        d.modifiers.clear();
        return Ok(Action::compute(|_| Ok(())));
    }
    // That hint adds an operand, the cache policy.
    let operands = if d.flag("L2::cache_hint") {
        d.exactly::<3>().map(|[a, b, _]| [a, b])
    } else {
        d.exactly::<2>().map(<[_; 2]>::each_ref)
    };
    let [first, second] = operands?;
    skip_hints(d);
    let ty = d.ty()?;
    let count = d.pick("v2 v4").map_or(1, |vector| if vector == "v2" { 2 } else { 4 });
    let stores = d.opcode == "st";
    let (address, values) = if stores { (first, second) } else { (second, first) };
    let address = d.address(address)?;
    let values =
        if let Operand::List(values) = values { &values[..] } else { std::slice::from_ref(values) };
    if values.len() != count {
        return malformed(format!("it has {} values, and takes {count}", values.len()));
    }
    let register =
        |value: &Operand<'_>| if stores { d.source(value, ty) } else { d.destination(value) };
    let registers = values.iter().map(register).collect::<Result<Vec<Reg>>>()?;
    let size = ty.bytes();

    Ok(if stores {
        Action::compute(move |lanes| {
            for lane in lanes_of(lanes.mask) {
                let mut values = [0; 4];
                values
                    .iter_mut()
                    .zip(&registers)
                    .for_each(|(value, reg)| *value = lanes.get(*reg, lane));
                let bytes = lanes.memory(lane, address, size * count, Touch::Write)?;
                (0..count)
                    .for_each(|index| store(&mut bytes[index * size..][..size], values[index]));
            }
            Ok(())
        })
    } else {
        Action::compute(move |lanes| {
            for lane in lanes_of(lanes.mask) {
                let mut values = [0; 4];
                let bytes = lanes.memory(lane, address, size * count, Touch::Read)?;
                (0..count).for_each(|index| values[index] = load(&bytes[index * size..][..size]));
                for (reg, value) in registers.iter().zip(values) {
                    lanes.set(
                        *reg,
                        lane,
                        if ty.is_signed() { ty.integer(value) as u64 } else { value },
                    );
                }
            }
            Ok(())
        })
    })
}

//! Loads and stores. One lane runs at a time, so caches have nothing to do.

use crate::exec::{Action, Reg, Strength, Touch, lanes_of};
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
        return Ok(without_data(d));
    }
    // That hint adds an operand, the cache policy.
    let operands = if d.flag("L2::cache_hint") {
        d.exactly::<3>().map(|[a, b, _]| [a, b])
    } else {
        d.exactly::<2>().map(<[_; 2]>::each_ref)
    };
    let [first, second] = operands?;
    let strength = match d.pick("volatile relaxed acquire release") {
        None => Strength::Plain,
        Some("volatile") => Strength::Volatile,
        Some(_) => Strength::Atomic,
    };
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
                let (at, mut bytes) = (lanes.resolve(lane, address), [0; 40]);
                for (index, reg) in registers.iter().enumerate() {
                    // Each value's upper bytes are overwritten by the next.
                    bytes[index * size..][..8]
                        .copy_from_slice(&lanes.get(*reg, lane).to_le_bytes());
                }
                lanes.write(lane, at, &bytes[..size * count], strength)?;
                if lanes.follows_origins() {
                    for (at, reg) in (at..).step_by(size).zip(&registers) {
                        lanes.note_store(lanes.origin(*reg, lane), lane, at, size);
                    }
                }
            }
            Ok(())
        })
    } else {
        Action::compute(move |lanes| {
            for lane in lanes_of(lanes.mask) {
                let (at, mut values) = (lanes.resolve(lane, address), [0; 4]);
                lanes.access(lane, at, size * count, (Touch::Read, strength), None, |bytes| {
                    (0..count)
                        .for_each(|index| values[index] = load(&bytes[index * size..][..size]));
                })?;
                for (index, (reg, value)) in registers.iter().zip(values).enumerate() {
                    lanes.set(
                        *reg,
                        lane,
                        if ty.is_signed() { ty.integer(value) as u64 } else { value },
                    );
                    lanes.note_load(*reg, lane, at + (index * size) as u64, size);
                }
            }
            Ok(())
        })
    })
}

/// Fences, waits and hints.
fn without_data(d: &mut Decoder<'_, '_>) -> Action {
    let waits = d.flag("wait");
    d.modifiers.clear();
    match d.opcode {
        "membar" | "fence" => Action::compute(|lanes| {
            lanes.fence();
            Ok(())
        }),
        "griddepcontrol" if waits => Action::compute(|lanes| {
            lanes.wait_for_predecessor();
            Ok(())
        }),
        _ => Action::compute(|_| Ok(())),
    }
}

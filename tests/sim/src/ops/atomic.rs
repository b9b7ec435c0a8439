//! `atom` and `red`.

use super::memory::{load, skip_hints, store};
use super::rounding::{Exact, Format};
use crate::exec::{Action, Reg, Strength, Touch, lanes_of};
use crate::ptx::decode::{Decoder, Problem, Result};
use crate::ptx::types::{Space, Type};

pub(super) const OPERATIONS: &str = "add min max and or xor inc dec exch cas";

/// The new value, from the old one and the operands. `redux` folds with it too.
pub(super) fn combine(operation: &str, ty: Type, old: u64, b: u64, c: u64) -> u64 {
    let (held, given) = (ty.integer(old), ty.integer(b));
    match operation {
        "add" if ty.is_float() => {
            Format::plain(ty).flushing(ty == Type::F32).each([old, b], |[a, b]| Exact::sum(a, b))
        }
        "add" => old.wrapping_add(b),
        "min" => held.min(given) as u64,
        "max" => held.max(given) as u64,
        "and" => old & b,
        "or" => old | b,
        "xor" => old ^ b,
        "inc" if held >= given => 0,
        "inc" => old.wrapping_add(1),
        "dec" if held == 0 || held > given => b,
        "dec" => old.wrapping_sub(1),
        "cas" if held == given => c,
        "cas" => old,
        _ => b,
    }
}

pub(super) fn decode(d: &mut Decoder<'_, '_>) -> Result<Action> {
    if d.flag("L2::cache_hint") || d.pick("v2 v4 v8").is_some() {
        return Err(Problem::Unsupported);
    }
    skip_hints(d);
    d.flag("noftz");
    let ty = d.ty()?;
    let operation = d
        .pick(OPERATIONS)
        .filter(|name| *name == "add" || !ty.is_float())
        .ok_or(Problem::Unsupported)?;
    let (to, address, b, c) = match (d.opcode, operation) {
        ("red", _) => d.exactly().map(|[address, b]| (None, address, b, b))?,
        (_, "cas") => d.exactly().map(|[to, address, b, c]| (Some(to), address, b, c))?,
        _ => d.exactly().map(|[to, address, b]| (Some(to), address, b, b))?,
    };
    let to = to.map_or(Ok(Reg::SINK), |to| d.destination(to))?;
    let (address, b, c) = (d.address(address)?, d.source(b, ty)?, d.source(c, ty)?);
    Ok(Action::compute(move |lanes| {
        for lane in lanes_of(lanes.mask) {
            let (at, values) =
                (lanes.resolve(lane, address), [b, c].map(|reg| lanes.get(reg, lane)));
            // An exchange gives the word a value of its own, as a store does.
            if operation == "exch" && Space::of(at) == Space::Shared {
                lanes.access(
                    lane,
                    at,
                    ty.bytes(),
                    (Touch::Write, Strength::Atomic),
                    None,
                    |_| (),
                )?;
            }
            let old = lanes.access(
                lane,
                at,
                ty.bytes(),
                (Touch::Atomic, Strength::Atomic),
                None,
                |bytes| {
                    let old = load(bytes);
                    store(bytes, combine(operation, ty, old, values[0], values[1]));
                    old
                },
            )?;
            if let Some(origin) = lanes.origin(b, lane) {
                lanes.note_store(Some(origin), lane, at, ty.bytes());
            }
            lanes.set(to, lane, old);
        }
        Ok(())
    }))
}

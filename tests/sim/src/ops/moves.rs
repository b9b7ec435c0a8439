//! Moving values between registers, and addresses between spaces.

use crate::exec::{Action, Reg, lanes_of};
use crate::ptx::decode::{Address, Decoder, Problem, Result, malformed};
use crate::ptx::syntax::Operand;
use crate::ptx::types::{Space, Type};

pub(super) fn decode(d: &mut Decoder<'_, '_>) -> Result<Action> {
    if d.opcode == "isspacep" {
        // Constant memory cannot be told from global here.
        let space = d
            .take(|name| Space::parse(name).filter(|_| name != "const"))
            .ok_or(Problem::Unsupported)?;
        return d.map([Type::U64], move |[address]| (Space::of(address) == space).into());
    }
    let ty = d.ty()?;
    let window = match d.opcode {
        "cvta" => d.take(Space::parse).ok_or(Problem::Unsupported)?.window(),
        _ => 0,
    };
    let shift = if d.flag("to") { window.wrapping_neg() } else { window };
    match d.exactly()? {
        [to, Operand::List(parts)] => {
            let (to, part) = (d.destination(to)?, part_of(ty, parts.len())?);
            let parts = parts
                .iter()
                .map(|operand| d.source(operand, part))
                .collect::<Result<Vec<Reg>>>()?;
            Ok(Action::compute(move |lanes| {
                for lane in lanes_of(lanes.mask) {
                    let whole = parts
                        .iter()
                        .rev()
                        .fold(0, |sum, reg| sum << part.bits | part.cut(lanes.get(*reg, lane)));
                    lanes.set(to, lane, whole);
                }
                Ok(())
            }))
        }
        [Operand::List(parts), from] => {
            let (from, part) = (d.source(from, ty)?, part_of(ty, parts.len())?);
            let parts =
                parts.iter().map(|operand| d.destination(operand)).collect::<Result<Vec<Reg>>>()?;
            Ok(Action::compute(move |lanes| {
                for lane in lanes_of(lanes.mask) {
                    let whole = lanes.get(from, lane);
                    parts.iter().zip(0..).for_each(|(reg, index)| {
                        lanes.set(*reg, lane, whole >> (index * part.bits))
                    });
                }
                Ok(())
            }))
        }
        [to, Operand::Name { name: "%clock" | "%clock64" | "%globaltimer", .. }] => {
            let to = d.destination(to)?;
            Ok(Action::compute(move |lanes| {
                let now = lanes.device.now();
                lanes_of(lanes.mask).for_each(|lane| lanes.set(to, lane, now));
                Ok(())
            }))
        }
        [to, from] => {
            let Address { base, offset, .. } = d.sum(from, ty)?;
            let added = offset.wrapping_add(shift);
            Ok(Action::map(
                [d.destination(to)?],
                [base],
                move |[value]| [value.wrapping_add(added)],
            ))
        }
    }
}

/// The type of each of the `count` parts that make up one `ty`.
fn part_of(ty: Type, count: usize) -> Result<Type> {
    match count {
        2 | 4 if ty.bits >= 8 * count as u32 => {
            Ok(Type { bits: ty.bits / count as u32, ..Type::U64 })
        }
        _ => malformed(format!("the value does not split into {count} parts")),
    }
}

//! Branches, calls and barriers.

use cuda_sys::driver::CUDA_ERROR_LAUNCH_FAILED;

use crate::FindingKind;
use crate::exec::{Action, Barrier, Call, Fault, Reg, Vote};
use crate::ptx::decode::{Decoder, Result, malformed};
use crate::ptx::syntax::{Layout, Operand};
use crate::ptx::types::Type;

/// What `ret`, or the end of the body, does in a function.
pub(crate) fn leave(layout: &Layout) -> Action {
    if layout.is_kernel { Action::Exit } else { Action::Return(layout.result) }
}

pub(super) fn decode(d: &mut Decoder<'_, '_>) -> Result<Action> {
    d.flag("uni");
    match d.opcode {
        "bra" => {
            let [label] = d.exactly()?;
            Ok(Action::Branch(d.constant(0), d.targets(label)?))
        }
        "brx" => {
            d.flag("idx");
            let [choice, labels] = d.exactly()?;
            Ok(Action::Branch(d.source(choice, Type::U32)?, d.targets(labels)?))
        }
        "call" => call(d),
        "ret" => d.exactly().map(|[]| leave(d.layout())),
        "exit" => d.exactly().map(|[]| Action::Exit),
        "trap" => Ok(Action::compute(|_| {
            Err(Fault::new(FindingKind::Fault, CUDA_ERROR_LAUNCH_FAILED, "it traps"))
        })),
        _ => barrier(d),
    }
}

fn call(d: &mut Decoder<'_, '_>) -> Result<Action> {
    let (results, rest) = match d.operands {
        [Operand::List(results), rest @ ..] => (&results[..], rest),
        all => (&[][..], all),
    };
    let (target, args) = match rest {
        [target, Operand::List(args), ..] => (target, &args[..]),
        [target, ..] => (target, &[][..]),
        [] => return malformed("it names no function"),
    };
    Ok(Action::Call(Call {
        target: d.source(target, Type::U64)?,
        args: d.slots(args)?,
        result: d.slots(results)?.first().copied(),
        caller_registers: d.layout().registers,
        caller_bytes: d.layout().frame_bytes,
    }))
}

fn barrier(d: &mut Decoder<'_, '_>) -> Result<Action> {
    while d.pick("cta aligned sync").is_some() {}
    if d.flag("warp") {
        let [members] = d.exactly()?;
        let members = d.source(members, Type::U32)?;
        return Ok(Action::Collective {
            kind: d.kind,
            members,
            offer: Reg::SINK,
            finish: Box::new(|_, _| Ok(())),
        });
    }
    let waits = !d.flag("arrive");
    let (vote, operands) = match (d.flag("red"), d.operands) {
        (true, [result, middle @ .., condition]) => {
            d.ty()?;
            let tally: fn(u32, u32) -> u64 = match d.pick("popc and or") {
                Some("and") => |ayes, voters| (ayes == voters).into(),
                Some("or") => |ayes, _| (ayes > 0).into(),
                _ => |ayes, _| ayes.into(),
            };
            (
                Some(Vote {
                    condition: d.condition(condition)?,
                    result: d.destination(result)?,
                    tally,
                }),
                middle,
            )
        }
        (_, all) => (None, all),
    };
    d.operands = operands;
    let (id, count) = match operands {
        [id, count] => (id, Some(d.source(count, Type::U32)?)),
        _ => (&d.exactly::<1>()?[0], None),
    };
    Ok(Action::Barrier(Barrier { id: d.source(id, Type::U32)?, count, waits, vote }))
}

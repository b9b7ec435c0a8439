//! `cp.async` and `cp.async.bulk`.

use cuda_sys::driver::CUDA_ERROR_MISALIGNED_ADDRESS;

use super::memory::skip_hints;
use super::{mbarrier, tensor};
use crate::FindingKind;
use crate::exec::{Action, Arrive, Fault, Lanes, Strength, Touch, lanes_of};
use crate::ptx::decode::{Decoder, Problem, Result, malformed};
use crate::ptx::syntax::{Literal, Operand};
use crate::ptx::types::{Space, Type};

pub(super) fn each_lane(
    f: impl Fn(&mut Lanes<'_, '_>, usize) -> std::result::Result<(), Fault> + Send + Sync + 'static,
) -> Action {
    Action::compute(move |lanes| lanes_of(lanes.mask).try_for_each(|lane| f(lanes, lane)))
}

pub(super) fn decode(d: &mut Decoder<'_, '_>) -> Result<Action> {
    if !d.flag("async") {
        return Err(Problem::Unsupported);
    }
    if d.flag("L2::cache_hint") {
        d.operands = d.operands.split_last().map_or(d.operands, |(_, others)| others);
    }
    skip_hints(d);
    if d.flag("bulk") {
        return bulk(d);
    }
    if d.flag("mbarrier") && d.flag("arrive") && d.flag("b64") {
        let (count, [address]) = (d.flag("noinc").into(), d.exactly()?);
        let address = d.address(address)?;
        return Ok(each_lane(move |lanes, lane| {
            let (thread, offset) = (lanes.thread(lane), mbarrier::offset(lanes, lane, address)?);
            lanes
                .shared
                .arrive(thread, offset, Arrive { count, with_copies: true, ..Arrive::default() })
                .map(drop)
        }));
    }
    let (commits, newest) = match (d.pick("commit_group wait_group wait_all"), d.operands) {
        (None, _) => return copy(d),
        (Some("wait_group"), [Operand::Literal(Literal::Integer(newest))]) => {
            (false, Some(*newest as usize))
        }
        (Some("wait_all"), []) => (true, Some(0)),
        (Some("commit_group"), []) => (true, None),
        _ => return malformed("only `wait_group` takes an operand, which is a number"),
    };
    Ok(each_lane(move |lanes, lane| {
        let thread = lanes.thread(lane);
        if commits {
            lanes.shared.commit_copies(thread);
        }
        newest.into_iter().for_each(|newest| lanes.shared.wait_for_copies(thread, newest));
        Ok(())
    }))
}

fn copy(d: &mut Decoder<'_, '_>) -> Result<Action> {
    let [to, from, Operand::Literal(Literal::Integer(len @ (4 | 8 | 16))), rest @ ..] = d.operands
    else {
        return malformed("it takes two addresses, and a size of 4, 8 or 16");
    };
    let (to, from, all, len) = (d.address(to)?, d.address(from)?, d.constant(*len), *len as usize);
    // The last operand is the number of bytes to read, or a predicate that says to read none.
    let is_predicate = matches!(rest, [operand] if d.is_predicate(operand));
    let given = rest.first().map_or(Ok(all), |operand| d.source(operand, Type::U32))?;
    Ok(each_lane(move |lanes, lane| {
        let (given, from, mut bytes) =
            (lanes.get(given, lane) as u32 as usize, lanes.resolve(lane, from), [0; 16]);
        let wanted = if is_predicate { len * (1 - given % 2) } else { given.min(len) };
        if wanted == len {
            lanes.read(lane, from, &mut bytes[..len], Strength::Plain)?;
        } else if wanted > 0 {
            lanes.check_alignment(from, len)?;
            for (at, byte) in (from..).zip(bytes[..wanted].chunks_mut(1)) {
                lanes.read(lane, at, byte, Strength::Plain)?;
            }
        }
        let target = lanes.start_copy(lane, lanes.resolve(lane, to), &bytes[..len])?;
        lanes.shared.add_copy(lanes.thread(lane), target);
        Ok(())
    }))
}

/// A store to global memory is over at once here, so its groups have nothing to wait for.
fn bulk(d: &mut Decoder<'_, '_>) -> Result<Action> {
    if d.pick("commit_group wait_group prefetch").is_some() {
        d.modifiers.clear();
        return Ok(Action::compute(|_| Ok(())));
    }
    let loads = d.pick("mbarrier::complete_tx::bytes bulk_group").ok_or(Problem::Unsupported)?
        != "bulk_group";
    let spaces =
        [d.take(Space::parse), d.take(Space::parse)].map(|space| space.unwrap_or(Space::Generic));
    if d.flag("tensor") {
        return tensor::decode(d, loads);
    }
    let (to, from, len, barrier) = match d.operands {
        [to, from, len, barrier] if loads => {
            (to, from, len, Some(d.address_in(barrier, Space::Shared)?))
        }
        [to, from, len] if !loads => (to, from, len, None),
        _ => return Err(Problem::Unsupported),
    };
    let (to, from, len) =
        (d.address_in(to, spaces[0])?, d.address_in(from, spaces[1])?, d.source(len, Type::U32)?);
    Ok(each_lane(move |lanes, lane| {
        let (to, from, len) = (
            lanes.resolve(lane, to),
            lanes.resolve(lane, from),
            lanes.get(len, lane) as u32 as usize,
        );
        if !len.is_multiple_of(16) {
            let why = format!("a bulk copy has {len} bytes, which is not a multiple of 16");
            return Err(Fault::new(FindingKind::Misaligned, CUDA_ERROR_MISALIGNED_ADDRESS, why));
        }
        let mut bytes = Vec::new();
        for at in (from..).step_by(16).take(len / 16) {
            lanes.access(lane, at, 16, (Touch::Read, Strength::Plain), None, |piece| {
                bytes.extend_from_slice(piece)
            })?;
        }
        let Some(barrier) = barrier else {
            let mut pieces = (to..).step_by(16).zip(bytes.chunks(16));
            return pieces
                .try_for_each(|(at, piece)| lanes.write(lane, at, piece, Strength::Plain));
        };
        let (offset, copied) =
            (mbarrier::offset(lanes, lane, barrier)?, Some(lanes.start_copy(lane, to, &bytes)?));
        lanes
            .shared
            .arrive(lanes.thread(lane), offset, Arrive { copied, ..Arrive::default() })
            .map(drop)
    }))
}

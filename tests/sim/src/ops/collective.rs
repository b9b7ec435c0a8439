//! Instructions in which the lanes of a warp exchange values.

use super::atomic;
use crate::exec::{Action, Lanes, Offers, Reg, lanes_of};
use crate::ptx::decode::{Decoder, Problem, Result};
use crate::ptx::syntax::Operand;
use crate::ptx::types::Type;

pub(super) fn decode(d: &mut Decoder<'_, '_>) -> Result<Action> {
    if d.opcode == "elect" && d.flag("sync") {
        let [to, members] = d.exactly()?;
        return exchange(d, (to, Reg::SINK, members), [Reg::SINK; 2], |offers, lane, _| {
            let leader = offers.members[lane].trailing_zeros();
            [leader.into(), (leader as usize == lane).into()]
        });
    }
    let ty = d.ty()?;
    if d.opcode == "activemask" {
        let (to, []) = d.registers([])?;
        return Ok(Action::compute(move |lanes| {
            let mask = lanes.mask;
            lanes_of(mask).for_each(|lane| lanes.set(to, lane, mask.into()));
            Ok(())
        }));
    }
    if !d.flag("sync") || ty.is_float() {
        return Err(Problem::Unsupported);
    }
    if d.opcode == "shfl" {
        return shuffle(d);
    }

    let modes = match d.opcode {
        "vote" => "all any uni ballot",
        "match" => "all any",
        _ => atomic::OPERATIONS,
    };
    let mode = d.pick(modes).ok_or(Problem::Unsupported)?;
    let [to, value, members] = d.exactly()?;
    let value = d.condition(value)?;
    let (ends, none) = ((to, value.reg, members), [Reg::SINK; 2]);
    match d.opcode {
        "vote" => exchange(d, ends, none, move |offers, lane, _| {
            let (ayes, all) =
                (those(offers, lane, |offer| value.holds(offer)), offers.members[lane].into());
            let answer = match mode {
                "ballot" => return [ayes, 0],
                "all" => ayes == all,
                "any" => ayes != 0,
                _ => ayes == all || ayes == 0,
            };
            [answer.into(), 0]
        }),
        "match" => exchange(d, ends, none, move |offers, lane, _| {
            let alike = those(offers, lane, |offer| ty.cut(offer ^ offers.values[lane]) == 0);
            if mode == "any" || alike == offers.members[lane].into() { [alike, 1] } else { [0, 0] }
        }),
        _ => exchange(d, ends, none, move |offers, lane, _| {
            let values = lanes_of(offers.members[lane]).map(|member| offers.values[member]);
            [values.reduce(|a, b| atomic::combine(mode, ty, a, b, 0)).unwrap_or(0), 0]
        }),
    }
}

/// The mask of `lane`'s members whose offers pass the test.
fn those(offers: &Offers, lane: usize, test: impl Fn(u64) -> bool) -> u64 {
    lanes_of(offers.members[lane])
        .filter(|member| test(offers.values[*member]))
        .map(|member| 1 << member)
        .sum()
}

fn shuffle(d: &mut Decoder<'_, '_>) -> Result<Action> {
    let mode = d.pick("up down bfly idx").ok_or(Problem::Unsupported)?;
    let [to, value, which, limits, members] = d.exactly()?;
    let value = d.source(value, Type::U32)?;
    let own = [d.source(which, Type::U32)?, d.source(limits, Type::U32)?];
    let source = move |lane: usize, [which, limits]: [u64; 2]| {
        let (me, which) = (lane as i64, which as i64 & 31);
        let segment = limits as i64 >> 8 & 31;
        let edge = me & segment | limits as i64 & 31 & !segment;
        let from = match mode {
            "up" => me - which,
            "down" => me + which,
            "bfly" => me ^ which,
            _ => me & segment | which & !segment,
        };
        let inside = if mode == "up" { from >= edge } else { from <= edge };
        (if inside { from as usize } else { lane }, inside)
    };
    let ([to, is_inside], members) = (d.destinations(to)?, d.source(members, Type::U32)?);
    // The origins go from lane to lane, and not from a lane's own sources.
    d.flow.destinations.clear();
    let finish = move |lanes: &mut Lanes<'_, '_>, offers: &Offers| {
        let origins = lanes
            .follows_origins()
            .then(|| Vec::from_iter((0..32).map(|lane| lanes.origin(value, lane))));
        for lane in lanes_of(lanes.mask) {
            let (from, inside) = source(lane, own.map(|reg| lanes.get(reg, lane)));
            lanes.set(to, lane, offers.values[from]);
            lanes.set(is_inside, lane, inside.into());
            if let Some(origins) = &origins {
                lanes.set_origin(to, lane, origins[from]);
                lanes.set_origin(is_inside, lane, None);
            }
        }
        Ok(())
    };
    Ok(Action::Collective { kind: d.kind, members, offer: value, finish: Box::new(finish) })
}

/// `f` gets the offers, a lane and that lane's `own` registers, and gives its one or two results.
fn exchange(
    d: &mut Decoder<'_, '_>,
    (to, offer, members): (&Operand<'_>, Reg, &Operand<'_>),
    own: [Reg; 2],
    f: impl Fn(&Offers, usize, [u64; 2]) -> [u64; 2] + Send + Sync + 'static,
) -> Result<Action> {
    let to = d.destinations(to)?;
    Ok(Action::Collective {
        kind: d.kind,
        members: d.source(members, Type::U32)?,
        offer,
        finish: Box::new(move |lanes, offers| {
            for lane in lanes_of(lanes.mask) {
                let results = f(offers, lane, own.map(|reg| lanes.get(reg, lane)));
                to.into_iter().zip(results).for_each(|(reg, value)| lanes.set(reg, lane, value));
            }
            Ok(())
        }),
    })
}

//! Comparing and selecting.

use std::cmp::Ordering::{Equal, Greater, Less};

use super::rounding::{Exact, Format};
use crate::exec::{Action, Condition};
use crate::ptx::decode::{Decoder, Problem, Result};
use crate::ptx::types::Type;

pub(super) fn decode(d: &mut Decoder<'_, '_>) -> Result<Action> {
    let ty = d.ty()?;
    match d.opcode {
        "selp" => d.map([ty; 3], |[a, b, p]| if p & 1 == 1 { a } else { b }),
        "slct" => {
            let judged = d.ty()?;
            let test = Comparison::new(d, judged, "ge");
            d.map([ty, ty, judged], move |[a, b, c]| if test.holds(c, 0) { a } else { b })
        }
        "testp" => classify(d, ty),
        _ => set(d, ty),
    }
}

#[derive(Clone, Copy)]
struct Comparison {
    format: Format,
    /// Its answer for less, equal, greater and unordered.
    answers: [bool; 4],
}

impl Comparison {
    const NAMES: &str = "eq ne lt le gt ge lo ls hi hs equ neu ltu leu gtu geu num nan";

    fn new(d: &mut Decoder<'_, '_>, ty: Type, name: &str) -> Self {
        let [less, equal, greater] = match &name[..2] {
            "eq" => [false, true, false],
            "ne" => [true, false, true],
            "lt" | "lo" => [true, false, false],
            "le" | "ls" => [true, true, false],
            "gt" | "hi" => [false, false, true],
            "ge" | "hs" => [false, true, true],
            _ => [name == "num"; 3],
        };
        let unordered = name == "nan" || name.ends_with('u');
        Self {
            format: Format::plain(ty).flushing(d.flag("ftz")),
            answers: [less, equal, greater, unordered],
        }
    }

    #[inline]
    fn holds(self, a: u64, b: u64) -> bool {
        let ty = self.format.ty;
        let order = if ty.is_float() {
            self.format.read(a).partial_cmp(&self.format.read(b))
        } else {
            Some(ty.integer(a).cmp(&ty.integer(b)))
        };
        self.answers[match order {
            Some(Less) => 0,
            Some(Equal) => 1,
            Some(Greater) => 2,
            None => 3,
        }]
    }
}

/// `set` and `setp`, whose first type is `ty`.
fn set(d: &mut Decoder<'_, '_>, ty: Type) -> Result<Action> {
    let compared = if d.opcode == "set" { d.ty()? } else { ty };
    let name = d.pick(Comparison::NAMES).ok_or(Problem::Unsupported)?;
    let test = Comparison::new(d, compared, name);
    let logic = d.pick("and or xor");
    let (to, a, b, third) = if logic.is_some() {
        let [to, a, b, c] = d.exactly()?;
        (to, a, b, d.condition(c)?)
    } else {
        let [to, a, b] = d.exactly()?;
        (to, a, b, Condition { reg: d.constant(1), wanted: true })
    };
    // Indexed by the comparison's answer, and then by the third operand.
    let table = match logic {
        Some("or") => [[false, true], [true, true]],
        Some("xor") => [[false, true], [true, false]],
        _ => [[false, false], [false, true]],
    };
    let combine = move |answer: bool, c: u64| {
        u64::from(table[usize::from(answer)][usize::from(third.holds(c))])
    };
    let sources = [d.source(a, compared)?, d.source(b, compared)?, third.reg];

    if d.opcode == "setp" {
        return Ok(Action::map(d.destinations(to)?, sources, move |[a, b, c]| {
            let first = test.holds(a, b);
            [
                combine(first, c),
                combine(if compared.pair { test.holds(a >> 16, b >> 16) } else { !first }, c),
            ]
        }));
    }
    let truth = if ty.is_float() { Format::plain(ty).write(Exact(1.0, 0.0)) } else { u64::MAX };
    Ok(Action::map([d.destination(to)?], sources, move |[a, b, c]| {
        let element = |shift: u32| truth * combine(test.holds(a >> shift, b >> shift), c);
        [if compared.pair { element(0) & 0xffff | element(16) << 16 } else { element(0) }]
    }))
}

fn classify(d: &mut Decoder<'_, '_>, ty: Type) -> Result<Action> {
    let class =
        d.pick("finite infinite number notanumber normal subnormal").ok_or(Problem::Unsupported)?;
    let format = Format::plain(ty);
    d.map([ty], move |[bits]| {
        let value = format.read(bits);
        let subnormal = value != 0.0 && format.flushing(true).read(bits) == 0.0;
        u64::from(match class {
            "finite" => value.is_finite(),
            "infinite" => value.is_infinite(),
            "number" => !value.is_nan(),
            "notanumber" => value.is_nan(),
            "normal" => value.is_finite() && !subnormal,
            _ => subnormal,
        })
    })
}

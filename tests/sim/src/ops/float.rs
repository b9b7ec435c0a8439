//! Floating-point arithmetic, in every format. The approximate instructions are exact here.

use super::rounding::{Direction, Exact, Format};
use crate::exec::Action;
use crate::ptx::decode::{Decoder, Problem, Result};

pub(super) fn decode(d: &mut Decoder<'_, '_>) -> Result<Action> {
    let ty = d.ty()?;
    if !ty.is_float() {
        return Err(Problem::Unsupported);
    }
    let format = Format::decode(d, ty);
    d.pick("approx full");
    let down = format.direction == Direction::Down;
    // Rounding down is the one direction in which x - x is negative.
    let sum = move |a: f64, b: f64| match Exact::sum(a, b) {
        Exact(zero, _) if down && zero == 0.0 => Exact(-(-a - b), 0.0),
        exact => exact,
    };
    // For narrower formats, and for nearest, the `f64` result alone tells how to round.
    let narrow = ty.bits < 64;
    let directed = !narrow && format.direction != Direction::Nearest;
    let with_rest = move |result: f64, products: &[[f64; 2]]| {
        if directed { Exact::with_rest(result, products) } else { Exact(result, 0.0) }
    };
    let fused = move |a: f64, b: f64, c: f64| match with_rest(
        a.mul_add(b, c),
        &[[a, b], [c, 1.0], [a.mul_add(b, c), -1.0]],
    ) {
        Exact(zero, rest) if down && zero == 0.0 && rest == 0.0 => Exact(-(-a).mul_add(b, -c), 0.0),
        exact => exact,
    };
    let quotient = move |a: f64, b: f64| match a / b {
        q if b == 0.0 => Exact(q, 0.0),
        q => with_rest(q, &[[a, b.signum()], [q, -b.abs()]]),
    };

    let function: fn(f64) -> f64 = match d.opcode {
        "add" => return apply(d, format, move |[a, b]| sum(a, b)),
        "sub" => return apply(d, format, move |[a, b]| sum(a, -b)),
        "mul" => return apply(d, format, move |[a, b]| with_rest(a * b, &[[a, b], [a * b, -1.0]])),
        "fma" | "mad" if narrow => return apply(d, format, move |[a, b, c]| sum(a * b, c)),
        "fma" | "mad" => return apply(d, format, move |[a, b, c]| fused(a, b, c)),
        "div" => return apply(d, format, move |[a, b]| quotient(a, b)),
        "rcp" => return apply(d, format, move |[a]| quotient(1.0, a)),
        "sqrt" => {
            return apply(d, format, move |[a]| {
                with_rest(a.sqrt(), &[[a, 1.0], [a.sqrt(), -a.sqrt()]])
            });
        }
        "min" | "max" => {
            let (least, nan_wins) = (d.opcode == "min", d.flag("NaN"));
            return apply(d, format, move |[a, b]| Exact(extreme(a, b, least, nan_wins), 0.0));
        }
        "copysign" => {
            return d
                .map([ty; 2], move |[a, b]| a & 1 << (ty.bits - 1) | b & !(1 << (ty.bits - 1)));
        }
        "abs" => f64::abs,
        "neg" => |a| -a,
        "rsqrt" => |a| 1.0 / a.sqrt(),
        "sin" => f64::sin,
        "cos" => f64::cos,
        "lg2" => f64::log2,
        "ex2" => f64::exp2,
        _ => f64::tanh,
    };
    apply(d, format, move |[a]| Exact(function(a), 0.0))
}

fn apply<const N: usize>(
    d: &mut Decoder<'_, '_>,
    format: Format,
    f: impl Fn([f64; N]) -> Exact + Send + Sync + 'static,
) -> Result<Action> {
    d.map([format.ty; N], move |operands| format.each(operands, &f))
}

fn extreme(a: f64, b: f64, least: bool, nan_wins: bool) -> f64 {
    match (a.is_nan(), b.is_nan()) {
        (true, _) | (_, true) if nan_wins => f64::NAN,
        (true, _) => b,
        (_, true) => a,
        // The total order puts -0 below +0, as the GPU does.
        _ if a.total_cmp(&b).is_lt() == least => a,
        _ => b,
    }
}

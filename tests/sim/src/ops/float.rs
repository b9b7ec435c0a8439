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
    // Narrower operands have an exact product in `f64`, and nearest needs nothing more.
    let (narrow, nearest) = (ty.bits < 64, format.direction == Direction::Nearest);
    let down = format.direction == Direction::Down;
    let sum = move |a: f64, b: f64| {
        let exact = Exact::sum(a, b).of_finite(&[a, b]);
        // Rounding down is the one direction in which x - x is negative.
        if down && exact.0 == 0.0 { Exact(-(-a - b), 0.0) } else { exact }
    };
    let quotient = |a: f64, b: f64| match a / b {
        q if b == 0.0 => Exact(q, 0.0),
        q => Exact(q, (-q).mul_add(b, a) * b.signum()).of_finite(&[a, b]),
    };

    let function: fn(f64) -> f64 = match d.opcode {
        "add" => return apply(d, format, move |[a, b]| sum(a, b)),
        "sub" => return apply(d, format, move |[a, b]| sum(a, -b)),
        "mul" if narrow || nearest => return apply(d, format, |[a, b]| Exact(a * b, 0.0)),
        "mul" => {
            return apply(d, format, |[a, b]| {
                Exact(a * b, a.mul_add(b, -a * b)).of_finite(&[a, b])
            });
        }
        "fma" | "mad" if narrow => return apply(d, format, move |[a, b, c]| sum(a * b, c)),
        "fma" | "mad" => return apply(d, format, move |[a, b, c]| fused(a, b, c, nearest)),
        "div" => return apply(d, format, move |[a, b]| quotient(a, b)),
        "rcp" => return apply(d, format, move |[a]| quotient(1.0, a)),
        "sqrt" => return apply(d, format, |[a]| Exact(a.sqrt(), (-a.sqrt()).mul_add(a.sqrt(), a))),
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

/// `a * b + c` in `f64`. What it leaves out is found by splitting the product and each sum in two.
fn fused(a: f64, b: f64, c: f64, nearest: bool) -> Exact {
    let result = a.mul_add(b, c);
    if nearest {
        return Exact(result, 0.0);
    }
    let product = a * b;
    let low = Exact::sum(c, a.mul_add(b, -product));
    let high = Exact::sum(product, low.0);
    Exact(result, (high.0 - result) + high.1 + low.1).of_finite(&[a, b, c])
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

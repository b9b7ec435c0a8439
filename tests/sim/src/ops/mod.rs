//! The instructions, one family to a file. Each turns a statement into an [`Action`].

mod asynchronous;
mod atomic;
mod bits;
mod builtin;
mod collective;
mod compare;
mod control;
mod convert;
mod float;
mod fp8;
mod fragment;
mod integer;
mod matrix;
mod mbarrier;
mod memory;
mod moves;
mod rounding;
mod sampling;
mod tensor;
mod texture;

pub(crate) use self::builtin::{BUILTINS, call_builtin};
pub(crate) use self::control::leave;
pub(crate) use self::tensor::TensorMap;
use crate::exec::{Action, Rule};
use crate::ptx::decode::{Decoder, Problem, Result, malformed};
use crate::ptx::syntax::Operand;
use crate::ptx::types::Type;

type Family = fn(&mut Decoder<'_, '_>) -> Result<Action>;

const FAMILIES: [(&str, Family); 15] = [
    ("add sub mul mad div abs neg min max", arithmetic),
    ("addc subc madc mul24 mad24 sad rem dp4a dp2a", integer::decode),
    ("fma rcp sqrt rsqrt sin cos lg2 ex2 tanh copysign", float::decode),
    (
        "and or xor not cnot lop3 shl shr shf popc clz bfind brev bfe bfi prmt fns bmsk szext",
        bits::decode,
    ),
    ("set setp selp slct testp", compare::decode),
    ("cvt", convert::decode),
    ("mov cvta isspacep", moves::decode),
    ("ld ldu st membar fence prefetch nanosleep griddepcontrol", memory::decode),
    ("cp", asynchronous::decode),
    ("mbarrier", mbarrier::decode),
    ("ldmatrix stmatrix movmatrix mma wmma", matrix::decode),
    ("tex suld sust", texture::decode),
    ("atom red", atomic::decode),
    ("shfl vote match redux activemask elect", collective::decode),
    ("bra brx call ret exit trap bar barrier", control::decode),
];

/// Real instructions that are left out. Any other name is a mistake in the text.
const LEFT_OUT: &str = "alloca applypriority brkpt clusterlaunchcontrol createpolicy discard getctarank \
    istypep mapa multimem pmevent prefetchu setmaxnreg stackrestore \
    stacksave suq sured tcgen05 tensormap tld4 txq vabsdiff vabsdiff2 vabsdiff4 vadd vadd2 \
    vadd4 vavrg2 vavrg4 vmad vmax vmax2 vmax4 vmin vmin2 vmin4 vset vset2 vset4 vshl vshr vsub vsub2 vsub4 wgmma";

pub(crate) fn supported() -> impl Iterator<Item = &'static str> {
    FAMILIES.iter().flat_map(|(opcodes, _)| opcodes.split(' '))
}

pub(crate) fn decode(d: &mut Decoder<'_, '_>) -> Result<Action> {
    let lists = |opcodes: &str| opcodes.split(' ').any(|opcode| opcode == d.opcode);
    d.flow.rule = match (d.opcode, d.operands) {
        ("selp", _) => Rule::Select,
        ("and", _) => Rule::Unless(0),
        ("or", _) if d.modifiers == ["pred"] => Rule::Unless(1),
        ("mov", [_, Operand::List(_)]) | ("cvt", [_, _, _]) | ("prmt" | "bfi", _) => Rule::All,
        ("ld" | "atom" | "vote" | "match" | "mma" | "wmma" | "ldmatrix" | "movmatrix", _) => {
            Rule::Never
        }
        _ => Rule::Any,
    };
    let action = match FAMILIES.iter().find(|(opcodes, _)| lists(opcodes)) {
        Some((_, family)) => family(d)?,
        None if lists(LEFT_OUT) => return Err(Problem::Unsupported),
        None => return malformed("there is no such instruction"),
    };
    if d.modifiers.is_empty() { Ok(action) } else { Err(Problem::Unsupported) }
}

fn arithmetic(d: &mut Decoder<'_, '_>) -> Result<Action> {
    let on_floats =
        d.modifiers.iter().any(|modifier| Type::parse(modifier).is_some_and(Type::is_float));
    if on_floats { float::decode(d) } else { integer::decode(d) }
}

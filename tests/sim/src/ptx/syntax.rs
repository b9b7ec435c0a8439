//! A module as it was written, with its declarations laid out but its instructions not yet decoded.

use std::collections::HashMap;

use super::source::{Location, Sources};
use super::types::{Space, Type};

#[derive(Default)]
pub(crate) struct Module<'a> {
    /// 85 for `.version 8.5`.
    pub(crate) version: u32,
    /// 90 for `.target sm_90a`.
    pub(crate) architecture: u32,
    pub(crate) sources: Sources,
    pub(crate) variables: Vec<Declared<'a>>,
    pub(crate) functions: Vec<Function<'a>>,
    pub(crate) names: HashMap<&'a str, Meaning>,
}

/// A variable or parameter, in any space.
#[derive(Clone)]
pub(crate) struct Declared<'a> {
    pub(crate) name: &'a str,
    pub(crate) line: u32,
    pub(crate) space: Space,
    pub(crate) element: Type,
    pub(crate) align: usize,
    /// Zero for `extern` shared memory, whose size the launch gives.
    pub(crate) size: usize,
    pub(crate) initial: Vec<Operand<'a>>,
}

#[derive(Default)]
pub(crate) struct Function<'a> {
    pub(crate) name: &'a str,
    pub(crate) layout: Layout,
    /// A declaration has none.
    pub(crate) scopes: Vec<Scope<'a>>,
    pub(crate) statements: Vec<Statement<'a>>,
    /// The registers that are declared `.pred`.
    pub(crate) predicates: Vec<std::ops::Range<usize>>,
}

/// What a caller must know of a function.
#[derive(Clone, Default)]
pub(crate) struct Layout {
    pub(crate) is_kernel: bool,
    /// In the parameter space for a kernel, and in the frame for any other function.
    pub(crate) params: Vec<Slot>,
    pub(crate) result: Option<Slot>,
    pub(crate) registers: usize,
    pub(crate) frame_bytes: usize,
    pub(crate) max_threads: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Slot {
    pub(crate) offset: usize,
    pub(crate) size: usize,
}

#[derive(Default)]
pub(crate) struct Scope<'a> {
    pub(crate) parent: Option<usize>,
    pub(crate) names: HashMap<&'a str, Meaning>,
    /// `%r<10>` declares `%r0` to `%r9`: the first register and the count, by prefix.
    pub(crate) numbered: HashMap<&'a str, (usize, usize)>,
}

/// What a name stands for. The numbers index the function's or the module's lists.
#[derive(Clone, Debug)]
pub(crate) enum Meaning {
    Register(usize),
    Frame(Slot),
    KernelParam(Slot),
    Variable(usize),
    Function(usize),
    Label(usize),
    Labels(Vec<String>),
}

pub(crate) struct Statement<'a> {
    pub(crate) line: u32,
    pub(crate) location: Location,
    pub(crate) scope: usize,
    pub(crate) guard: Option<Operand<'a>>,
    pub(crate) opcode: &'a str,
    pub(crate) modifiers: Vec<&'a str>,
    pub(crate) operands: Vec<Operand<'a>>,
}

#[derive(Clone, Debug)]
pub(crate) enum Operand<'a> {
    Literal(Literal),
    Name {
        name: &'a str,
        component: Option<&'a str>,
        offset: u64,
    },
    /// `!p`
    Not(Box<Self>),
    /// `d|p`
    Both(Box<[Self; 2]>),
    /// `[a]`; only texture instructions put several things there.
    Address(Vec<Self>),
    /// `{a, b}` or `(a, b)`
    List(Vec<Self>),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Literal {
    Integer(u64),
    Single(f32),
    Double(f64),
}

impl Literal {
    pub(crate) fn negated(self) -> Self {
        match self {
            Self::Integer(value) => Self::Integer(value.wrapping_neg()),
            Self::Single(value) => Self::Single(-value),
            Self::Double(value) => Self::Double(-value),
        }
    }

    /// As an operand of type `ty`.
    pub(crate) fn bits(self, ty: Type) -> u64 {
        match self {
            Self::Integer(value) => value,
            Self::Single(value) if ty == Type::F64 => f64::from(value).to_bits(),
            Self::Single(value) => value.to_bits().into(),
            Self::Double(value) if ty == Type::F32 => (value as f32).to_bits().into(),
            Self::Double(value) => value.to_bits(),
        }
    }
}

impl Function<'_> {
    /// Looks outwards from `scope`, short of the module.
    pub(crate) fn find(&self, scope: usize, name: &str) -> Option<Meaning> {
        let scopes =
            std::iter::successors(self.scopes.get(scope), |scope| self.scopes.get(scope.parent?));
        let prefix = name.trim_end_matches(|c: char| c.is_ascii_digit());
        scopes.into_iter().find_map(|scope| {
            scope.names.get(name).cloned().or_else(|| {
                let (first, count) = scope.numbered.get(prefix)?;
                let number: usize = name[prefix.len()..].parse().ok()?;
                (number < *count).then(|| Meaning::Register(first + number))
            })
        })
    }
}

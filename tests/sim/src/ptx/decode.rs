//! What the instruction families use to read one statement's modifiers and operands.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::program::{CODE, Constant, Mentions};
use super::syntax::{Function, Layout, Meaning, Module, Operand, Slot, Statement};
use super::types::{Space, Type};
use crate::exec::{Action, Condition, Flow, Reg};

pub(crate) enum Problem {
    Malformed(String),
    /// It may well be PTX, but the simulator does not run it.
    Unsupported,
}

pub(crate) type Result<T> = std::result::Result<T, Problem>;

pub(crate) fn malformed<T>(why: impl Into<String>) -> Result<T> {
    Err(Problem::Malformed(why.into()))
}

/// A register plus a constant, in some space.
#[derive(Clone, Copy)]
pub(crate) struct Address {
    pub(crate) space: Space,
    pub(crate) base: Reg,
    pub(crate) offset: u64,
}

pub(crate) struct Decoder<'a, 't> {
    pub(crate) opcode: &'t str,
    /// The same for all statements with this opcode and these modifiers.
    pub(crate) kind: u64,
    /// Those not yet read. Any left at the end make the instruction unsupported.
    pub(crate) modifiers: Vec<&'t str>,
    pub(crate) operands: &'a [Operand<'t>],
    /// The registers that it has been seen to read and to write.
    pub(crate) flow: Flow,
    module: &'a Module<'t>,
    function: &'a Function<'t>,
    start: usize,
    scope: usize,
    constants: &'a mut HashMap<Constant, usize>,
    mentions: &'a mut Mentions,
}

impl<'a, 't> Decoder<'a, 't> {
    pub(super) fn new(
        module: &'a Module<'t>,
        function: &'a Function<'t>,
        start: usize,
        statement: &'a Statement<'t>,
        constants: &'a mut HashMap<Constant, usize>,
        mentions: &'a mut Mentions,
    ) -> Self {
        let Statement { opcode, modifiers, operands, scope, .. } = statement;
        let kind = BuildHasherDefault::<DefaultHasher>::new().hash_one((opcode, modifiers));
        let modifiers = modifiers.clone();
        Self {
            opcode,
            kind,
            modifiers,
            operands,
            flow: Flow::default(),
            module,
            function,
            start,
            scope: *scope,
            constants,
            mentions,
        }
    }

    /// Takes the first modifier that `read` understands.
    pub(crate) fn take<T>(&mut self, read: impl Fn(&'t str) -> Option<T>) -> Option<T> {
        let index = self.modifiers.iter().position(|modifier| read(modifier).is_some())?;
        read(self.modifiers.remove(index))
    }

    /// Takes whichever of some space-separated modifiers is there.
    pub(crate) fn pick(&mut self, choices: &'static str) -> Option<&'static str> {
        self.take(|modifier| choices.split(' ').find(|choice| *choice == modifier))
    }

    pub(crate) fn flag(&mut self, name: &'static str) -> bool {
        self.pick(name).is_some()
    }

    pub(crate) fn ty(&mut self) -> Result<Type> {
        let missing = if self.modifiers.is_empty() {
            malformed("the type is missing")
        } else {
            Err(Problem::Unsupported)
        };
        self.take(Type::parse).map_or(missing, Ok)
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.function.layout
    }

    /// The operands, which must number `N`.
    pub(crate) fn exactly<const N: usize>(&self) -> Result<&'a [Operand<'t>; N]> {
        self.operands.try_into().or_else(|_| self.miscounted(N))
    }

    fn miscounted<T>(&self, expected: usize) -> Result<T> {
        // A modifier that we do not know may be what adds an operand.
        if !self.modifiers.is_empty() {
            return Err(Problem::Unsupported);
        }
        malformed(format!("it has {} operands, and takes {expected}", self.operands.len()))
    }

    fn meaning(&mut self, name: &str) -> Result<Meaning> {
        let meaning =
            self.function.find(self.scope, name).or_else(|| self.module.names.get(name).cloned());
        match meaning {
            Some(Meaning::Variable(index)) => _ = self.mentions.variables.insert(index),
            Some(Meaning::Function(index)) => _ = self.mentions.functions.insert(index),
            _ => {}
        }
        meaning.map_or_else(|| malformed(format!("`{name}` is not declared")), Ok)
    }

    fn named(&mut self, operand: &Operand<'_>) -> Result<Meaning> {
        match operand {
            Operand::Name { name, component: None, offset: 0 } => self.meaning(name),
            Operand::Name { .. } => Err(Problem::Unsupported),
            _ => malformed("an operand should be a name"),
        }
    }

    pub(crate) fn constant(&mut self, value: u64) -> Reg {
        self.intern(Constant { value, variable: None })
    }

    fn intern(&mut self, constant: Constant) -> Reg {
        let next = self.constants.len();
        Reg::constant(*self.constants.entry(constant).or_insert(next))
    }

    pub(crate) fn destination(&mut self, operand: &Operand<'_>) -> Result<Reg> {
        if matches!(operand, Operand::Name { name: "_", .. }) {
            return Ok(Reg::SINK);
        }
        match self.named(operand)? {
            Meaning::Register(index) => {
                self.flow.destinations.push(Reg::declared(index));
                Ok(Reg::declared(index))
            }
            _ => malformed("the destination is not a register"),
        }
    }

    /// `d` or `d|p`.
    pub(crate) fn destinations(&mut self, operand: &Operand<'_>) -> Result<[Reg; 2]> {
        match operand {
            Operand::Both(both) => Ok([self.destination(&both[0])?, self.destination(&both[1])?]),
            _ => Ok([self.destination(operand)?, Reg::SINK]),
        }
    }

    pub(crate) fn source(&mut self, operand: &Operand<'_>, ty: Type) -> Result<Reg> {
        match self.sum(operand, ty)? {
            Address { base, offset: 0, .. } => Ok(base),
            _ => Err(Problem::Unsupported),
        }
    }

    /// Any single value. The space is `Local` if it is the address of something in the frame.
    pub(crate) fn sum(&mut self, operand: &Operand<'_>, ty: Type) -> Result<Address> {
        self.value(operand, ty).inspect(|value| self.flow.sources.push(value.base))
    }

    /// The registers of `{a, b}`, or a single one.
    pub(crate) fn vector(&mut self, operand: &Operand<'_>, written: bool) -> Result<Vec<Reg>> {
        let all =
            if let Operand::List(all) = operand { &all[..] } else { std::slice::from_ref(operand) };
        let register =
            |one| if written { self.destination(one) } else { self.source(one, Type::U32) };
        all.iter().map(register).collect()
    }

    /// `[a+8]` in `space`, for an instruction that has addresses in several.
    pub(crate) fn address_in(&mut self, operand: &Operand<'_>, space: Space) -> Result<Address> {
        let Operand::Address(inside) = operand else {
            return malformed("an address needs brackets");
        };
        let [inside] = &inside[..] else { return malformed("an address is one value") };
        let address = self.sum(inside, Type::U64)?;
        // A device function's parameters live in its frame.
        Ok(if address.space == Space::Local { address } else { Address { space, ..address } })
    }

    fn value(&mut self, operand: &Operand<'_>, ty: Type) -> Result<Address> {
        let plain = |base: Reg, offset: u64| Address { space: Space::Generic, base, offset };
        let (name, component, offset) = match *operand {
            Operand::Literal(literal) => return Ok(plain(self.constant(literal.bits(ty)), 0)),
            Operand::Name { name, component, offset } => (name, component, offset),
            _ => return malformed("an operand should be a register or a number"),
        };
        if let Some(special) = Reg::special(name, component) {
            self.mentions.reserved_shared |= name.starts_with("%reserved_smem");
            return special.map(|base| plain(base, offset)).ok_or(Problem::Unsupported);
        }
        Ok(match self.meaning(name)? {
            _ if component.is_some() => return Err(Problem::Unsupported),
            Meaning::Register(index) => plain(Reg::declared(index), offset),
            Meaning::Frame(slot) => Address {
                space: Space::Local,
                base: Reg::FRAME,
                offset: offset.wrapping_add(slot.offset as u64),
            },
            Meaning::KernelParam(slot) => {
                plain(self.constant(offset.wrapping_add(slot.offset as u64)), 0)
            }
            Meaning::Variable(index) => {
                plain(self.intern(Constant { value: offset, variable: Some(index) }), 0)
            }
            Meaning::Function(index) => plain(self.constant(CODE + index as u64), 0),
            Meaning::Label(_) | Meaning::Labels(_) => {
                return malformed(format!("`{name}` is a label"));
            }
        })
    }

    /// `[a+8]`, in the space that the modifiers name.
    pub(crate) fn address(&mut self, operand: &Operand<'_>) -> Result<Address> {
        let space = self.take(Space::parse).unwrap_or(Space::Generic);
        self.address_in(operand, space)
    }

    pub(crate) fn is_predicate(&self, operand: &Operand<'_>) -> bool {
        let is_among = |index| self.function.predicates.iter().any(|range| range.contains(&index));
        let Operand::Name { name, .. } = operand else { return false };
        matches!(self.function.find(self.scope, name), Some(Meaning::Register(index)) if is_among(index))
    }

    /// `p` or `!p`.
    pub(crate) fn condition(&mut self, operand: &Operand<'_>) -> Result<Condition> {
        let (operand, wanted) =
            if let Operand::Not(inner) = operand { (&**inner, false) } else { (operand, true) };
        Ok(Condition { reg: self.source(operand, Type::U32)?, wanted })
    }

    /// The places in the program that a label, or a list of them, stands for.
    pub(crate) fn targets(&mut self, operand: &Operand<'_>) -> Result<Vec<usize>> {
        let labels = match self.named(operand)? {
            Meaning::Labels(names) => {
                names.iter().map(|name| self.meaning(name)).collect::<Result<_>>()?
            }
            single => vec![single],
        };
        let place = |label: Meaning| match label {
            Meaning::Label(index) => Ok(self.start + index),
            _ => malformed("the target is not a label"),
        };
        labels.into_iter().map(place).collect()
    }

    /// The `.param` variables in a call's parentheses.
    pub(crate) fn slots(&mut self, list: &[Operand<'_>]) -> Result<Vec<Slot>> {
        let slot = |operand: &Operand<'_>| match self.named(operand)? {
            Meaning::Frame(slot) => Ok(slot),
            _ => Err(Problem::Unsupported),
        };
        list.iter().map(slot).collect()
    }

    /// A destination, and then one source of each type.
    pub(crate) fn registers<const N: usize>(
        &mut self,
        types: [Type; N],
    ) -> Result<(Reg, [Reg; N])> {
        let operands = self.operands;
        if operands.len() != N + 1 {
            return self.miscounted(N + 1);
        }
        let mut sources = [Reg::SINK; N];
        for (index, source) in sources.iter_mut().enumerate() {
            *source = self.source(&operands[index + 1], types[index])?;
        }
        Ok((self.destination(&operands[0])?, sources))
    }

    /// The usual instruction: each lane's destination is a function of its sources.
    pub(crate) fn map<const N: usize>(
        &mut self,
        types: [Type; N],
        f: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
    ) -> Result<Action> {
        let (destination, sources) = self.registers(types)?;
        Ok(Action::map([destination], sources, move |values| [f(values)]))
    }
}

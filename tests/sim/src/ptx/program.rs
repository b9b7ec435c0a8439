//! A module that is ready to run.

use std::collections::{BTreeSet, HashMap};

use super::decode::{Decoder, Problem};
use super::source::Sources;
use super::syntax::{self, Declared, Layout, Meaning, Operand};
use super::types::Space;
use super::{Result, SyntaxError};
use crate::exec::{Action, Fault, Flow, Instruction};
use crate::ops;

/// A function's address is this plus its index.
pub(crate) const CODE: u64 = 0x00e4 << 48;

pub(crate) struct Program {
    pub(crate) version: u32,
    pub(crate) architecture: u32,
    sources: Sources,
    /// Of all functions, one after another.
    pub(crate) code: Vec<Instruction>,
    pub(crate) functions: Vec<Function>,
    pub(crate) variables: Vec<Variable>,
    /// Every literal and address in the code. Each gets a register of its own.
    pub(crate) constants: Vec<Constant>,
}

pub(crate) struct Function {
    pub(crate) name: String,
    pub(crate) layout: Layout,
    /// Its first instruction, unless it is only declared.
    pub(crate) start: Option<usize>,
    mentions: Mentions,
}

/// The variables and functions that some code names.
#[derive(Default)]
pub(crate) struct Mentions {
    pub(crate) variables: BTreeSet<usize>,
    pub(crate) functions: BTreeSet<usize>,
    /// Whether it uses the shared memory that the driver sets aside for cooperative groups.
    pub(crate) reserved_shared: bool,
    unsupported: BTreeSet<String>,
}

pub(crate) struct Variable {
    pub(crate) name: String,
    pub(crate) is_shared: bool,
    pub(crate) size: usize,
    align: usize,
    element_bytes: usize,
    initial: Vec<Constant>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Constant {
    pub(crate) value: u64,
    /// A variable whose address is added.
    pub(crate) variable: Option<usize>,
}

impl Constant {
    pub(crate) fn resolve(self, addresses: &[u64]) -> u64 {
        self.value.wrapping_add(self.variable.map_or(0, |index| addresses[index]))
    }
}

impl Program {
    pub(super) fn new(module: syntax::Module<'_>) -> Result<Self> {
        let (mut code, mut functions, mut constants) = (Vec::new(), Vec::new(), HashMap::new());
        for function in &module.functions {
            let (start, mut mentions) = (code.len(), Mentions::default());
            for statement in &function.statements {
                let decoder = Decoder::new(
                    &module,
                    function,
                    start,
                    statement,
                    &mut constants,
                    &mut mentions,
                );
                let (decoded, is_supported) = instruction(decoder, statement)?;
                code.push(decoded);
                mentions.unsupported.extend((!is_supported).then(|| statement.name()));
            }
            let last = function.statements.last().map(|last| (last.line, last.location));
            let ((line, location), flow) = (last.unwrap_or_default(), Flow::default());
            code.push(Instruction {
                guard: None,
                action: ops::leave(&function.layout),
                flow,
                line,
                location,
            });
            let start = (!function.scopes.is_empty()).then_some(start);
            functions.push(Function {
                name: function.name.into(),
                layout: function.layout.clone(),
                start,
                mentions,
            });
        }
        let variables =
            module.variables.iter().map(|v| Variable::new(v, &module)).collect::<Result<_>>()?;
        let mut constants: Vec<(Constant, usize)> = constants.into_iter().collect();
        constants.sort_by_key(|(_, index)| *index);
        let constants = constants.into_iter().map(|(constant, _)| constant).collect();
        let syntax::Module { version, architecture, sources, .. } = module;
        Ok(Self { version, architecture, sources, code, functions, variables, constants })
    }

    pub(crate) fn kernel(&self, name: &str) -> Option<usize> {
        self.functions
            .iter()
            .position(|f| f.name == name && f.layout.is_kernel && f.start.is_some())
    }

    /// Says where the instruction at `pc` came from.
    pub(crate) fn place(&self, pc: usize) -> String {
        self.sources.describe(self.code[pc].location, self.code[pc].line)
    }

    /// Returns the instructions and functions that `kernel` can reach, and that the simulator lacks.
    pub(crate) fn lacks(&self, kernel: usize) -> Vec<String> {
        let reached = self.reach(kernel);
        let functions = reached.functions.iter().map(|index| &self.functions[*index]);
        let absent =
            functions.filter(|one| one.start.is_none() && !ops::BUILTINS.contains(&&*one.name));
        absent.map(|one| one.name.clone()).chain(reached.unsupported).collect()
    }

    /// Returns all that `kernel` names, and that the functions which it may call do.
    pub(crate) fn reach(&self, kernel: usize) -> Mentions {
        let initial = self.variables.iter().flat_map(|variable| &variable.initial);
        let in_tables = initial.filter_map(|constant| self.function_at(constant.value));
        let mut next: Vec<usize> =
            in_tables.filter(|f| !self.functions[*f].layout.is_kernel).collect();
        next.push(kernel);
        let mut reached = Mentions::default();
        while let Some(function) = next.pop() {
            if reached.functions.insert(function) {
                let own = &self.functions[function].mentions;
                next.extend(&own.functions);
                reached.variables.extend(&own.variables);
                reached.reserved_shared |= own.reserved_shared;
                reached.unsupported.extend(own.unsupported.iter().cloned());
            }
        }
        reached
    }

    /// Gives an address to each shared variable that `kernel` can reach, and returns the bytes
    /// that come before the dynamic part.
    pub(crate) fn lay_out_shared(&self, kernel: usize, addresses: &mut [u64]) -> usize {
        let reached = self.reach(kernel);
        let mut shared: Vec<usize> =
            reached.variables.into_iter().filter(|v| self.variables[*v].is_shared).collect();
        shared.sort_by_key(|v| {
            (self.variables[*v].size == 0, std::cmp::Reverse(self.variables[*v].align))
        });
        let mut bytes: usize = 0;
        for index in shared {
            let Variable { size, align, .. } = self.variables[index];
            bytes = bytes.next_multiple_of(if size == 0 { align.max(16) } else { align });
            addresses[index] = bytes as u64;
            bytes += size;
        }
        bytes
    }

    pub(crate) fn function_at(&self, address: u64) -> Option<usize> {
        usize::try_from(address.checked_sub(CODE)?)
            .ok()
            .filter(|index| *index < self.functions.len())
    }
}

/// Decodes a statement, and says whether it is supported. If not, it fails only the kernel that
/// reaches it, so the others still run.
fn instruction(
    mut decoder: Decoder<'_, '_>,
    statement: &syntax::Statement<'_>,
) -> Result<(Instruction, bool)> {
    let syntax::Statement { line, location, .. } = *statement;
    let (guard, action) =
        match statement.guard.as_ref().map(|guard| decoder.condition(guard)).transpose() {
            Ok(guard) => {
                decoder.flow = Flow::default();
                (guard, ops::decode(&mut decoder))
            }
            Err(problem) => (None, Err(problem)),
        };
    let is_supported = action.is_ok();
    let action = match action {
        Ok(action) => action,
        Err(Problem::Malformed(why)) => {
            return Err(SyntaxError { line, message: format!("`{}`: {why}", statement.name()) });
        }
        Err(Problem::Unsupported) => {
            let what = format!("this use of the instruction `{}`", statement.name());
            Action::compute(move |_| Err(Fault::unsupported(&what)))
        }
    };
    Ok((Instruction { guard, action, flow: decoder.flow, line, location }, is_supported))
}

impl syntax::Statement<'_> {
    fn name(&self) -> String {
        [&[self.opcode], &self.modifiers[..]].concat().join(".")
    }
}

impl Function {
    /// Its name as the source has it, without its parameters.
    pub(crate) fn demangled(&self) -> String {
        let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
        let symbol =
            cpp_demangle::Symbol::new(&self.name).ok().filter(|_| self.name.starts_with("_Z"));
        symbol
            .and_then(|symbol| symbol.demangle_with_options(&options).ok())
            .unwrap_or_else(|| self.name.clone())
    }
}

impl Variable {
    fn new(declared: &Declared<'_>, module: &syntax::Module<'_>) -> Result<Self> {
        let constant = |operand: &Operand<'_>| match operand {
            Operand::Literal(literal) => {
                Some(Constant { value: literal.bits(declared.element), variable: None })
            }
            Operand::Name { name, offset, .. } => match module.names.get(name)? {
                Meaning::Variable(index) => {
                    Some(Constant { value: *offset, variable: Some(*index) })
                }
                Meaning::Function(index) => {
                    Some(Constant { value: CODE + *index as u64, variable: None })
                }
                _ => None,
            },
            _ => None,
        };
        let initial =
            declared.initial.iter().map(constant).collect::<Option<_>>().ok_or_else(|| {
                SyntaxError {
                    line: declared.line,
                    message: format!(
                        "an initial value of `{}` is neither a number nor an address",
                        declared.name
                    ),
                }
            })?;
        Ok(Self {
            name: declared.name.into(),
            is_shared: declared.space == Space::Shared,
            size: declared.size,
            align: declared.align,
            element_bytes: declared.element.bytes(),
            initial,
        })
    }

    /// Its first bytes. The rest start as zero.
    pub(crate) fn initial_bytes(&self, addresses: &[u64]) -> Vec<u8> {
        let bytes = |constant: &Constant| {
            constant.resolve(addresses).to_le_bytes().into_iter().take(self.element_bytes)
        };
        self.initial.iter().flat_map(bytes).collect()
    }
}

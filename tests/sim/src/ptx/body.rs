//! Parses what lies between a function's braces.

use super::lex::{Token, Tokens};
use super::source::Location;
use super::syntax::{Function, Meaning, Module, Operand, Scope, Statement};
use super::types::Space;
use super::{Result, parse};

const MOST_REGISTERS: usize = 1 << 16;
const DEEPEST_OPERAND: usize = 8;
const DEEPEST_SCOPE: usize = 256;

pub(super) fn parse<'a>(
    t: &mut Tokens<'a>,
    function: &mut Function<'a>,
    module: &mut Module<'a>,
) -> Result<()> {
    t.expect('{')?;
    let mut open = vec![0];
    while let Some(&scope) = open.last() {
        match t.peek() {
            Token::Mark('{') if open.len() == DEEPEST_SCOPE => {
                return t.error("the braces nest too deeply");
            }
            Token::Mark('{') => {
                t.skip();
                open.push(function.scopes.len());
                function.scopes.push(Scope { parent: Some(scope), ..Scope::default() });
            }
            Token::Mark('}') => {
                t.skip();
                open.pop();
            }
            Token::Mark(';') => t.skip(),
            Token::Dotted("loc") => module.sources.add_location(&t.rest_of_line()),
            Token::Dotted("pragma") => t.skip_past(';')?,
            Token::Dotted("reg") => registers(t, function, scope)?,
            Token::Dotted("local" | "param" | "shared" | "global" | "const") => {
                for variable in parse::declarations(t)? {
                    let name = variable.name;
                    let meaning = if matches!(variable.space, Space::Local | Space::Param) {
                        Meaning::Frame(parse::place(&mut function.layout.frame_bytes, &variable))
                    } else {
                        module.variables.push(variable);
                        Meaning::Variable(module.variables.len() - 1)
                    };
                    function.scopes[scope].names.insert(name, meaning);
                }
            }
            Token::Name(_) | Token::Mark('@') => {
                statement(t, function, scope, module.sources.current)?
            }
            _ => return t.expected("an instruction, a declaration or `}`"),
        }
    }
    Ok(())
}

fn registers<'a>(t: &mut Tokens<'a>, function: &mut Function<'a>, scope: usize) -> Result<()> {
    let (is_predicate, first) =
        (std::iter::from_fn(|| t.dotted()).last() == Some("pred"), function.layout.registers);
    let (scope, next) = (&mut function.scopes[scope], &mut function.layout.registers);
    let declare = |t: &mut Tokens<'a>| {
        let name = t.name()?;
        if t.eat('<') {
            let count = t.count()?;
            t.expect('>')?;
            scope.numbered.insert(name, (*next, count));
            *next += count;
        } else {
            scope.names.insert(name, Meaning::Register(*next));
            *next += 1;
        }
        if *next > MOST_REGISTERS {
            t.error(format!("there are more than {MOST_REGISTERS} registers"))
        } else {
            Ok(())
        }
    };
    t.list(';', declare)?;
    function.predicates.extend(is_predicate.then_some(first..function.layout.registers));
    Ok(())
}

/// An instruction or a label.
fn statement<'a>(
    t: &mut Tokens<'a>,
    function: &mut Function<'a>,
    scope: usize,
    location: Location,
) -> Result<()> {
    let line = t.line();
    let guard = if t.eat('@') { Some(operand(t, 0)?) } else { None };
    let opcode = t.name()?;
    if guard.is_none() && t.eat(':') {
        let meaning = match t.peek() {
            // They only tell the compiler what an indirect call may reach.
            Token::Dotted("callprototype" | "calltargets") => return t.skip_past(';'),
            Token::Dotted("branchtargets") => {
                t.skip();
                Meaning::Labels(t.list(';', |t| t.name().map(String::from))?)
            }
            _ => Meaning::Label(function.statements.len()),
        };
        function.scopes[scope].names.insert(opcode, meaning);
        return Ok(());
    }
    let modifiers = std::iter::from_fn(|| t.dotted()).collect();
    let operands = t.list(';', |t| operand(t, 0))?;
    function.statements.push(Statement {
        line,
        location,
        scope,
        guard,
        opcode,
        modifiers,
        operands,
    });
    Ok(())
}

pub(super) fn operand<'a>(t: &mut Tokens<'a>, depth: usize) -> Result<Operand<'a>> {
    if depth > DEEPEST_OPERAND {
        return t.error("the operand nests too deeply");
    }
    let inner = |t: &mut Tokens<'a>| operand(t, depth + 1);
    let first = t.peek();
    if matches!(first, Token::Number(_) | Token::Mark('-')) {
        return t.literal().map(Operand::Literal);
    }
    if !matches!(first, Token::Name(_) | Token::Mark('!' | '[' | '{' | '(')) {
        return t.expected("an operand");
    }
    t.skip();
    let operand = match first {
        // Every address that a variable can start with is generic here already.
        Token::Name("generic") if t.eat('(') => {
            let name = t.name()?;
            t.expect(')')?;
            Operand::Name { name, component: None, offset: t.offset()? }
        }
        Token::Name(name) => Operand::Name { name, component: t.dotted(), offset: t.offset()? },
        Token::Mark('!') => Operand::Not(Box::new(inner(t)?)),
        Token::Mark('[') => Operand::Address(t.list(']', inner)?),
        Token::Mark('{') => Operand::List(t.list('}', inner)?),
        _ => Operand::List(t.list(')', inner)?),
    };
    Ok(if t.eat('|') { Operand::Both(Box::new([operand, inner(t)?])) } else { operand })
}

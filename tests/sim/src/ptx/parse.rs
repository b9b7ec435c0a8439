//! Parses a module's directives, variables and function headers.

use super::lex::{Token, Tokens};
use super::syntax::{Declared, Function, Meaning, Module, Operand, Scope, Slot};
use super::types::{Space, Type};
use super::{Result, body};

/// The most bytes in one variable.
const LARGEST: usize = 1 << 30;

pub(super) fn module<'a>(mut tokens: Tokens<'a>) -> Result<Module<'a>> {
    let t = &mut tokens;
    let mut module = Module { version: version(t)?, ..Module::default() };
    let (mut after_extern, mut defined) = (false, std::collections::HashSet::new());
    loop {
        let is_extern = std::mem::replace(&mut after_extern, t.peek() == Token::Dotted("extern"));
        match t.peek() {
            Token::End => return Ok(module),
            // Linked modules are read as one text.
            Token::Dotted("version") => _ = t.rest_of_line(),
            Token::Dotted("file") => module.sources.add_file(&t.rest_of_line()),
            Token::Dotted("target") => {
                if let [_, Token::Name(name), ..] = t.rest_of_line()[..] {
                    module.architecture =
                        name.trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap_or(0);
                }
            }
            Token::Dotted("visible" | "extern" | "weak" | "common") => t.skip(),
            Token::Dotted("pragma") => t.skip_past(';')?,
            Token::Dotted("section") => t.skip_past('}')?,
            Token::Dotted("address_size") => {
                t.skip();
                if t.integer()? != 64 {
                    return t.error("only 64-bit addresses are supported");
                }
            }
            Token::Dotted("entry" | "func") => function(t, &mut module)?,
            Token::Dotted("global" | "const" | "shared") => {
                for variable in declarations(t)? {
                    if is_extern && module.names.contains_key(variable.name) {
                        continue;
                    }
                    if !is_extern && !defined.insert(variable.name) {
                        return t.error(format!("`{}` is defined twice", variable.name));
                    }
                    module.names.insert(variable.name, Meaning::Variable(module.variables.len()));
                    module.variables.push(variable);
                }
            }
            _ => return t.expected("a directive"),
        }
    }
}

fn version(t: &mut Tokens<'_>) -> Result<u32> {
    if t.eat_token(Token::Dotted("version"))
        && let Token::Number(number) = t.peek()
        && let Ok(version) = number.replacen('.', "", 1).parse()
    {
        t.skip();
        return Ok(version);
    }
    t.expected("`.version` and a number")
}

fn function<'a>(t: &mut Tokens<'a>, module: &mut Module<'a>) -> Result<()> {
    let mut function = Function { scopes: vec![Scope::default()], ..Function::default() };
    function.layout.is_kernel = t.dotted() == Some("entry");
    let results = params(t, &mut function)?;
    function.layout.result = results.first().copied();
    function.name = t.name()?;
    function.layout.params = params(t, &mut function)?;

    while let Some(directive) = t.dotted() {
        let mut product: usize = 1;
        while matches!(t.peek(), Token::Number(_)) || t.eat(',') {
            product = product.saturating_mul(t.count()?);
        }
        match directive {
            "maxntid" | "reqntid" => function.layout.max_threads = Some(product),
            "pragma" => t.skip_past(';')?,
            _ => {}
        }
    }

    let index = match module.names.get(function.name) {
        Some(Meaning::Function(index)) => *index,
        Some(_) => return t.error(format!("`{}` is a variable already", function.name)),
        None => {
            module.names.insert(function.name, Meaning::Function(module.functions.len()));
            module.functions.push(Function { name: function.name, ..Function::default() });
            module.functions.len() - 1
        }
    };
    if t.eat(';') {
        return Ok(());
    }
    if !module.functions[index].scopes.is_empty() {
        return t.error(format!("`{}` is defined twice", function.name));
    }
    body::parse(t, &mut function, module)?;
    module.functions[index] = function;
    Ok(())
}

fn params<'a>(t: &mut Tokens<'a>, function: &mut Function<'a>) -> Result<Vec<Slot>> {
    if !t.eat('(') {
        return Ok(Vec::new());
    }
    let mut kernel_bytes = 0;
    t.list(')', |t| {
        if t.peek() != Token::Dotted("param") {
            return t.expected("`.param`");
        }
        let common = qualifiers(t)?;
        let param = declarator(t, common)?;
        let in_kernel = function.layout.is_kernel;
        let slot = place(
            if in_kernel { &mut kernel_bytes } else { &mut function.layout.frame_bytes },
            &param,
        );
        if kernel_bytes > 32764 {
            return t.error("the kernel's parameters are too large");
        }
        let meaning = if in_kernel { Meaning::KernelParam(slot) } else { Meaning::Frame(slot) };
        function.scopes[0].names.insert(param.name, meaning);
        Ok(slot)
    })
}

/// Puts a variable at the end of an area of `bytes` bytes.
pub(super) fn place(bytes: &mut usize, variable: &Declared<'_>) -> Slot {
    let offset = bytes.next_multiple_of(variable.align);
    *bytes = offset + variable.size;
    Slot { offset, size: variable.size }
}

/// A whole statement, such as `.global .align 4 .b8 a[4] = {1, 2}, b[8];`.
pub(super) fn declarations<'a>(t: &mut Tokens<'a>) -> Result<Vec<Declared<'a>>> {
    let common = qualifiers(t)?;
    t.list(';', |t| declarator(t, common.clone()))
}

/// What comes before the name. `size` is that of one array element.
fn qualifiers<'a>(t: &mut Tokens<'a>) -> Result<Declared<'a>> {
    let line = t.line();
    let Some(space) = t.dotted().and_then(Space::parse) else { return t.expected("a state space") };
    let (mut element, mut align, mut width, mut of_pointee) = (None, 1, 1, false);
    while let Some(word) = t.dotted() {
        match word {
            "align" if of_pointee => _ = t.count()?,
            "align" => align = t.count()?,
            "ptr" => of_pointee = true,
            "attribute" => t.skip_past(')')?,
            "v2" => width = 2,
            "v4" => width = 4,
            _ if of_pointee && Space::parse(word).is_some() => {}
            _ if Type::parse(word).is_some() => element = Type::parse(word),
            _ => return t.error(format!("unknown qualifier `.{word}`")),
        }
    }
    let Some(element) = element else { return t.expected("a type") };
    if !align.is_power_of_two() || align > 1 << 16 {
        return t.error(format!("{align} is not a possible alignment"));
    }
    let size = element.bytes() * width;
    Ok(Declared {
        name: "",
        line,
        space,
        element,
        align: align.max(size),
        size,
        initial: Vec::new(),
    })
}

fn declarator<'a>(t: &mut Tokens<'a>, mut variable: Declared<'a>) -> Result<Declared<'a>> {
    variable.name = t.name()?;
    while t.eat('[') {
        let count = if t.peek() == Token::Mark(']') { 0 } else { t.count()? };
        t.expect(']')?;
        variable.size *= count;
        if variable.size > LARGEST {
            return t.error(format!("`{}` is too large", variable.name));
        }
    }
    if t.eat('=') {
        flatten(body::operand(t, 0)?, &mut variable.initial);
        let needed = variable.initial.len() * variable.element.bytes();
        if variable.size == 0 {
            variable.size = needed;
        } else if needed > variable.size {
            return t.error(format!("`{}` has too many initial values", variable.name));
        }
    }
    Ok(variable)
}

fn flatten<'a>(operand: Operand<'a>, values: &mut Vec<Operand<'a>>) {
    match operand {
        Operand::List(items) => items.into_iter().for_each(|item| flatten(item, values)),
        single => values.push(single),
    }
}

//! Reads the template arguments of a kernel.

use clang::{Entity, EntityKind, TemplateArgument, Type, TypeKind};

use crate::names::{rust_name, rust_name_with_pointers, words};
use crate::signature::{Argument, Instance, Name, VOID};
use crate::types::{Types, name_of, spelling};

/// One template argument.
struct Read {
    /// As a C++ programmer would write it.
    cpp: String,
    rust: Option<Argument>,
}

/// Returns the flat name of `function`, and how it comes from `template`. `expression` is nvcc's
/// text for it, which has the arguments that libclang does not show: functions and packs.
pub(crate) fn read(
    function: Entity<'_>,
    template: Entity<'_>,
    expression: &str,
    types: &mut Types,
) -> Option<(Name, Instance)> {
    let (mut parameters, mut written) = (Vec::new(), Vec::new());
    for child in template.get_children() {
        match child.get_kind() {
            EntityKind::TemplateTypeParameter
            | EntityKind::NonTypeTemplateParameter
            | EntityKind::TemplateTemplateParameter => parameters.push(child),
            EntityKind::ParmDecl => written.push(child.get_type()?.get_display_name()),
            _ => {}
        }
    }
    let (texts, mut enums, mut all) = (argument_texts(expression), Vec::new(), Vec::new());
    let arguments = function.get_template_arguments()?.into_iter().zip(&parameters);
    for (index, (argument, declared)) in arguments.enumerate() {
        let parameter = declared.get_name().map_or_else(|| format!("P{index}"), |n| rust_name(&n));
        all.push(match argument {
            TemplateArgument::Type(ty) => type_argument(parameter, ty, types),
            TemplateArgument::Integral(signed, unsigned) => {
                let ty = declared.get_type()?;
                constant(parameter, ty, (signed, unsigned), types, &mut enums)?
            }
            // CUDA allows a pack only as the last parameter.
            TemplateArgument::Pack => {
                Read { cpp: texts.get(index..).unwrap_or_default().join(", "), rust: None }
            }
            _ => Read { cpp: texts.get(index)?.clone(), rust: None },
        });
    }

    let shown = all.iter().map(|argument| argument.cpp.as_str()).filter(|cpp| !cpp.is_empty());
    let list = format!("<{}>", Vec::from_iter(shown).join(", "));
    let rust = rust_name_with_pointers(&(function.get_name()? + &list));
    let mentions = |ty: &String| -> Vec<usize> {
        let names = parameters.iter().map(Entity::get_name).enumerate();
        let named = names.filter(|(_, name)| words(ty).any(|word| name.as_deref() == Some(word)));
        named.map(|(index, _)| index).collect()
    };
    let instance = Instance {
        template: name_of(&function, ""),
        arguments: all.into_iter().map(|argument| argument.rust).collect(),
        enums,
        mentions: written.iter().map(mentions).collect(),
    };
    Some((Name { rust, ..name_of(&function, &list) }, instance))
}

fn type_argument(parameter: String, ty: Type<'_>, types: &mut Types) -> Read {
    let is_void = ty.get_canonical_type().get_kind() == TypeKind::Void;
    let rust = if is_void { Some(VOID.into()) } else { types.stored(ty.get_canonical_type()) };
    let argument = |rust| Argument { parameter, constant_type: None, rust, enumerator: None };
    Read { cpp: spelling(ty), rust: rust.map(argument) }
}

/// Reads a number, a `bool` or a value of an enum. Rust's constant for an enum is its number.
fn constant(
    parameter: String,
    declared: Type<'_>,
    (signed, unsigned): (i64, u64),
    types: &mut Types,
    enums: &mut Vec<String>,
) -> Option<Read> {
    let canonical = declared.get_canonical_type();
    let of_enum = canonical.get_declaration().filter(|_| canonical.get_kind() == TypeKind::Enum);
    let integer = of_enum.map_or(Some(declared), |of_enum| of_enum.get_enum_underlying_type())?;
    let kind = integer.get_canonical_type();
    let number = if kind.is_unsigned_integer() { unsigned.to_string() } else { signed.to_string() };
    let (ty, rust) = match kind.get_kind() {
        TypeKind::Bool if of_enum.is_none() => ("bool".into(), (unsigned != 0).to_string()),
        TypeKind::Bool => ("u8".into(), number),
        _ if kind.is_integer() => (types.stored(integer)?, number),
        // The parameter is `auto`, or has the type of another one.
        _ => ("i64".into(), number),
    };
    let (mut cpp, mut enumerator) = (rust.clone(), None);
    if let Some(of_enum) = of_enum {
        let has_it = |value: &Entity<'_>| {
            value.get_enum_constant_value().is_some_and(|(value, _)| value == signed)
        };
        let name = of_enum.get_children().into_iter().find(has_it).and_then(|e| e.get_name());
        let own = of_enum.get_name().unwrap_or_default();
        if let Some(name) = &name {
            cpp = if of_enum.is_scoped() { format!("{own}::{name}") } else { name.clone() };
        }
        if let Some(generated) = types.stored(canonical) {
            enumerator = name.map(|name| format!("{}::{}", rust_name(&own), rust_name(&name)));
            enums.push(generated);
        }
    }
    Some(Read {
        cpp,
        rust: Some(Argument { parameter, constant_type: Some(ty), rust, enumerator }),
    })
}

fn argument_texts(expression: &str) -> Vec<String> {
    split(expression).map(readable).collect()
}

/// Returns the template arguments in nvcc's expression for a kernel.
pub(crate) fn split(expression: &str) -> impl Iterator<Item = &str> {
    let list = expression.split_once('<').and_then(|(_, rest)| rest.trim_end().strip_suffix('>'));
    let mut depth = 0;
    let is_separator = move |c: char| {
        depth += i32::from(matches!(c, '<' | '(')) - i32::from(matches!(c, '>' | ')'));
        c == ',' && depth == 0
    };
    list.unwrap_or_default().split(is_separator)
}

/// Turns `&::ops::add< ::Pair, (int)4, (bool)1> ` into `ops::add<Pair, 4, true>`.
fn readable(text: &str) -> String {
    let text = text.replace("(bool)1", "true").replace("(bool)0", "false").replace('&', "");
    let (mut plain, mut rest) = (String::new(), text.as_str());
    while let Some((before, after)) = rest.split_once('(') {
        plain += before;
        let is_number = |value: &str| value.starts_with(|c: char| c == '-' || c.is_ascii_digit());
        rest = match after.split_once(')') {
            Some((cast, value)) if is_number(value) && !cast.contains('(') => {
                let digits = value[1..].find(|c: char| !c.is_ascii_digit());
                let (number, rest) = value.split_at(digits.map_or(value.len(), |end| end + 1));
                plain += number;
                rest.trim_start_matches(['u', 'l', 'U', 'L'])
            }
            _ => {
                plain.push('(');
                after
            }
        };
    }
    let spaced = format!(" {plain}{rest}").replace("<::", "<").replace(" ::", " ");
    spaced.split_whitespace().collect::<Vec<_>>().join(" ").replace("< ", "<").replace(" >", ">")
}

#[test]
fn nvccs_arguments_lose_their_casts_and_leading_colons() {
    let expression = "::k<&::ops::add<  ::Pair, (int)-4, (bool)1> , (unsigned long)5ul, float *>";
    assert_eq!(argument_texts(expression), ["ops::add<Pair, -4, true>", "5", "float *"]);
}

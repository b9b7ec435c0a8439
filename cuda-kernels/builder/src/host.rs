//! Reads the `extern "C"` host functions of a file, and writes the C++ through which Rust calls them.

use std::collections::{BTreeMap, BTreeSet};

use clang::{Entity, EntityKind, EntityVisitResult, Type, TypeKind};

use crate::comments::Comments;
use crate::libclang::Parsed;
use crate::names::words;
use crate::signature::{HostFunction, LeftOut, Name, Param, Reason, Unit};
use crate::types::{Types, name_of};

/// C++ that every [`thunk`] needs.
pub(crate) const PRELUDE: &str = include_str!("cpp/argument.h");

const STREAM: &str = "CUstream_st *";

/// Adds to `unit` the functions that its object file defines under the C names `symbols`.
pub(crate) fn read(
    parsed: &Parsed<'_>,
    symbols: &BTreeSet<String>,
    unit: &mut Unit,
    types: &mut Types,
    comments: &mut Comments,
) {
    let mut definitions = definitions(parsed, symbols);
    for symbol in symbols {
        let function = definitions.remove(symbol).and_then(|(function, body)| {
            let params = types.params(&function, Types::host_param)?;
            let result = function.get_result_type()?;
            let name = name_of(&function, "");
            Some(HostFunction {
                name: Name { modules: vec!["host".into()], ..name },
                symbol: symbol.clone(),
                comment: comments.of(function),
                stream: stream(&params, body),
                result: match result.get_canonical_type().get_kind() {
                    TypeKind::Void => None,
                    TypeKind::LValueReference => return None,
                    _ => Some(types.describe(None, result, returned)?),
                },
                params,
            })
        });
        match function {
            Some(function) => unit.functions.push(function),
            None => {
                unit.left_out.push(LeftOut { cpp: symbol.clone(), reason: Reason::HostSignature })
            }
        }
    }
}

/// CUDA's own status codes become errors, and so need no generated type.
fn returned(types: &mut Types, ty: Type<'_>) -> Option<String> {
    match crate::types::spelling(ty).as_str() {
        "cudaError" => Some(RUNTIME_STATUS.into()),
        "cudaError_enum" => Some(DRIVER_STATUS.into()),
        _ => types.host_param(ty),
    }
}

pub(crate) const RUNTIME_STATUS: &str = "::cuda_safe::sys::runtime::cudaError_t";
pub(crate) const DRIVER_STATUS: &str = "::cuda_safe::sys::driver::CUresult";

/// Finds the definition of each symbol, with the text of its body.
fn definitions<'tu>(
    parsed: &Parsed<'tu>,
    symbols: &BTreeSet<String>,
) -> BTreeMap<String, (Entity<'tu>, &'tu str)> {
    let mut found = BTreeMap::new();
    if symbols.is_empty() {
        return found;
    }
    parsed.root.visit_children(|entity, _| {
        match entity.get_kind() {
            EntityKind::Namespace | EntityKind::LinkageSpec | EntityKind::UnexposedDecl => {
                return EntityVisitResult::Recurse;
            }
            EntityKind::FunctionDecl if !entity.is_invalid_declaration() => {
                if let Some(name) = entity.get_name().filter(|name| symbols.contains(name))
                    && entity.get_mangled_name().as_ref() == Some(&name)
                    && !entity.is_variadic()
                    && let Some(body) = body(parsed, entity)
                {
                    found.insert(name, (entity, body));
                }
            }
            _ => {}
        }
        EntityVisitResult::Continue
    });
    found
}

/// Returns the text between a function's braces, which libclang was told to skip.
fn body<'tu>(parsed: &Parsed<'tu>, function: Entity<'tu>) -> Option<&'tu str> {
    let last = function.get_arguments()?.last().and_then(Entity::get_range).map(|r| r.get_end());
    let start = last.or(function.get_location())?.get_file_location().offset as usize;
    let rest = parsed.text.get(start..)?;
    let rest = rest[rest.find(['{', ';'])?..].strip_prefix('{')?;
    let mut depth = 1;
    let end = rest.bytes().position(|byte| {
        depth += i32::from(byte == b'{') - i32::from(byte == b'}');
        depth == 0
    });
    Some(&rest[..end.unwrap_or(rest.len())])
}

/// Finds the stream among a function's parameters. Code that is called from other languages often
/// takes it as a `void *` or a 64-bit integer, which the body casts, or which is named so.
fn stream(params: &[Param], body: &str) -> Option<usize> {
    let could_be = |param: &Param| {
        ["void *", "const void *"].contains(&param.cpp.as_str())
            || ["i64", "u64", "isize", "usize"].contains(&param.rust.as_str())
    };
    let disguised = |test: &dyn Fn(&str) -> bool| {
        params.iter().position(|param| could_be(param) && param.name.as_deref().is_some_and(test))
    };
    let casts = casts_to_stream(body);
    let is_cast = |name: &str, pointer: bool| casts.contains(&(name, pointer));
    (params.iter().position(|param| param.cpp == STREAM))
        .or_else(|| disguised(&|name| is_cast(name, false)))
        .or_else(|| disguised(&|name| is_named_as_a_stream(name) && !is_cast(name, true)))
}

/// Returns each name that is cast to a stream, and whether it is to a pointer to one.
fn casts_to_stream(body: &str) -> Vec<(&str, bool)> {
    let mut casts = Vec::new();
    for ty in ["cudaStream_t", "CUstream"] {
        for after in body.split(ty).skip(1).map(str::trim_start) {
            let pointer = after.starts_with('*');
            let operand = after.trim_start_matches(['*', ' ']);
            if operand.starts_with([')', '>', '(']) {
                // There may be a cast to an integer or to `void *` in between.
                let between = ["void", "uintptr_t", "intptr_t", "size_t", "std"];
                let is_name = |word: &&str| !between.contains(word) && !word.ends_with("_cast");
                let operand = operand.split([';', ',']).next().unwrap_or_default();
                casts.extend(words(operand).find(is_name).map(|name| (name, pointer)));
            }
        }
    }
    casts
}

/// Accepts `stream`, `cuda_stream_ptr` or `hStream`, but not `num_streams` or `bit_stream`.
fn is_named_as_a_stream(name: &str) -> bool {
    let name = name.to_lowercase().replace('_', "");
    name.split_once("stream").is_some_and(|(before, after)| {
        ["", "cuda", "cu", "gpu", "raw", "h", "p"].contains(&before)
            && ["", "ptr", "handle", "raw", "addr", "i64", "u64"].contains(&after)
    })
}

impl HostFunction {
    /// Whether it can be declared with built-in types alone, and so be called from another file.
    pub(crate) fn is_plain(&self) -> bool {
        self.params.iter().chain(&self.result).all(|param| param.plain.is_some())
    }

    pub(crate) fn thunk_name(&self, unit: &Unit) -> String {
        format!("{}_call_{}", unit.name, self.symbol)
    }
}

/// Returns a function that unpacks Rust's arguments and calls `callee`. It is C++ because only a
/// C++ compiler knows how each struct is passed. `type_of` spells the type of a parameter.
pub(crate) fn thunk(
    unit: &Unit,
    function: &HostFunction,
    callee: &str,
    type_of: impl Fn(&Param) -> String,
) -> String {
    let mut next = 0..;
    let argument = |(index, param): (usize, &Param)| {
        let from = match function.stream == Some(index) {
            true => "&stream".into(),
            false => format!("args[{}]", next.next().unwrap_or_default()),
        };
        format!("cuda_kernels_argument<{}>({from}).get()", type_of(param))
    };
    let arguments: Vec<String> = function.params.iter().enumerate().map(argument).collect();
    let call = format!("{callee}({})", arguments.join(", "));
    let body = match function.result {
        Some(_) => format!("cuda_kernels_store(result, {call})"),
        None => call,
    };
    format!(
        "extern \"C\" void {}(void *stream, void *const *args, void *result) {{\n    \
             (void)stream, (void)args, (void)result;\n    {body};\n}}\n",
        function.thunk_name(unit)
    )
}

#[test]
fn a_stream_is_recognised_by_its_type_a_cast_or_its_name() {
    let found = |params: &[(&str, &str)], body: &str| {
        let param = |(ty, name): &(&str, &str)| Param {
            name: Some((*name).into()),
            cpp: (*ty).into(),
            rust: (*ty).into(),
            plain: None,
        };
        stream(&Vec::from_iter(params.iter().map(param)), body)
    };
    assert_eq!(found(&[("void *", "stream"), (STREAM, "s")], ""), Some(1));
    assert_eq!(found(&[("i64", "n"), ("i64", "q")], "f(n, (cudaStream_t)(uintptr_t)q);"), Some(1));
    assert_eq!(found(&[("void *", "s")], "auto t = static_cast<cudaStream_t>(s);"), Some(0));
    assert_eq!(found(&[("u64", "cuda_stream_ptr")], "helper(cuda_stream_ptr);"), Some(0));
    assert_eq!(found(&[("void *", "stream")], "auto s = *(cudaStream_t *)stream;"), None);
    assert_eq!(found(&[("i64", "num_streams"), ("void *", "bit_stream")], "cudaStream_t s;"), None);
    assert_eq!(found(&[("i32", "stream")], ""), None);
}

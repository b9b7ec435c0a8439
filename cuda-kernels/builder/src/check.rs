//! Has nvcc confirm, for every architecture, each signature and layout that libclang has read.
//!
//! The checks are `static_assert`s after the source, one on each line, so the line numbers in nvcc's
//! errors tell what has failed. Only nvcc's front end runs.

use std::collections::BTreeSet;

use crate::Result;
use crate::emitted::{Emitted, Item};
use crate::signature::{Body, Definition, LeftOut, Param, Reason, Unit};

/// The file name that nvcc's errors give for the checks.
const MARK: &str = "signatures_as_read";
const DISAGREE: &str = "libclang and nvcc disagree on this type";

const PRELUDE: &str = include_str!("cpp/check.h");

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    /// A declaration that other checks need.
    Nothing,
    /// A kernel or a variable, by its name in the PTX.
    Item(String),
    /// A host function, by its symbol.
    Function(String),
    /// A struct or an enum, by its key.
    Type(String),
}

struct Check {
    subject: Subject,
    /// The values of `__CUDA_ARCH__` for which it must hold. If there are none, it is for all.
    architectures: BTreeSet<u32>,
    text: String,
}

/// Checks `unit`, and takes out of it what nvcc cannot confirm. `compile` runs nvcc on the source
/// with some text after it.
///
/// It fails if nvcc contradicts what was read of a variable or of a kernel that the user has named.
pub(crate) fn confirm(
    unit: &mut Unit,
    emitted: &Emitted,
    compile: impl Fn(&str) -> Result<()>,
) -> Result<()> {
    let mut checks = checks(unit, emitted);
    while checks.iter().any(|check| check.subject != Subject::Nothing) {
        let Err(error) = compile(&[PRELUDE, &text(&checks)].concat()) else { break };
        let failures = failures(&error.to_string());
        if failures.is_empty() {
            return Err(error);
        }
        for (index, contradicted) in &failures {
            let Some(check) = checks.get(*index) else { return Err(error) };
            if let Some(name) = remove(unit, &check.subject, *contradicted) {
                return Err(format!(
                    "{}: {DISAGREE}, in `{name}`. See that its types are the same for the host and \
                     for every architecture.\n{error}",
                    unit.source.display()
                )
                .into());
            }
        }
        let mut index = 0..;
        checks.retain(|_| index.next().is_some_and(|at| failures.iter().all(|(i, _)| *i != at)));
    }
    Ok(())
}

/// Puts each check on the line whose number is its index plus one.
fn text(checks: &[Check]) -> String {
    let one = |(index, check): (usize, &Check)| {
        let tests = check.architectures.iter().map(|number| format!("__CUDA_ARCH__ == {number}"));
        let condition = tests.reduce(|a, b| a + " || " + &b).unwrap_or("1".into());
        format!("#if {condition}\n#line {} \"{MARK}\"\n{}\n#endif\n", index + 1, check.text)
    };
    checks.iter().enumerate().map(one).collect()
}

/// Returns the index of each check that has an error, and whether its assertion is what failed.
fn failures(errors: &str) -> BTreeSet<(usize, bool)> {
    let failure = |line: &str| {
        let (number, message) =
            line.split_once(MARK)?.1.strip_prefix('(')?.split_once("): error")?;
        Some((number.parse::<usize>().ok()?.checked_sub(1)?, message.contains(DISAGREE)))
    };
    let all: BTreeSet<(usize, bool)> = errors.lines().filter_map(failure).collect();
    // An assertion also fails after another error on its line, and then says nothing.
    all.iter()
        .copied()
        .filter(|(index, asserted)| !asserted || !all.contains(&(*index, false)))
        .collect()
}

/// Takes out whatever depends on `subject`. Returns a name if the build must fail instead.
fn remove(unit: &mut Unit, subject: &Subject, contradicted: bool) -> Option<String> {
    let depends = |own: Subject, types: Vec<&str>| match subject {
        Subject::Type(key) => unit.reachable(types).contains(key.as_str()),
        _ => own == *subject,
    };
    let kernels =
        unit.kernels.iter().map(|k| depends(Subject::Item(k.device_name.clone()), k.types()));
    let variables = unit
        .variables
        .iter()
        .map(|v| depends(Subject::Item(v.device_name.clone()), vec![&v.element]));
    // Device passes need not see a host function at all.
    let functions = (unit.functions.iter())
        .map(|f| contradicted && depends(Subject::Function(f.symbol.clone()), f.types()));
    let [mut kernels, mut variables, mut functions] =
        [Vec::from_iter(kernels), Vec::from_iter(variables), Vec::from_iter(functions)]
            .map(Vec::into_iter);

    let (mut named, mut left_out) = (None, Vec::new());
    for kernel in unit.kernels.extract_if(.., |_| kernels.next() == Some(true)) {
        named = named.or(kernel.named.then(|| kernel.name.cpp.clone()));
        left_out.push(LeftOut { cpp: kernel.name.cpp, reason: Reason::Unconfirmed });
    }
    for variable in unit.variables.extract_if(.., |_| variables.next() == Some(true)) {
        named = named.or(Some(variable.name.cpp.clone()));
        left_out.push(LeftOut { cpp: variable.name.cpp, reason: Reason::VariableType });
    }
    for function in unit.functions.extract_if(.., |_| functions.next() == Some(true)) {
        left_out.push(LeftOut { cpp: function.symbol, reason: Reason::HostSignature });
    }
    unit.left_out.extend(left_out);
    named.filter(|_| contradicted)
}

fn assertion(fact: &str) -> String {
    format!("static_assert({fact}, \"{DISAGREE}\");")
}

fn same(expression: &str, ty: &str) -> String {
    format!("cuda_kernels_same<decltype({expression}), {ty}>::value")
}

fn function_pointer(result: &str, params: &[Param]) -> String {
    let types: Vec<&str> = params.iter().map(|param| param.cpp.as_str()).collect();
    format!("auto (*)({}) -> {result}", types.join(", "))
}

fn checks(unit: &Unit, emitted: &Emitted) -> Vec<Check> {
    let item = |name: &str| -> Option<&Item> {
        let index = emitted.items.binary_search_by(|item| item.device_name.as_str().cmp(name));
        emitted.items.get(index.ok()?)
    };
    let for_all = |subject, text| Check { subject, architectures: BTreeSet::new(), text };
    let of_item = |item: &Item, text: String| Check {
        subject: Subject::Item(item.device_name.clone()),
        architectures: item.architectures.iter().copied().collect(),
        text,
    };
    // Each check, with the generated types that its subject leads to.
    let mut users: Vec<(Check, BTreeSet<&str>)> = Vec::new();
    for (kernel, item) in unit.kernels.iter().filter_map(|k| Some((k, item(&k.device_name)?))) {
        let fact = same(&item.address(), &function_pointer("void", &kernel.params));
        users.push((of_item(item, assertion(&fact)), unit.reachable(kernel.types())));
    }
    for (variable, item) in unit.variables.iter().filter_map(|v| Some((v, item(&v.device_name)?))) {
        // nvcc allows no `decltype` of a managed variable, and its address only in a function.
        let text = format!(
            "__global__ void cuda_kernels_variable_{}() {{ using cuda_kernels_read = {}; \
             auto cuda_kernels_address = {}; {} }}",
            users.len(),
            variable.cpp_type,
            item.address(),
            assertion(&same("cuda_kernels_address", "cuda_kernels_read *"))
        );
        users.push((of_item(item, text), unit.reachable(vec![&variable.element])));
    }
    for function in &unit.functions {
        let result = function.result.as_ref().map_or("void", |result| &result.cpp);
        let pointer = function_pointer(result, &function.params);
        let fact =
            same(&format!("cuda_kernels_without_noexcept(&::{})", function.name.cpp), &pointer);
        let check = for_all(Subject::Function(function.symbol.clone()), assertion(&fact));
        users.push((check, unit.reachable(function.types())));
    }

    let typedefs = emitted.typedefs.iter().map(|text| for_all(Subject::Nothing, text.clone()));
    let mut checks: Vec<Check> = typedefs.collect();
    for (index, definition) in unit.types.iter().enumerate() {
        let key = definition.key();
        let mut own = users.iter().filter(|(_, types)| types.contains(key.as_str())).peekable();
        if own.peek().is_some() {
            let architectures = own.flat_map(|(check, _)| &check.architectures).copied().collect();
            let text = layout(&format!("cuda_kernels_type_{index}"), definition);
            checks.push(Check { subject: Subject::Type(key), architectures, text });
        }
    }
    checks.extend(users.into_iter().map(|(check, _)| check));
    checks
}

/// Asserts everything that Rust is told of a type.
fn layout(alias: &str, definition: &Definition) -> String {
    let Definition { cpp, size, align, body, .. } = definition;
    let mut facts = vec![format!("sizeof({alias}) == {size} && alignof({alias}) == {align}")];
    match body {
        Body::Fields(fields) => facts.extend(fields.iter().map(|field| {
            let (name, offset) = (&field.name, field.offset);
            let ty = same(&format!("{alias}::{name}"), &field.cpp);
            format!("offsetof({alias}, {name}) == {offset} && {ty}")
        })),
        Body::Enumerators { cpp, values, .. } => {
            facts.extend(values.iter().map(|(name, value)| {
                format!(
                    "static_cast<{cpp}>({alias}::{name}) == static_cast<{cpp}>({}ull)",
                    *value as u64
                )
            }))
        }
    }
    format!("using {alias} = {cpp}; ")
        + &facts.iter().map(|fact| assertion(fact)).collect::<String>()
}

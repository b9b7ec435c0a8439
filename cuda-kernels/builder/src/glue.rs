//! Writes and compiles the one C++ file that joins a build's objects to Rust. `cpp/glue.h` is its
//! fixed part, and says how it works.

use std::fs;
use std::path::{Path, PathBuf};

use crate::cache::{self, Trace};
use crate::signature::{HostFunction, Param, Symbol, Unit};
use crate::symbols::Symbols;
use crate::{Result, host};

/// Returns nvcc's flags that make an object register through the glue.
pub(crate) fn registration_flags(unit: &str) -> [String; 3] {
    [("Function", "function"), ("Var", "variable"), ("FatBinaryEnd", "end")]
        .map(|(real, ours)| format!("-Xcompiler=-D__cudaRegister{real}={unit}_register_{ours}"))
}

/// Returns the compiled glue.
pub(crate) fn compile(
    library: &str,
    units: &[Unit],
    symbols: &Symbols<'_>,
    out_dir: &Path,
) -> Result<Vec<PathBuf>> {
    let mut text = [include_str!("cpp/glue.h"), host::PRELUDE].concat();
    text += &format!("GUARD({library}_guard)\n");
    for (real, ours) in symbols.launch_functions() {
        let form = if real.contains("ExC") { "LAUNCH_WITH_CONFIG" } else { "LAUNCH" };
        text += &format!("{form}({ours}, {real})\n");
    }
    for unit in units {
        text += &table(unit);
        for function in unit.functions.iter().filter(|function| function.is_plain()) {
            text += &thunk(unit, function, &symbols.name_of_function(unit, &function.symbol));
        }
    }
    let source = out_dir.join(format!("{library}_glue.cpp"));
    fs::write(&source, text)?;

    let mut build = cc::Build::new();
    let compiler = build.cpp(true).debug(false).warnings(false).opt_level(1).try_get_compiler()?;
    let (object, mut command) = (source.with_extension("o"), compiler.to_command());
    if compiler.is_like_msvc() {
        // With the usual `-EHsc`, what an `extern "C"` function throws would not be caught.
        command.arg("-EHsc-").arg(format!("-Fo{}", object.display()));
    } else {
        // This must follow `CXXFLAGS`. With their `-flto`, Rust's linker could not read the object.
        command.args(["-fno-lto", "-o"]).arg(&object);
    }
    let key = cache::command_line(command.arg("-c").arg(&source));
    cache::step(&source.with_extension("json"), key, &mut Trace::default(), |trace| {
        crate::nvcc::run(&mut command)?;
        trace.inputs.insert(source.clone());
        trace.outputs.insert(object.clone());
        Ok(vec![object.clone()])
    })
}

/// The arrays have a spare entry, because C++ allows no empty one.
fn table(unit: &Unit) -> String {
    let row = |Symbol { device_name, variable }: &Symbol| {
        let (size, constant) = variable.unwrap_or_default();
        format!("    {{\"{device_name}\", {}, {size}, {constant}}},\n", variable.is_some())
    };
    let rows: String = unit.symbols.iter().map(row).collect();
    let (name, count) = (&unit.name, unit.symbols.len());
    let form = if unit.device_only { "FATBIN" } else { "OBJECT" };
    format!(
        "\nstatic const Symbol {name}_symbols[] = {{\n{rows}    {{}},\n}};\n\
         extern \"C\" {{ const void *{name}_addresses[{count} + 1]; }}\n\
         static constexpr File {name} = {{{name}_symbols, {count}, {name}_addresses}};\n\
         {form}({name})\n"
    )
}

fn thunk(unit: &Unit, function: &HostFunction, callee: &str) -> String {
    let plain = |param: &Param| param.plain.clone().unwrap_or_default();
    let result = function.result.as_ref().map_or("void".into(), plain);
    let params: Vec<String> = function.params.iter().map(plain).collect();
    format!("extern \"C\" {result} {callee}({});\n", params.join(", "))
        + &host::thunk(unit, function, callee, plain)
}

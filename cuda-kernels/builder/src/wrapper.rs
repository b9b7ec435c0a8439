//! Writes the C++ that nvcc compiles, which includes the user's source.

use std::collections::BTreeSet;
use std::path::Path;

use crate::Result;
use crate::signature::{Body, Definition, Kernel, Unit, Variable};

/// nvcc and the host compiler both warn of `offsetof` in a class with a base or private fields.
const PRELUDE: &str = "#include <cstddef>\n#include <type_traits>\n\
    #pragma nv_diag_suppress 1427\n#pragma GCC diagnostic ignored \"-Winvalid-offsetof\"\n";

const DISAGREE: &str = "libclang and nvcc disagree on this type";

pub(crate) fn include(source: &Path) -> String {
    format!("#include \"{}\"\n", source.display().to_string().replace('\\', "/"))
}

/// Declares a pointer to the kernel, which compiles only if its types were read rightly.
fn pointer(name: &str, kernel: &Kernel) -> String {
    let types: Vec<&str> = kernel.params.iter().map(|param| param.cpp.as_str()).collect();
    format!("void (*{name})({}) = &::{};", types.join(", "), kernel.cpp)
}

/// Has nvcc confirm, for the host and for the device, everything that Rust was told of a type.
fn layout_checks(index: usize, definition: &Definition) -> String {
    let Definition { cpp, size, align, body, .. } = definition;
    let alias = format!("cuda_kernels_type_{index}");
    let mut facts = vec![format!("sizeof({alias}) == {size} && alignof({alias}) == {align}")];
    match body {
        Body::Fields(fields) => facts.extend(fields.iter().map(|field| {
            let (name, offset, ty) = (&field.name, field.offset, &field.cpp);
            format!("offsetof({alias}, {name}) == {offset} && std::is_same<decltype({alias}::{name}), {ty}>::value")
        })),
        Body::Enumerators { cpp, values, .. } => facts.extend(values.iter().map(|(name, value)| {
            format!("static_cast<{cpp}>({alias}::{name}) == static_cast<{cpp}>({}ull)", *value as u64)
        })),
    }
    let check = |fact: &String| format!("static_assert({fact}, \"{DISAGREE}\");\n");
    format!("\nusing {alias} = {cpp};\n") + &facts.iter().map(check).collect::<String>()
}

fn finder_name(variable: &Variable) -> String {
    format!("{}_finder", variable.accessor)
}

/// A kernel that stores a managed variable's address, and compiles only if its type was read rightly.
fn finder(variable: &Variable) -> String {
    let (name, Variable { cpp, cpp_type, .. }) = (finder_name(variable), variable);
    format!(
        "\nextern \"C\" __global__ void {name}(const volatile void **out) {{\n    \
             using type_as_read = {cpp_type};\n    type_as_read *address = &::{cpp};\n    *out = address;\n}}\n"
    )
}

/// Adds the checks, and a function for each kernel that returns its host address.
pub(crate) fn for_linking(unit: &Unit) -> String {
    let accessor = |kernel: &Kernel| {
        format!(
            "\nextern \"C\" const void *{}() {{\n    {}\n    \
                 return reinterpret_cast<const void *>(signature_as_read);\n}}\n",
            kernel.accessor,
            pointer("signature_as_read", kernel),
        )
    };
    let variable = |variable @ Variable { accessor, cpp, cpp_type, .. }: &Variable| {
        if variable.managed {
            let (kernel, name) = (finder(variable), finder_name(variable));
            return format!(
                "{kernel}extern \"C\" const void *{accessor}() {{ return (const void *)&{name}; }}\n"
            );
        }
        format!(
            "\nstatic_assert(std::is_same<decltype(::{cpp}), {cpp_type}>::value, \"{DISAGREE}\");\n\
             extern \"C\" const void *{accessor}() {{ return (const void *)&::{cpp}; }}\n"
        )
    };
    let checks =
        unit.types.iter().enumerate().map(|(index, definition)| layout_checks(index, definition));
    let added =
        checks.chain(unit.kernels.iter().map(accessor)).chain(unit.variables.iter().map(variable));
    include(&unit.source) + PRELUDE + &added.collect::<String>()
}

/// Adds a device variable that points to each kernel and variable. Only nvcc knows how it mangles
/// a name that is private to its file, and this makes it say so in the PTX.
pub(crate) fn for_naming(unit: &Unit) -> String {
    let kernels = unit.kernels.iter().map(|kernel| pointer(&kernel.accessor, kernel));
    let variables = unit.variables.iter().map(|v| {
        let target = if v.managed { finder_name(v) } else { v.cpp.clone() };
        format!("const void *{} = (const void *)&::{target};", v.accessor)
    });
    let finders: String = unit.variables.iter().filter(|v| v.managed).map(finder).collect();
    let declare = |pointer: String| format!("extern \"C\" {{ __device__ {pointer} }}\n");
    include(&unit.source) + &finders + &kernels.chain(variables).map(declare).collect::<String>()
}

/// Notes the names in the PTX of [`for_naming`], and returns the PTX of the source alone.
pub(crate) fn take_names(ptx: &str, unit: &mut Unit) -> Result<String> {
    let mut lines: Vec<&str> = ptx.lines().collect();
    let kernels = unit.kernels.iter_mut().map(|k| (&k.accessor, &k.cpp, &mut k.device_name));
    let variables = unit.variables.iter_mut().map(|v| (&v.accessor, &v.cpp, &mut v.device_name));
    for (accessor, cpp, device_name) in kernels.chain(variables) {
        let start = format!(" {accessor} = ");
        let line =
            lines.iter().position(|line| line.contains(&start)).map(|index| lines.remove(index));
        let (_, name) = line
            .and_then(|line| line.split_once(&start))
            .ok_or_else(|| format!("nvcc's PTX does not name `{cpp}`"))?;
        *device_name = name.trim_start_matches("generic(").trim_end_matches([')', ';']).into();
    }
    Ok(lines.join("\n"))
}

/// The kernels that nvcc compiled and that have no launcher, less those of CUB and Thrust.
pub(crate) fn unlaunchable<'a>(ptx: &'a str, unit: &Unit) -> BTreeSet<&'a str> {
    let defined =
        |line: &'a str| line.split_once(".entry ")?.1.split_once('(').map(|(name, _)| name);
    let of_a_library =
        |name: &str| ["_ZN3cub", "_ZN6thrust"].iter().any(|start| name.starts_with(start));
    let has_launcher = |name: &str| {
        unit.kernels.iter().any(|kernel| kernel.device_name == name)
            || unit.variables.iter().any(|variable| variable.device_name == name)
    };
    ptx.lines()
        .filter_map(defined)
        .filter(|name| !of_a_library(name) && !has_launcher(name))
        .collect()
}

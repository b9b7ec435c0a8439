//! Writes the C++ that nvcc compiles, which includes the user's source.

use std::path::Path;

use crate::Result;
use crate::signature::{Body, Definition, Kernel, Unit};

/// nvcc and the host compiler both warn of `offsetof` in a class with a base or private fields.
const PRELUDE: &str = "#include <cstddef>\n#include <type_traits>\n\
    #pragma nv_diag_suppress 1427\n#pragma GCC diagnostic ignored \"-Winvalid-offsetof\"\n";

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
    let check = |fact: &String| {
        format!("static_assert({fact}, \"libclang and nvcc disagree on this type\");\n")
    };
    format!("\nusing {alias} = {cpp};\n") + &facts.iter().map(check).collect::<String>()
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
    let checks =
        unit.types.iter().enumerate().map(|(index, definition)| layout_checks(index, definition));
    include(&unit.source)
        + PRELUDE
        + &checks.chain(unit.kernels.iter().map(accessor)).collect::<String>()
}

/// Adds a device variable that points to each kernel. Only nvcc knows how it mangles the name of
/// a kernel that is private to its file, and this makes it say so in the PTX.
pub(crate) fn for_naming(unit: &Unit) -> String {
    let variable = |kernel: &Kernel| {
        format!("extern \"C\" {{ __device__ {} }}\n", pointer(&kernel.accessor, kernel))
    };
    include(&unit.source) + &unit.kernels.iter().map(variable).collect::<String>()
}

/// Notes the kernels' names in the PTX of [`for_naming`], and returns that of the source alone.
pub(crate) fn take_names(ptx: &str, kernels: &mut [Kernel]) -> Result<String> {
    let mut lines: Vec<&str> = ptx.lines().collect();
    for kernel in kernels {
        let start = format!(" {} = ", kernel.accessor);
        let line =
            lines.iter().position(|line| line.contains(&start)).map(|index| lines.remove(index));
        let (_, name) = line
            .and_then(|line| line.split_once(&start))
            .ok_or_else(|| format!("nvcc's PTX does not name the kernel `{}`", kernel.cpp))?;
        kernel.device_name = name.trim_end_matches(';').into();
    }
    Ok(lines.join("\n"))
}

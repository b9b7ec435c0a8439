//! Writes the C++ that nvcc compiles: the user's source, and then a few additions.

use std::path::Path;

use crate::host;
use crate::libclang::{STANDARD_MARK, probe};
use crate::signature::{Unit, Variable};

pub(crate) fn include(source: &Path) -> String {
    format!("#include \"{}\"\n", source.display().to_string().replace('\\', "/"))
}

/// Returns the source with what every file gets. The glue names the anchor.
pub(crate) fn start(source: &Path, unit: &str) -> String {
    format!("{}\n{STANDARD_MARK}extern \"C\" {{ int {unit}_anchor; }}\n", include(source))
}

/// Returns the name of the variable that makes the instance at `index`.
pub(crate) fn instance_probe(index: usize) -> String {
    format!("instance_{index}")
}

/// Makes nvcc emit an instance, by taking its address.
pub(crate) fn instance(index: usize, instance: &str) -> String {
    probe(&instance_probe(index), &format!("&::{instance}"))
}

/// Returns `text` for the host pass alone.
pub(crate) fn for_host(text: &str) -> String {
    format!("#ifndef __CUDA_ARCH__\n{text}#endif\n")
}

/// Returns the code that can be written only once the file has been read. Few files need any.
pub(crate) fn after_reading(unit: &Unit) -> String {
    let with_structs = unit.functions.iter().filter(|function| !function.is_plain());
    let thunks: String = with_structs
        .map(|f| host::thunk(unit, f, &format!("::{}", f.name.cpp), |param| param.cpp.clone()))
        .collect();
    let finders: String = unit.variables.iter().filter_map(finder).collect();
    if thunks.is_empty() {
        finders
    } else {
        finders + &for_host(&[host::PRELUDE, &thunks].concat())
    }
}

/// Returns a kernel that stores a managed variable's address.
fn finder(variable: &Variable) -> Option<String> {
    let (name, cpp) = (variable.finder.as_ref()?, &variable.name.cpp);
    Some(format!(
        "extern \"C\" __global__ void {name}(const volatile void **out) {{ *out = &::{cpp}; }}\n"
    ))
}

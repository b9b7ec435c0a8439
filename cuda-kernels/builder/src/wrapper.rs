//! Writes the C++ that nvcc compiles: the user's source, and an accessor for each kernel.

use std::path::Path;

use crate::signature::Kernel;

pub(crate) fn generate(source: &Path, kernels: &[Kernel]) -> String {
    let mut text = format!("#include \"{}\"\n", source.display().to_string().replace('\\', "/"));
    for kernel in kernels {
        let types: Vec<&str> = kernel.params.iter().map(|param| param.cpp.as_str()).collect();
        // The initialisation compiles only if these are the kernel's types.
        text += &format!(
            "\nextern \"C\" const void *{accessor}() {{\n    \
                 void (*signature_as_read)({types}) = &::{path};\n    \
                 return reinterpret_cast<const void *>(signature_as_read);\n\
             }}\n",
            accessor = kernel.accessor,
            types = types.join(", "),
            path = kernel.path(),
        );
    }
    text
}

//! Writes the C++ that nvcc compiles, which includes the user's source.

use std::path::Path;

use crate::Result;
use crate::signature::Kernel;

fn include(source: &Path) -> String {
    format!("#include \"{}\"\n", source.display().to_string().replace('\\', "/"))
}

/// Declares a pointer to the kernel, which compiles only if its types were read rightly.
fn pointer(name: &str, kernel: &Kernel) -> String {
    let types: Vec<&str> = kernel.params.iter().map(|param| param.cpp.as_str()).collect();
    format!("void (*{name})({}) = &::{};", types.join(", "), kernel.path())
}

/// Adds a function for each kernel that returns its host address.
pub(crate) fn for_linking(source: &Path, kernels: &[Kernel]) -> String {
    let accessor = |kernel: &Kernel| {
        format!(
            "\nextern \"C\" const void *{}() {{\n    {}\n    \
                 return reinterpret_cast<const void *>(signature_as_read);\n}}\n",
            kernel.accessor,
            pointer("signature_as_read", kernel),
        )
    };
    include(source) + &kernels.iter().map(accessor).collect::<String>()
}

/// Adds a device variable that points to each kernel. Only nvcc knows how it mangles the name of
/// a kernel that is private to its file, and this makes it say so in the PTX.
pub(crate) fn for_naming(source: &Path, kernels: &[Kernel]) -> String {
    let variable = |kernel: &Kernel| {
        format!("extern \"C\" {{ __device__ {} }}\n", pointer(&kernel.accessor, kernel))
    };
    include(source) + &kernels.iter().map(variable).collect::<String>()
}

/// Splits the PTX of [`for_naming`] into that of the source alone, and the kernels' names there.
pub(crate) fn take_names(ptx: &str, kernels: &[Kernel]) -> Result<(String, Vec<String>)> {
    let mut lines: Vec<&str> = ptx.lines().collect();
    let mut names = Vec::new();
    for kernel in kernels {
        let start = format!(" {} = ", kernel.accessor);
        let line =
            lines.iter().position(|line| line.contains(&start)).map(|index| lines.remove(index));
        let (_, name) = line
            .and_then(|line| line.split_once(&start))
            .ok_or_else(|| format!("nvcc's PTX does not name the kernel `{}`", kernel.path()))?;
        names.push(name.trim_end_matches(';').to_owned());
    }
    Ok((lines.join("\n"), names))
}

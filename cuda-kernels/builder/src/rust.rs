//! Writes the Rust launchers.

use std::collections::{BTreeMap, BTreeSet};

use crate::Result;
use crate::signature::{Kernel, Unit};

/// Rust's keywords that C++ allows as names.
const KEYWORDS: &str = "_ abstract as async await become box crate dyn final fn gen impl in let loop macro \
    match mod move mut override priv pub ref self Self super trait type typeof unsafe unsized use where yield";

const ALLOW: &str = "#[allow(dead_code, nonstandard_style, unreachable_pub, unsafe_code, clippy::all, rustdoc::all)]";

pub(crate) fn generate(units: &[Unit], cuda_version: u32) -> Result<String> {
    let kernels: Vec<(&Unit, &Kernel)> = units
        .iter()
        .flat_map(|unit| unit.kernels.iter().map(move |kernel| (unit, kernel)))
        .collect();
    let mut seen = BTreeSet::new();
    if let Some((_, twice)) = kernels.iter().find(|(_, kernel)| !seen.insert(kernel.path())) {
        return Err(format!(
            "two kernels are named `{}`, but each launcher needs its own name",
            twice.path()
        )
        .into());
    }
    let same_toolkit = format!(
        "const _: () = assert!(\n    ::cuda_safe::sys::driver::CUDA_VERSION == {cuda_version},\n    \
         \"cuda-sys and these kernels were built with different toolkits: set CUDA_HOME\",\n);\n"
    );
    Ok(same_toolkit + &units.iter().map(descriptor).collect::<String>() + &module(kernels, 0))
}

/// A private module with the unit's accessors, and its description for a simulator.
fn descriptor(unit: &Unit) -> String {
    let (mut accessors, mut entries) = (String::new(), String::new());
    for (Kernel { accessor, .. }, device_name) in unit.kernels.iter().zip(&unit.device_names) {
        accessors +=
            &format!("        pub(super) safe fn {accessor}() -> *const ::core::ffi::c_void;\n");
        entries += &format!("            ({accessor}, {device_name:?}),\n");
    }
    let name = &unit.name;
    format!(
        r#"
{ALLOW}
mod {name} {{
    unsafe extern "C" {{
{accessors}    }}

    pub(super) static UNIT: ::cuda_safe::sys::linked::Unit = ::cuda_safe::sys::linked::Unit::new(
        include_str!("{name}.ptx"),
        &[
{entries}        ],
    );
}}
"#
    )
}

/// The items of one namespace, `depth` levels down.
fn module(kernels: Vec<(&Unit, &Kernel)>, depth: usize) -> String {
    let mut text = String::new();
    let mut inner: BTreeMap<&str, Vec<(&Unit, &Kernel)>> = BTreeMap::new();
    for (unit, kernel) in kernels {
        match kernel.namespaces.get(depth) {
            Some(namespace) => inner.entry(namespace).or_default().push((unit, kernel)),
            None => text += &launcher(unit, kernel),
        }
    }
    for (namespace, kernels) in inner {
        let (name, items) = (rust_name(namespace), module(kernels, depth + 1));
        text += &format!(
            "\n/// The kernels of namespace `{namespace}`.\n{ALLOW}\npub mod {name} {{{items}}}\n"
        );
    }
    text
}

fn launcher(unit: &Unit, kernel: &Kernel) -> String {
    let unit = "super::".repeat(kernel.namespaces.len() + 1) + &unit.name;
    let (name, path, accessor) = (rust_name(&kernel.name), kernel.path(), &kernel.accessor);
    let mut taken: BTreeSet<String> = ["stream".into(), "launch".into()].into();
    let (mut params, mut args) = (String::new(), String::new());
    for (index, param) in kernel.params.iter().enumerate() {
        let mut name = param.name.as_deref().map_or_else(|| format!("arg{index}"), rust_name);
        while !taken.insert(name.clone()) {
            name.push('_');
        }
        let ty = &param.rust;
        let accepted =
            if param.is_pointer() { format!("impl ::cuda_safe::Arg<{ty}>") } else { ty.clone() };
        params += &format!("    {name}: {accepted},\n");
        args += &format!("            ::cuda_safe::__private::lower::<{ty}>(&{name}).erase(),\n");
    }
    // A fenced block would be run as a Rust test.
    let comment: String = kernel
        .comment
        .iter()
        .filter(|line| !line.starts_with("```") && !line.starts_with("~~~"))
        .map(|line| format!("/// {line}\n"))
        .collect();
    format!(
        r#"
{comment}///
/// Queues the kernel `{path}` on `stream`.
///
/// # Safety
///
/// The kernel must stay within the memory that it is given, and must not race itself.
/// [`Kernel::launch`](::cuda_safe::Kernel::launch) has the whole contract; the types are checked here.
{ALLOW}
#[inline]
#[track_caller]
pub unsafe fn {name}<'a>(
    stream: &::cuda_safe::Stream,
    launch: impl ::core::convert::Into<::cuda_safe::LaunchWith<'a>>,
{params}) -> ::cuda_safe::Result<()> {{
    // SAFETY: the caller's promise, and nvcc has checked these types against the kernel's.
    unsafe {{
        ::cuda_safe::__private::launch_linked(stream, &launch.into(), "{path}", {name}::as_raw(), [
{args}        ])
    }}
}}

/// Raw access to the kernel `{path}`.
{ALLOW}
pub mod {name} {{
    /// The address that the runtime API, as in `cudaLaunchKernel`, knows the kernel by.
    #[inline]
    pub fn as_raw() -> *const ::core::ffi::c_void {{
        {unit}::UNIT.announce();
        {unit}::{accessor}()
    }}
}}
"#
    )
}

fn rust_name(name: &str) -> String {
    let reserved = KEYWORDS.split_whitespace().any(|keyword| keyword == name);
    if reserved { format!("{name}_") } else { name.into() }
}

//! Writes the Rust file: a launcher for each kernel, in its modules.

use std::collections::{BTreeMap, BTreeSet};

use crate::signature::{Kernel, ROOT, Unit, Variable, rust_name};
use crate::{Result, layouts, stem};

const ALLOW: &str = "#[allow(dead_code, nonstandard_style, unreachable_pub, unsafe_code, clippy::all, rustdoc::all)]";

/// Generated code, and the modules that it goes in.
type Item = (Vec<String>, String);

pub(crate) fn generate(units: &[Unit], cuda_version: u32, contents: &str) -> Result<String> {
    let (mut items, mut launchers): (Vec<Item>, _) = (Vec::new(), BTreeSet::new());
    for (index, unit) in units.iter().enumerate() {
        let clashes = units.iter().enumerate().any(|(at, other)| at != index && clash(unit, other));
        let home: Vec<String> =
            clashes.then(|| rust_name(&stem(&unit.source))).into_iter().collect();
        let place = |modules: &[String], text: String| -> Item {
            let root = ["self"]
                .into_iter()
                .chain(modules.iter().map(|_| "super"))
                .collect::<Vec<_>>()
                .join("::");
            ([&home, modules].concat(), text.replace(ROOT, &root))
        };
        for definition in &unit.types {
            let item = place(&definition.modules, layouts::generate(definition, ALLOW));
            // Files that share a header share its types.
            if !items.contains(&item) {
                items.push(item);
            }
        }
        items.extend(
            unit.variables.iter().map(|v| place(&v.modules, variable(unit, v, home.len()))),
        );
        for kernel in &unit.kernels {
            let item = place(&kernel.modules, launcher(unit, kernel, home.len()));
            if !launchers.insert((item.0.clone(), &kernel.name)) {
                let (cpp, name) = (&kernel.cpp, &kernel.name);
                return Err(format!(
                    "{}: `{cpp}` would be the second launcher named `{name}`",
                    unit.source.display()
                )
                .into());
            }
            items.push(item);
        }
    }
    let same_toolkit = format!(
        "const _: () = assert!(\n    ::cuda_safe::sys::driver::CUDA_VERSION == {cuda_version},\n    \
         \"cuda-sys and these kernels were built with different toolkits: set CUDA_HOME\",\n);\n"
    );
    Ok(same_toolkit
        + &units.iter().map(|unit| descriptor(unit, contents)).collect::<String>()
        + &module(items.iter().collect(), 0))
}

/// Whether two files use one name for different things. Each then gets a module of its own.
fn clash(a: &Unit, b: &Unit) -> bool {
    let names = |unit: &Unit| -> BTreeSet<(Vec<String>, String)> {
        let kernels = unit.kernels.iter().map(|k| (k.modules.clone(), k.name.clone()));
        kernels.chain(unit.variables.iter().map(|v| (v.modules.clone(), v.name.clone()))).collect()
    };
    !names(a).is_disjoint(&names(b))
        || a.types.iter().any(|x| b.types.iter().any(|y| x.cpp == y.cpp && x != y))
}

/// A private module with the unit's accessors, and its description for a simulator.
fn descriptor(unit: &Unit, contents: &str) -> String {
    let (mut accessors, mut entries) = (String::new(), String::new());
    let kernels = unit.kernels.iter().map(|k| (&k.accessor, &k.device_name));
    for (accessor, device_name) in
        kernels.chain(unit.variables.iter().map(|v| (&v.accessor, &v.device_name)))
    {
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

    pub(super) static FILE: ::cuda_safe::__private::LinkedFile =
        ::cuda_safe::__private::LinkedFile::new(::cuda_safe::sys::linked::Unit::new(include_str!("{name}.ptx"), &[
{entries}        ]), {contents:?});

    #[used]
    #[cfg_attr(windows, unsafe(link_section = ".CRT$XCU"))]
    #[cfg_attr(not(windows), unsafe(link_section = ".init_array"))]
    static AT_START: extern "C" fn() = {{
        extern "C" fn enrol() {{
            FILE.enrol();
        }}
        enrol
    }};
}}
"#
    )
}

/// The contents of one module, `depth` levels down.
fn module(items: Vec<&Item>, depth: usize) -> String {
    let mut text = String::new();
    let mut inner: BTreeMap<&str, Vec<&Item>> = BTreeMap::new();
    for item in items {
        match item.0.get(depth) {
            Some(name) => inner.entry(name).or_default().push(item),
            None => text += &item.1,
        }
    }
    for (name, items) in inner {
        let items = module(items, depth + 1);
        text += &format!(
            "\n/// What the namespace or file `{name}` holds.\n{ALLOW}\npub mod {name} {{{items}}}\n"
        );
    }
    text
}

/// `depth` is the number of modules around the variable's own.
fn variable(unit: &Unit, variable: &Variable, depth: usize) -> String {
    let Variable { modules, name, cpp, cpp_type, accessor, element, len, .. } = variable;
    let unit = "super::".repeat(depth + modules.len()) + &unit.name;
    let method = if variable.managed { "managed_variable" } else { "variable" };
    format!(
        r"
/// The variable `{cpp}` of type `{cpp_type}`, as it is in one context.
{ALLOW}
#[track_caller]
pub fn {name}(ctx: &::cuda_safe::Context) -> ::cuda_safe::Result<::cuda_safe::Variable<{element}>> {{
    // SAFETY: nvcc has checked the variable's type.
    unsafe {{ {unit}::FILE.{method}(ctx, {unit}::{accessor}(), {len}) }}
}}
"
    )
}

/// `depth` is the number of modules around the kernel's own.
fn launcher(unit: &Unit, kernel: &Kernel, depth: usize) -> String {
    let unit = "super::".repeat(depth + kernel.modules.len()) + &unit.name;
    let Kernel { name, cpp: path, accessor, .. } = kernel;
    let mut taken: BTreeSet<String> = ["stream".into(), "launch".into()].into();
    let (mut params, mut args) = (String::new(), String::new());
    for (index, param) in kernel.params.iter().enumerate() {
        let mut name = param.name.as_deref().map_or_else(|| format!("arg{index}"), rust_name);
        while !taken.insert(name.clone()) {
            name.push('_');
        }
        let ty = &param.rust;
        let accepted =
            if param.is_tracked() { format!("impl ::cuda_safe::Arg<{ty}>") } else { ty.clone() };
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
        {unit}::FILE.launch(stream, &launch.into(), {path:?}, {name}::as_raw(), [
{args}        ])
    }}
}}

/// More on the kernel `{path}`.
{ALLOW}
pub mod {name} {{
    /// The address that the runtime API, as in `cudaLaunchKernel`, knows the kernel by.
    #[inline]
    pub fn as_raw() -> *const ::core::ffi::c_void {{
        super::{unit}::FILE.announce();
        super::{unit}::{accessor}()
    }}

    /// The kernel's attributes, settings and occupancy in one context.
    #[track_caller]
    pub fn function(ctx: &::cuda_safe::Context) -> ::cuda_safe::Result<::cuda_safe::Function> {{
        // SAFETY: it is a kernel's address.
        unsafe {{ ::cuda_safe::__private::LinkedFile::function(ctx, as_raw()) }}
    }}
}}
"#
    )
}

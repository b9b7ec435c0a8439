//! Writes the Rust file.
//!
//! Everything goes in one private module, and is exported from there. Named kernels, variables and
//! their types are exported by name. The rest is exported by a glob, so that an instance which was
//! merely found gives way to the user's own items and to those of another generated file.
//!
//! In the text of an item, `$root` stands for that private module.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::nvcc::Nvcc;
use crate::placement::{Modules, Place, Placement};
use crate::ptx::VariableUse;
use crate::signature::{Kernel, Symbol, Unit};
use crate::symbols::Symbols;
use crate::{Result, generic, launchers, layouts, names};

const ALLOW: &str = "#[allow(ambiguous_glob_reexports, dead_code, missing_docs, nonstandard_style, \
    unreachable_pub, unsafe_code, unused_braces, unused_imports, unused_qualifications, \
    clippy::all, clippy::pedantic, rustdoc::all)]";

/// A tree of generated modules.
#[derive(Default)]
pub(crate) struct Module {
    text: String,
    inner: BTreeMap<String, Module>,
}

impl Module {
    /// Adds an item to the module at `modules`.
    pub(crate) fn add(&mut self, modules: &[String], text: &str) {
        let root = ["self"].into_iter().chain(modules.iter().map(|_| "super"));
        let module =
            modules.iter().fold(self, |outer, name| outer.inner.entry(name.clone()).or_default());
        module.text += &text.replace("$root", &Vec::from_iter(root).join("::"));
    }

    fn render(&self) -> String {
        let inner = self.inner.iter().map(|(name, module)| {
            format!("\n/// What belongs to `{name}`.\npub mod {name} {{{}}}\n", module.render())
        });
        self.text.clone() + &inner.collect::<String>()
    }
}

/// All that one generated file is made from.
pub(crate) struct Output<'a> {
    /// What the user has called the build.
    pub(crate) name: &'a str,
    pub(crate) library: &'a str,
    pub(crate) units: &'a [Unit],
    pub(crate) symbols: &'a Symbols<'a>,
    pub(crate) nvcc: &'a Nvcc,
    pub(crate) relocatable: bool,
}

impl Output<'_> {
    pub(crate) fn generate(&self) -> Result<String> {
        let (placement, mut root) = (Placement::new(self.units), Module::default());
        let (mut exports, mut types) = (BTreeSet::new(), BTreeSet::new());
        let mut export = |path: Modules| exports.extend(path.into_iter().next());
        for (index, place) in placement.places.iter().enumerate() {
            let unit = place.unit;
            root.add(&[], &self.descriptor(index)?);
            for ty in &place.types {
                let key = ty.key();
                let modules = place.within(place.is_type_apart(&key), &ty.modules);
                let path = [&modules[..], std::slice::from_ref(&ty.name)].concat();
                if place.named_types.contains(key.as_str()) {
                    export(path.clone());
                }
                if types.insert(path) {
                    root.add(&modules, &layouts::generate(ty, |rust| place.resolve(rust)));
                }
            }
            for variable in &unit.variables {
                export(place.within(place.is_apart, &variable.name.path()));
                let modules = place.within(place.is_apart, &variable.name.modules);
                root.add(&modules, &launchers::variable(place, variable));
            }
            let mut taken = BTreeSet::new();
            for kernel in &unit.kernels {
                let name = &kernel.name;
                if !taken.insert(name.path()) {
                    let (source, cpp, rust) = (unit.source.display(), &name.cpp, &name.rust);
                    return Err(format!(
                        "{source}: `{cpp}` would be the second launcher named `{rust}`"
                    )
                    .into());
                }
                let apart = place.is_apart || !kernel.named && placement.claims(&name.path()) > 1;
                if kernel.named {
                    export(place.within(apart, &name.path()));
                }
                launchers::kernel(&mut root, &place.within(apart, &name.modules), place, kernel);
            }
            self.host_functions(&mut root, &placement, index, place);
        }
        generic::add_all(&mut root, &placement);

        let module = format!("generated_{}", names::identifier(self.name));
        let (version, exports) = (self.nvcc.version(), Vec::from_iter(exports).join(", "));
        Ok(format!(
            r#"const _: () = assert!(
    ::cuda_safe::sys::driver::CUDA_VERSION == {version},
    "cuda-sys and these kernels were built with different toolkits: set CUDA_HOME, and run `cargo clean`",
);

{ALLOW}
pub use self::{module}::{{{exports}}};
{ALLOW}
pub use self::{module}::*;

{ALLOW}
mod {module} {{{}}}
"#,
            root.render()
        ))
    }

    fn host_functions(
        &self,
        root: &mut Module,
        placement: &Placement<'_>,
        index: usize,
        place: &Place<'_>,
    ) {
        if place.unit.functions.is_empty() {
            return;
        }
        let behind = self.symbols.files_with_variables_behind(index).into_iter();
        let variables: BTreeSet<String> = behind.map(|file| self.variables_of(file)).collect();
        let variables = Vec::from_iter(variables).join(", ");
        for function in &place.unit.functions {
            let apart = placement.claims(&function.name.path()) > 1;
            let text = launchers::host_function(place, function, self.library, &variables);
            root.add(&place.within(apart, &function.name.modules), &text);
        }
    }

    /// Returns a reference to the static that orders a file's variables. Relocatable files can
    /// reach each other's variables, so they all use that of the first.
    fn variables_of(&self, index: usize) -> String {
        format!("&$root::{}::VARIABLES", self.units[if self.relocatable { 0 } else { index }].name)
    }

    /// Returns a private module that describes one file to cuda-safe.
    fn descriptor(&self, index: usize) -> Result<String> {
        let unit = &self.units[index];
        let sharing = if self.relocatable { self.units } else { std::slice::from_ref(unit) };
        let used = sharing.iter().map(|unit| unit.variable_use).max().unwrap_or_default();
        let (constant, writable) = (used == VariableUse::Constant, used == VariableUse::Writable);
        let variables = self.variables_of(index).replace("$root", "super");
        let params = |kernel: &Kernel| {
            Vec::from_iter(kernel.params.iter().map(|param| param.name.as_deref().unwrap_or("")))
                .join(",")
        };
        let params =
            BTreeMap::from_iter(unit.kernels.iter().map(|one| (&one.device_name, params(one))));
        let names = unit.symbols.iter().map(|Symbol { device_name, .. }| {
            format!(
                "            ({device_name:?}, {:?}),\n",
                params.get(device_name).map_or("", |text| text)
            )
        });
        let (names, count): (String, _) = (names.collect(), unit.symbols.len());
        let relative = |file: &Path| -> Result<String> {
            Ok(file.strip_prefix(self.nvcc.out_dir())?.to_string_lossy().replace('\\', "/"))
        };
        let (name, mut ptx, contents) = (&unit.name, String::new(), self.nvcc.contents());
        for (architecture, file) in &unit.ptx {
            let file = relative(file)?;
            ptx += &format!(
                "            Ptx {{ architecture: {architecture}, deflated: include_bytes!({file:?}) }},\n"
            );
        }
        let register = if unit.device_only {
            format!(
                r#"#[repr(C, align(16))]
            struct Aligned<T: ?Sized>(T);
            static FATBIN: &Aligned<[u8]> = &Aligned(*include_bytes!({:?}));
            unsafe extern "C" {{
                fn {name}_register(fatbin: *const u8);
            }}
            // SAFETY: the fatbin is the one that the glue was written for.
            unsafe {{ {name}_register(FATBIN.0.as_ptr()) }};
            "#,
                relative(&unit.code)?
            )
        } else {
            String::new()
        };
        Ok(format!(
            r#"
mod {name} {{
    use ::cuda_safe::__private::{{LinkedFile, LinkedVariables}};
    use ::cuda_safe::sys::linked::{{Ptx, Unit}};

    unsafe extern "C" {{
        safe static {name}_addresses: [::core::sync::atomic::AtomicPtr<::core::ffi::c_void>; {count}];
    }}

    pub(super) static VARIABLES: LinkedVariables = LinkedVariables::new({constant}, {writable});

    pub(super) static FILE: LinkedFile = LinkedFile::new(
        Unit::new(&[
{ptx}        ], &[
{names}        ], &{name}_addresses),
        {contents:?},
        {variables},
    );

    #[used]
    #[cfg_attr(windows, unsafe(link_section = ".CRT$XCU"))]
    #[cfg_attr(not(windows), unsafe(link_section = ".init_array"))]
    static AT_START: extern "C" fn() = {{
        extern "C" fn enrol() {{
            {register}FILE.enrol();
        }}
        enrol
    }};
}}
"#
        ))
    }
}

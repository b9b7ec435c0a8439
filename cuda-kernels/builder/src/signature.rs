//! What is known of a source file once it has been compiled and read.
//!
//! Rust types are held as text. In it, `@outer::Name@` stands for a generated type, whose real path
//! is known only when all the files have been placed in modules.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::ptx::VariableUse;

pub(crate) const TEXTURE: &str = "::cuda_safe::texture::TextureObject";
pub(crate) const SURFACE: &str = "::cuda_safe::texture::SurfaceObject";
pub(crate) const CONDITION: &str = "::cuda_safe::ConditionHandle";
pub(crate) const VOID: &str = "::cuda_safe::Void";
pub(crate) const COMPLEX_32: &str = "::cuda_safe::num_complex::Complex32";
pub(crate) const COMPLEX_64: &str = "::cuda_safe::num_complex::Complex64";
/// The struct behind `CUtensorMap`.
pub(crate) const TENSOR_MAP: &str = "CUtensorMap_st";

/// One source file.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Unit {
    /// Unique in the whole program.
    pub(crate) name: String,
    pub(crate) source: PathBuf,
    /// An object file, or a fatbin if the unit is `device_only`.
    pub(crate) code: PathBuf,
    pub(crate) device_only: bool,
    /// The compressed PTX for each architecture, for the simulator.
    pub(crate) ptx: Vec<(u32, PathBuf)>,
    pub(crate) variable_use: VariableUse,
    /// All that the runtime is told of, sorted by name.
    pub(crate) symbols: Vec<Symbol>,
    pub(crate) kernels: Vec<Kernel>,
    pub(crate) variables: Vec<Variable>,
    pub(crate) functions: Vec<HostFunction>,
    /// Every struct and enum that those lead to.
    pub(crate) types: Vec<Definition>,
    /// The arguments of `Build::instance` that this file has made.
    pub(crate) instances: Vec<String>,
    pub(crate) left_out: Vec<LeftOut>,
}

/// A kernel or a variable, as the runtime knows it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Symbol {
    pub(crate) device_name: String,
    /// For a variable, its size and whether it is `__constant__`.
    pub(crate) variable: Option<(usize, bool)>,
}

/// What a generated function is called, and what it stands for.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Name {
    /// The Rust modules around it, outermost first.
    pub(crate) modules: Vec<String>,
    pub(crate) rust: String,
    /// As in `outer::name<float>`.
    pub(crate) cpp: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Kernel {
    pub(crate) name: Name,
    pub(crate) device_name: String,
    pub(crate) comment: Vec<String>,
    pub(crate) params: Vec<Param>,
    /// Whether the user gave it its name: it is no template, or `Build::instance` lists it. The
    /// instances that are merely found must never change the path of such a launcher.
    pub(crate) named: bool,
    pub(crate) instance: Option<Instance>,
}

/// How a kernel comes from its template.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Instance {
    /// The template, as in `outer::name`.
    pub(crate) template: Name,
    /// `None` if any argument has no Rust form.
    pub(crate) arguments: Option<Vec<Argument>>,
    /// The enums among the arguments.
    pub(crate) enums: Vec<String>,
    /// For each of the kernel's parameters, the template parameters that its type is written with.
    pub(crate) mentions: Vec<Vec<usize>>,
}

/// A template argument that Rust can spell.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Argument {
    /// The name of the template's parameter.
    pub(crate) parameter: String,
    /// The type of a constant, or `None` if the argument is itself a type.
    pub(crate) constant_type: Option<String>,
    pub(crate) rust: String,
    /// For a value of an enum, the name that it has there.
    pub(crate) enumerator: Option<String>,
}

/// A `__device__`, `__constant__` or `__managed__` variable.
#[derive(Serialize, Deserialize)]
pub(crate) struct Variable {
    pub(crate) name: Name,
    pub(crate) device_name: String,
    pub(crate) cpp_type: String,
    /// The Rust type of its elements, and their number, which is 1 unless it is an array.
    pub(crate) element: String,
    pub(crate) len: usize,
    /// For a managed variable, the kernel that stores its address.
    pub(crate) finder: Option<String>,
}

/// An `extern "C"` function that runs on the host.
#[derive(Serialize, Deserialize)]
pub(crate) struct HostFunction {
    pub(crate) name: Name,
    /// Its name in the object file.
    pub(crate) symbol: String,
    pub(crate) comment: Vec<String>,
    pub(crate) params: Vec<Param>,
    /// Which of `params` is the stream.
    pub(crate) stream: Option<usize>,
    /// `None` for `void`.
    pub(crate) result: Option<Param>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Param {
    pub(crate) name: Option<String>,
    /// The type with every alias resolved, from which `rust` was derived.
    pub(crate) cpp: String,
    pub(crate) rust: String,
    /// A built-in C type that is passed in the same way. A struct has none.
    pub(crate) plain: Option<String>,
}

/// Whether an argument for this Rust type may be memory, whose use is then ordered.
pub(crate) fn is_tracked(rust: &str) -> bool {
    rust.starts_with('*') || [TEXTURE, SURFACE, CONDITION].contains(&rust)
}

/// Something that gets no Rust function.
#[derive(Serialize, Deserialize)]
pub(crate) struct LeftOut {
    pub(crate) cpp: String,
    pub(crate) reason: Reason,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Reason {
    Lambda,
    Unreadable,
    Unconfirmed,
    Unregistered,
    HostSignature,
    VariableType,
}

/// A struct or an enum.
#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct Definition {
    pub(crate) modules: Vec<String>,
    pub(crate) name: String,
    pub(crate) cpp: String,
    pub(crate) size: usize,
    pub(crate) align: usize,
    pub(crate) body: Body,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) enum Body {
    /// In order, and without those that Rust cannot have. What they leave is kept as bytes.
    Fields(Vec<Field>),
    /// The underlying type in C++ and in Rust, and each name with its value.
    Enumerators { cpp: String, rust: String, values: Vec<(String, i128)> },
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct Field {
    pub(crate) name: String,
    pub(crate) cpp: String,
    pub(crate) rust: String,
    pub(crate) offset: usize,
    pub(crate) size: usize,
}

impl Name {
    /// Returns the modules and the name together.
    pub(crate) fn path(&self) -> Vec<String> {
        [&self.modules[..], std::slice::from_ref(&self.rust)].concat()
    }
}

impl Definition {
    /// Returns what stands between the `@` signs of a reference to it.
    pub(crate) fn key(&self) -> String {
        [&self.modules[..], std::slice::from_ref(&self.name)].concat().join("::")
    }
}

impl Kernel {
    /// Returns the Rust types that its launchers name.
    pub(crate) fn types(&self) -> Vec<&str> {
        let of_template = self.instance.iter().flat_map(|instance| {
            let arguments = instance.arguments.iter().flatten().map(|argument| &argument.rust);
            arguments.chain(&instance.enums)
        });
        self.param_types().into_iter().chain(of_template.map(String::as_str)).collect()
    }

    pub(crate) fn param_types(&self) -> Vec<&str> {
        self.params.iter().map(|param| param.rust.as_str()).collect()
    }
}

impl HostFunction {
    /// Returns the Rust types that its wrapper names.
    pub(crate) fn types(&self) -> Vec<&str> {
        self.params.iter().chain(&self.result).map(|param| param.rust.as_str()).collect()
    }
}

impl Unit {
    /// Returns the keys of the generated types that `types` lead to, through any number of fields.
    pub(crate) fn reachable<'a>(&'a self, mut types: Vec<&'a str>) -> BTreeSet<&'a str> {
        let mut found = BTreeSet::new();
        while let Some(ty) = types.pop() {
            for key in ty.split('@').skip(1).step_by(2).filter(|key| found.insert(*key)) {
                let name = key.rsplit("::").next().unwrap_or(key);
                let definition = self.types.iter().find(|d| d.name == name && d.key() == key);
                if let Some(Definition { body: Body::Fields(fields), .. }) = definition {
                    types.extend(fields.iter().map(|field| field.rust.as_str()));
                }
            }
        }
        found
    }

    /// Returns the index of a kernel or a variable in the unit's table of addresses.
    pub(crate) fn index(&self, device_name: &str) -> usize {
        self.symbols.partition_point(|symbol| symbol.device_name.as_str() < device_name)
    }
}

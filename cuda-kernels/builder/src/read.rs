//! Reads the signatures of the kernels and variables that nvcc has emitted.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use clang::{Entity, Linkage};

use crate::comments::Comments;
use crate::emitted::{Emitted, Item, Kind, is_lambda, text_of};
use crate::libclang::{Parsed, probe};
use crate::names::{rust_name, tell_apart};
use crate::signature::{Kernel, LeftOut, Reason, Symbol, Unit, Variable};
use crate::types::{Types, name_of, namespaces, spelling};
use crate::unit::Job;
use crate::{Result, host, templates, wrapper};

/// What is read from one run of nvcc.
pub(crate) struct Reading {
    pub(crate) unit: Unit,
    /// For each kernel or variable that the host pass cannot see, a declaration that would show it.
    pub(crate) hidden_from_host: Vec<String>,
}

struct Reader<'a> {
    unit: Unit,
    /// The arguments of `Build::instance`.
    instances: &'a [String],
    toolkit_headers: PathBuf,
    types: Types,
    comments: Comments,
}

/// Fills in `unit`. `functions` are the C names that its object file defines.
pub(crate) fn unit(
    unit: Unit,
    emitted: &Emitted,
    functions: &BTreeSet<String>,
    job: &Job<'_>,
) -> Result<Reading> {
    let mut reader = Reader {
        unit,
        instances: job.instances,
        toolkit_headers: fs::canonicalize(job.nvcc.include_dir())?,
        types: Types::default(),
        comments: Comments::default(),
    };
    let mut pending = reader.register(emitted);

    // The host pass sees everything, unless the source asks for `__CUDA_ARCH__`.
    let of_host = emitted.host_text.iter().map(|text| (text, None));
    let of_device = emitted.passes.iter().map(|pass| (&pass.text, Some(pass.architecture)));
    let mut hidden_from_host = Vec::new();
    for (text, architecture) in of_host.chain(of_device) {
        let is_here = |item: &mut &Item| architecture.is_none_or(|a| a == item.architectures[0]);
        let items: Vec<&Item> = pending.extract_if(.., is_here).collect();
        if items.is_empty() && (architecture.is_some() || functions.is_empty()) {
            continue;
        }
        job.libclang.parse(&with_probes(text, emitted, &items)?, |parsed| {
            let listed = reader.listed_instances(parsed);
            for (index, item) in items.into_iter().enumerate() {
                match (parsed.target(&format!("item_{index}")), architecture) {
                    (Some(entity), None) => reader.add(item, entity, &listed),
                    (Some(entity), Some(_)) => {
                        hidden_from_host.push(declaration(item, entity).unwrap_or_default());
                        reader.add(item, entity, &listed);
                    }
                    (None, None) => pending.push(item),
                    (None, Some(_)) => reader.leave_out(item, Reason::Unreadable),
                }
            }
            if architecture.is_none() {
                let Reader { unit, types, comments, .. } = &mut reader;
                host::read(parsed, functions, unit, types, comments);
            }
        })?;
    }
    let Reader { mut unit, types, .. } = reader;
    unit.types = types.definitions;
    unit.kernels.sort_by(|a, b| a.name.cpp.cmp(&b.name.cpp));
    tell_apart(&mut unit.kernels);
    Ok(Reading { unit, hidden_from_host })
}

fn with_probes(text: &Path, emitted: &Emitted, items: &[&Item]) -> Result<String> {
    let mut text = text_of(text)? + &emitted.typedefs.join("\n") + include_str!("cpp/complete.h");
    let mut sizes = BTreeSet::new();
    for (index, item) in items.iter().enumerate() {
        text += &probe(&format!("item_{index}"), &item.address());
        if let Kind::Kernel { pointer_type } = &item.kind {
            sizes.insert(format!("params(static_cast<{pointer_type}>(nullptr))"));
            // An argument that is no type only adds to the errors that are ignored.
            let arguments = templates::split(&item.expression).filter(|text| text.contains('<'));
            sizes.extend(arguments.map(|argument| format!("type<{argument}>")));
        }
    }
    let ask =
        |what: String| format!("static_assert(sizeof(cuda_kernels_complete::{what}), \"\");\n");
    Ok(text + &sizes.into_iter().map(ask).collect::<String>())
}

impl Reader<'_> {
    /// Lists the unit's symbols, and returns the items that should get a Rust function.
    fn register<'e>(&mut self, emitted: &'e Emitted) -> Vec<&'e Item> {
        let mut wanted = Vec::new();
        for item in &emitted.items {
            let device_name = item.device_name.clone();
            match item.kind {
                Kind::Variable { external: true, .. } => continue,
                Kind::Variable { managed: true, .. } => {}
                Kind::Variable { size, constant, .. } => {
                    self.unit
                        .symbols
                        .push(Symbol { device_name, variable: Some((size, constant)) });
                }
                Kind::Kernel { .. } => {
                    self.unit.symbols.push(Symbol { device_name, variable: None })
                }
            }
            if is_lambda(&item.expression) {
                self.leave_out(item, Reason::Lambda);
            } else if !item.device_name.starts_with(&self.unit.name) {
                wanted.push(item);
            }
        }
        let unregistered = emitted.unregistered.iter().cloned();
        self.unit
            .left_out
            .extend(unregistered.map(|cpp| LeftOut { cpp, reason: Reason::Unregistered }));
        wanted
    }

    fn leave_out(&mut self, item: &Item, reason: Reason) {
        if matches!(item.kind, Kind::Kernel { .. }) {
            self.unit.left_out.push(LeftOut { cpp: item.expression[2..].into(), reason });
        }
    }

    /// Returns the kernel behind each argument of `Build::instance` that this file makes.
    fn listed_instances<'tu>(&self, parsed: &Parsed<'tu>) -> Vec<(Entity<'tu>, String)> {
        let target = |(index, text): (usize, &String)| {
            let kernel = parsed.target(&wrapper::instance_probe(index))?;
            Some((kernel.get_canonical_entity(), text.clone()))
        };
        self.instances.iter().enumerate().filter_map(target).collect()
    }

    fn add<'tu>(&mut self, item: &Item, entity: Entity<'tu>, listed: &[(Entity<'tu>, String)]) {
        if let Kind::Variable { managed, .. } = item.kind {
            let variable = self.variable(item, entity, managed);
            return self.unit.variables.extend(variable);
        }
        let Some(mut kernel) = self.kernel(item, entity) else {
            return self.leave_out(item, Reason::Unreadable);
        };
        // A listed instance is named as the user wrote it, which may be with aliases or macros.
        for (_, text) in listed.iter().filter(|(which, _)| *which == entity.get_canonical_entity())
        {
            let arguments = text.find('<').map_or("", |start| &text[start..]);
            let name = name_of(&entity, arguments);
            self.unit.instances.push(text.clone());
            let is_known = |other: &Kernel| other.named && other.name.path() == name.path();
            if name.rust == kernel.name.rust {
                kernel.named = true;
            } else if !self.unit.kernels.iter().any(is_known) {
                self.unit.kernels.push(Kernel {
                    name,
                    named: true,
                    instance: None,
                    ..kernel.clone()
                });
            }
        }
        self.unit.kernels.push(kernel);
    }

    fn kernel(&mut self, item: &Item, function: Entity<'_>) -> Option<Kernel> {
        let params = self.types.params(&function, Types::param)?;
        let (name, instance) = match function.get_template() {
            Some(template) => {
                let (name, instance) =
                    templates::read(function, template, &item.expression, &mut self.types)?;
                (name, Some(instance))
            }
            None => (name_of(&function, ""), None),
        };
        Some(Kernel {
            name,
            device_name: item.device_name.clone(),
            comment: self.comments.of(function),
            params,
            named: instance.is_none() && !self.is_from_the_system(function),
            instance,
        })
    }

    /// Whether it comes from a header of the toolkit or the system, which many files may include.
    fn is_from_the_system(&self, entity: Entity<'_>) -> bool {
        let file = entity.get_location().map(|place| place.get_presumed_location().0);
        // Only the folder is resolved, since each header may be a link to another package.
        let folder = file.and_then(|file| fs::canonicalize(PathBuf::from(file).parent()?).ok());
        entity.is_in_system_header()
            || folder.is_some_and(|folder| folder.starts_with(&self.toolkit_headers))
    }

    /// A `const` one may be folded into the code, and so is left out.
    fn variable(&mut self, item: &Item, entity: Entity<'_>, managed: bool) -> Option<Variable> {
        let ty = entity.get_type().filter(|ty| !ty.get_canonical_type().is_const_qualified())?;
        if item.expression.contains('<') || self.is_from_the_system(entity) {
            return None;
        }
        let array = [ty, ty.get_canonical_type()].into_iter().find(|ty| ty.get_size().is_some());
        let (element, len) =
            array.map_or(Some((ty, 1)), |array| array.get_element_type().zip(array.get_size()))?;
        let bytes = || Some(format!("[u8; {}]", element.get_sizeof().ok()?));
        let name = name_of(&entity, "");
        Some(Variable {
            device_name: item.device_name.clone(),
            element: self.types.stored(element).or_else(bytes)?,
            cpp_type: Some(spelling(ty)).filter(|name| !name.contains("unnamed"))?,
            len,
            finder: managed.then(|| format!("{}_finder_{}", self.unit.name, rust_name(&name.cpp))),
            name,
        })
    }
}

/// Declares a kernel that is no template.
fn declaration(item: &Item, kernel: Entity<'_>) -> Option<String> {
    let types = kernel.get_type()?.get_canonical_type().get_argument_types()?;
    let types: Vec<String> = types.into_iter().map(spelling).collect();
    let name = kernel.get_name().filter(|_| kernel.get_template().is_none())?;
    let linkage = match kernel.get_linkage()? {
        Linkage::Internal => "static",
        _ if name == item.device_name => "extern \"C\"",
        _ => "",
    };
    let own = format!("{linkage} __global__ void {name}({});", types.join(", "));
    let enclose = |inner: String, outer: &String| format!("namespace {outer} {{ {inner} }}");
    Some(namespaces(&kernel).iter().rev().fold(own, enclose) + "\n")
}

//! Reads the signatures of `__global__` functions with libclang.

use std::path::Path;

use clang::{Clang, Entity, EntityKind, EntityVisitResult, Index, Unsaved};

use crate::signature::{Kernel, Param, Unit, Variable, rust_name};
use crate::types::{Types, namespaces, spelling};
use crate::{Result, wrapper};

const INSTANCE: &str = "cuda_kernels_instance_";

/// libclang ignores CUDA's own attribute.
const MARK_MANAGED: &str =
    "#undef __managed__\n#define __managed__ __attribute__((device, annotate(\"managed\")))\n";

/// The kernels that `source` defines, and those of `instances` whose templates it has.
///
/// libclang reports many errors in CUDA's headers, and they are ignored: nvcc is the judge of the
/// source, and of what is read here.
pub(crate) fn unit(
    source: &Path,
    name: String,
    instances: &[String],
    arguments: &[String],
) -> Result<Unit> {
    let mention =
        |(index, instance): (usize, &String)| format!("auto {INSTANCE}{index} = &::{instance};\n");
    let text = MARK_MANAGED.to_owned()
        + &wrapper::include(source)
        + &instances.iter().enumerate().map(mention).collect::<String>();
    let (clang, path) = (Clang::new()?, format!("{name}_read.cu"));
    let index = Index::new(&clang, false, false);
    let parsed =
        index.parser(&path).arguments(arguments).unsaved(&[Unsaved::new(&path, text)]).parse()?;

    let mut found = Vec::new();
    collect(parsed.get_entity(), instances, &mut found);
    let (variables, functions): (Vec<_>, Vec<_>) =
        found.into_iter().partition(|(entity, _)| entity.get_kind() == EntityKind::VarDecl);
    let (mut types, mut kernels) = (Types::default(), Vec::new());
    for (index, (function, instance)) in functions.into_iter().enumerate() {
        let (outer, own) = (namespaces(&function), function.get_name().unwrap_or_default());
        let arguments =
            instance.and_then(|instance| Some(&instance[instance.find('<')?..])).unwrap_or("");
        let cpp = [&outer[..], &[format!("{own}{arguments}")]].concat().join("::");
        let params = params(&function, &mut types).ok_or_else(|| {
            format!("{}: a parameter of the kernel `{cpp}` has no known size", source.display())
        })?;
        kernels.push(Kernel {
            modules: outer.iter().map(|namespace| rust_name(namespace)).collect(),
            name: rust_name(&format!("{own}{arguments}")),
            cpp,
            comment: comment(&function),
            params,
            accessor: format!("{name}_kernel_{index}"),
            device_name: String::new(),
        });
    }
    name_overloads(&mut kernels);
    let variables = variables.iter().enumerate();
    let variables = variables
        .filter_map(|(index, (v, _))| variable(v, format!("{name}_variable_{index}"), &mut types))
        .collect();
    Ok(Unit { name, source: source.into(), kernels, variables, types: types.definitions })
}

/// Finds each variable and kernel, with the text that asked for it if it is an instance of a template.
fn collect<'tu, 'i>(
    scope: Entity<'tu>,
    instances: &'i [String],
    kernels: &mut Vec<(Entity<'tu>, Option<&'i str>)>,
) {
    for entity in scope.get_children().into_iter().filter(|entity| !entity.is_in_system_header()) {
        match entity.get_kind() {
            EntityKind::Namespace | EntityKind::LinkageSpec | EntityKind::UnexposedDecl => {
                collect(entity, instances, kernels)
            }
            EntityKind::FunctionDecl
                if is_kernel(&entity)
                    && entity.is_definition()
                    && entity.get_template().is_none() =>
            {
                kernels.push((entity, None));
            }
            EntityKind::VarDecl if is_on_device(&entity) => kernels.push((entity, None)),
            EntityKind::VarDecl => {
                let index = entity
                    .get_name()
                    .and_then(|name| name.strip_prefix(INSTANCE)?.parse::<usize>().ok());
                if let Some(instance) = index.and_then(|index| instances.get(index)) {
                    kernels.extend(
                        kernel_named_in(&entity).map(|kernel| (kernel, Some(instance.as_str()))),
                    );
                }
            }
            _ => {}
        }
    }
}

fn kernel_named_in<'tu>(variable: &Entity<'tu>) -> Option<Entity<'tu>> {
    let mut found = None;
    variable.visit_children(|child, _| {
        found = child
            .get_reference()
            .filter(|f| f.get_kind() == EntityKind::FunctionDecl && is_kernel(f));
        if found.is_some() { EntityVisitResult::Break } else { EntityVisitResult::Recurse }
    });
    found
}

fn is_kernel(function: &Entity<'_>) -> bool {
    function.get_children().iter().any(|child| child.get_kind() == EntityKind::CudaGlobalAttr)
}

fn is_on_device(variable: &Entity<'_>) -> bool {
    let has =
        |kind: EntityKind| variable.get_children().iter().any(|child| child.get_kind() == kind);
    let placed = has(EntityKind::CudaDeviceAttr) || has(EntityKind::CudaConstantAttr);
    placed && !has(EntityKind::CudaSharedAttr) && variable.is_definition()
}

/// A `const` one may be folded into the code, and so is left out.
fn variable(entity: &Entity<'_>, accessor: String, types: &mut Types) -> Option<Variable> {
    let ty = entity.get_type().filter(|ty| !ty.get_canonical_type().is_const_qualified())?;
    let array = [ty, ty.get_canonical_type()].into_iter().find(|ty| ty.get_size().is_some());
    let (element, len) =
        array.map_or(Some((ty, 1)), |array| array.get_element_type().zip(array.get_size()))?;
    let (outer, name, cpp_type) = (namespaces(entity), entity.get_name()?, spelling(ty));
    let bytes = || Some(format!("[u8; {}]", element.get_sizeof().ok()?));
    Some(Variable {
        modules: outer.iter().map(|namespace| rust_name(namespace)).collect(),
        name: rust_name(&name),
        cpp: [&outer[..], &[name]].concat().join("::"),
        accessor,
        device_name: String::new(),
        element: types.stored(element).or_else(bytes)?,
        cpp_type: Some(cpp_type).filter(|name| !name.contains("unnamed"))?,
        len,
        managed: entity.get_children().iter().any(|child| {
            child.get_kind() == EntityKind::AnnotateAttr
                && child.get_name().is_some_and(|n| n == "managed")
        }),
    })
}

fn params(function: &Entity<'_>, types: &mut Types) -> Option<Vec<Param>> {
    // The function's own type has `float a[]` as the pointer that it is.
    let adjusted = function.get_type()?.get_canonical_type().get_argument_types()?;
    let param = |(argument, adjusted): (Entity<'_>, clang::Type<'_>)| {
        let written = argument
            .get_type()
            .filter(|ty| ty.get_canonical_type().get_kind() == adjusted.get_kind());
        Some(Param {
            name: argument.get_name(),
            cpp: spelling(adjusted),
            rust: types.param(written.unwrap_or(adjusted))?,
        })
    };
    function.get_arguments()?.into_iter().zip(adjusted).map(param).collect()
}

fn comment(function: &Entity<'_>) -> Vec<String> {
    let text = function.get_comment().unwrap_or_default();
    let bare = |line: &str| -> String {
        line.trim().trim_end_matches("*/").trim_start_matches(['/', '*', '!']).trim().to_owned()
    };
    text.lines().map(bare).collect()
}

/// Adds to each overload's name the types in which it differs from the others.
fn name_overloads(kernels: &mut [Kernel]) {
    let name = |kernel: &Kernel| -> String {
        let family: Vec<&Kernel> = kernels.iter().filter(|other| other.cpp == kernel.cpp).collect();
        let differs = |(index, param): &(usize, &Param)| {
            family
                .iter()
                .any(|other| other.params.get(*index).is_none_or(|theirs| theirs.cpp != param.cpp))
        };
        let types: Vec<&str> =
            kernel.params.iter().enumerate().filter(differs).map(|(_, p)| p.cpp.as_str()).collect();
        rust_name(&format!("{} {}", kernel.name, types.join(" ").replace('*', " ptr ")))
    };
    let names: Vec<String> = kernels.iter().map(name).collect();
    kernels.iter_mut().zip(names).for_each(|(kernel, name)| kernel.name = name);
}

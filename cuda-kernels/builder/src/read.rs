//! Reads the signatures of `__global__` functions with libclang.

use std::path::Path;

use clang::{Clang, Entity, EntityKind, Index, Type, TypeKind};

use crate::Result;
use crate::nvcc::Nvcc;
use crate::signature::{Kernel, Param};

/// The kernels that `source` declares. `unit` starts the names of their accessors.
///
/// libclang reports many errors in CUDA's headers, and they are ignored: nvcc is the judge of the
/// source, and of what is read here.
pub(crate) fn kernels(source: &Path, unit: &str, nvcc: &Nvcc) -> Result<Vec<Kernel>> {
    let clang = Clang::new()?;
    let index = Index::new(&clang, false, false);
    let parsed =
        index.parser(source).arguments(&nvcc.libclang_args()).skip_function_bodies(true).parse()?;
    let mut functions = Vec::new();
    collect(parsed.get_entity(), &mut functions);
    let describe = |(index, function): (usize, &Entity<'_>)| -> Result<Kernel> {
        let mut kernel = Kernel {
            namespaces: namespaces(function),
            name: function.get_name().unwrap_or_default(),
            comment: comment(function),
            params: Vec::new(),
            accessor: format!("{unit}_kernel_{index}"),
        };
        for argument in function.get_arguments().unwrap_or_default() {
            let ty = argument.get_type().ok_or("libclang gave a parameter no type")?;
            kernel.params.push(param(argument.get_name(), ty).ok_or_else(|| {
                format!(
                    "{}: kernel `{}` takes a `{}`, but launchers take only scalars and pointers to them",
                    source.display(),
                    kernel.path(),
                    ty.get_display_name(),
                )
            })?);
        }
        Ok(kernel)
    };
    functions.iter().enumerate().map(describe).collect()
}

fn collect<'tu>(scope: Entity<'tu>, kernels: &mut Vec<Entity<'tu>>) {
    for entity in scope.get_children().into_iter().filter(|entity| !entity.is_in_system_header()) {
        match entity.get_kind() {
            EntityKind::Namespace | EntityKind::LinkageSpec | EntityKind::UnexposedDecl => {
                collect(entity, kernels)
            }
            EntityKind::FunctionDecl if is_kernel(&entity) => {
                // The last declaration is most often the definition, which names the parameters.
                kernels.retain(|earlier| {
                    earlier.get_canonical_entity() != entity.get_canonical_entity()
                });
                kernels.push(entity);
            }
            _ => {}
        }
    }
}

fn is_kernel(function: &Entity<'_>) -> bool {
    function.get_children().iter().any(|child| child.get_kind() == EntityKind::CudaGlobalAttr)
}

fn namespaces(function: &Entity<'_>) -> Vec<String> {
    let scopes = std::iter::successors(function.get_semantic_parent(), Entity::get_semantic_parent);
    let named =
        scopes.filter(|scope| scope.get_kind() == EntityKind::Namespace && !scope.is_anonymous());
    let mut names: Vec<String> = named.filter_map(|scope| scope.get_name()).collect();
    names.reverse();
    names
}

fn comment(function: &Entity<'_>) -> Vec<String> {
    let text = function.get_comment().unwrap_or_default();
    let bare = |line: &str| -> String {
        line.trim().trim_end_matches("*/").trim_start_matches(['/', '*', '!']).trim().to_owned()
    };
    text.lines().map(bare).collect()
}

fn param(name: Option<String>, ty: Type<'_>) -> Option<Param> {
    let canonical = ty.get_canonical_type();
    let rust = if canonical.get_kind() == TypeKind::Pointer {
        let pointee = ty.get_pointee_type().or(canonical.get_pointee_type())?;
        let mutability =
            if pointee.get_canonical_type().is_const_qualified() { "const" } else { "mut" };
        // A buffer can hold any byte, which a Rust `bool` cannot.
        format!("*{mutability} {}", scalar(pointee)?.replace("bool", "u8"))
    } else {
        scalar(ty)?
    };
    Some(Param { name, cpp: canonical.get_display_name(), rust })
}

fn scalar(ty: Type<'_>) -> Option<String> {
    let canonical = ty.get_canonical_type();
    let bits = canonical.get_sizeof().ok().filter(|bytes| *bytes <= 8)? * 8;
    let spelling = ty.get_display_name();
    let spelled = |name: &str| spelling.split([' ', ':']).any(|word| word == name);
    Some(match canonical.get_kind() {
        TypeKind::Bool => "bool".into(),
        TypeKind::CharS | TypeKind::CharU => "::core::ffi::c_char".into(),
        TypeKind::Float | TypeKind::Double => format!("f{bits}"),
        _ if canonical.is_unsigned_integer() && spelled("size_t") => "usize".into(),
        _ if canonical.is_signed_integer() && spelled("ptrdiff_t") => "isize".into(),
        _ if canonical.is_unsigned_integer() => format!("u{bits}"),
        _ if canonical.is_signed_integer() => format!("i{bits}"),
        _ => return None,
    })
}

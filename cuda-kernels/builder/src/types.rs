//! Gives each C++ type a Rust one with the same layout.

use std::collections::BTreeMap;

use clang::{Accessibility, Entity, EntityKind, Type, TypeKind};

use crate::names::{rust_name, with_hash};
use crate::signature::{
    Body, COMPLEX_32, COMPLEX_64, CONDITION, Definition, Field, Name, Param, SURFACE, TEXTURE, VOID,
};

#[derive(Default)]
pub(crate) struct Types {
    pub(crate) definitions: Vec<Definition>,
    /// The key of each that has been begun, by its C++ name. A struct may point to itself.
    begun: BTreeMap<String, String>,
}

/// The type as C++ code outside its file's anonymous namespaces can write it.
pub(crate) fn spelling(ty: Type<'_>) -> String {
    ty.get_canonical_type().get_display_name().replace("(anonymous namespace)::", "")
}

/// The named namespaces around a declaration, outermost first.
pub(crate) fn namespaces(entity: &Entity<'_>) -> Vec<String> {
    let scopes = std::iter::successors(entity.get_semantic_parent(), Entity::get_semantic_parent);
    let named =
        scopes.filter(|scope| scope.get_kind() == EntityKind::Namespace && !scope.is_anonymous());
    let mut names: Vec<String> = named.filter_map(|scope| scope.get_name()).collect();
    names.reverse();
    names
}

/// Names a function or a variable. `arguments` are those of its template, with their brackets.
pub(crate) fn name_of(entity: &Entity<'_>, arguments: &str) -> Name {
    let (outer, own) = (namespaces(entity), entity.get_name().unwrap_or_default() + arguments);
    Name {
        modules: outer.iter().map(|namespace| rust_name(namespace)).collect(),
        rust: rust_name(&own),
        cpp: [&outer[..], &[own]].concat().join("::"),
    }
}

/// Returns the type of another crate that a struct stands for.
fn well_known(cpp: &str) -> Option<&'static str> {
    Some(match cpp {
        "__half" => "::cuda_safe::half::f16",
        "__nv_bfloat16" => "::cuda_safe::half::bf16",
        "__nv_fp8_e4m3" => "::cuda_safe::float8::F8E4M3",
        "__nv_fp8_e5m2" => "::cuda_safe::float8::F8E5M2",
        _ => return None,
    })
}

/// One of the methods that choose a Rust type.
type Mapping = fn(&mut Types, Type<'_>) -> Option<String>;

impl Types {
    /// Describes the parameters of a function. It fails if one has no known size.
    pub(crate) fn params(&mut self, function: &Entity<'_>, map: Mapping) -> Option<Vec<Param>> {
        // The function's own type has `float a[]` as the pointer that it is, and no outer `const`.
        let adjusted = function.get_type()?.get_canonical_type().get_argument_types()?;
        let param = |(argument, adjusted): (Entity<'_>, Type<'_>)| {
            let written = argument
                .get_type()
                .filter(|ty| ty.get_canonical_type().get_kind() == adjusted.get_kind());
            let param = self.describe(argument.get_name(), written.unwrap_or(adjusted), map)?;
            Some(Param { cpp: spelling(adjusted), ..param })
        };
        function.get_arguments()?.into_iter().zip(adjusted).map(param).collect()
    }

    pub(crate) fn describe(
        &mut self,
        name: Option<String>,
        ty: Type<'_>,
        map: Mapping,
    ) -> Option<Param> {
        let canonical = ty.get_canonical_type();
        let plain = match canonical.get_kind() {
            TypeKind::Pointer | TypeKind::LValueReference => Some("void *".into()),
            TypeKind::Enum => canonical.get_declaration()?.get_enum_underlying_type().map(spelling),
            TypeKind::Float | TypeKind::Double => Some(spelling(ty)),
            _ => canonical.is_integer().then(|| spelling(ty)),
        };
        Some(Param { name, cpp: spelling(ty), rust: map(self, ty)?, plain })
    }

    /// For a host function's parameter, where a pointer may also lead to the host's memory.
    pub(crate) fn host_param(&mut self, ty: Type<'_>) -> Option<String> {
        let Some(pointee) = pointee(ty) else { return self.param(ty) };
        let target = pointee.get_canonical_type();
        let mutability = if target.is_const_qualified() { "const" } else { "mut" };
        Some(format!("*{mutability} {}", self.stored(pointee).as_deref().unwrap_or(VOID)))
    }

    /// For a kernel's parameter. Memory that cannot be typed is passed as an untracked address,
    /// and a value that cannot as its bytes.
    pub(crate) fn param(&mut self, ty: Type<'_>) -> Option<String> {
        let canonical = ty.get_canonical_type();
        let Some(pointee) = pointee(ty) else {
            let bytes = || Some(format!("[u8; {}]", canonical.get_sizeof().ok()?));
            return if canonical.get_kind() == TypeKind::Bool {
                Some("bool".into())
            } else {
                self.stored(ty).or_else(bytes)
            };
        };
        let target = pointee.get_canonical_type();
        let element = match target.get_kind() {
            TypeKind::Void => Some(VOID.into()),
            TypeKind::Pointer => None,
            _ => self.stored(pointee),
        };
        let mutability = if target.is_const_qualified() { "const" } else { "mut" };
        Some(
            element.map_or_else(
                || self.address(pointee),
                |element| format!("*{mutability} {element}"),
            ),
        )
    }

    fn address(&mut self, pointee: Type<'_>) -> String {
        format!("::cuda_safe::DevicePtr<{}>", self.stored(pointee).as_deref().unwrap_or(VOID))
    }

    /// For a value in memory, which may hold any bytes.
    pub(crate) fn stored(&mut self, ty: Type<'_>) -> Option<String> {
        let canonical = ty.get_canonical_type();
        let bits = canonical.get_sizeof().ok()? * 8;
        let written = ty.get_display_name();
        let written_as = |name: &str| written.split([' ', ':']).any(|word| word == name);
        Some(match canonical.get_kind() {
            TypeKind::Bool => "::cuda_safe::Bool".into(),
            TypeKind::CharS | TypeKind::CharU => "::core::ffi::c_char".into(),
            TypeKind::Float | TypeKind::Double => format!("f{bits}"),
            TypeKind::Pointer => self.address(pointee(ty)?),
            TypeKind::ConstantArray => {
                let element = ty.get_element_type().or(canonical.get_element_type())?;
                format!("[{}; {}]", self.stored(element)?, canonical.get_size()?)
            }
            _ if is_alias_of(ty, ["cuComplex", "cuFloatComplex"]) => COMPLEX_32.into(),
            _ if is_alias_of(ty, ["cuDoubleComplex"]) => COMPLEX_64.into(),
            TypeKind::Record | TypeKind::Enum => self.define(canonical.get_declaration()?)?,
            _ if is_alias_of(ty, ["cudaTextureObject_t", "CUtexObject"]) => TEXTURE.into(),
            _ if is_alias_of(ty, ["cudaSurfaceObject_t", "CUsurfObject"]) => SURFACE.into(),
            _ if is_alias_of(ty, ["cudaGraphConditionalHandle", "CUgraphConditionalHandle"]) => {
                CONDITION.into()
            }
            _ if canonical.is_unsigned_integer() && written_as("size_t") => "usize".into(),
            _ if canonical.is_signed_integer() && written_as("ptrdiff_t") => "isize".into(),
            _ if canonical.is_unsigned_integer() => format!("u{bits}"),
            _ if canonical.is_signed_integer() => format!("i{bits}"),
            _ => return None,
        })
    }

    fn define(&mut self, declaration: Entity<'_>) -> Option<String> {
        // Without the `const` that the use may have had.
        let ty = declaration.get_type()?.get_canonical_type();
        let cpp = spelling(ty);
        if let Some(rust) = well_known(&cpp) {
            return Some(rust.into());
        }
        if let Some(key) = self.begun.get(&cpp) {
            return Some(format!("@{key}@"));
        }
        // It has no name, or one that the checks could not use.
        let unnamed = ["(unnamed", "(anonymous", "(lambda", ")::"].iter().any(|s| cpp.contains(s));
        if unnamed || !is_public(&declaration) || declaration.is_invalid_declaration() {
            return None;
        }
        let outer = namespaces(&declaration);
        let own = outer.iter().fold(cpp.as_str(), |rest, name| {
            rest.strip_prefix(&format!("{name}::")).unwrap_or(rest)
        });
        let modules: Vec<String> = outer.iter().map(|name| rust_name(name)).collect();
        let key_of = |name: &String| [&modules[..], std::slice::from_ref(name)].concat().join("::");
        let (mut name, size, align) =
            (rust_name(own), ty.get_sizeof().ok()?, ty.get_alignof().ok()?);
        // `Box<int>` and `Box<int *>` have the same words.
        let key = key_of(&name);
        if self.begun.values().any(|taken| *taken == key) {
            name = with_hash(&name, &cpp);
        }
        let key = key_of(&name);
        self.begun.insert(cpp.clone(), key.clone());

        let body = match declaration.get_kind() {
            EntityKind::EnumDecl => {
                self.enumerators(&declaration).unwrap_or(Body::Fields(Vec::new()))
            }
            EntityKind::UnionDecl => Body::Fields(Vec::new()),
            _ => Body::Fields(self.fields(ty, align)),
        };
        self.definitions.push(Definition { modules, name, cpp, size, align, body });
        Some(format!("@{key}@"))
    }

    fn fields(&mut self, ty: Type<'_>, align: usize) -> Vec<Field> {
        let all = ty.get_fields().unwrap_or_default();
        let mut fields: Vec<Field> =
            all.iter().filter_map(|field| self.field(field, align)).collect();
        // An empty member may share its address with the next one.
        fields.dedup_by(|next, last| next.offset < last.offset + last.size);
        fields
    }

    fn enumerators(&mut self, declaration: &Entity<'_>) -> Option<Body> {
        let underlying = declaration.get_enum_underlying_type()?.get_canonical_type();
        let rust = self.stored(underlying)?.replace("::cuda_safe::Bool", "u8");
        let value = |constant: &Entity<'_>| {
            let (signed, unsigned) = constant.get_enum_constant_value()?;
            Some((
                constant.get_name()?,
                if underlying.is_signed_integer() { signed.into() } else { unsigned.into() },
            ))
        };
        let values = declaration.get_children().iter().filter_map(value).collect();
        Some(Body::Enumerators { cpp: spelling(underlying), rust, values })
    }

    fn field(&mut self, field: &Entity<'_>, struct_align: usize) -> Option<Field> {
        let (name, ty) = (field.get_name().filter(|name| !name.contains('('))?, field.get_type()?);
        let (offset, size) = (field.get_offset_of_field().ok()? / 8, ty.get_sizeof().ok()?);
        let align = ty.get_canonical_type().get_alignof().ok()?;
        let packed = offset % align != 0 || align > struct_align;
        if field.is_bit_field() || packed || !is_public(field) || spelling(ty).contains("unnamed") {
            return None;
        }
        Some(Field { name, cpp: spelling(ty), rust: self.stored(ty)?, offset, size })
    }
}

/// Whether one of `names` is among the aliases that lead from `ty` to its canonical type.
fn is_alias_of<const N: usize>(ty: Type<'_>, names: [&str; N]) -> bool {
    let aliases = std::iter::successors(ty.get_declaration(), |alias| {
        alias.get_typedef_underlying_type()?.get_declaration()
    });
    aliases.filter_map(|alias| alias.get_name()).any(|name| names.contains(&name.as_str()))
}

fn is_public(member: &Entity<'_>) -> bool {
    member.get_accessibility().is_none_or(|access| access == Accessibility::Public)
}

/// With its aliases kept where libclang allows, so that `size_t` stays recognisable.
fn pointee(ty: Type<'_>) -> Option<Type<'_>> {
    let canonical = ty.get_canonical_type();
    match canonical.get_kind() {
        TypeKind::Pointer | TypeKind::LValueReference => {
            ty.get_pointee_type().or(canonical.get_pointee_type())
        }
        _ => None,
    }
}

//! Writes one generic launcher for all the instances of a kernel template.
//!
//! For `template <class T, int N> __global__ void scale(T *x)` that is, in short:
//!
//! ```text
//! pub unsafe fn scale<T, const N: i32>(stream, launch, x: impl Arg<*mut T>) where T: scale::Instance<N>
//! pub mod scale {
//!     pub trait Instance<const N: i32> { fn __kernel() -> LinkedKernel; }
//!     impl Instance<4> for f32 { … }
//! }
//! ```
//!
//! The trait is implemented on the first type argument, or on `()` if there is none.

use std::collections::{BTreeMap, BTreeSet};

use crate::launchers::{
    AS_RAW_DOC, FUNCTION_DOC, KERNEL_SAFETY, LAUNCH_PARAMS, Params, doc, linked,
};
use crate::names::rust_name;
use crate::placement::{Modules, Place, Placement};
use crate::rust::Module;
use crate::signature::{Argument, COMPLEX_32, COMPLEX_64, Instance, Kernel, VOID, is_tracked};

/// The ways in which a parameter's type is commonly made from a type argument.
const PREFIXES: [&str; 3] = ["", "*const ", "*mut "];

/// One instance, with the paths in its types resolved.
#[derive(Clone)]
struct Member<'a> {
    /// The index of its file.
    file: usize,
    kernel: &'a Kernel,
    instance: &'a Instance,
    linked: String,
    arguments: Vec<Argument>,
    params: Vec<String>,
}

/// Adds the generic launchers of all files.
pub(crate) fn add_all(root: &mut Module, placement: &Placement<'_>) {
    let mut families: BTreeMap<Modules, Vec<Member<'_>>> = BTreeMap::new();
    for (file, place) in placement.places.iter().enumerate() {
        for member in
            place.unit.kernels.iter().filter_map(|kernel| Member::new(file, place, kernel))
        {
            families.entry(member.instance.template.path()).or_default().push(member);
        }
    }
    for (path, members) in families {
        let (mut apart, mut shared): (Vec<_>, Vec<_>) =
            members.into_iter().partition(|member| placement.places[member.file].is_apart);
        // Files may make different instances of one template. If two make the same one, their code
        // may differ, and so the caller must say which is meant.
        let mut first_file = BTreeMap::new();
        let overlap = shared.iter().any(|m| *first_file.entry(m.key()).or_insert(m.file) != m.file);
        if overlap || !have_one_shape(&shared) {
            apart.append(&mut shared);
        }
        let modules = &path[..path.len() - 1];
        add(root, modules, placement.claims(&path) > 0, &shared);
        for members in apart.chunk_by(|a, b| a.file == b.file).filter(|all| have_one_shape(all)) {
            let place = &placement.places[members[0].file];
            add(root, &place.within(true, modules), place.has(&path), members);
        }
    }
}

impl<'a> Member<'a> {
    fn new(file: usize, place: &Place<'_>, kernel: &'a Kernel) -> Option<Self> {
        let instance = kernel.instance.as_ref()?;
        let resolve =
            |given: &Argument| Argument { rust: place.resolve(&given.rust), ..given.clone() };
        Some(Self {
            file,
            kernel,
            instance,
            linked: linked(place, kernel),
            arguments: instance.arguments.as_ref()?.iter().map(resolve).collect(),
            params: kernel.params.iter().map(|param| place.resolve(&param.rust)).collect(),
        })
    }

    /// Returns the arguments as Rust tells them apart. `char` is `i8` or `u8` there, by target.
    fn key(&self) -> Vec<String> {
        let arch = std::env::var("CARGO_CFG_TARGET_ARCH").unwrap_or_default();
        let is_windows = std::env::var_os("CARGO_CFG_WINDOWS").is_some();
        let char = if arch == "x86_64" || is_windows { "i8" } else { "u8" };
        self.arguments.iter().map(|given| given.rust.replace("::core::ffi::c_char", char)).collect()
    }

    /// `cuComplex` is another name for `float2`, so an instance for one serves the other too.
    fn for_complex_numbers(&self) -> Option<Self> {
        let mut twin = self.clone();
        for (at, argument) in twin.arguments.iter_mut().enumerate() {
            let complex = match argument.rust.rsplit("::").next() {
                Some("float2") => COMPLEX_32,
                Some("double2") => COMPLEX_64,
                _ => continue,
            };
            for (ty, mentions) in twin.params.iter_mut().zip(&self.instance.mentions) {
                let prefix = ty.strip_suffix(&argument.rust).filter(|_| mentions.contains(&at));
                if let Some(prefix) = prefix.filter(|prefix| PREFIXES.contains(prefix)) {
                    *ty = format!("{prefix}{complex}");
                }
            }
            argument.rust = complex.into();
        }
        (twin.key() != self.key()).then_some(twin)
    }

    /// Returns the arguments as a caller writes them.
    fn shown(&self) -> String {
        let one = |argument: &Argument| match &argument.enumerator {
            Some(name) => format!("{{ {name}.0 }}"),
            None => argument
                .rust
                .replace("$root::", "")
                .replace("::cuda_safe::", "")
                .replace("::core::ffi::", ""),
        };
        format!("<{}>", Vec::from_iter(self.arguments.iter().map(one)).join(", "))
    }
}

/// Whether one signature can serve them all. Overloaded templates may have none.
fn have_one_shape(members: &[Member<'_>]) -> bool {
    let shape = |member: &Member<'_>| -> (Vec<Option<String>>, usize) {
        (member.arguments.iter().map(|a| a.constant_type.clone()).collect(), member.params.len())
    };
    let mut names = BTreeSet::new();
    members.windows(2).all(|pair| shape(&pair[0]) == shape(&pair[1]))
        && members.iter().all(|member| names.insert(&member.kernel.name.cpp))
}

/// How the launcher spells the type of one parameter.
enum Spelling {
    /// With the template's parameters, or as the one type that it always has.
    Direct(String),
    /// As `prefix`, and then an associated type of the trait.
    Associated { prefix: &'static str },
}

fn spelling(members: &[Member<'_>], index: usize) -> Spelling {
    let first = &members[0];
    let mentioned = first.instance.mentions.get(index).into_iter().flatten();
    for at in mentioned.filter(|at| first.arguments[**at].constant_type.is_none()) {
        let fits = |prefix: &&str| {
            members
                .iter()
                .all(|m| m.params[index].strip_prefix(prefix) == Some(&m.arguments[*at].rust))
        };
        if let Some(prefix) = PREFIXES.into_iter().find(fits) {
            return Spelling::Direct(format!("{prefix}{}", first.arguments[*at].parameter));
        }
    }
    if members.iter().all(|member| member.params[index] == first.params[index]) {
        return Spelling::Direct(first.params[index].clone());
    }
    let is_shared = |prefix: &&str| members.iter().all(|m| m.params[index].starts_with(prefix));
    Spelling::Associated { prefix: PREFIXES.into_iter().rfind(is_shared).unwrap_or_default() }
}

/// Splits generic arguments into the type that implements the trait, and the trait's own list.
fn split(arguments: &[Argument], text: impl Fn(&Argument) -> String) -> (String, String) {
    let subject = arguments.iter().position(|argument| argument.constant_type.is_none());
    let others = arguments.iter().enumerate().filter(|(at, _)| Some(*at) != subject);
    let others: Vec<String> = others.map(|(_, argument)| text(argument)).collect();
    let list = if others.is_empty() { String::new() } else { format!("<{}>", others.join(", ")) };
    (subject.map_or("()".into(), |at| text(&arguments[at])), list)
}

fn declaration(argument: &Argument) -> String {
    match &argument.constant_type {
        Some(ty) => format!("const {}: {ty}", argument.parameter),
        None => argument.parameter.clone(),
    }
}

/// Braces keep a constant from being taken for a type of the same name.
fn mention(argument: &Argument) -> String {
    let name = &argument.parameter;
    if argument.constant_type.is_some() { format!("{{ {name} }}") } else { name.clone() }
}

/// Adds one launcher to `modules`. If a kernel there `has_the_name`, it ends in `_template`.
fn add(root: &mut Module, modules: &[String], has_the_name: bool, members: &[Member<'_>]) {
    // Several C++ types can be one in Rust. The plainest wins: `long` over `long long`, `float`
    // over `const float`, and `signed char` over `char`. Each keeps its flat launcher.
    let twins = members.iter().filter_map(Member::for_complex_numbers);
    let mut members: Vec<Member<'_>> = members.iter().cloned().chain(twins).collect();
    let rank =
        |member: &Member<'_>| (member.shown().contains("c_char"), member.kernel.name.cpp.len());
    let mut best = BTreeMap::new();
    for member in &members {
        let known = best.entry(member.key()).or_insert(rank(member));
        *known = rank(member).min(*known);
    }
    members.retain(|member| {
        best.get(&member.key()) == Some(&rank(member)) && best.remove(&member.key()).is_some()
    });
    let Some(first) = members.first() else { return };
    let template = &first.instance.template;
    let name = template.rust.clone() + if has_the_name { "_template" } else { "" };
    let (subject, list) = split(&first.arguments, mention);

    let mut params = Params::new(first.arguments.iter().map(|argument| argument.parameter.clone()));
    // The index, the prefix and the name of each associated type.
    let mut associated = Vec::new();
    for (index, param) in first.kernel.params.iter().enumerate() {
        let ty = match spelling(&members, index) {
            Spelling::Direct(ty) => ty,
            Spelling::Associated { prefix } => {
                let own = param.name.as_deref().map_or_else(|| format!("arg{index}"), rust_name);
                let ty = format!("{prefix}<{subject} as self::{name}::Instance{list}>::{own}");
                associated.push((index, prefix, own));
                ty
            }
        };
        params.add(
            index,
            param,
            &ty,
            members.iter().any(|member| is_tracked(&member.params[index])),
        );
    }

    let Params { declared, passed, .. } = params;
    let generics = Vec::from_iter(first.arguments.iter().map(declaration)).join(", ");
    let listed: String =
        members.iter().map(|m| format!("/// - `{name}::{}`\n", m.shown())).collect();
    let (doc, cpp) = (doc(&first.kernel.comment), &template.cpp);
    let launcher = format!(
        r"
{doc}
/// Queues an instance of the kernel template `{cpp}` on `stream`. These were compiled:
///
{listed}///
{KERNEL_SAFETY}
#[inline]
#[track_caller]
pub unsafe fn {name}<'a, {generics}>(
{LAUNCH_PARAMS}
{declared}) -> ::cuda_safe::Result<()>
where
    {subject}: self::{name}::Instance{list},
{{
    // SAFETY: the caller's promise, and nvcc has checked these types against each instance's.
    unsafe {{
        <{subject} as self::{name}::Instance{list}>::__kernel().launch(stream, &launch.into(), [
{passed}        ])
    }}
}}
"
    );
    root.add(modules, &launcher);
    let more = instances(&name, &generics, &members, &associated);
    root.add(&[modules, &[name]].concat(), &more);
}

/// Returns the contents of the module beside the launcher: the trait, and what implements it.
fn instances(
    name: &str,
    generics: &str,
    members: &[Member<'_>],
    associated: &[(usize, &str, String)],
) -> String {
    let (arguments, cpp) = (&members[0].arguments, &members[0].instance.template.cpp);
    let ((subject, list), (_, declared)) =
        (split(arguments, mention), split(arguments, declaration));
    let asked = arguments.iter().map(|argument| match &argument.parameter {
        own if *own == subject => "{Self}".into(),
        own => format!("{{{own}}}"),
    });
    let message = format!("`{name}::<{}>` was not compiled", Vec::from_iter(asked).join(", "));
    let compiled = Vec::from_iter(members.iter().map(Member::shown)).join(", ");
    let compiled =
        format!("the instances of `{name}` are {compiled}").replace('{', "{{").replace('}', "}}");
    let remedy = format!(
        "to add one, use it in the C++ source or call `.instance(\"{cpp}<…>\")` in build.rs"
    );

    let (mut impls, mut bound) = (String::new(), ": ::cuda_safe::Pod");
    for member in members {
        let (ty, list) = split(&member.arguments, |argument| argument.rust.clone());
        if ty == VOID {
            bound = "";
        }
        let types = associated.iter().map(|(index, prefix, own)| {
            format!("        type {own} = {};\n", &member.params[*index][prefix.len()..])
        });
        impls += &format!(
            "\n    impl Instance{list} for {ty} {{\n{}        \
                 #[inline]\n        \
                 fn __kernel() -> ::cuda_safe::__private::LinkedKernel {{ {} }}\n    }}\n",
            types.collect::<String>(),
            member.linked
        );
    }
    let types = associated.iter().map(|(_, prefix, own)| {
        let what = if prefix.is_empty() { "The type of" } else { "The type of the elements of" };
        format!("        /// {what} the parameter `{own}`.\n        type {own};\n")
    });
    let types: String = types.collect();
    let kernel = format!("<{subject} as Instance{list}>::__kernel()");
    format!(
        r"
    /// Implemented for each instance of `{cpp}` that was compiled. It is the bound that generic
    /// Rust code needs to call the launcher: `{subject}: Instance{list}`.
    #[diagnostic::on_unimplemented(
        message = {message:?},
        label = {label:?},
        note = {compiled:?},
        note = {remedy:?}
    )]
    pub trait Instance{declared}{bound} {{
{types}        #[doc(hidden)]
        fn __kernel() -> ::cuda_safe::__private::LinkedKernel;
    }}
{impls}
    {AS_RAW_DOC}
    #[inline]
    pub fn as_raw<{generics}>() -> *const ::core::ffi::c_void
    where
        {subject}: Instance{list},
    {{
        {kernel}.as_raw()
    }}

    {FUNCTION_DOC}
    #[track_caller]
    pub fn function<{generics}>(ctx: &::cuda_safe::Context) -> ::cuda_safe::Result<::cuda_safe::Function>
    where
        {subject}: Instance{list},
    {{
        {kernel}.function_in(ctx)
    }}
",
        label = "nvcc emitted no such instance"
    )
}

//! Writes the Rust function for one kernel, variable or host function.

use std::collections::BTreeSet;

use crate::host::{DRIVER_STATUS, RUNTIME_STATUS};
use crate::names::rust_name;
use crate::placement::Place;
use crate::rust::Module;
use crate::signature::{HostFunction, Kernel, Param, TENSOR_MAP, Variable, is_tracked};

pub(crate) const KERNEL_SAFETY: &str = "\
/// # Errors
///
/// It only queues the kernel, and fails as [`Kernel::launch`](::cuda_safe::Kernel::launch) does.
///
/// # Safety
///
/// The kernel must stay within the memory that it is given, and must not race itself.
/// [`Kernel::launch`](::cuda_safe::Kernel::launch) has the whole contract; the types are checked here.";

pub(crate) const LAUNCH_PARAMS: &str = "    stream: &::cuda_safe::Stream,
    launch: impl ::core::convert::Into<::cuda_safe::LaunchWith<'a>>,";

pub(crate) const AS_RAW_DOC: &str =
    "/// Returns the address that the runtime API, as in `cudaLaunchKernel`, knows the kernel by.";
pub(crate) const FUNCTION_DOC: &str =
    "/// Returns the kernel in one context, for its attributes, settings and occupancy.";

/// The text for the parameters of a generated function.
pub(crate) struct Params {
    taken: BTreeSet<String>,
    /// For the function's signature.
    pub(crate) declared: String,
    /// For the array of arguments in its body.
    pub(crate) passed: String,
}

impl Params {
    /// `taken` are further names that no parameter may have.
    pub(crate) fn new(taken: impl IntoIterator<Item = String>) -> Self {
        let taken = ["stream".into(), "launch".into()].into_iter().chain(taken).collect();
        Self { taken, declared: String::new(), passed: String::new() }
    }

    /// Adds a parameter of the Rust type `ty`, which takes memory if it is `tracked`.
    pub(crate) fn add(&mut self, index: usize, param: &Param, ty: &str, tracked: bool) {
        let mut name = param.name.as_deref().map_or_else(|| format!("arg{index}"), rust_name);
        while !self.taken.insert(name.clone()) {
            name.push('_');
        }
        // The generated struct has the toolkit's alignment, which does not matter for an argument.
        let is_map = ty.starts_with("$root") && ty.ends_with(TENSOR_MAP);
        let ty = if is_map { "::cuda_safe::sys::driver::CUtensorMap" } else { ty };
        let tracked = tracked || is_map;
        let (accepted, passed) = if tracked {
            let lowered =
                format!("lower::<{ty}>(&mut {name}, &mut ::core::mem::MaybeUninit::uninit())");
            (format!("impl ::cuda_safe::Arg<{ty}>"), lowered)
        } else {
            (ty.into(), format!("by_value(&{name})"))
        };
        let binding = if tracked { "mut " } else { "" };
        self.declared += &format!("    {binding}{name}: {accepted},\n");
        self.passed += &format!("            ::cuda_safe::__private::{passed},\n");
    }

    /// Describes all of `params`, other than the one at the index `skipped`.
    fn of(place: &Place<'_>, params: &[Param], skipped: Option<usize>) -> Self {
        let mut text = Self::new(place.types.iter().map(|ty| ty.name.clone()));
        for (index, param) in params.iter().enumerate().filter(|(at, _)| Some(*at) != skipped) {
            text.add(index, param, &place.resolve(&param.rust), is_tracked(&param.rust));
        }
        text
    }
}

/// Returns the user's comment as a doc comment. A fenced block would be run as a Rust test.
pub(crate) fn doc(comment: &[String]) -> String {
    let prose = comment.iter().filter(|line| !line.starts_with("```") && !line.starts_with("~~~"));
    prose.map(|line| format!("/// {line}\n")).collect::<String>() + "///"
}

/// Returns an expression for the kernel's `LinkedKernel`.
pub(crate) fn linked(place: &Place<'_>, kernel: &Kernel) -> String {
    let (unit, index) = (&place.unit.name, place.unit.index(&kernel.device_name));
    format!("$root::{unit}::FILE.kernel({index}, {:?})", kernel.name.cpp)
}

/// Adds a kernel's launcher to `modules`, and beside it a module of the same name.
pub(crate) fn kernel(root: &mut Module, modules: &[String], place: &Place<'_>, kernel: &Kernel) {
    let (name, cpp, doc) = (&kernel.name.rust, &kernel.name.cpp, doc(&kernel.comment));
    let Params { declared, passed, .. } = Params::of(place, &kernel.params, None);
    let linked = linked(place, kernel);
    let launcher = format!(
        r"
{doc}
/// Queues the kernel `{cpp}` on `stream`.
///
{KERNEL_SAFETY}
#[inline]
#[track_caller]
pub unsafe fn {name}<'a>(
{LAUNCH_PARAMS}
{declared}) -> ::cuda_safe::Result<()> {{
    // SAFETY: the caller's promise, and nvcc has checked these types against the kernel's.
    unsafe {{
        {linked}.launch(stream, &launch.into(), [
{passed}        ])
    }}
}}
"
    );
    let more = format!(
        r"
    {AS_RAW_DOC}
    #[inline]
    pub fn as_raw() -> *const ::core::ffi::c_void {{
        {linked}.as_raw()
    }}

    {FUNCTION_DOC}
    #[inline]
    #[track_caller]
    pub fn function(ctx: &::cuda_safe::Context) -> ::cuda_safe::Result<::cuda_safe::Function> {{
        {linked}.function_in(ctx)
    }}
"
    );
    root.add(modules, &launcher);
    root.add(&[modules, std::slice::from_ref(name)].concat(), &more);
}

pub(crate) fn variable(place: &Place<'_>, variable: &Variable) -> String {
    let Variable { name, device_name, cpp_type, element, len, finder } = variable;
    let (name, cpp, element, unit) =
        (&name.rust, &name.cpp, place.resolve(element), &place.unit.name);
    let method = if finder.is_some() { "managed_variable" } else { "variable" };
    let index = place.unit.index(finder.as_ref().unwrap_or(device_name));
    format!(
        r"
/// Returns the variable `{cpp}` of type `{cpp_type}`, as it is in one context.
#[track_caller]
pub fn {name}(ctx: &::cuda_safe::Context) -> ::cuda_safe::Result<::cuda_safe::Variable<{element}>> {{
    // SAFETY: nvcc has checked the variable's type.
    unsafe {{ $root::{unit}::FILE.{method}(ctx, {index}, {len}) }}
}}
"
    )
}

/// `variables` lists references to the variables that the function's kernels may use.
pub(crate) fn host_function(
    place: &Place<'_>,
    function: &HostFunction,
    library: &str,
    variables: &str,
) -> String {
    let (name, symbol, doc) = (&function.name.rust, &function.symbol, doc(&function.comment));
    let Params { declared, passed, .. } = Params::of(place, &function.params, function.stream);
    let (thunk, takes_stream) = (function.thunk_name(place.unit), function.stream.is_some());
    let returned =
        function.result.as_ref().map_or("()".into(), |result| place.resolve(&result.rust));
    let (result, checked) = match returned.as_str() {
        RUNTIME_STATUS | DRIVER_STATUS => {
            ("()", format!("::cuda_safe::__private::check_status(result, {symbol:?})"))
        }
        other => (other, "::core::result::Result::Ok(result)".into()),
    };
    let summary = match function.stream.map(|index| &function.params[index]) {
        Some(Param { name: Some(name), .. }) => format!("with `stream` as its parameter `{name}`."),
        Some(_) => "with `stream` as its stream.".into(),
        None => "which takes no stream. What it queues on the default stream\n\
                 /// is ordered as if it were on `stream`. It is refused in a capture."
            .into(),
    };
    format!(
        r#"
{doc}
/// Calls the host function `{symbol}`, {summary}
///
/// # Errors
///
/// It fails if the function throws, returns a CUDA error or makes a launch that fails.
///
/// # Safety
///
/// The function must stay within the memory that it is given, and must use device memory only in
/// work that it queues on that stream. Its kernels must keep the contract of
/// [`Kernel::launch`](::cuda_safe::Kernel::launch).
#[inline]
#[track_caller]
pub unsafe fn {name}(
    stream: &::cuda_safe::Stream,
{declared}) -> ::cuda_safe::Result<{result}> {{
    use ::core::ffi::c_void;
    use ::cuda_safe::sys::driver::CUstream;
    type Thunk = unsafe extern "C" fn(CUstream, *const *mut c_void, *mut c_void);
    unsafe extern "C" {{
        fn {thunk}(stream: CUstream, args: *const *mut c_void, result: *mut c_void);
        fn {library}_guard(
            thunk: Thunk,
            stream: CUstream,
            args: *const *mut c_void,
            result: *mut c_void,
            thrown: *mut *const ::core::ffi::c_char,
        ) -> {RUNTIME_STATUS};
    }}
    // SAFETY: the caller's promise, and the thunk was written for these types.
    let result: {returned} = unsafe {{
        ::cuda_safe::__private::HostFunction {{
            name: {symbol:?},
            thunk: {thunk},
            guard: {library}_guard,
            takes_stream: {takes_stream},
            variables: const {{ &[{variables}] }},
        }}
        .call(stream, [
{passed}        ])?
    }};
    {checked}
}}
"#
    )
}

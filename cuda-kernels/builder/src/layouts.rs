//! Writes the Rust form of a struct or an enum.

use crate::names::rust_name;
use crate::signature::{Body, Definition, Field, TENSOR_MAP};

/// Lets a struct hold what `cuTensorMapEncodeTiled` has written.
const FROM_TENSOR_MAP: &str = "
impl ::core::convert::From<::cuda_safe::sys::driver::CUtensorMap> for CUtensorMap_st {
    fn from(map: ::cuda_safe::sys::driver::CUtensorMap) -> Self {
        Self { opaque: map.opaque }
    }
}
";

/// `resolve` gives the paths of the generated types within a Rust type.
pub(crate) fn generate(definition: &Definition, resolve: impl Fn(&str) -> String) -> String {
    let Definition { name, cpp, size, align, body, .. } = definition;
    let mut facts =
        vec![format!("size_of::<{name}>() == {size} && align_of::<{name}>() == {align}")];
    let declaration = match body {
        Body::Fields(fields) => {
            let offset = |f: &Field| {
                format!("::core::mem::offset_of!({name}, {}) == {}", rust_name(&f.name), f.offset)
            };
            facts.extend(fields.iter().map(offset));
            format!(
                "#[repr(C, align({align}))]\npub struct {name} {{\n{}}}\n",
                members(fields, *size, resolve)
            )
        }
        Body::Enumerators { rust, values, .. } => {
            let constant = |(enumerator, value): &(String, i128)| {
                format!(
                    "    /// `{enumerator}`.\n    pub const {}: Self = Self({value});\n",
                    rust_name(enumerator)
                )
            };
            let constants: String = values.iter().map(constant).collect();
            format!(
                "#[derive(Eq, Hash)]\n#[repr(transparent)]\npub struct {name}(pub {rust});\n\nimpl {name} {{\n{constants}}}\n"
            )
        }
    };
    let checks: String = facts.iter().map(|fact| format!("    assert!({fact});\n")).collect();
    let conversion = if cpp == TENSOR_MAP { FROM_TENSOR_MAP } else { "" };
    format!(
        r"
/// `{cpp}`. Its default is all zeros.
#[derive(Clone, Copy, Debug, PartialEq)]
{declaration}
const _: () = {{
{checks}
    // SAFETY: its fields take any bytes, and by the checks above they leave no gaps.
    unsafe impl ::cuda_safe::bytemuck::Zeroable for {name} {{}}
    // SAFETY: as for `Zeroable`.
    unsafe impl ::cuda_safe::bytemuck::Pod for {name} {{}}
    // SAFETY: nvcc has checked the same layout against the C++ type.
    unsafe impl ::cuda_safe::Param for {name} {{}}

    impl ::core::default::Default for {name} {{
        fn default() -> Self {{
            ::cuda_safe::bytemuck::Zeroable::zeroed()
        }}
    }}
}};
{conversion}"
    )
}

/// The fields, and an array of bytes for each gap.
fn members(fields: &[Field], size: usize, resolve: impl Fn(&str) -> String) -> String {
    let gap = |from: usize, to: usize| match to.saturating_sub(from) {
        0 => String::new(),
        len => format!(
            "    /// Padding, or fields that Rust cannot have.\n    pub _bytes_at_{from}: [u8; {len}],\n"
        ),
    };
    let (mut text, mut end) = (String::new(), 0);
    for field in fields {
        text += &gap(end, field.offset);
        text += &format!(
            "    /// `{}`.\n    pub {}: {},\n",
            field.cpp,
            rust_name(&field.name),
            resolve(&field.rust)
        );
        end = field.offset + field.size;
    }
    text + &gap(end, size)
}

//! Turns bindgen's `extern` blocks into calls through a table of function pointers.

use std::ffi::CString;

use quote::{format_ident, quote};
use syn::{FnArg, ForeignItem, Ident, Item, LitCStr, PatType, Signature, Type, parse_quote};

use crate::{Library, Result};

/// The names of the functions, in the order of the table.
#[cfg(feature = "nvtx")]
pub(crate) fn functions(items: &[Item]) -> Vec<String> {
    let blocks = items.iter().filter(|item| matches!(item, Item::ForeignMod(_)));
    crate::headers::names(&blocks.cloned().collect::<Vec<_>>()).into_iter().collect()
}

pub(crate) fn generate(
    library: &Library,
    items: Vec<Item>,
    renames: &[(String, String)],
) -> Result<syn::File> {
    let mut kept = Vec::new();
    let mut functions: Vec<Signature> = Vec::new();
    for item in items {
        let Item::ForeignMod(block) = item else {
            kept.push(item);
            continue;
        };
        functions.extend(block.items.into_iter().filter_map(|item| match item {
            ForeignItem::Fn(function) => Some(function.sig),
            _ => None,
        }));
    }
    // The table finds a name by bisection.
    functions.sort_by_key(|function| function.ident.to_string());

    let count = functions.len();
    let idents: Vec<&Ident> = functions.iter().map(|function| &function.ident).collect();
    let mut names = Vec::new();
    for ident in &idents {
        names.push(LitCStr::new(&CString::new(ident.to_string())?, ident.span()));
    }
    let wrappers = functions.iter().enumerate().map(|(index, function)| wrapper(index, function));
    let of_functions =
        renames.iter().filter(|(_, symbol)| idents.iter().any(|ident| *ident == symbol));
    let aliases = of_functions.map(|(name, symbol)| quote!((#name, #symbol)));
    let status_names = status_names(library, &kept);
    let linked = library.linked.then(|| {
        quote! {
            fn linked() -> [*const ::std::ffi::c_void; #count] {
                // Only the addresses are taken, so the signatures are left out.
                unsafe extern "C" { #(fn #idents();)* }
                [#(#idents as *const _),*]
            }
        }
    });
    let for_c = library.in_driver && crate::libraries::has_feature("link-driver");
    let exports = functions.iter().filter(|_| for_c).map(export);
    Ok(parse_quote! {
        #(#kept)*
        #status_names
        static NAMES: [&::std::ffi::CStr; #count] = [#(#names),*];
        static ALIASES: &[(&str, &str)] = &[#(#aliases),*];
        static SLOTS: [crate::table::Slot; #count] = [const { crate::table::Slot::empty() }; #count];
        #linked
        #(#wrappers)*
        #(#exports)*
    })
}

/// Gives the linker a function under the driver's name for it, which calls through the table.
fn export(function: &Signature) -> Item {
    let Signature { ident, inputs, output, .. } = function;
    let arguments = typed(function).map(|input| &input.pat);
    parse_quote! {
        const _: () = {
            #[unsafe(no_mangle)]
            unsafe extern "C" fn #ident(#inputs) #output {
                unsafe { self::#ident(#(#arguments),*) }
            }
        };
    }
}

pub(crate) fn typed(function: &Signature) -> impl Iterator<Item = &PatType> {
    function.inputs.iter().filter_map(|input| match input {
        FnArg::Typed(input) => Some(input),
        FnArg::Receiver(_) => None,
    })
}

fn wrapper(index: usize, function: &Signature) -> Item {
    let Signature { ident, inputs, output, .. } = function;
    let arguments = typed(function).map(|input| &input.pat);
    let types = typed(function).map(|input| &input.ty);
    parse_quote! {
        #[inline]
        pub unsafe fn #ident(#inputs) #output {
            type Function = unsafe extern "C" fn(#(#types),*) #output;
            match SLOTS[#index].get(&TABLE) {
                Ok(address) => unsafe {
                    ::std::mem::transmute::<*mut ::std::ffi::c_void, Function>(address)(#(#arguments),*)
                },
                Err(why) => crate::table::Unavailable::because(why),
            }
        }
    }
}

fn status_names(library: &Library, items: &[Item]) -> Option<Item> {
    let status = format_ident!("{}", library.status?);
    let codes: Vec<&Ident> = items
        .iter()
        .filter_map(|item| match item {
            Item::Const(item) => Some(item),
            _ => None,
        })
        .filter(|item| matches!(&*item.ty, Type::Path(ty) if ty.path.is_ident(&status)))
        .map(|item| &item.ident)
        .collect();
    let names = codes.iter().map(ToString::to_string);
    Some(parse_quote! {
        static STATUS_NAMES: &[(#status, &str)] = &[#((#codes, #names)),*];
    })
}

//! The `math` feature, which declares the few functions that cuda-math calls and needs no header.
//!
//! NVIDIA's wheels ship each math library's headers only with the library, in a download of up to
//! 420 MB. A program that runs on the simulator, or that is built for another machine, should not
//! need that. So the files in `subset/` declare what is called, and bindgen reads those.
//!
//! When a library's own feature is on too, its module comes from the real header, and this crate's
//! test build asserts that the two agree on every signature, constant and layout.

use quote::quote;
use syn::{ForeignItem, Item, Type, parse_quote};

use crate::table;

/// An item that compiles only in a module that agrees with every declaration in `subset`.
pub(crate) fn checks(subset: &[Item]) -> Item {
    let checks = subset.iter().map(|item| match item {
        // These are bindgen's checks of layouts, whose names now mean the real types.
        Item::Const(layout) if layout.ident == "_" => quote!(#layout),
        Item::Const(constant) => {
            let (name, ty, value) = (&constant.ident, &constant.ty, &constant.expr);
            let is_integer = |name| matches!(&**ty, Type::Path(ty) if ty.path.is_ident(name));
            let field = (!["i32", "u32"].into_iter().any(is_integer)).then(|| quote!(.0));
            quote!(const _: () = { let real: #ty = #name; assert!(real #field == (#value) #field) };)
        }
        Item::ForeignMod(block) => {
            let functions = block.items.iter().filter_map(|item| {
                let ForeignItem::Fn(function) = item else { return None };
                let (name, output) = (&function.sig.ident, &function.sig.output);
                let types = table::typed(&function.sig).map(|input| &input.ty);
                Some(quote!(const _: unsafe fn(#(#types),*) #output = #name;))
            });
            quote!(#(#functions)*)
        }
        _ => quote!(),
    });
    parse_quote!(#[cfg(test)] const _: () = { #(#checks)* };)
}

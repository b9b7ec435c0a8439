//! Turns C++ names into Rust ones.

use std::collections::BTreeMap;

use crate::signature::{Kernel, Param};

/// Rust's keywords that C++ allows as names.
const KEYWORDS: &str = "_ abstract as async await become box crate dyn final fn gen impl in let loop macro \
    match mod move mut override priv pub ref self Self super trait type typeof unsafe unsized use where yield";

/// Template metaprogramming makes names of thousands of characters, and they end up as file names
/// in rustdoc's output.
const LONGEST: usize = 160;

/// `text`, with an underscore for each character that a C name cannot have.
pub(crate) fn identifier(text: &str) -> String {
    text.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

/// Splits C++ text into its names and numbers.
pub(crate) fn words(cpp: &str) -> impl Iterator<Item = &str> {
    cpp.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// A Rust name for any C++ one: `type_` for `type`, and `tile_float_16` for `tile<float, 16>`.
pub(crate) fn rust_name(cpp: &str) -> String {
    match words(&cpp.replace('-', " minus ")).collect::<Vec<_>>().join("_") {
        name if KEYWORDS.split_whitespace().any(|keyword| keyword == name) => name + "_",
        name if name.starts_with(|c: char| c.is_ascii_digit()) => format!("_{name}"),
        name if name.len() > LONGEST => {
            with_hash(&name.chars().take(LONGEST - 9).collect::<String>(), &name)
        }
        name => name,
    }
}

/// As [`rust_name`], but `k<float *>` and `k<float>` get different names.
pub(crate) fn rust_name_with_pointers(cpp: &str) -> String {
    rust_name(&cpp.replace('*', " ptr "))
}

/// Adds a hash of `cpp` to a name that is taken. It is FNV-1a, which no Rust release can change.
pub(crate) fn with_hash(name: &str, cpp: &str) -> String {
    let step = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    format!("{name}_{:08x}", cpp.bytes().fold(0x811c_9dc5, step))
}

/// Gives the kernels of one file different names.
pub(crate) fn tell_apart(kernels: &mut [Kernel]) {
    for family in sharing(kernels, |kernel| (kernel.name.cpp.clone(), kernel.named)) {
        let name = |index: &usize| overload_name(&kernels[*index], &family, kernels);
        let names: Vec<String> = family.iter().map(name).collect();
        family.iter().zip(names).for_each(|(index, name)| kernels[*index].name.rust = name);
    }
    for index in sharing(kernels, |kernel| kernel.name.path()).concat() {
        let kernel = &mut kernels[index];
        if !kernel.named {
            let types: String = kernel.params.iter().map(|param| param.cpp.as_str()).collect();
            kernel.name.rust = with_hash(&kernel.name.rust, &(kernel.name.cpp.clone() + &types));
        }
    }
}

/// Returns the indices of each group of two or more kernels that have one key.
fn sharing<K: Ord>(kernels: &[Kernel], key: impl Fn(&Kernel) -> K) -> Vec<Vec<usize>> {
    let mut groups: BTreeMap<K, Vec<usize>> = BTreeMap::new();
    for (index, kernel) in kernels.iter().enumerate() {
        groups.entry(key(kernel)).or_default().push(index);
    }
    groups.into_values().filter(|group| group.len() > 1).collect()
}

/// Adds to an overload's name the types in which it differs from the others.
fn overload_name(kernel: &Kernel, family: &[usize], kernels: &[Kernel]) -> String {
    let differs = |(at, param): &(usize, &Param)| {
        let mut others = family.iter().map(|other| kernels[*other].params.get(*at));
        others.any(|theirs| theirs.is_none_or(|theirs| theirs.cpp != param.cpp))
    };
    let types = kernel.params.iter().enumerate().filter(differs).map(|(_, p)| p.cpp.as_str());
    rust_name_with_pointers(&format!("{} {}", kernel.name.rust, Vec::from_iter(types).join(" ")))
}

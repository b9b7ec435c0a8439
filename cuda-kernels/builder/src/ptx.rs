//! Reads the little that the builder needs from nvcc's PTX.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

/// The compiler's own strings and tables, which nothing writes.
const READ_ONLY: [&str; 5] = ["$str", "__unnamed_", "__cudart_", "__const_$", "_ZTV"];

/// What a file's kernels can do to its variables, and so how their launches must be ordered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum VariableUse {
    #[default]
    None,
    Constant,
    Writable,
}

#[derive(Default)]
pub(crate) struct Summary {
    /// The value that `__CUDA_ARCH__` had.
    pub(crate) architecture: u32,
    pub(crate) kernels: Vec<String>,
    pub(crate) variable_use: VariableUse,
}

pub(crate) fn summarise(ptx: &str) -> Summary {
    let (mut summary, mut variables) = (Summary::default(), HashMap::new());
    for line in ptx.lines() {
        // PTX declares a variable before any use of it.
        if variables.values().any(|kind| *kind > summary.variable_use) {
            let words = line.split(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '$');
            let used = words.filter(|word| !word.is_empty()).filter_map(|word| variables.get(word));
            summary.variable_use = used.copied().fold(summary.variable_use, Ord::max);
        }
        if !line.starts_with('.') {
            continue;
        }
        let head = line.split(['=', '[', ';']).next().unwrap_or(line);
        let is_linkage =
            |word: &&str| matches!(*word, ".visible" | ".extern" | ".weak" | ".common");
        let mut words = head.split_whitespace().skip_while(is_linkage);
        match (words.next(), words.last()) {
            (Some(".target"), _) => {
                let number = line.split("sm_").nth(1).unwrap_or_default();
                let digits = number.split(|c: char| !c.is_ascii_digit()).next();
                summary.architecture = 10 * digits.and_then(|n| n.parse().ok()).unwrap_or(0);
            }
            (Some(".entry"), Some(name)) if !line.starts_with(".extern") => {
                summary.kernels.extend(name.split('(').next().map(String::from));
            }
            (_, Some(name)) if READ_ONLY.iter().any(|start| name.starts_with(start)) => {}
            (Some(".global"), Some(name)) => _ = variables.insert(name, VariableUse::Writable),
            (Some(".const"), Some(name)) => _ = variables.insert(name, VariableUse::Constant),
            _ => {}
        }
    }
    summary
}

#[test]
fn a_variable_counts_only_if_something_names_it() {
    for (ptx, expected) in [
        (".global .u32 idle;\n\tld [idler];", VariableUse::None),
        (".global .b8 $str[2] = {1, 0};\n\tmov %rd1, $str;", VariableUse::None),
        (".global .u32 idle;\n.const .b8 used[8];\n\tld [used+4];", VariableUse::Constant),
        (".visible .global .attribute(.managed) .u32 used;\n\tst [used];", VariableUse::Writable),
    ] {
        assert_eq!(summarise(ptx).variable_use, expected, "{ptx}");
    }
}

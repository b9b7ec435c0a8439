//! A module's variables, which are tracked together as one byte.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Access, Tracked, Tracker, share};
use crate::context::Context;
use crate::error::{Result, report};
use crate::raw::{Mutex, checked_lock, lock, rank};

/// What a module's kernels can do to its variables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Globals {
    None,
    Constant,
    Mutable,
}

impl Globals {
    /// Reads the declarations in `ptx`. It leaves out variables that no code names, and the compiler's
    /// own strings and tables.
    pub(crate) fn of_ptx(ptx: &str) -> Self {
        const READ_ONLY: [&str; 5] = ["$str", "__unnamed_", "__cudart_", "__const_$", "_ZTV"];
        // The variables that have been declared, and not named again so far.
        let mut unused = HashMap::new();
        let mut declare = |line| {
            let mut words = str::split(line, ['=', '[', ';']).next()?.split_whitespace();
            let globals = match words
                .find(|word| !matches!(*word, ".visible" | ".extern" | ".weak" | ".common"))?
            {
                ".global" => Self::Mutable,
                ".const" => Self::Constant,
                _ => return None,
            };
            // It declares several.
            if line.split('=').next()?.contains([',', '<']) {
                return Some(globals);
            }
            let name = words
                .next_back()
                .filter(|name| !READ_ONLY.iter().any(|start| name.starts_with(start)))?;
            unused.insert(name, (globals, 0));
            None
        };
        let several = ptx.split(['\n', ';']).filter_map(&mut declare).max();
        let words = ptx.split(|c: char| !c.is_ascii_alphanumeric() && !"_$%".contains(c));
        let mut named_again = |word| {
            let (globals, count) = unused.get_mut(word)?;
            *count += 1;
            (*count > 1).then_some(*globals)
        };
        words.filter_map(&mut named_again).max().max(several).unwrap_or(Self::None)
    }
}

/// The ordering state of one module's variables in one context.
pub(crate) struct Variables(Tracker);

/// Those of each module, by a key that all the wrappers of the module share.
#[derive(Default)]
struct AllVariables(Mutex<rank::ContextResource, HashMap<usize, Arc<Variables>>>);

impl Variables {
    pub(crate) fn of(ctx: &Context, key: usize) -> Result<Arc<Self>> {
        let mut all = checked_lock(&ctx.slot::<AllVariables>().0)?;
        Ok(Arc::clone(all.entry(key).or_insert_with(|| share(Self(Tracker::strict(1))))))
    }

    /// Forgets those of a module that is being unloaded.
    pub(crate) fn forget(ctx: &Context, key: usize) {
        let _gone = lock(&ctx.slot::<AllVariables>().0).remove(&key);
    }

    pub(crate) fn access(&self, write: bool) -> Access<'_> {
        Access { write, ..self.0.everything() }
    }
}

impl Tracked for Variables {
    fn tracker(&self) -> &Tracker {
        &self.0
    }

    fn tracker_mut(&mut self) -> &mut Tracker {
        &mut self.0
    }
}

impl Drop for AllVariables {
    /// Others may keep the context, and whoever takes it up next knows nothing of these uses.
    fn drop(&mut self) {
        self.0
            .get_mut()
            .values()
            .for_each(|variables| report(variables.access(true).wait_on_host()));
    }
}

#[test]
fn a_variable_counts_if_code_may_name_it() {
    for (ptx, expected) in [
        (".global .u32 idle;", Globals::None),
        (".global .u8 idle[2] = {1, 2};", Globals::None),
        (".const .u32 used; ld [used];", Globals::Constant),
        (".global .u32 used, idle; ld [used];", Globals::Mutable),
        (".global .u32 x; .const .u32 x1; ld [x1+4];", Globals::Constant),
        (".global .u32 %x<4>; ld [%x1];", Globals::Mutable),
    ] {
        assert_eq!(Globals::of_ptx(ptx), expected, "{ptx}");
    }
}

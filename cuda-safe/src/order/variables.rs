//! Orders the uses of each module's variables, which are tracked together.
//!
//! Linked kernels' variables live as long as their context, so their state lives there. It must
//! not hold streams, which hold the context, and so each use is followed by an event at once.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::sync::Mutex;

use cuda_sys::driver::{CUDA_SUCCESS, CUevent, cuEventQuery};

use super::create_event;
use crate::check::driver;
use crate::ownership::Handle;
use crate::{Result, Stream, lock};

/// Past this many readers, those that have finished are forgotten.
const MANY_READERS: usize = 32;

/// What a module's kernels can do to its variables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Globals {
    None,
    Constant,
    Mutable,
}

impl Globals {
    /// Leaves out what no code names, and the compiler's own strings and tables.
    pub(crate) fn of_ptx(ptx: &str) -> Self {
        const READ_ONLY: [&str; 5] = ["$str", "__unnamed_", "__cudart_", "__const_$", "_ZTV"];
        let declared = |line: &str| {
            let mut words = line.split(['=', '[', ';']).next()?.split_whitespace();
            let globals = match words
                .find(|word| !matches!(*word, ".visible" | ".extern" | ".weak" | ".common"))?
            {
                ".global" => Self::Mutable,
                ".const" => Self::Constant,
                _ => return None,
            };
            let name = words
                .next_back()
                .filter(|name| !READ_ONLY.iter().any(|start| name.starts_with(start)))?;
            ptx.matches(name).nth(1).map(|_| globals)
        };
        ptx.split(['\n', ';']).filter_map(declared).max().unwrap_or(Self::None)
    }
}

struct Use {
    stream: u64,
    write: bool,
    event: Handle<CUevent>,
}

/// The unfinished uses of each module's variables.
#[derive(Default)]
pub(crate) struct VariableOrder(Mutex<HashMap<usize, Vec<Use>>>);

impl VariableOrder {
    /// Forgets one module, or with `None` all of them, and hands back their events.
    pub(crate) fn forget(&self, key: Option<usize>) -> Vec<Handle<CUevent>> {
        let mut all = lock(&self.0);
        let forgotten = all.extract_if(|known, _| key.is_none_or(|key| key == *known));
        forgotten.flat_map(|(_, uses)| uses).map(|earlier| earlier.event).collect()
    }
}

impl Stream {
    /// Runs `queue` as a use of module `key`'s variables. The context must be current.
    pub(crate) fn in_variable_order(
        &self,
        key: usize,
        write: bool,
        queue: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let (shared, stream) = (&self.context().0, self.0.number);
        let mut all = lock(&shared.variables.0);
        let uses = all.entry(key).or_default();
        if write || !uses.iter().any(|earlier| earlier.stream == stream) {
            for earlier in
                uses.iter().filter(|earlier| earlier.stream != stream && (write || earlier.write))
            {
                // SAFETY: both handles are live.
                unsafe { driver!(cuStreamWaitEvent(self.as_raw(), earlier.event.0, 0))? };
            }
        }
        let event = lock(&shared.spare_events).pop().map_or_else(create_event, Ok)?;
        // SAFETY: both handles are live. Work that no event follows is waited for instead.
        let record = || unsafe { driver!(cuEventRecord(event.0, self.as_raw())) };
        let outcome = queue().and_then(|()| record().inspect_err(|_| _ = self.synchronize()));
        if outcome.is_err() {
            lock(&shared.spare_events).push(event);
            return outcome;
        }

        let crowded = uses.len() > MANY_READERS;
        // SAFETY: the list owns the event.
        let finished =
            |earlier: &Use| crowded && unsafe { cuEventQuery(earlier.event.0) } == CUDA_SUCCESS;
        let replaced =
            uses.extract_if(.., |e| write || (!e.write && (e.stream == stream || finished(e))));
        lock(&shared.spare_events).extend(replaced.map(|earlier| earlier.event));
        uses.push(Use { stream, write, event });
        Ok(())
    }
}

//! Follows values that came from unwritten shared memory, to see whether they reach a result.
//!
//! Correct kernels often read such values and then discard them. So each register and each word of
//! shared and local memory can carry the *origin* of its value, and only a store to global memory is
//! a finding. None of this runs until a block has made such a read. Where it is unclear whether a
//! value matters, as in a branch or a matrix product, the origin is dropped.

use std::collections::HashMap;

use super::{Lanes, Reg, lanes_of};
use crate::ptx::types::Space;

/// The read that a value came from.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub(super) pc: u32,
    pub(super) thread: u16,
    pub(super) offset: u32,
}

/// How an instruction's results depend on its operands.
#[derive(Default)]
pub(crate) struct Flow {
    pub(crate) sources: Vec<Reg>,
    pub(crate) destinations: Vec<Reg>,
    pub(crate) rule: Rule,
}

/// When a result has an origin.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Rule {
    /// If any source has.
    #[default]
    Any,
    /// If all have, since the result packs them side by side and only a part may be used.
    All,
    /// As for `Any`, unless another source has a value that decides the result: these bits set, or none.
    Unless(u64),
    /// If the third source has, or the one that it picks.
    Select,
    /// Never, or else the instruction sees to it.
    Never,
}

#[derive(Default)]
pub(super) struct Origins {
    pub(super) any: bool,
    /// By thread and row.
    registers: HashMap<(usize, usize), Origin>,
    /// By generic address, and for local memory by thread too.
    memory: HashMap<(u64, usize), Origin>,
}

fn set<K: std::hash::Hash + Eq>(map: &mut HashMap<K, Origin>, key: K, origin: Option<Origin>) {
    _ = match origin {
        Some(origin) => map.insert(key, origin),
        None => map.remove(&key),
    };
}

impl Lanes<'_, '_> {
    /// Whether any value has an origin.
    #[inline]
    pub(crate) fn follows_origins(&self) -> bool {
        self.origins.any
    }

    pub(crate) fn origin(&self, reg: Reg, lane: usize) -> Option<Origin> {
        let key = (self.thread(lane), reg.row(self.frame));
        self.origins.any.then(|| self.origins.registers.get(&key).copied())?
    }

    pub(crate) fn set_origin(&mut self, reg: Reg, lane: usize, origin: Option<Origin>) {
        let key = (self.thread(lane), reg.row(self.frame));
        self.origins.any |= origin.is_some();
        set(&mut self.origins.registers, key, origin);
    }

    /// Gives an instruction's destinations their origins, before it runs.
    #[cold]
    pub(super) fn pass_origins(&mut self, flow: &Flow) {
        for lane in lanes_of(self.mask) {
            let of = |reg: &Reg| self.origin(*reg, lane);
            let (sources, any) = (&flow.sources, flow.sources.iter().find_map(of));
            let origin = match flow.rule {
                Rule::Any => any,
                Rule::All => any.filter(|_| sources.iter().all(|reg| of(reg).is_some())),
                Rule::Unless(bits) => {
                    let holds =
                        |value: u64| if bits == 0 { value == 0 } else { value & bits == bits };
                    any.filter(|_| {
                        !sources.iter().any(|reg| of(reg).is_none() && holds(self.get(*reg, lane)))
                    })
                }
                Rule::Select => {
                    of(&sources[2]).or(of(&sources[1 - (self.get(sources[2], lane) & 1) as usize]))
                }
                Rule::Never => None,
            };
            flow.destinations.iter().for_each(|reg| self.set_origin(*reg, lane, origin));
        }
    }

    fn key(&self, lane: usize, address: u64) -> (u64, usize) {
        (address, if Space::of(address) == Space::Local { self.thread(lane) } else { 0 })
    }

    /// Notes that `reg` has been loaded from `len` bytes at a generic address.
    #[inline]
    pub(crate) fn note_load(&mut self, reg: Reg, lane: usize, address: u64, len: usize) {
        let offset = address as u32;
        if Space::of(address) == Space::Shared
            && self.shared.is_unwritten(offset as usize..offset as usize + len)
        {
            let origin = Origin { pc: self.pc as u32, thread: self.thread(lane) as u16, offset };
            self.set_origin(reg, lane, Some(origin));
        } else if self.origins.any {
            self.set_origin(reg, lane, self.origins.memory.get(&self.key(lane, address)).copied());
        }
    }

    /// Notes that a value with this origin has been stored in `len` bytes at a generic address.
    #[cold]
    pub(crate) fn note_store(
        &mut self,
        origin: Option<Origin>,
        lane: usize,
        address: u64,
        len: usize,
    ) {
        if Space::of(address) != Space::Generic {
            for byte in 0..len as u64 {
                let key = self.key(lane, address + byte);
                set(&mut self.origins.memory, key, origin);
            }
        } else if let Some(origin) = origin {
            self.report_unwritten(origin, lane, address);
        }
    }
}

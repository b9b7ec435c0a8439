//! What a stream can hold, and running it.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{ptr, slice};

use cuda_sys::driver::{CUDA_ERROR_ILLEGAL_ADDRESS, CUDA_ERROR_NOT_SUPPORTED};

use super::order::Op;
use super::touch::Toucher;
use super::{Id, Kind, Result, World, fail, invalid};
use crate::FindingKind;
use crate::exec::{Device, Fault, Launch, Touch};

pub(super) enum Work {
    Nothing,
    /// A timed event's.
    Stamp(Arc<AtomicU64>),
    Copy {
        to: u64,
        from: u64,
        len: usize,
    },
    /// The address of each row, at both ends.
    CopyRows {
        to: Vec<u64>,
        from: Vec<u64>,
        width: usize,
    },
    /// From ordinary host memory, which was read when the copy was queued.
    Store {
        to: u64,
        bytes: Vec<u8>,
    },
    /// To ordinary host memory. The call that queued it waits for it.
    Load {
        to: u64,
        from: u64,
        len: usize,
    },
    Fill {
        to: u64,
        len: usize,
        pattern: Vec<u8>,
    },
    Free(u64),
    Launch {
        module: Id,
        launch: Launch,
    },
}

impl World {
    /// Queues a copy. `on_device` says which of the destination and the source must be memory
    /// that CUDA knows. Returns whether a synchronous form of the call would wait for it.
    ///
    /// # Safety
    ///
    /// An end that is ordinary host memory must be valid for `len` bytes.
    pub(crate) unsafe fn copy(
        &mut self,
        what: &str,
        stream: Id,
        [to, from]: [u64; 2],
        len: usize,
        on_device: [bool; 2],
    ) -> Result<bool> {
        if len == 0 {
            return Ok(false);
        }
        let kinds = [self.check_span(what, to, len)?, self.check_span(what, from, len)?];
        if (0..2).any(|end| on_device[end] && kinds[end].is_none()) {
            return invalid("a device address is not one that CUDA gave out");
        }
        let work = match kinds {
            [Some(_), Some(_)] => Work::Copy { to, from, len },
            [Some(_), None] => Work::Store {
                to,
                // SAFETY: the caller's promise.
                bytes: unsafe { slice::from_raw_parts(host(from), len) }.to_vec(),
            },
            [None, Some(_)] => Work::Load { to, from, len },
            [None, None] => {
                self.synchronize_stream(stream)?;
                // SAFETY: the caller's promise.
                unsafe { ptr::copy(host(from), host(to), len) };
                return Ok(false);
            }
        };
        self.enqueue(stream, what, work);
        let [to_host, from_host] = kinds.map(|kind| kind.is_none_or(|kind| kind == Kind::Pinned));
        if kinds[0].is_none() || (to_host && from_host) {
            self.synchronize_stream(stream)?;
        }
        Ok(kinds.contains(&Some(Kind::Pinned)))
    }

    /// Queues a copy of rows, whose addresses ascend.
    pub(crate) fn copy_rows(
        &mut self,
        what: &str,
        stream: Id,
        [to, from]: [Vec<u64>; 2],
        width: usize,
    ) -> Result {
        for rows in [&to, &from] {
            let span = (rows[rows.len() - 1] - rows[0]) as usize + width;
            if self.check_span(what, rows[0], span)?.is_none() {
                let why = "the simulator copies rows only within device and pinned memory";
                return fail(CUDA_ERROR_NOT_SUPPORTED, why);
            }
        }
        self.enqueue(stream, what, Work::CopyRows { to, from, width });
        Ok(())
    }

    pub(crate) fn fill(
        &mut self,
        what: &str,
        stream: Id,
        to: u64,
        count: usize,
        pattern: &[u8],
    ) -> Result {
        if count == 0 {
            return Ok(());
        }
        let len = count.saturating_mul(pattern.len());
        if self.check_span(what, to, len)?.is_none() || !to.is_multiple_of(pattern.len() as u64) {
            return invalid("the address is misaligned, or is not one that CUDA gave out");
        }
        self.enqueue(stream, what, Work::Fill { to, len, pattern: pattern.into() });
        Ok(())
    }

    pub(super) fn execute(&mut self, context: Id, op: &Arc<Op>, work: Work) {
        self.nanoseconds += 1000;
        if self.contexts.get(&context).is_none_or(|context| context.fault.is_some()) {
            return;
        }
        if let Err(fault) = self.try_execute(context, op, work) {
            let (kind, code, message) = *fault.0;
            let failure = self.find(kind, code, format!("{op} fails: {message}"));
            self.contexts.entry(context).and_modify(|context| context.fault = Some(failure));
        }
    }

    fn try_execute(
        &mut self,
        context: Id,
        op: &Arc<Op>,
        work: Work,
    ) -> std::result::Result<(), Fault> {
        match work {
            Work::Nothing => {}
            Work::Stamp(time) => time.store(self.nanoseconds, Relaxed),
            Work::Free(address) => {
                _ = self.memory.allocations.entry(address).and_modify(|a| a.release_storage())
            }
            Work::Copy { to, from, len } => {
                let mut memory = Toucher::new(self, op, None);
                let bytes = memory.bytes(from, len, Touch::Read)?.to_vec();
                memory.bytes(to, len, Touch::Write)?.copy_from_slice(&bytes);
            }
            Work::CopyRows { to, from, width } => {
                let mut memory = Toucher::new(self, op, None);
                for (to, from) in to.into_iter().zip(from) {
                    let bytes = memory.bytes(from, width, Touch::Read)?.to_vec();
                    memory.bytes(to, width, Touch::Write)?.copy_from_slice(&bytes);
                }
            }
            Work::Store { to, bytes } => {
                Toucher::new(self, op, None)
                    .bytes(to, bytes.len(), Touch::Write)?
                    .copy_from_slice(&bytes);
            }
            Work::Load { to, from, len } => {
                let mut memory = Toucher::new(self, op, None);
                let bytes = memory.bytes(from, len, Touch::Read)?;
                // SAFETY: `copy` has not returned, so its caller's promise holds.
                unsafe { ptr::copy(bytes.as_ptr(), host(to), len) };
            }
            Work::Fill { to, len, pattern } => {
                match (Toucher::new(self, op, None).bytes(to, len, Touch::Write)?, &pattern[..]) {
                    (bytes, &[byte]) => bytes.fill(byte),
                    (bytes, _) => bytes
                        .chunks_exact_mut(pattern.len())
                        .for_each(|word| word.copy_from_slice(&pattern)),
                }
            }
            Work::Launch { module, launch } => {
                let Some(program) = self.modules.get(&module).map(|module| module.program.clone())
                else {
                    let message =
                        "cuModuleUnload has unloaded its module, and nothing orders that after it";
                    return Err(Fault::new(
                        FindingKind::UseAfterFree,
                        CUDA_ERROR_ILLEGAL_ADDRESS,
                        message,
                    ));
                };
                launch.run(&program, &mut Toucher::new(self, op, Some(context)))?;
            }
        }
        Ok(())
    }
}

fn host(address: u64) -> *mut u8 {
    ptr::with_exposed_provenance_mut(address as usize)
}

//! What a stream can hold, and running it.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{ptr, slice};

use cuda_sys::driver::{CUDA_ERROR_ILLEGAL_ADDRESS, CUDA_ERROR_NOT_SUPPORTED};

use super::conditionals::Conditional;
use super::order::Op;
use super::touch::Toucher;
use super::{Callback, Gemm, HostFn, Id, Kind, Result, ValueOp, World, fail, invalid};
use crate::FindingKind;
use crate::exec::{Fault, Launch, Touch};

#[derive(Clone)]
pub(crate) enum Work {
    Nothing,
    /// A timed event's.
    Stamp(Arc<AtomicU64>),
    Copy {
        to: u64,
        from: u64,
        len: usize,
    },
    CopyRows {
        to: Rows,
        from: Rows,
        extent: [usize; 3],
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
        function: Id,
        launch: Launch,
        /// To each argument, for whoever asks a graph's node for them.
        pointers: Vec<usize>,
    },
    Gemm(Gemm),
    Value(ValueOp),
    HostFn(HostFn),
    Callback(Callback),
    /// Only in a graph, whose launch queues this one's nodes in its place.
    Child(Id),
    Conditional(Conditional),
    /// Gives a graph's conditions their initial values.
    StartGraph(Vec<(u64, Option<u32>)>),
}

impl Work {
    /// The graphs that a node with this work owns.
    pub(super) fn graphs(&self) -> &[Id] {
        match self {
            Self::Child(child) => slice::from_ref(child),
            Self::Conditional(conditional) => &conditional.bodies,
            _ => &[],
        }
    }

    pub(super) fn graphs_mut(&mut self) -> &mut [Id] {
        match self {
            Self::Child(child) => slice::from_mut(child),
            Self::Conditional(conditional) => &mut conditional.bodies,
            _ => &mut [],
        }
    }
}

/// One end of a copy in three dimensions.
#[derive(Clone, Copy)]
pub(crate) struct Rows {
    pub(crate) start: u64,
    pub(crate) pitch: usize,
    pub(crate) per_plane: usize,
}

impl Rows {
    /// Counting through planes of `height` rows.
    fn address_of(self, row: usize, height: usize) -> u64 {
        self.start + ((row / height * self.per_plane + row % height) * self.pitch) as u64
    }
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
        let [to_host, from_host] = kinds.map(|kind| kind.is_none_or(|kind| kind == Kind::Pinned));
        let capturing = self.streams[&stream].point.is_some();
        let waits = kinds[0].is_none() || (to_host && from_host && !capturing);
        if kinds.contains(&None) {
            self.refuse_in_capture(stream, "in the simulator, a copy of ordinary host memory")?;
        }
        // First, so that the wait below cannot block with the copy already queued.
        if waits {
            self.synchronize_stream(stream)?;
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
                // SAFETY: the caller's promise.
                unsafe { ptr::copy(host(from), host(to), len) };
                return Ok(false);
            }
        };
        self.enqueue(stream, what, work);
        if waits {
            self.synchronize_stream(stream)?;
        }
        Ok(kinds.contains(&Some(Kind::Pinned)))
    }

    pub(crate) fn copy_rows(&mut self, what: &str, stream: Id, work: Work) -> Result {
        let Work::CopyRows { to, from, extent: [width @ (1..), height @ (1..), depth @ (1..)] } =
            work
        else {
            return Ok(());
        };
        for rows in [to, from] {
            let span = (rows.address_of(height * depth - 1, height) - rows.start) as usize + width;
            if self.check_span(what, rows.start, span)?.is_none() {
                let why = "the simulator copies rows only within device and pinned memory";
                return fail(CUDA_ERROR_NOT_SUPPORTED, why);
            }
        }
        self.enqueue(stream, what, work);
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
        if let Work::Callback(callback) = work {
            return self.run_callback(context, op, callback);
        }
        if self.contexts.get(&context).is_none_or(|context| context.fault.is_some()) {
            return;
        }
        let last_kernel = match work {
            Work::Launch { .. } => Some(Arc::clone(op)),
            Work::Nothing | Work::Free(_) | Work::Stamp(_) => {
                self.streams[&op.stream].last_kernel.clone()
            }
            _ => None,
        };
        let outcome = self.try_execute(context, op, work);
        self.queue_mut(op.stream).last_kernel = last_kernel;
        if let Err(fault) = outcome {
            let (kind, code, message) = *fault.0;
            let failure = self.find(kind, code, format!("{op} fails: {message}"));
            self.contexts.entry(context).and_modify(|context| context.fault = Some(failure));
        }
    }

    pub(super) fn try_execute(
        &mut self,
        context: Id,
        op: &Arc<Op>,
        work: Work,
    ) -> std::result::Result<(), Fault> {
        match work {
            Work::Nothing | Work::HostFn(_) | Work::Callback(_) | Work::Child(_) => {}
            Work::Conditional(node) => self.run_conditional(context, op, &node)?,
            Work::StartGraph(conditions) => {
                for (handle, initial) in conditions {
                    let value = self.conditions.entry(handle).or_default();
                    *value = initial.unwrap_or(*value);
                }
            }
            Work::Value(value) => self.run_value_op(op, value)?,
            Work::Gemm(gemm) => gemm.run(&mut Toucher::new(self, op, Some(context)))?,
            Work::Stamp(time) => time.store(self.nanoseconds, Relaxed),
            Work::Free(address) => {
                if op.was_behind_a_wait() && self.memory.allocations.contains_key(&address) {
                    self.check_uses_precede(op, address, true);
                }
                _ = self.memory.allocations.entry(address).and_modify(|a| a.release_storage())
            }
            Work::Copy { to, from, len } => {
                let mut memory = Toucher::new(self, op, None);
                let bytes = memory.read(from, len)?;
                memory.write(to, &bytes)?;
            }
            Work::CopyRows { to, from, extent: [width, height, depth] } => {
                let mut memory = Toucher::new(self, op, None);
                for row in 0..height * depth {
                    let [to, from] = [to, from].map(|rows| rows.address_of(row, height));
                    let bytes = memory.read(from, width)?;
                    memory.write(to, &bytes)?;
                }
            }
            Work::Store { to, bytes } => Toucher::new(self, op, None).write(to, &bytes)?,
            Work::Load { to, from, len } => {
                let bytes = Toucher::new(self, op, None).read(from, len)?;
                // SAFETY: `copy` has not returned, so its caller's promise holds.
                unsafe { ptr::copy(bytes.as_ptr(), host(to), len) };
            }
            Work::Fill { to, len, pattern } => {
                Toucher::new(self, op, None).each(
                    to,
                    len,
                    Touch::Write,
                    |_, bytes| match pattern[..] {
                        [byte] => bytes.fill(byte),
                        _ => bytes
                            .chunks_exact_mut(pattern.len())
                            .for_each(|word| word.copy_from_slice(&pattern)),
                    },
                )?;
            }
            Work::Launch { module, launch, .. } => {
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
                launch.run(
                    &program,
                    &mut Toucher::for_kernel(self, op, context, (&launch, &program)),
                )?;
            }
        }
        Ok(())
    }
}

fn host(address: u64) -> *mut u8 {
    ptr::with_exposed_provenance_mut(address as usize)
}

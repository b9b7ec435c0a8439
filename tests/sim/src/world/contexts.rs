//! Devices and contexts.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::thread::{self, ThreadId};

use cuda_sys::driver::*;

use super::allocation::Allocation;
use super::{Failure, Id, Kind, MOST_DEVICES, Result, Thread, World, fail};

#[derive(Default)]
pub(crate) struct Context {
    pub(crate) device: usize,
    /// They are kept, and change nothing.
    pub(crate) flags: u32,
    pub(crate) limits: BTreeMap<u32, usize>,
    /// The devices whose memory its kernels can reach, besides its own.
    pub(crate) peers: BTreeSet<usize>,
    /// The size of each block that its kernels have from `malloc`, by address.
    pub(super) heap: BTreeMap<u64, usize>,
    pub(super) heap_bytes: usize,
    /// What has killed it.
    pub(super) fault: Option<Failure>,
    /// The default stream, under `None`, and each thread's.
    streams: HashMap<Option<ThreadId>, Id>,
}

/// Its handle stays the same when the context is released and started again.
pub(super) struct Primary {
    id: Id,
    references: usize,
    held_by_runtime: bool,
}

impl World {
    pub(crate) fn check_driver(&self) -> Result {
        if self.config.devices == 0 { Err(CUDA_ERROR_NO_DEVICE.into()) } else { Ok(()) }
    }

    /// Takes an index, or a handle of this machine.
    pub(crate) fn device(&self, handle: CUdevice) -> Result<usize> {
        let handle = usize::try_from(handle).unwrap_or(usize::MAX);
        let index =
            if handle / MOST_DEVICES == self.number { handle % MOST_DEVICES } else { handle };
        if index < self.config.devices { Ok(index) } else { Err(CUDA_ERROR_INVALID_DEVICE.into()) }
    }

    pub(crate) fn device_handle(&self, index: usize) -> CUdevice {
        (self.number * MOST_DEVICES + index) as CUdevice
    }

    /// A context that exists, alive or not.
    pub(crate) fn any_context(&mut self, id: Id) -> Result<&mut Context> {
        self.contexts.get_mut(&id).ok_or(CUDA_ERROR_INVALID_CONTEXT.into())
    }

    /// A context that exists and is alive.
    pub(crate) fn context(&self, id: Id) -> Result<&Context> {
        let context = self.contexts.get(&id).ok_or(CUDA_ERROR_CONTEXT_IS_DESTROYED)?;
        context.fault.clone().map_or(Ok(context), Err)
    }

    pub(crate) fn current(&self) -> Result<Id> {
        let Some(id) = Thread::context() else {
            return fail(CUDA_ERROR_INVALID_CONTEXT, "no context is current");
        };
        self.context(id).map(|_| id)
    }

    pub(crate) fn current_device(&self) -> Result<usize> {
        Ok(self.contexts[&self.current()?].device)
    }

    /// Whether the kernels of a context can reach an allocation. Peer access does not cover pools.
    pub(super) fn reaches(&self, id: Id, allocation: &Allocation) -> bool {
        let context = &self.contexts[&id];
        match allocation.kind {
            Kind::Mapped(flags) => {
                // A kernel is told of the protection when it touches the memory.
                flags == CU_MEM_ACCESS_FLAGS_PROT_NONE
                    || self.mappings.is_open_to(allocation.address, context.device)
            }
            _ if allocation.device == context.device => true,
            Kind::Pinned => true,
            Kind::Pooled(pool) => {
                self.pools.get(&pool).is_some_and(|pool| pool.guests.contains(&context.device))
            }
            Kind::Device | Kind::Variable => context.peers.contains(&allocation.device),
        }
    }

    pub(super) fn implicit_stream(&mut self, context: Id, per_thread: bool) -> Id {
        let key = per_thread.then(|| thread::current().id());
        if let Some(stream) = self.contexts[&context].streams.get(&key) {
            return *stream;
        }
        let stream = self.create_stream(context, true, 0, true);
        self.contexts.entry(context).or_default().streams.insert(key, stream);
        stream
    }

    pub(crate) fn create_context(&mut self, device: usize) -> Id {
        let id = self.new_id();
        self.contexts.insert(id, Context { device, ..Context::default() });
        id
    }

    pub(crate) fn is_primary(&self, id: Id) -> bool {
        self.primaries.values().any(|primary| primary.id == id)
    }

    pub(crate) fn primary_is_active(&self, device: usize) -> bool {
        self.primaries.get(&device).is_some_and(|primary| self.contexts.contains_key(&primary.id))
    }

    /// The runtime holds one reference of its own, until the process ends.
    pub(crate) fn retain_primary(&mut self, device: usize, by_runtime: bool) -> Id {
        let id = self.new_id();
        let primary = self.primaries.entry(device).or_insert(Primary {
            id,
            references: 0,
            held_by_runtime: false,
        });
        primary.held_by_runtime |= by_runtime;
        primary.references += usize::from(!by_runtime);
        self.contexts.entry(primary.id).or_insert_with(|| Context { device, ..Context::default() });
        primary.id
    }

    pub(crate) fn release_primary(&mut self, device: usize) -> Result {
        let Some(primary) =
            self.primaries.get_mut(&device).filter(|primary| primary.references > 0)
        else {
            return fail(CUDA_ERROR_INVALID_CONTEXT, "the primary context has not been retained");
        };
        primary.references -= 1;
        if primary.references == 0 && !primary.held_by_runtime {
            let id = primary.id;
            self.destroy_context(id);
        }
        Ok(())
    }

    /// The device of a primary context, which may have been released.
    pub(crate) fn device_of_primary(&self, id: Id) -> Option<usize> {
        self.primaries.iter().find(|(_, primary)| primary.id == id).map(|(device, _)| *device)
    }

    pub(super) fn users_contexts(&self) -> impl Iterator<Item = Id> {
        let runtimes_alone =
            |id: &Id| self.primaries.values().any(|p| p.id == *id && p.references == 0);
        self.contexts.keys().copied().filter(move |id| !runtimes_alone(id))
    }

    pub(crate) fn synchronize_context(&mut self, id: Id) -> Result {
        self.refuse_in_any_capture(id, "a wait for the context")?;
        self.wait_on_host(&self.frontier_of(|queue| queue.context == id))
    }

    pub(crate) fn destroy_context(&mut self, id: Id) {
        // Work that is blocked is lost.
        _ = self.synchronize_context(id);
        let op = self.host_op("the destruction of its context");
        let owned =
            self.memory.allocations.values().filter(|a| a.context == id && a.freed_by.is_none());
        let addresses: Vec<u64> = owned
            .filter(|a| !matches!(a.kind, Kind::Pooled(_) | Kind::Mapped(_)))
            .map(|a| a.address)
            .collect();
        addresses.into_iter().for_each(|address| self.mark_freed(address, &op, true));
        for (_, queue) in self.streams.iter().filter(|(_, queue)| queue.context == id) {
            queue.pending.iter().for_each(|(op, _)| _ = self.unfinished.remove(&op.sequence));
        }
        self.streams.retain(|_, queue| queue.context != id);
        self.graphs.retain(|_, graph| graph.context != id);
        self.captures.retain(|graph, _| self.graphs.contains_key(graph));
        self.events.retain(|_, event| event.context != id);
        self.modules.retain(|_, module| module.context != id);
        self.contexts.remove(&id);
    }
}

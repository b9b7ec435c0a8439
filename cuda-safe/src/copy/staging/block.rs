//! One piece of pinned memory for staging. Every call needs its context current.
#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::Arc;

use cuda_sys::driver::{
    CU_MEMHOSTALLOC_PORTABLE, CU_MEMHOSTREGISTER_PORTABLE, CUevent, cuEventQuery, cuStreamQuery,
};

use super::pages::Mapping;
use crate::context::create_event;
use crate::error::{Result, ready, report};
use crate::raw::{Handle, driver};
use crate::stream::{LockedQueue, Queue, Stream};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Size {
    Small,
    /// Enough that the gap between two transfers is a few percent of each.
    Large,
}

impl Size {
    pub(super) const fn bytes(self) -> usize {
        match self {
            Self::Small => 256 << 10,
            Self::Large => 4 << 20,
        }
    }
}

/// Pinned memory, and what the GPU may still be doing with it. Dropping one leaks it.
pub(super) struct Block {
    memory: Handle<*mut u8>,
    /// Present if the memory is registered, and not the driver's own.
    mapping: Option<ManuallyDrop<Mapping>>,
    pub(super) size: Size,
    event: Handle<CUevent>,
    state: State,
}

enum State {
    Idle,
    /// Transfers are queued on this stream, and the event does not cover them yet.
    Queued(Arc<Queue>),
    /// The event follows its last transfer, which was on the queue with this id.
    Fenced(u64),
}

impl Block {
    /// `None` if the memory cannot be pinned.
    pub(super) fn new(size: Size) -> Result<Option<Self>> {
        let event = create_event()?;
        match pin(size) {
            Ok((memory, mapping)) => {
                let (memory, mapping) = (Handle(memory), mapping.map(ManuallyDrop::new));
                Ok(Some(Self { memory, mapping, size, event, state: State::Idle }))
            }
            Err(error) => {
                // SAFETY: the event was never shared.
                report(unsafe { driver!(cuEventDestroy(event.0)) });
                if error.is_fatal() { Err(error) } else { Ok(None) }
            }
        }
    }

    #[inline]
    pub(super) fn start(&self) -> *mut u8 {
        self.memory.0
    }

    /// Its event, which whoever holds an idle block may use as it likes.
    #[inline]
    pub(super) fn event(&self) -> CUevent {
        self.event.0
    }

    /// Notes that a transfer is about to be queued on `stream`, the only one that may be using it.
    #[inline]
    pub(super) fn mark_queued(&mut self, stream: &Stream) {
        if !matches!(&self.state, State::Queued(queue) if Arc::ptr_eq(queue, stream.queue())) {
            self.state = State::Queued(Arc::clone(stream.queue()));
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        matches!(self.state, State::Idle)
    }

    pub(super) fn is_fenced_on(&self, stream: &Stream) -> bool {
        matches!(self.state, State::Fenced(id) if id == stream.queue().id)
    }

    /// # Safety
    ///
    /// The host must have seen its last transfer finish.
    pub(super) unsafe fn set_idle(&mut self) {
        self.state = State::Idle;
    }

    /// Puts the event behind the transfers queued so far.
    pub(super) fn fence(&mut self) -> Result<()> {
        if let State::Queued(queue) = &self.state {
            let fenced = self.record(&queue.lock())?;
            self.state = fenced;
        }
        Ok(())
    }

    /// As [`fence`](Self::fence), but gives up if the stream is locked, and needs no event if the
    /// stream has no work. Says whether it succeeded.
    pub(super) fn try_fence(&mut self) -> Result<bool> {
        let State::Queued(queue) = &self.state else { return Ok(true) };
        let Some(queue) = queue.try_lock().filter(|queue| queue.is_alive()) else {
            return Ok(false);
        };
        // SAFETY: the stream is alive, and stays so while its queue is locked.
        let idle = ready(unsafe { cuStreamQuery(queue.raw()) }, "cuStreamQuery")?;
        let next = if idle { State::Idle } else { self.record(&queue)? };
        drop(queue);
        self.state = next;
        Ok(true)
    }

    fn record(&self, queue: &LockedQueue<'_>) -> Result<State> {
        // SAFETY: a block is fenced or leaked before its stream is destroyed.
        unsafe { driver!(cuEventRecord(self.event.0, queue.raw()))? };
        Ok(State::Fenced(queue.queue.id))
    }

    /// Blocks until no transfer uses it.
    pub(super) fn wait(&mut self) -> Result<()> {
        self.fence()?;
        if !self.is_idle() {
            // SAFETY: the block owns the event.
            unsafe { driver!(cuEventSynchronize(self.event.0))? };
            self.state = State::Idle;
        }
        Ok(())
    }

    /// Whether no transfer uses it.
    pub(super) fn poll(&mut self) -> Result<bool> {
        self.fence()?;
        // SAFETY: the block owns the event.
        if !self.is_idle() && ready(unsafe { cuEventQuery(self.event.0) }, "cuEventQuery")? {
            self.state = State::Idle;
        }
        Ok(self.is_idle())
    }

    pub(super) fn free(mut self) -> Result<()> {
        self.wait()?;
        // SAFETY: the block owns both, and no transfer uses them.
        unsafe {
            let freed = match self.mapping {
                Some(mapping) => driver!(cuMemHostUnregister(self.memory.0.cast()))
                    .map(|()| drop(ManuallyDrop::into_inner(mapping))),
                None => driver!(cuMemFreeHost(self.memory.0.cast())),
            };
            freed.and(driver!(cuEventDestroy(self.event.0)))
        }
    }
}

/// Registering huge pages takes less than half the time of the driver's own allocation.
fn pin(size: Size) -> Result<(*mut u8, Option<Mapping>)> {
    let len = size.bytes();
    if size == Size::Large
        && let Some(mapping) = Mapping::new(len)
        // SAFETY: the mapping is that long, and is unmapped only once it has been unregistered.
        && unsafe { driver!(cuMemHostRegister(mapping.start().cast(), len, CU_MEMHOSTREGISTER_PORTABLE)) }.is_ok()
    {
        return Ok((mapping.start(), Some(mapping)));
    }
    let mut memory = ptr::null_mut();
    // SAFETY: `memory` is a valid output.
    unsafe { driver!(cuMemHostAlloc(&mut memory, len, CU_MEMHOSTALLOC_PORTABLE))? };
    Ok((memory.cast(), None))
}

#[test]
fn a_later_stream_with_the_same_handle_is_not_taken_to_follow_a_blocks_transfers() -> Result<()> {
    cuda_sim::install();
    let ctx = crate::context::Context::primary(0)?;
    let first = ctx.new_stream()?;
    ctx.scope(|| {
        let mut block = Block::new(Size::Small)?.expect("there is memory to pin");
        block.mark_queued(&first);
        block.fence()?;
        assert!(block.is_fenced_on(&first));
        // SAFETY: the handle has no other owner.
        let later = unsafe { Stream::from_raw(&ctx, first.into_raw()?)? };
        assert!(!block.is_fenced_on(&later));
        block.free()
    })
}

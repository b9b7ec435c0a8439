//! The pinned blocks that a context keeps for staging. Every call needs that context current.
#![allow(unsafe_code)]

use std::mem::{self, MaybeUninit};
use std::sync::Mutex;
use std::{ptr, slice};

use cuda_sys::driver::{CUevent, CUstream, cuEventQuery};

use crate::check::{driver, ready};
use crate::drop_hook::report;
use crate::memory::Region;
use crate::order::create_event;
use crate::ownership::Handle;
use crate::{ErrorKind, Result, Stream, lock};

/// The most pinned memory that a context keeps. It grows on demand, since pinning is slow.
const LIMIT: usize = 128 << 20;

/// Pinned memory, and what the GPU may still be doing with it. Dropping one leaks it.
pub(super) struct Block {
    memory: Handle<*mut u8>,
    len: usize,
    event: Handle<CUevent>,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Idle,
    /// Transfers are queued on the stream, and the event does not cover them yet.
    Queued(Handle<CUstream>),
    /// The event follows its last transfer, which was on this stream.
    Fenced(Handle<CUstream>),
}

impl Block {
    fn new(len: usize) -> Result<Self> {
        let event = create_event()?;
        let mut memory = ptr::null_mut();
        // SAFETY: `memory` is a valid output.
        if let Err(error) = unsafe { driver!(cuMemHostAlloc(&mut memory, len, 0)) } {
            // SAFETY: the event was never shared.
            report(unsafe { driver!(cuEventDestroy(event.0)) });
            return Err(error);
        }
        Ok(Self { memory: Handle(memory.cast()), len, event, state: State::Idle })
    }

    /// Copies `src` in at `offset`, and queues its transfer to `offset_in_dst` of `dst`.
    ///
    /// # Safety
    ///
    /// No pending transfer may use those bytes of the block, nor be on another stream.
    pub(super) unsafe fn send(
        &mut self,
        offset: usize,
        src: &[u8],
        stream: &Stream,
        dst: Region<'_>,
        offset_in_dst: usize,
    ) -> Result<()> {
        assert!(offset + src.len() <= self.len);
        let to = dst.part(offset_in_dst, src.len()).address();
        // SAFETY: in bounds by the assertion, and unused by the caller's promise.
        let staged =
            unsafe { slice::from_raw_parts_mut(self.memory.0.add(offset).cast(), src.len()) };
        super::store::copy(src, staged, false);
        self.state = State::Queued(Handle(stream.as_raw()));
        // SAFETY: `dst` is tracked, and the block is not reused until its state is `Idle` again.
        stream.submit([dst.access(true)], &[], || unsafe {
            driver!(cuMemcpyHtoDAsync(to, staged.as_ptr().cast(), src.len(), stream.as_raw()))
        })
    }

    /// Queues a transfer into the block of `len` bytes of `src`. Any earlier transfer is on the
    /// same stream, as [`BlockPool::take`] promises, so there is nothing to wait for.
    pub(super) fn request(
        &mut self,
        stream: &Stream,
        src: Region<'_>,
        offset: usize,
        len: usize,
    ) -> Result<()> {
        assert!(len <= self.len);
        let from = src.part(offset, len).address();
        self.state = State::Queued(Handle(stream.as_raw()));
        // SAFETY: `src` is tracked, and the block is not read until its state is `Idle` again.
        stream.submit([src.access(false)], &[], || unsafe {
            driver!(cuMemcpyDtoHAsync(self.memory.0.cast(), from, len, stream.as_raw()))
        })?;
        self.fence()
    }

    /// Waits for the transfer, and copies what arrived into `dst`.
    ///
    /// # Safety
    ///
    /// The last use of the block must be a successful [`Self::request`] of `dst.len()` bytes.
    pub(super) unsafe fn collect(
        &mut self,
        dst: &mut [MaybeUninit<u8>],
        bypass_cache: bool,
    ) -> Result<()> {
        self.wait()?;
        // SAFETY: the finished transfer has written that many bytes.
        super::store::copy(
            unsafe { slice::from_raw_parts(self.memory.0, dst.len()) },
            dst,
            bypass_cache,
        );
        Ok(())
    }

    /// Puts the event behind the transfers queued so far.
    pub(super) fn fence(&mut self) -> Result<()> {
        if let State::Queued(stream) = self.state {
            // SAFETY: a block is fenced or leaked before its stream is destroyed.
            unsafe { driver!(cuEventRecord(self.event.0, stream.0))? };
            self.state = State::Fenced(stream);
        }
        Ok(())
    }

    /// Blocks until no transfer uses the block.
    pub(super) fn wait(&mut self) -> Result<()> {
        self.fence()?;
        if self.state != State::Idle {
            // SAFETY: the block owns the event.
            unsafe { driver!(cuEventSynchronize(self.event.0))? };
            self.state = State::Idle;
        }
        Ok(())
    }

    /// For blocks in the pool, which are never `Queued`.
    fn poll(&mut self) -> Result<bool> {
        if self.state != State::Idle {
            // SAFETY: the block owns the event.
            if ready(unsafe { cuEventQuery(self.event.0) }, "cuEventQuery")? {
                self.state = State::Idle;
            }
        }
        Ok(self.state == State::Idle)
    }

    fn free(mut self) -> Result<()> {
        self.wait()?;
        // SAFETY: the block owns both, and no transfer uses them.
        unsafe {
            driver!(cuMemFreeHost(self.memory.0.cast())).and(driver!(cuEventDestroy(self.event.0)))
        }
    }
}

#[derive(Default)]
pub(crate) struct BlockPool(Mutex<Shelf>);

#[derive(Default)]
struct Shelf {
    /// Oldest first.
    blocks: Vec<Block>,
    /// Of all blocks, those in use too.
    bytes: usize,
}

impl BlockPool {
    /// A block of `len` bytes that is idle, or else busy on `stream` alone: a copy never waits
    /// for an unrelated stream. `None` means that no more can be pinned.
    ///
    /// A `patient` caller would rather wait for its own stream than have more memory pinned.
    pub(super) fn take(&self, len: usize, stream: &Stream, patient: bool) -> Result<Option<Block>> {
        let own = State::Fenced(Handle(stream.as_raw()));
        let take_own = |shelf: &mut Shelf| -> Option<Block> {
            let index =
                shelf.blocks.iter().position(|block| block.len == len && block.state == own)?;
            Some(shelf.blocks.remove(index))
        };

        let mut shelf = lock(&self.0);
        // The newest idle block is the likeliest to be in the CPU's cache.
        if let Some(index) =
            shelf.blocks.iter().rposition(|b| b.len == len && b.state == State::Idle)
        {
            return Ok(Some(shelf.blocks.remove(index)));
        }
        for index in 0..shelf.blocks.len() {
            if shelf.blocks[index].len == len && shelf.blocks[index].poll()? {
                return Ok(Some(shelf.blocks.remove(index)));
            }
        }
        let full = shelf.bytes + len > LIMIT;
        if full || patient {
            let block = take_own(&mut shelf);
            if full || block.is_some() {
                return Ok(block);
            }
        }

        shelf.bytes += len;
        drop(shelf);
        Block::new(len).map(Some).or_else(|error| {
            let mut shelf = lock(&self.0);
            shelf.bytes -= len;
            if error.kind() == ErrorKind::OutOfMemory {
                Ok(take_own(&mut shelf))
            } else {
                Err(error)
            }
        })
    }

    /// Takes a block back without waiting for it. If its transfers cannot be fenced, it is leaked.
    pub(super) fn put(&self, mut block: Block) -> Result<()> {
        block.fence()?;
        lock(&self.0).blocks.push(block);
        Ok(())
    }

    pub(crate) fn free_all(&self) {
        let blocks = mem::take(&mut lock(&self.0).blocks);
        blocks.into_iter().for_each(|block| report(block.free()));
    }
}

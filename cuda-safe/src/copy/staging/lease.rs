//! The blocks that one copy holds. They go round: spare, open, and spare again.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use super::BlockPool;
use super::block::{Block, Size};
use crate::error::{Result, report};
use crate::stream::Stream;

pub(super) struct Lease<'a> {
    pool: &'a BlockPool,
    size: Size,
    /// The most that the copy can use, and the most that the context may have.
    most: usize,
    capacity: usize,
    /// Those that hold a part of the copy, in its order.
    pub(super) open: VecDeque<Block>,
    /// Idle, or busy on the copy's own stream. The first will be free first.
    spare: VecDeque<Block>,
    /// False once the pool has refused, until another block has gone round.
    may_ask: bool,
}

/// When a block will do.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Need {
    /// At once: its next use is on the stream too, and so comes after the last.
    ForStream,
    /// Only if it is idle.
    IfIdle,
    /// When it is idle, however long that takes.
    Idle,
}

impl<'a> Lease<'a> {
    /// Holds up to `most` blocks at a time. The stream's context must be current throughout.
    pub(super) fn new(stream: &'a Stream, size: Size, most: usize, capacity: usize) -> Self {
        let pool = stream.context().slot::<BlockPool>();
        if size == Size::Large {
            pool.callers.fetch_add(1, Relaxed);
        }
        let (open, spare) = (VecDeque::new(), VecDeque::new());
        let mut lease = Self { pool, size, most, capacity, open, spare, may_ask: true };
        lease.spare = pool.take_own(size, stream, lease.share()).into();
        lease
    }

    /// How many it may hold, so that other callers get some too.
    fn share(&self) -> usize {
        (self.capacity / self.pool.callers.load(Relaxed).max(1)).clamp(1, self.most)
    }

    /// Opens one more block, and says whether there was one. Once it has held one, there always is
    /// if none is open and the need is not [`Need::IfIdle`].
    pub(super) fn open_next(&mut self, need: Need) -> Result<bool> {
        loop {
            let held = self.open.len() + self.spare.len();
            let usable = match self.spare.front_mut() {
                Some(first) => need == Need::ForStream || first.poll()?,
                None => false,
            };
            if usable && let Some(block) = self.spare.pop_front() {
                if held > self.share() {
                    self.pool.put(block)?;
                    continue;
                }
                self.open.push_back(block);
                return Ok(true);
            }
            if self.may_ask && held < self.share() {
                if let Some(block) = self.pool.take_idle(self.size)? {
                    self.open.push_back(block);
                    return Ok(true);
                }
                self.may_ask = false;
            }
            match self.spare.front_mut() {
                Some(first) if need == Need::Idle => first.wait()?,
                _ => return Ok(false),
            }
        }
    }

    /// Ends the use of the first open block.
    pub(super) fn close_first(&mut self) -> Result<()> {
        self.may_ask = true;
        self.spare.extend(self.open.pop_front());
        self.spare.back_mut().map_or(Ok(()), Block::fence)
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        for block in self.spare.drain(..).chain(self.open.drain(..)) {
            report(self.pool.put(block));
        }
        if self.size == Size::Large {
            self.pool.callers.fetch_sub(1, Relaxed);
        }
    }
}

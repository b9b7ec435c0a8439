//! The calling thread's loop, which passes blocks between the threads and the GPU.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Instant;

use super::block::Block;
use super::lease::{Lease, Need};
use super::parallel_copy::ParallelCopy;
use super::plan::Plan;
use super::{Direction, Transfer, autotune};
use crate::context::Fence;
use crate::error::Result;

/// Makes the copy, unless there is no block to be had. The context must be current.
pub(super) fn copy(transfer: &Transfer<'_>, plan: &Plan) -> Result<bool> {
    // Made first, so that the blocks go back only when the threads have gone.
    let mut lease = Lease::new(transfer.stream, plan.size, plan.blocks, plan.capacity);
    let up = transfer.direction == Direction::Up;
    if !lease.open_next(if up { Need::Idle } else { Need::ForStream })? {
        return Ok(false);
    }
    let (pipeline, began) = (Pipeline { transfer, plan }, plan.trial.then(Instant::now));
    ParallelCopy::run(transfer.host_half(), plan, |threads| {
        if up {
            pipeline.upload(threads, &mut lease)
        } else {
            pipeline.download(threads, &mut lease)
        }
    })?;
    if let Some(began) = began {
        autotune::UPLOADS.report(plan.store, plan.bytes(0..plan.pieces).len(), began.elapsed());
    }
    Ok(true)
}

struct Pipeline<'a> {
    transfer: &'a Transfer<'a>,
    plan: &'a Plan,
}

impl Pipeline<'_> {
    /// # Safety
    ///
    /// The pieces must lie in `block`, and the threads must keep off them until the transfer has run.
    unsafe fn queue(&self, pieces: Range<usize>, block: &mut Block) -> Result<()> {
        let staged = block.start().wrapping_add(self.plan.offset_in_block(pieces.start));
        block.mark_queued(self.transfer.stream);
        // SAFETY: the caller's promise, and the block now knows that the stream is using it.
        unsafe { self.transfer.queue(self.plan.bytes(pieces), staged) }
    }

    /// The threads fill the last open block, while the first is sent as far as it is full.
    fn upload(&self, mut threads: ParallelCopy<'_>, lease: &mut Lease<'_>) -> Result<()> {
        let (plan, mut sent) = (self.plan, 0);
        let fill_last = |threads: &mut ParallelCopy<'_>, lease: &Lease<'_>| {
            let (end, last) = (plan.end_of_block(threads.allowed()), lease.open.len() - 1);
            // SAFETY: the block was idle when it was opened, and only finished pieces are sent.
            unsafe { threads.allow(end, lease.open[last].start()) };
        };
        fill_last(&mut threads, lease);
        while sent < plan.pieces {
            let end_of_block = plan.end_of_block(sent);
            let filled = threads.finished().min(end_of_block);
            let need = if lease.open.is_empty() { Need::Idle } else { Need::IfIdle };
            if filled >= plan.end_of_transfer(Direction::Up, sent) {
                // SAFETY: the threads have finished with them, and the block is idle before it reopens.
                unsafe { self.queue(sent..filled, &mut lease.open[0])? };
                sent = filled;
                if sent == end_of_block {
                    lease.close_first()?;
                }
            } else if threads.allowed() < plan.pieces
                && threads.is_short_of_work()
                && lease.open_next(need)?
            {
                fill_last(&mut threads, lease);
            } else {
                threads.help_or_yield();
            }
        }
        Ok(())
    }

    /// The GPU fills the last open block, while the threads empty the first.
    fn download(&self, mut threads: ParallelCopy<'_>, lease: &mut Lease<'_>) -> Result<()> {
        let plan = self.plan;
        // In pieces: what has been asked for, has an open block, and has left its block for good.
        let (mut asked, mut opened, mut closed) = (0, plan.end_of_block(0), 0);
        let mut awaited: VecDeque<(usize, *mut u8, Fence)> = VecDeque::new();
        while closed < plan.pieces {
            let wanted = asked < plan.pieces.min(threads.finished() + plan.lead);
            if wanted && asked == opened && lease.open_next(Need::ForStream)? {
                opened = plan.end_of_block(asked);
            }
            let asking = wanted && asked < opened;
            if asking && let Some(block) = lease.open.back_mut() {
                let end = plan.end_of_transfer(Direction::Down, asked);
                // SAFETY: the block was empty when it was opened, and they are allowed on arrival.
                unsafe { self.queue(asked..end, block)? };
                awaited.push_back((end, block.start(), self.transfer.stream.record_fence()?));
                if asked == 0 {
                    threads.wake_helpers();
                }
                asked = end;
            }

            let finished = threads.finished();
            if finished >= plan.end_of_block(closed) {
                // SAFETY: a piece is finished only after its transfer has been seen to end.
                unsafe { lease.open[0].set_idle() };
                lease.close_first()?;
                closed = plan.end_of_block(closed);
            } else if let Some((end, block, marker)) = awaited.front()
                && arrived(marker, !asking && finished == threads.allowed())?
            {
                let is_first = threads.allowed() == 0;
                // SAFETY: the GPU has finished with them, and the block stays open until the threads have.
                unsafe { threads.allow(*end, *block) };
                if is_first {
                    self.transfer.stream.context().flush_printf()?;
                }
                awaited.pop_front();
            } else if !asking {
                threads.help_or_yield();
            }
        }
        Ok(())
    }
}

fn arrived(marker: &Fence, wait: bool) -> Result<bool> {
    if wait { marker.synchronize().map(|()| true) } else { marker.is_done() }
}

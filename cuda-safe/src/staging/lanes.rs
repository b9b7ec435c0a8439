//! Splits a copy into pieces, and moves them through pinned blocks on several threads.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::sync::Mutex;

use super::blocks::Block;
use super::{direct, ring, workers};
use crate::drop_hook::report;
use crate::memory::Region;
use crate::{Error, Result, Stream, lock};

/// The largest piece. Smaller ones spend too long in the driver, and larger ones leave the link
/// idle for longer at the start and the end.
const BLOCK: usize = 2 << 20;

/// Enough threads to fill a PCIe 5 link. More only contend for the driver's lock.
const MOST_LANES: usize = 12;

/// A download of this size would push itself out of the CPU's cache.
const UNCACHED: usize = 8 << 20;

/// How a copy is divided.
#[derive(Clone, Copy)]
struct Plan {
    lanes: usize,
    piece: usize,
    block: usize,
}

impl Plan {
    fn new(bytes: usize) -> Self {
        if bytes <= ring::BLOCK {
            return Self { lanes: 1, piece: bytes, block: ring::BLOCK };
        }
        let lanes = (bytes / BLOCK).clamp(1, workers::cores().min(MOST_LANES));
        let piece = (bytes / (2 * lanes)).next_multiple_of(4096).clamp(ring::BLOCK, BLOCK);
        Self { lanes, piece, block: BLOCK }
    }
}

/// The pieces that no lane has taken yet, or the failure that stopped them all.
struct Pieces<I>(Mutex<Result<I, Error>>);

impl<I: Iterator + Send> Pieces<I> {
    fn next(&self) -> Option<I::Item> {
        lock(&self.0).as_mut().ok()?.next()
    }

    /// Runs `work` on each lane. However many threads turn up, they finish the pieces among them.
    fn share(
        pieces: I,
        stream: &Stream,
        plan: Plan,
        work: impl Fn(&Self, &mut Lane<'_>) -> Result<()> + Sync,
    ) -> Result<()> {
        let pieces = Self(Mutex::new(Ok(pieces)));
        workers::run(plan.lanes - 1, &|| {
            let run_lane =
                || work(&pieces, &mut Lane { stream, len: plan.block, blocks: [None, None] });
            if let Err(error) = stream.context().scope(run_lane) {
                let mut pieces = lock(&pieces.0);
                if pieces.is_ok() {
                    *pieces = Err(error);
                }
            }
        });
        pieces.0.into_inner().unwrap_or_else(|poisoned| poisoned.into_inner()).map(drop)
    }
}

/// One thread's two blocks, each taken when first needed.
struct Lane<'a> {
    stream: &'a Stream,
    len: usize,
    blocks: [Option<Block>; 2],
}

impl Lane<'_> {
    fn block(&mut self, side: usize, patient: bool) -> Result<Option<&mut Block>> {
        if self.blocks[side].is_none() {
            self.blocks[side] =
                self.stream.context().0.blocks.take(self.len, self.stream, patient)?;
        }
        Ok(self.blocks[side].as_mut())
    }
}

impl Drop for Lane<'_> {
    fn drop(&mut self) {
        for block in self.blocks.iter_mut().filter_map(Option::take) {
            report(self.stream.context().0.blocks.put(block));
        }
    }
}

pub(super) fn upload(stream: &Stream, src: &[u8], dst: Region<'_>) -> Result<()> {
    let plan = Plan::new(src.len());
    let pieces = (0..).step_by(plan.piece).zip(src.chunks(plan.piece));
    Pieces::share(pieces, stream, plan, |pieces, lane| {
        for side in [0, 1].into_iter().cycle() {
            let Some((offset, piece)) = pieces.next() else { break };
            let Some(block) = lane.block(side, plan.lanes > 1)? else {
                direct::upload(stream, piece, dst, offset)?;
                continue;
            };
            block.wait()?;
            // SAFETY: the wait has left the block with no pending transfer.
            unsafe { block.send(0, piece, stream, dst, offset)? };
            block.fence()?;
        }
        Ok(())
    })
}

pub(super) fn download(
    stream: &Stream,
    src: Region<'_>,
    dst: &mut [MaybeUninit<u8>],
) -> Result<()> {
    let plan = Plan::new(dst.len());
    let bypass_cache = dst.len() >= UNCACHED;
    let pieces = (0..).step_by(plan.piece).zip(dst.chunks_mut(plan.piece));
    Pieces::share(pieces, stream, plan, |pieces, lane| {
        let mut awaited: [Option<&mut [MaybeUninit<u8>]>; 2] = [None, None];
        for side in [0, 1].into_iter().cycle() {
            if let (Some(piece), Some(block)) = (awaited[side].take(), &mut lane.blocks[side]) {
                // SAFETY: a piece is awaited only after this block's request for it has succeeded.
                unsafe { block.collect(piece, bypass_cache)? };
            }
            match pieces.next() {
                Some((offset, piece)) => match lane.block(side, true)? {
                    Some(block) => {
                        block.request(stream, src, offset, piece.len())?;
                        awaited[side] = Some(piece);
                    }
                    None => direct::download(stream, src, offset, piece)?,
                },
                None if awaited[1 - side].is_none() => break,
                None => {}
            }
        }
        Ok(())
    })
}

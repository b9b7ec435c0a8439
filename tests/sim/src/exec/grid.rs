//! Runs a grid one block at a time, giving the warps of a block turns and opening its barriers. The
//! blocks of a cooperative grid take turns too.

use std::sync::Arc;

use cuda_sys::checker::View;
use cuda_sys::driver::{CUDA_ERROR_LAUNCH_FAILED, CUDA_ERROR_LAUNCH_TIMEOUT};

use super::clocks::Clock;
use super::lanes::Common;
use super::reports::Site;
use super::shared::Shared;
use super::unwritten::Origins;
use super::warp::{Arrival, Warp};
use super::{Device, Fault, registers};
use crate::FindingKind;
use crate::ptx::Program;

/// A block that takes more turns than this, of a few hundred branches each, is taken to be stuck.
const MOST_TURNS: u32 = 1 << 20;

/// What shared and local memory hold before they are written.
pub(super) const POISON: u8 = 0xa5;

#[derive(Clone, Copy, Default)]
pub(crate) struct Shape {
    pub(crate) grid: [u32; 3],
    pub(crate) block: [u32; 3],
    pub(crate) dynamic_shared: usize,
    /// For a cooperative launch, the address of the memory that the grid synchronises through.
    pub(crate) workspace: Option<u64>,
    /// Whether it may start before the kernel ahead of it has ended.
    pub(crate) dependent: bool,
}

#[derive(Clone)]
pub(crate) struct Launch {
    pub(crate) kernel: usize,
    pub(crate) shape: Shape,
    pub(crate) params: Vec<u8>,
    /// Of each of the program's variables.
    pub(crate) addresses: Vec<u64>,
    /// Static and dynamic together.
    pub(crate) shared_bytes: usize,
    /// The memory that it was given, each part with the words for it. It is empty if that is not known.
    pub(crate) views: Arc<[(View, String)]>,
}

#[derive(Default)]
struct Barrier {
    arrived: u32,
    ayes: u32,
    count: Option<u32>,
    /// What has been done by the threads that came with a count.
    clock: Clock,
}

struct Block<'p> {
    warps: Vec<Warp<'p>>,
    common: Common<'p>,
    barriers: [Barrier; 16],
    live: u32,
    long_turns: u32,
}

impl Launch {
    pub(crate) fn run(&self, program: &Program, device: &mut dyn Device) -> Result<(), Fault> {
        let constants: Vec<u64> =
            program.constants.iter().map(|c| c.resolve(&self.addresses)).collect();
        let [width, height, depth] = self.shape.grid;
        let mut indices = (0..depth)
            .flat_map(|z| (0..height).flat_map(move |y| (0..width).map(move |x| [x, y, z])))
            .peekable();
        let resident = if self.shape.workspace.is_some() { width * height * depth } else { 1 };
        let mut blocks =
            Vec::from_iter((0..resident).map(|_| Block::new(self, program, &constants)));
        while indices.peek().is_some() {
            blocks
                .iter_mut()
                .zip(&mut indices)
                .try_for_each(|(block, index)| block.start(self, index))?;
            while blocks.iter().any(|block| block.live > 0) {
                for block in blocks.iter_mut().filter(|block| block.live > 0) {
                    device.set_early(block.common.early);
                    let index = block.common.site.block;
                    block
                        .take_turn(device)
                        .map_err(|fault| fault.at(&format!("block {index:?}")))?;
                }
            }
        }
        if let Some(text) = blocks.iter_mut().find_map(|block| block.common.site.take_unwritten()) {
            device.report(FindingKind::Uninitialized, text);
        }
        Ok(())
    }
}

impl<'p> Block<'p> {
    fn new(launch: &Launch, program: &'p Program, constants: &[u64]) -> Self {
        let Launch { shape, shared_bytes, kernel, .. } = *launch;
        let threads = shape.block.iter().product::<u32>() as usize;
        let new_warp = |index: usize| {
            let rows = registers::fixed_rows(&shape, index, shared_bytes, constants);
            Warp::new(program, index, rows, (threads - 32 * index).min(32))
        };
        let common = Common {
            shared: Shared::new(shared_bytes, program.reach(kernel).reserved_shared, threads),
            origins: Origins::default(),
            site: Site {
                program,
                block: [0; 3],
                block_size: shape.block,
                reported: Vec::new(),
                unwritten: None,
            },
            params: launch.params.clone(),
            early: false,
        };
        let warps = (0..threads.div_ceil(32)).map(new_warp).collect();
        Self { warps, common, barriers: Default::default(), live: 0, long_turns: 0 }
    }

    fn start(&mut self, launch: &Launch, index: [u32; 3]) -> Result<(), Fault> {
        let common = &mut self.common;
        common.shared.reset();
        (common.origins, common.site.block, common.early) =
            (Origins::default(), index, launch.shape.dependent);
        self.warps.iter_mut().try_for_each(|warp| warp.start(launch.kernel, index))?;
        self.live = self.warps.iter().map(Warp::live_threads).sum();
        (self.barriers, self.long_turns) = Default::default();
        Ok(())
    }

    /// Gives each warp that can go on one turn.
    fn take_turn(&mut self, device: &mut dyn Device) -> Result<(), Fault> {
        let mut moved = false;
        for index in 0..self.warps.len() {
            let warp = &mut self.warps[index];
            if !warp.is_ready() {
                continue;
            }
            moved = true;
            self.live -= warp.live_threads();
            match warp.take_turn(&mut self.common, device)? {
                Some(Arrival { id, mask, ayes, count }) => {
                    let barrier = &mut self.barriers[id];
                    barrier.arrived += mask.count_ones();
                    (barrier.ayes, barrier.count) = (barrier.ayes + ayes, count);
                    if count.is_some() {
                        self.common.shared.clocks.release(index, mask, &mut barrier.clock);
                    }
                }
                None => self.long_turns += u32::from(warp.is_ready()),
            }
            self.live += warp.live_threads();
            self.open_barriers();
        }
        if !moved {
            let message = "its threads wait for each other at barriers or warp instructions that never match up";
            return Err(Fault::new(FindingKind::Stuck, CUDA_ERROR_LAUNCH_FAILED, message));
        }
        if self.long_turns > MOST_TURNS {
            let message = "it does not end; here it can wait for another block only in a cooperative \
                           launch, and never for another stream or the host";
            return Err(Fault::new(FindingKind::Stuck, CUDA_ERROR_LAUNCH_TIMEOUT, message));
        }
        Ok(())
    }

    fn open_barriers(&mut self) {
        let (live, shared) = (self.live, &mut self.common.shared);
        for (id, barrier) in self.barriers.iter_mut().enumerate() {
            if barrier.arrived > 0 && barrier.arrived >= barrier.count.unwrap_or(live).min(live) {
                for (index, warp) in self.warps.iter_mut().enumerate() {
                    let passed = warp.pass_barrier(id, barrier.ayes, barrier.arrived);
                    shared.clocks.acquire(index, passed, &barrier.clock);
                }
                if barrier.count.is_none() {
                    shared.sync_block();
                }
                *barrier = Barrier::default();
                self.long_turns += 1;
            }
        }
    }
}

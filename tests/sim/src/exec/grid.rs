//! Runs a grid one block at a time, giving the warps of a block turns and opening its barriers.

use cuda_sys::driver::{CUDA_ERROR_LAUNCH_FAILED, CUDA_ERROR_LAUNCH_TIMEOUT};

use super::lanes::Common;
use super::warp::{Arrival, Warp};
use super::{Device, Fault, registers};
use crate::FindingKind;
use crate::ptx::Program;

/// A block that takes more turns than this, of a few hundred branches each, is taken to be stuck.
const MOST_TURNS: u32 = 1 << 20;

/// What shared and local memory hold before they are written.
pub(super) const POISON: u8 = 0xa5;

#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub(crate) grid: [u32; 3],
    pub(crate) block: [u32; 3],
    pub(crate) dynamic_shared: usize,
    /// For a cooperative launch, the address of the memory that the grid synchronises through.
    pub(crate) workspace: Option<u64>,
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
}

#[derive(Clone, Copy, Default)]
struct Barrier {
    arrived: u32,
    ayes: u32,
    count: Option<u32>,
}

impl Launch {
    pub(crate) fn run(self, program: &Program, device: &mut dyn Device) -> Result<(), Fault> {
        let constants: Vec<u64> =
            program.constants.iter().map(|c| c.resolve(&self.addresses)).collect();
        let threads = self.shape.block.iter().product::<u32>() as usize;
        let new_warp = |index: usize| {
            let rows = registers::fixed_rows(&self.shape, index, self.shared_bytes, &constants);
            Warp::new(program, rows, (threads - 32 * index).min(32))
        };
        let mut warps: Vec<Warp<'_>> = (0..threads.div_ceil(32)).map(new_warp).collect();
        let mut common = Common { shared: vec![0; self.shared_bytes], params: self.params, device };

        let [width, height, depth] = self.shape.grid;
        for block in (0..depth)
            .flat_map(|z| (0..height).flat_map(move |y| (0..width).map(move |x| [x, y, z])))
        {
            common.shared.fill(POISON);
            warps.iter_mut().try_for_each(|warp| warp.start(self.kernel, block))?;
            run_block(&mut warps, &mut common)
                .map_err(|fault| fault.at(&format!("block {block:?}")))?;
        }
        Ok(())
    }
}

fn run_block(warps: &mut [Warp<'_>], common: &mut Common<'_>) -> Result<(), Fault> {
    let mut barriers = [Barrier::default(); 16];
    let mut live: u32 = warps.iter().map(Warp::live_threads).sum();
    let mut long_turns = 0;
    while live > 0 {
        let mut moved = false;
        for index in 0..warps.len() {
            let warp = &mut warps[index];
            if !warp.is_ready() {
                continue;
            }
            moved = true;
            live -= warp.live_threads();
            match warp.take_turn(common)? {
                Some(Arrival { id, threads, ayes, count }) => {
                    let Barrier { arrived, ayes: earlier, .. } = barriers[id];
                    barriers[id] =
                        Barrier { arrived: arrived + threads, ayes: earlier + ayes, count };
                }
                None => long_turns += u32::from(warp.is_ready()),
            }
            live += warp.live_threads();
            for (id, barrier) in barriers.iter_mut().enumerate() {
                if barrier.arrived > 0 && barrier.arrived >= barrier.count.unwrap_or(live).min(live)
                {
                    warps
                        .iter_mut()
                        .for_each(|warp| warp.pass_barrier(id, barrier.ayes, barrier.arrived));
                    *barrier = Barrier::default();
                    long_turns += 1;
                }
            }
        }
        if !moved {
            let message = "its threads wait for each other at barriers or warp instructions that never match up";
            return Err(Fault::new(FindingKind::Stuck, CUDA_ERROR_LAUNCH_FAILED, message));
        }
        if long_turns > MOST_TURNS {
            let message =
                "it does not end; it cannot wait for another block, stream or the host here";
            return Err(Fault::new(FindingKind::Stuck, CUDA_ERROR_LAUNCH_TIMEOUT, message));
        }
    }
    Ok(())
}

//! The blocks that a context keeps between copies. A call that touches one needs it current.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::StagingOptions;
use super::block::{Block, Size};
use crate::fork::checked_lock;
use crate::{Result, Stream, lock};

/// After pinning has failed, this many requests go by before it is tried again.
const PAUSE: u32 = 64;

#[derive(Default)]
pub(crate) struct Shelf {
    state: Mutex<State>,
    /// What the options say, for small uploads, which take no lock here.
    off: AtomicBool,
    /// How many copies are using large blocks.
    pub(super) callers: AtomicUsize,
}

#[derive(Default)]
struct State {
    options: StagingOptions,
    /// Oldest first, and each idle or fenced.
    blocks: Vec<Block>,
    /// How many there are of each size, those in use too.
    counts: [usize; 2],
    pause: u32,
}

impl State {
    /// Takes out the blocks that the options have no room for.
    fn surplus(&mut self) -> Vec<Block> {
        let over = |block: &mut Block| {
            let count = &mut self.counts[block.size as usize];
            let over = *count > self.options.capacity(block.size);
            *count -= usize::from(over);
            over
        };
        self.blocks.extract_if(.., over).collect()
    }
}

fn free(blocks: Vec<Block>) -> Result<()> {
    blocks.into_iter().map(Block::free).fold(Ok(()), Result::and)
}

impl Shelf {
    pub(super) fn options(&self) -> StagingOptions {
        checked_lock(&self.state).map_or(StagingOptions::off(), |state| state.options)
    }

    #[inline]
    pub(super) fn is_off(&self) -> bool {
        self.off.load(Relaxed)
    }

    pub(crate) fn set_options(&self, options: StagingOptions) -> Result<()> {
        let mut state = lock(&self.state);
        (state.options, state.pause) = (options, 0);
        self.off.store(options.is_off(), Relaxed);
        let surplus = state.surplus();
        drop(state);
        free(surplus)
    }

    pub(super) fn bytes(&self) -> usize {
        let counts = checked_lock(&self.state).map_or([0; 2], |state| state.counts);
        [Size::Small, Size::Large].map(|size| counts[size as usize] * size.bytes()).iter().sum()
    }

    /// Up to `most` blocks that `stream` may still be using, oldest first. They are the only busy
    /// ones that it gets: a copy never waits for an unrelated stream.
    pub(super) fn take_own(&self, size: Size, stream: &Stream, most: usize) -> Vec<Block> {
        let own = |block: &mut Block| block.size == size && block.is_fenced_on(stream);
        lock(&self.state).blocks.extract_if(.., own).take(most).collect()
    }

    /// An idle block, newly pinned if need be. `None` means that no more can be pinned.
    pub(super) fn take_idle(&self, size: Size) -> Result<Option<Block>> {
        let mut state = lock(&self.state);
        // The newest idle block is the likeliest to be in the CPU's cache.
        if let Some(index) = state.blocks.iter().rposition(|b| b.size == size && b.is_idle()) {
            return Ok(Some(state.blocks.remove(index)));
        }
        for index in 0..state.blocks.len() {
            if state.blocks[index].size == size && state.blocks[index].poll()? {
                return Ok(Some(state.blocks.remove(index)));
            }
        }
        if state.pause > 0 || state.counts[size as usize] >= state.options.capacity(size) {
            state.pause = state.pause.saturating_sub(1);
            return Ok(None);
        }

        state.counts[size as usize] += 1;
        drop(state);
        let made = Block::new(size);
        if !matches!(made, Ok(Some(_))) {
            let mut state = lock(&self.state);
            state.counts[size as usize] -= 1;
            state.pause = if made.is_ok() { PAUSE } else { 0 };
        }
        made
    }

    /// Takes a block back, and waits for it only if there is no room for it any more. If its
    /// transfers cannot be fenced, it is leaked.
    pub(super) fn put(&self, mut block: Block) -> Result<()> {
        block.fence()?;
        let mut state = lock(&self.state);
        let size = block.size;
        if state.counts[size as usize] <= state.options.capacity(size) {
            state.blocks.push(block);
            return Ok(());
        }
        state.counts[size as usize] -= 1;
        drop(state);
        block.free()
    }
}

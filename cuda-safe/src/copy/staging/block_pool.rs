//! The blocks that a context keeps between copies. A call that touches one needs it current.

use std::mem;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use super::StagingOptions;
use super::block::{Block, Size};
use super::upload_arena::OpenBlock;
use crate::error::{Result, report};
use crate::raw::{Mutex, checked_lock, lock, rank};
use crate::stream::Stream;

/// After pinning has failed, this many requests go by before it is tried again.
const PAUSE: u32 = 64;

#[derive(Default)]
pub(crate) struct BlockPool {
    state: Mutex<rank::BlockPool, State>,
    /// The streams' arenas that may be holding one of its small blocks.
    arenas: Mutex<rank::List, Vec<Weak<OpenBlock>>>,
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
    fn can_pin(&self, size: Size) -> bool {
        self.pause == 0 && self.counts[size as usize] < self.options.capacity(size)
    }

    fn take_idle(&mut self, size: Size) -> Result<Option<Block>> {
        // The newest idle block is the likeliest to be in the CPU's cache.
        if let Some(index) = self.blocks.iter().rposition(|b| b.size == size && b.is_idle()) {
            return Ok(Some(self.blocks.remove(index)));
        }
        for index in 0..self.blocks.len() {
            if self.blocks[index].size == size && self.blocks[index].poll()? {
                return Ok(Some(self.blocks.remove(index)));
            }
        }
        Ok(None)
    }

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

impl BlockPool {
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

    /// Notes an arena that is about to hold a block.
    pub(super) fn list(&self, arena: &Arc<OpenBlock>) {
        let mut arenas = lock(&self.arenas);
        if arenas.len() == arenas.capacity() {
            arenas.retain(|arena| arena.strong_count() > 0);
        }
        arenas.push(Arc::downgrade(arena));
    }

    /// Takes back the blocks of streams that have gone quiet, or of all if no more can be pinned.
    fn reclaim(&self) -> Result<()> {
        let forced = !lock(&self.state).can_pin(Size::Small);
        let (mut arenas, mut outcome) = (mem::take(&mut *lock(&self.arenas)), Ok(()));
        arenas.retain(|arena| {
            let emptied = arena.upgrade().map_or(Ok(true), |arena| arena.reclaim(forced));
            emptied.map_err(|error| outcome = Err(error)) != Ok(true)
        });
        lock(&self.arenas).append(&mut arenas);
        outcome
    }

    /// Returns an idle block, newly pinned if need be. `None` means that no more can be pinned.
    pub(super) fn take_idle(&self, size: Size) -> Result<Option<Block>> {
        let mut found = lock(&self.state).take_idle(size)?;
        if found.is_none() && size == Size::Small {
            self.reclaim()?;
            found = lock(&self.state).take_idle(size)?;
        }
        if found.is_some() {
            return Ok(found);
        }
        let mut state = lock(&self.state);
        if !state.can_pin(size) {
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

impl Drop for BlockPool {
    fn drop(&mut self) {
        report(free(mem::take(&mut self.state.get_mut().blocks)));
    }
}

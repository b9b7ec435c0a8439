//! Which bytes of a capture's blocks are free, and where the next block comes from.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use crate::memory::allocation::{Allocation, DRIVER_ALIGNMENT};
use crate::memory::pages::Page;
use crate::track::Ranges;

/// Blocks come from the pool up to this total, so that a small graph does not take whole pages.
const MOST_FROM_POOL: usize = 4 << 20;

/// A buffer of fewer pages than this may leave much of its last one empty.
const FEW_PAGES: usize = 8;

#[derive(Default)]
pub(super) struct Arena {
    pub(super) blocks: Vec<Block>,
    /// The free ranges by length, block and start, for finding the best fit.
    free: BTreeSet<(usize, usize, usize)>,
    free_bytes: usize,
    /// The bytes in buffers, and the most that those have been when pages were needed. The same code
    /// needs at least that when it runs eagerly.
    used_bytes: usize,
    peak_bytes: usize,
    pool_bytes: usize,
    /// How often a buffer has been too large for every free range, although enough was free in all.
    outgrown: usize,
    /// How many pages it has, and those of them that no block can use.
    page_count: usize,
    spare: Vec<FreePage>,
}

pub(super) struct Block {
    pub(super) memory: Arc<Allocation>,
    /// The index of the buffer that last had each byte.
    pub(super) last_user: Ranges<usize>,
    /// What it is mapped from. A block from the pool has none.
    pages: Vec<Arc<Page>>,
    /// The end of each free range, by its start.
    free: BTreeMap<usize, usize>,
}

/// A page that holds no buffer, and the buffers that last had its bytes.
pub(super) struct FreePage {
    pub(super) page: Arc<Page>,
    last_users: Vec<(Range<usize>, usize)>,
}

impl From<Arc<Page>> for FreePage {
    fn from(page: Arc<Page>) -> Self {
        Self { page, last_users: Vec::new() }
    }
}

/// What to make the next block from.
pub(super) enum Source {
    Pool { bytes: usize },
    Pages { reused: Vec<FreePage>, new: usize },
}

impl Arena {
    /// Adds a block that is made of `pages`, or is from the pool if there are none.
    pub(super) fn add_block(&mut self, memory: Arc<Allocation>, pages: Vec<FreePage>) {
        let (index, bytes) = (self.blocks.len(), memory.whole().bytes);
        let (last_user, free) = Default::default();
        let mut block = Block { memory, last_user, pages: Vec::new(), free };
        self.pool_bytes += if pages.is_empty() { bytes } else { 0 };
        for FreePage { page, last_users } in pages {
            let start = block.pages.len() * page.bytes;
            for (range, user) in last_users {
                block.last_user.insert(start + range.start..start + range.end, user);
            }
            block.pages.push(page);
        }
        self.page_count += block.pages.len();
        self.blocks.push(block);
        self.add_free(index, 0..bytes);
    }

    pub(super) fn add_spare(&mut self, pages: impl ExactSizeIterator<Item = FreePage>) {
        self.page_count += pages.len();
        self.spare.extend(pages);
    }

    pub(super) fn has_room(&self, bytes: usize) -> bool {
        self.best_fit(bytes).is_some()
    }

    /// Whether a block for a buffer of this size is small enough to come from the pool.
    pub(super) fn is_small(&self, bytes: usize) -> bool {
        self.pool_bytes.saturating_add(bytes) <= MOST_FROM_POOL
    }

    /// A block is as large as its first buffer. But if each buffer outgrows the last, that would give
    /// every one a block of its own, so then room is left for larger ones.
    pub(super) fn plan_from_pool(&mut self, bytes: usize) -> Source {
        self.outgrown += usize::from(self.free_bytes >= bytes);
        let roomy = self.free_bytes.min(bytes.saturating_mul(4));
        Source::Pool { bytes: if self.outgrown > 2 { roomy.max(bytes) } else { bytes } }
    }

    /// Takes out the pages that the next block will reuse, and says how many new ones it needs.
    ///
    /// Moving a page leaves a hole in its old block, which would make every layer of a model move it
    /// again. So unless it must be `thrifty`, the arena first grows to a third more than its peak.
    pub(super) fn plan_from_pages(&mut self, bytes: usize, page: usize, thrifty: bool) -> Source {
        let mut count = bytes.div_ceil(page);
        if !thrifty && count < FEW_PAGES && !bytes.is_multiple_of(page) {
            count += self.page_count / 8;
        }
        self.peak_bytes = self.peak_bytes.max(self.used_bytes + bytes);
        let allowed = (self.peak_bytes / page * 4 / 3).saturating_sub(self.page_count);
        self.spare_free_pages(count.saturating_sub(if thrifty { 0 } else { allowed }), page);
        let reused = self.spare.split_off(self.spare.len().saturating_sub(count));
        self.page_count -= reused.len();
        Source::Pages { new: count - reused.len(), reused }
    }

    /// Takes whole pages out of the free ranges, shortest first, until `wanted` are spare. Their old
    /// addresses stay mapped for the work that has been recorded, but no later buffer gets those.
    fn spare_free_pages(&mut self, wanted: usize, page: usize) {
        for (len, index, start) in Vec::from_iter(self.free.range((page, 0, 0)..).copied()) {
            let (block, first) = (&self.blocks[index], start.div_ceil(page));
            let missing = wanted.saturating_sub(self.spare.len());
            let end = ((start + len) / page).min(first + missing).min(block.pages.len());
            if first < end {
                self.spare.extend((first..end).map(|number| block.free_page(number)));
                self.remove_free(index, start);
                self.add_free(index, start..first * page);
                self.add_free(index, end * page..start + len);
            }
        }
    }

    fn best_fit(&self, bytes: usize) -> Option<(usize, usize, usize)> {
        self.free.range((bytes, 0, 0)..).next().copied()
    }

    /// Takes the start of the smallest free range that is large enough. There must be one.
    pub(super) fn take(&mut self, bytes: usize) -> (usize, Range<usize>) {
        let (len, block, start) = self.best_fit(bytes).expect("a block has been added");
        let end = start + bytes.next_multiple_of(DRIVER_ALIGNMENT).min(len);
        self.remove_free(block, start);
        self.add_free(block, end..start + len);
        self.used_bytes += end - start;
        (block, start..end)
    }

    /// Frees what [`take`](Self::take) gave.
    pub(super) fn give_back(&mut self, block: usize, range: Range<usize>) {
        self.used_bytes -= range.len();
        self.add_free(block, range);
    }

    fn remove_free(&mut self, block: usize, start: usize) -> Option<usize> {
        let end = self.blocks[block].free.remove(&start)?;
        self.free.remove(&(end - start, block, start));
        self.free_bytes -= end - start;
        Some(end)
    }

    /// Frees a range, and joins it to its free neighbours.
    fn add_free(&mut self, block: usize, Range { mut start, end }: Range<usize>) {
        if start == end {
            return;
        }
        let end = self.remove_free(block, end).unwrap_or(end);
        let previous = self.blocks[block].free.range(..start).next_back();
        if let Some((&earlier, _)) = previous.filter(|(_, end)| **end == start) {
            self.remove_free(block, earlier);
            start = earlier;
        }
        self.blocks[block].free.insert(start, end);
        self.free.insert((end - start, block, start));
        self.free_bytes += end - start;
    }
}

impl Block {
    fn free_page(&self, number: usize) -> FreePage {
        let page = Arc::clone(&self.pages[number]);
        let all = number * page.bytes..(number + 1) * page.bytes;
        let inside = |offset: usize| offset.clamp(all.start, all.end) - all.start;
        let users = self.last_user.overlapping(&all);
        let last_users = users.map(|(of, user)| (inside(of.start)..inside(of.end), *user));
        FreePage { last_users: last_users.collect(), page }
    }
}

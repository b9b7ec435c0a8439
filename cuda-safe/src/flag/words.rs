//! The device memory of flags.
//!
//! Streams cannot wait on memory from a pool, and freeing any other waits for the whole device.
//! So a context keeps pages of words until it ends, and hands out again those that are done with.
#![allow(unsafe_code)]

use bytemuck::Pod;
use cuda_sys::driver::CUdeviceptr;

use crate::context::{Context, Fence};
use crate::error::{Result, report};
use crate::memory::{Allocation, Buffer, Kind};
use crate::raw::{Mutex, Ownership, driver, lock, rank};
use crate::stream::{LockedQueue, Stream};

const PAGE: usize = 4096;
const WORD: usize = 8;

#[derive(Default)]
struct Words {
    pages: Mutex<rank::FlagWords, Pages>,
    /// Each with a fence that follows its last use.
    retired: Mutex<rank::List, Vec<(CUdeviceptr, Fence)>>,
}

#[derive(Default)]
struct Pages {
    all: Vec<CUdeviceptr>,
    free_words: Vec<CUdeviceptr>,
}

/// Allocates one zeroed element, of at most 8 bytes. Dropping it never waits.
#[track_caller]
pub(super) fn zero_word<T: Pod>(stream: &Stream) -> Result<Buffer<T>> {
    const { assert!(size_of::<T>() <= WORD) };
    let (ctx, kind) = (stream.context(), Kind::Recycled { home: stream.clone(), give_back });
    let address = ctx.scope(|| take(ctx))?;
    let allocation = Allocation::new(ctx, address, size_of::<T>(), kind, Ownership::owned());
    Buffer::wrap(allocation, 1).zeroed(stream)
}

fn take(ctx: &Context) -> Result<CUdeviceptr> {
    let words = ctx.slot::<Words>();
    let Pages { all, free_words } = &mut *lock(&words.pages);
    if free_words.is_empty() {
        let mut retired = lock(&words.retired);
        let done = retired.extract_if(.., |(_, fence)| matches!(fence.is_done(), Ok(true)));
        free_words.extend(done.map(|(word, _)| word));
    }
    if let Some(word) = free_words.pop() {
        return Ok(word);
    }
    let mut page = 0;
    // SAFETY: the output is valid.
    ctx.with_room(PAGE, || unsafe { driver!(cuMemAlloc(&mut page, PAGE)) })?;
    all.push(page);
    free_words.extend((page..page + PAGE as u64).step_by(WORD).skip(1));
    Ok(page)
}

/// Takes back a word, all of whose uses `queue` follows.
fn give_back(ctx: &Context, queue: &LockedQueue<'_>, word: CUdeviceptr) -> Result<()> {
    let fence = queue.record_fence()?;
    lock(&ctx.slot::<Words>().retired).push((word, fence));
    Ok(())
}

impl Drop for Words {
    /// If a word was lost on its way back, all the pages are leaked.
    fn drop(&mut self) {
        let (Pages { all, free_words }, retired) = (self.pages.get_mut(), self.retired.get_mut());
        let all_back = free_words.len() + retired.len() == all.len() * PAGE / WORD;
        let idle = retired.iter().try_for_each(|(_, fence)| fence.synchronize());
        // SAFETY: the pages are ours, and their last uses have run.
        let free = |page: &CUdeviceptr| unsafe { driver!(cuMemFree(*page)) };
        report(idle.and_then(|()| all.iter().filter(|_| all_back).try_for_each(free)));
    }
}

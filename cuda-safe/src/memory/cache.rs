//! A stream's freed buffers, kept so that its next allocation of that size needs no driver call.
//!
//! A buffer enters the cache of a stream only once that stream follows all of its uses, and only that
//! stream takes it out again. So reuse is in stream order, exactly as the driver's own would be.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use cuda_sys::driver::CUdeviceptr;

use crate::error::{Result, report};
use crate::raw::{Mutex, driver, lock, rank};
use crate::stream::{Queue, Stream};

/// A stream keeps this many buffers, and frees its oldest to make room.
const MOST_BUFFERS: usize = 32;

/// The work on a larger buffer takes much longer than allocating it does.
const LARGEST: usize = 8 << 20;

/// For all the streams of one pool.
const MOST_BYTES: usize = 128 << 20;

/// The caches in front of one pool.
#[derive(Default)]
pub(super) struct Caches {
    /// It is off unless the pool is a context's own, keeps all its memory, and no checker is watching.
    pub(super) enabled: AtomicBool,
    bytes: Arc<AtomicUsize>,
    all: Mutex<rank::List, Vec<Weak<Cache>>>,
}

struct Cache {
    queue: Arc<Queue>,
    /// The size and the address of each buffer, oldest first.
    buffers: Mutex<rank::BufferCache, VecDeque<(usize, CUdeviceptr)>>,
    bytes: Arc<AtomicUsize>,
}

/// A stream's slot. It is emptied while the stream still exists.
#[derive(Default)]
struct Own(OnceLock<Arc<Cache>>);

impl Caches {
    pub(super) fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    #[inline]
    pub(super) fn suits(&self, bytes: usize) -> bool {
        bytes <= LARGEST && self.enabled.load(Relaxed)
    }

    /// Two wrappers of one context have a pool each, and a stream can use both. A stream caches for the
    /// pool that came first.
    #[inline]
    fn has(&self, cache: &Cache) -> bool {
        Arc::ptr_eq(&self.bytes, &cache.bytes)
    }

    /// Takes out the newest buffer of exactly this size.
    #[inline]
    pub(super) fn take(&self, stream: &Stream, bytes: usize) -> Option<CUdeviceptr> {
        let cache = stream.slot::<Own>().0.get().filter(|cache| self.has(cache))?;
        let mut buffers = lock(&cache.buffers);
        let (_, address) = if buffers.back()?.0 == bytes {
            buffers.pop_back()?
        } else {
            let index = buffers.iter().rposition(|(size, _)| *size == bytes)?;
            buffers.remove(index)?
        };
        self.bytes.fetch_sub(bytes, Relaxed);
        Some(address)
    }

    /// Takes a buffer, all of whose uses `stream` follows.
    #[inline]
    pub(super) fn put(&self, stream: &Stream, bytes: usize, address: CUdeviceptr) -> Result<()> {
        let cache = stream.slot::<Own>().0.get_or_init(|| self.add(stream));
        if !self.has(cache) {
            return cache.free(address);
        }
        let mut buffers = lock(&cache.buffers);
        buffers.push_back((bytes, address));
        self.bytes.fetch_add(bytes, Relaxed);
        cache.free_while(&mut buffers, |count| count > MOST_BUFFERS || self.bytes() > MOST_BYTES)
    }

    #[cold]
    fn add(&self, stream: &Stream) -> Arc<Cache> {
        let (queue, bytes) = (Arc::clone(stream.queue()), Arc::clone(&self.bytes));
        let (new, mut all) =
            (Arc::new(Cache { queue, buffers: Mutex::default(), bytes }), lock(&self.all));
        if all.len() == all.capacity() {
            all.retain(|cache| cache.strong_count() > 0);
        }
        all.push(Arc::downgrade(&new));
        new
    }

    /// Queues freeing every cached buffer on its own stream.
    pub(super) fn empty(&self) -> Result<()> {
        let all: Vec<_> = lock(&self.all).iter().filter_map(Weak::upgrade).collect();
        all.iter().try_for_each(|cache| cache.queue.ctx.scope(|| cache.empty()))
    }
}

impl Cache {
    fn free(&self, address: CUdeviceptr) -> Result<()> {
        // SAFETY: the memory is ours, and the stream, which is live, follows every use of it.
        self.queue
            .ctx
            .scope(|| unsafe { driver!(cuMemFreeAsync(address, self.queue.lock().raw())) })
    }

    /// Frees the oldest buffers for as long as `too_many`, which is told how many there are.
    #[inline]
    fn free_while(
        &self,
        buffers: &mut VecDeque<(usize, CUdeviceptr)>,
        too_many: impl Fn(usize) -> bool,
    ) -> Result<()> {
        while too_many(buffers.len())
            && let Some((bytes, address)) = buffers.pop_front()
        {
            self.bytes.fetch_sub(bytes, Relaxed);
            self.free(address)?;
        }
        Ok(())
    }

    fn empty(&self) -> Result<()> {
        let mut buffers = lock(&self.buffers);
        // Whatever a failure leaves is leaked, since its stream may be about to go.
        self.free_while(&mut buffers, |_| true).inspect_err(|_| buffers.clear())
    }
}

impl Drop for Own {
    fn drop(&mut self) {
        report(self.0.get().map_or(Ok(()), |cache| cache.empty()));
    }
}

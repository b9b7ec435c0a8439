//! A stream's dropped buffers, kept so that its next allocation of that size needs no driver call.
//!
//! A buffer enters the cache of a stream only if all of its uses are on that stream, and only that
//! stream takes it out again. So reuse is in stream order, exactly as the driver's own would be.
//!
//! The cache keeps the whole [`Allocation`], and not just its address. Destroying one and building
//! another would cost a tenth as much as a launch.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::mem::{self, ManuallyDrop};
use std::ops::Deref;
use std::sync::atomic::{self, AtomicBool, AtomicUsize, Ordering::Acquire, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use super::allocation::{Allocation, Kind};
use crate::error::{Result, report};
use crate::raw::{Mutex, check_may_call, driver, lock, rank};
use crate::stream::{Queue, Stream};

/// A stream keeps this many buffers, and frees its oldest to make room.
const MOST_BUFFERS: usize = 32;

/// The work on a larger buffer takes much longer than allocating it does.
const LARGEST: usize = 8 << 20;

/// For all the streams of one pool.
const MOST_BYTES: usize = 128 << 20;

/// The caches in front of a context's own pool.
#[derive(Default)]
pub(super) struct Caches {
    /// It is off unless the pool keeps all its memory, and no checker is watching.
    pub(super) enabled: AtomicBool,
    bytes: Arc<AtomicUsize>,
    all: Mutex<rank::List, Vec<Weak<Cache>>>,
}

struct Cache {
    queue: Arc<Queue>,
    /// Oldest first. Each is of the kind [`Kind::Cached`], and has no other owner.
    buffers: Mutex<rank::BufferCache, VecDeque<Arc<Allocation>>>,
    /// The count of its pool's [`Caches`].
    bytes: Arc<AtomicUsize>,
}

/// A stream's slot. It is emptied while the stream still exists.
#[derive(Default)]
struct Own(OnceLock<Arc<Cache>>);

/// A buffer's hold on its allocation. Dropping it puts the allocation in a cache, if one will have it.
pub(super) struct Cacheable(ManuallyDrop<Arc<Allocation>>);

impl Cacheable {
    pub(super) fn into_inner(self) -> Arc<Allocation> {
        // SAFETY: the value is not used or dropped again.
        unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(self).0) }
    }
}

impl From<Arc<Allocation>> for Cacheable {
    #[inline]
    fn from(allocation: Arc<Allocation>) -> Self {
        Self(ManuallyDrop::new(allocation))
    }
}

impl Deref for Cacheable {
    type Target = Arc<Allocation>;

    #[inline]
    fn deref(&self) -> &Arc<Allocation> {
        &self.0
    }
}

impl Drop for Cacheable {
    fn drop(&mut self) {
        // SAFETY: the value is not used again.
        report(offer(unsafe { ManuallyDrop::take(&mut self.0) }));
    }
}

/// As [`Arc::get_mut`], which would be put off by the weak reference in the allocation's tracker.
#[inline]
fn unshared(allocation: &mut Arc<Allocation>) -> Option<&mut Allocation> {
    if Arc::strong_count(allocation) > 1 {
        return None;
    }
    debug_assert_eq!(Arc::weak_count(allocation), 1);
    atomic::fence(Acquire);
    // SAFETY: there is no other owner, and the fence follows the last use by each earlier one. The only
    // weak reference is inside the allocation, where nobody else can now reach it.
    Some(unsafe { &mut *Arc::as_ptr(allocation).cast_mut() })
}

/// Puts an allocation in the cache of the stream that made it, or else drops it.
#[inline]
fn offer(mut allocation: Arc<Allocation>) -> Result<()> {
    let Some(alone) = unshared(&mut allocation).filter(|alone| alone.bytes <= LARGEST) else {
        return Ok(());
    };
    if check_may_call().is_err() || !matches!(alone.kind, Kind::Pooled { pool: None, .. }) {
        return Ok(());
    }
    let caches = &alone.ctx.own_pool()?.caches;
    drop(alone.before_free.take());
    // A stream owns its cache, so what is in there must not own the stream.
    let kind = mem::replace(&mut alone.kind, Kind::Cached);
    if let Kind::Pooled { home, .. } = &kind
        && caches.suits(alone)
        && alone.tracker.is_used_only_on(home.queue())
        && let Some(cache) = caches.cache_of(home)
    {
        return cache.put(allocation);
    }
    alone.kind = kind;
    Ok(())
}

/// Takes the newest buffer of exactly this size out of the stream's cache.
#[inline]
#[track_caller]
pub(super) fn take(stream: &Stream, bytes: usize) -> Result<Option<Arc<Allocation>>> {
    check_may_call()?;
    if bytes > LARGEST {
        return Ok(None);
    }
    let Some(cache) = stream.slot::<Own>().0.get() else { return Ok(None) };
    let mut buffers = lock(&cache.buffers);
    let fits = |cached: &Arc<Allocation>| {
        cached.bytes == bytes && Arc::ptr_eq(cached.ctx.raw(), stream.context().raw())
    };
    let found = match buffers.back() {
        Some(newest) if fits(newest) => buffers.pop_back(),
        _ => buffers.iter().rposition(fits).and_then(|index| buffers.remove(index)),
    };
    let Some(mut allocation) = found else { return Ok(None) };
    cache.bytes.fetch_sub(bytes, Relaxed);
    drop(buffers);
    let alone = unshared(&mut allocation).expect("a cached allocation has no other owner");
    alone.kind = Kind::Pooled { home: stream.clone(), pool: None };
    alone.tracker.renew(&stream.queue().lock());
    Ok(Some(allocation))
}

impl Caches {
    pub(super) fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    #[inline]
    fn suits(&self, allocation: &Allocation) -> bool {
        allocation.padding == 0 && self.enabled.load(Relaxed)
    }

    /// Two wrappers of one context have a pool each, and a stream can be used with both. A stream has a
    /// cache only for the pool that came first.
    #[inline]
    fn cache_of<'s>(&self, stream: &'s Stream) -> Option<&'s Cache> {
        let cache = stream.slot::<Own>().0.get_or_init(|| self.add(stream));
        Arc::ptr_eq(&self.bytes, &cache.bytes).then_some(cache)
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
        all.iter().try_for_each(|cache| cache.empty())
    }
}

impl Cache {
    /// Adds a buffer, and frees the oldest ones until the bounds hold.
    #[inline]
    fn put(&self, allocation: Arc<Allocation>) -> Result<()> {
        let mut buffers = lock(&self.buffers);
        self.bytes.fetch_add(allocation.bytes, Relaxed);
        buffers.push_back(allocation);
        while (buffers.len() > MOST_BUFFERS || self.bytes.load(Relaxed) > MOST_BYTES)
            && let Some(oldest) = buffers.pop_front()
        {
            self.free(&oldest)?;
        }
        Ok(())
    }

    /// The caller holds the lock on the buffers, so that the stream cannot go meanwhile.
    #[inline(never)]
    fn free(&self, cached: &Allocation) -> Result<()> {
        self.bytes.fetch_sub(cached.bytes, Relaxed);
        // SAFETY: the memory is ours, and the stream, which is live, follows every use of it.
        let free = || unsafe { driver!(cuMemFreeAsync(cached.address(), self.queue.lock().raw())) };
        self.queue.ctx.scope(free)
    }

    fn empty(&self) -> Result<()> {
        let mut buffers = lock(&self.buffers);
        let all = mem::take(&mut *buffers);
        // Whatever fails is leaked, since its stream may be about to go.
        let freed = all.iter().map(|cached| self.free(cached)).fold(Ok(()), Result::and);
        // They may be the last owners of their context, which must not be dropped under the lock.
        drop(buffers);
        freed
    }
}

impl Drop for Own {
    fn drop(&mut self) {
        report(self.0.get().map_or(Ok(()), |cache| cache.empty()));
    }
}

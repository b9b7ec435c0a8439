//! Regions: mappings that last for a closure, and one wait at its end.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::{fmt, mem};

use bytemuck::Pod;

use super::arrivals::Arrivals;
use super::entry::{Entry, Section};
use super::host::{Host, Place};
use super::mapped::Target;
use super::steps::Via;
use super::table::Table;
use super::{Enterable, Map, Mappable, Mapped, Offload};
use crate::copy::sync_or_abort;
use crate::device::Attribute;
use crate::error::{Result, report};
use crate::kernel::Variable;
use crate::memory::{Buffer, Memory};
use crate::raw::{Mutex, check_may_call, check_not_forked, checked_lock, lock, rank};
use crate::stream::Stream;

/// A pointer variable that a region has set, and the value that it had before.
type Link = (Variable<u64>, Buffer<u64>);

/// Maps data until its closure ends. It comes from [`Offload::region`].
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// let offload = cuda_safe::offload::Offload::new(&cuda_safe::Context::primary(0)?.new_stream()?);
/// let (x, mut total) = ([1.0_f32, 2.0], [0.0_f64]);
/// offload.region(|r| {
///     let (x, mut total) = (r.to(&x)?, r.from(&mut total)?);
///     cuda_kernels::sum(r.stream(), &x.device()?, &mut total.device_mut()?)
/// })?;
/// assert_eq!(total, [3.0]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
///
/// As with [`std::thread::scope`], what it maps must outlive the closure, and stays borrowed to the
/// end. That end does not rest on a destructor, so forgetting a handle changes nothing.
pub struct Region<'scope, 'env: 'scope> {
    shared: RegionState,
    mapped: Mutex<rank::OffloadRegion, Vec<(Map, Host<'scope>, Target)>>,
    scope: PhantomData<&'scope mut &'scope ()>,
    env: PhantomData<&'env mut &'env ()>,
}

/// What the handles need of their region.
pub(super) struct RegionState {
    pub(super) offload: Offload,
    pub(super) arrivals: Arrivals,
    /// The link variables that have been set, with what they held before.
    pub(super) links: Mutex<rank::OffloadRegion, Vec<Link>>,
}

impl Offload {
    /// Runs `f`, which maps data and queues work on the [region's stream](Region::stream). Then it
    /// ends each mapping, and waits once.
    ///
    /// If `f` fails or panics, the region still waits and ends its mappings, but copies nothing more
    /// back: the host keeps what it had.
    ///
    /// # Errors
    ///
    /// It returns `f`'s error, or else the first failure of the copies and the wait at the end. During
    /// a capture it fails with `Capture`, and does not run `f`.
    #[track_caller]
    pub fn region<'env, R>(
        &self,
        f: impl for<'scope> FnOnce(&'scope Region<'scope, 'env>) -> Result<R>,
    ) -> Result<R> {
        self.stream.check_live("a region")?;
        check_may_call()?;
        let shared = RegionState {
            offload: self.clone(),
            arrivals: Arrivals::default(),
            links: Mutex::default(),
        };
        let region =
            Region { shared, mapped: Mutex::default(), scope: PhantomData, env: PhantomData };
        let outcome = catch_unwind(AssertUnwindSafe(|| f(&region)));
        let caller = std::panic::Location::caller();
        let ended = region.end(matches!(outcome, Ok(Ok(_)))).map_err(|error| error.at(caller));
        match outcome {
            Ok(Ok(result)) => ended.and(self.context().check_poison()).map(|()| result),
            failed => {
                report(ended);
                failed.unwrap_or_else(|panic| resume_unwind(panic))
            }
        }
    }
}

impl<'scope> Region<'scope, '_> {
    /// Returns the stream to launch the region's kernels on.
    pub fn stream(&self) -> &Stream {
        &self.shared.offload.stream
    }

    /// Maps `data` with [`Map::TO`].
    ///
    /// # Errors
    ///
    /// It fails as [`map`](Self::map) does.
    #[track_caller]
    pub fn to<D: Mappable<'scope>>(&'scope self, data: D) -> Result<Mapped<'scope, D::Item>> {
        self.map(Map::TO, data)
    }

    /// Maps `data` with [`Map::FROM`].
    ///
    /// # Errors
    ///
    /// It fails as [`map`](Self::map) does.
    #[track_caller]
    pub fn from<D: ?Sized, T: Pod>(&'scope self, data: &'scope mut D) -> Result<Mapped<'scope, T>>
    where
        &'scope mut D: Mappable<'scope, Item = T>,
    {
        self.map(Map::FROM, data)
    }

    /// Maps `data` with [`Map::TOFROM`].
    ///
    /// # Errors
    ///
    /// It fails as [`map`](Self::map) does.
    #[track_caller]
    pub fn tofrom<D: ?Sized, T: Pod>(&'scope self, data: &'scope mut D) -> Result<Mapped<'scope, T>>
    where
        &'scope mut D: Mappable<'scope, Item = T>,
    {
        self.map(Map::TOFROM, data)
    }

    /// Maps `data` with [`Map::ALLOC`].
    ///
    /// # Errors
    ///
    /// It fails as [`map`](Self::map) does.
    #[track_caller]
    pub fn alloc<D: Mappable<'scope>>(&'scope self, data: D) -> Result<Mapped<'scope, D::Item>> {
        self.map(Map::ALLOC, data)
    }

    /// Maps `data` until the region ends, and queues any copy in. Data that is present is not
    /// copied, either way, unless the map says [`always`](Map::always).
    ///
    /// # Errors
    ///
    /// It fails with `InvalidArgument` for `RELEASE` and `DELETE`, and for `FROM` and `TOFROM` unless
    /// `data` is a `&mut`. It fails with `OutOfMemory` if the device has no room, and as [every
    /// transfer](Offload) can.
    #[track_caller]
    pub fn map<D: Mappable<'scope>>(
        &'scope self,
        map: Map,
        data: D,
    ) -> Result<Mapped<'scope, D::Item>> {
        let (host, target) =
            self.shared.offload.context().scope(|| self.start(map, data.into_host()))?;
        lock(&self.mapped).push((map, host, target.clone()));
        Ok(Mapped::new(&self.shared, host, target))
    }

    fn start(&self, map: Map, host: Host<'scope>) -> Result<(Host<'scope>, Target)> {
        map.check("a region", &[Map::TO, Map::FROM, Map::TOFROM, Map::ALLOC])?;
        let (offload, host) = (&self.shared.offload, host.ready(map.copies_out())?);
        let (ctx, via) = (offload.context(), Via { stream: self.stream(), wait: false });
        let in_place = offload.stays_put(&host)
            || (offload.unified && ctx.device().attribute(Attribute::PAGEABLE_MEMORY_ACCESS)? != 0);
        let target = match (offload.enter_via(via, map, host, in_place)?, host.place) {
            (Some(section), _) => Target::Copy(section),
            (None, Place::Tracked(_)) => Target::Itself,
            (None, Place::Plain(start, _)) => {
                // SAFETY: the device can reach the bytes, if there are any. The handle goes through
                // the buffer, and `end` waits for its uses while they are still borrowed.
                let buffer = unsafe { Buffer::in_place(ctx, start.0, host.bytes)? };
                Target::Lent(Entry::new(buffer).whole())
            }
        };
        Ok((host, target))
    }

    /// Maps `data` as [`Offload::enter`] does, but only queues the copy, on `stream`. The region waits
    /// for the copy, and the mapping outlasts the region.
    ///
    /// # Errors
    ///
    /// It fails as [`Offload::enter`] does.
    #[track_caller]
    pub fn enter_async(
        &self,
        stream: &Stream,
        map: Map,
        data: impl Enterable<'scope>,
    ) -> Result<()> {
        self.shared.offload.enter_data(Via { stream, wait: false }, map, data.into_host())?;
        self.shared.arrivals.watch(stream);
        Ok(())
    }

    /// Ends a mapping as [`Offload::exit`] does, but only queues the copy, on `stream`. The data is on
    /// the host when the region ends.
    ///
    /// # Errors
    ///
    /// It fails as [`Offload::exit`] does.
    #[track_caller]
    pub fn exit_async(&self, stream: &Stream, map: Map, data: impl Mappable<'scope>) -> Result<()> {
        let (RegionState { offload, arrivals, .. }, host) = (&self.shared, data.into_host());
        // SAFETY: the bytes are borrowed to the end of the region, and no handle has them.
        let download =
            |from: crate::memory::Region<'_>| unsafe { arrivals.expect(stream, from, host, false) };
        offload.context().scope(|| offload.exit_with(stream, map, host, download))
    }

    /// Every step is taken, whatever fails. The first failure is the result.
    fn end(&self, copy_back: bool) -> Result<()> {
        check_not_forked()?;
        let (RegionState { offload, arrivals, links }, stream) = (&self.shared, self.stream());
        // These keep the device's copies until after the wait.
        let mapped = mem::take(&mut *lock(&self.mapped));
        let links = mem::take(&mut *lock(links));
        let unlink = |(variable, before): &(Variable<u64>, Buffer<u64>)| {
            variable.exchange(stream, before.view().region, true)
        };
        let mut outcome = links.iter().rev().map(unlink).fold(Ok(()), Result::and);

        for (map, host, _) in mapped.iter().rev().filter(|(.., to)| matches!(to, Target::Copy(_))) {
            let exit = if map.copies_out() && copy_back { *map } else { Map::RELEASE };
            let copied = offload.ask(host, exit, true, Table::exit).and_then(|found| {
                let Some(hit) = found.filter(|hit| hit.copy) else { return Ok(()) };
                let section = Section::of(&hit, &host.range());
                // SAFETY: the bytes are still borrowed, and their handles are gone.
                unsafe { arrivals.expect(stream, section.region(), *host, true) }
            });
            outcome = outcome.and(copied);
        }
        arrivals.watch(stream);
        outcome = outcome.and(arrivals.finish());

        for (.., target) in &mapped {
            let Target::Lent(section) = target else { continue };
            outcome =
                outcome.and(sync_or_abort(offload.context(), || section.region().wait_on_host()));
        }
        outcome
    }
}

impl fmt::Debug for Region<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mapped = checked_lock(&self.mapped).map_or(0, |mapped| mapped.len());
        f.debug_struct("Region").field("mapped", &mapped).finish_non_exhaustive()
    }
}

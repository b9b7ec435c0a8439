//! Copies from device memory to device memory.
#![allow(unsafe_code)]

use super::{Reading, Writing, check_lengths, staging};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::memory::{Memory, MemoryMut, Region, ViewMut};
use crate::raw::driver;
use crate::stream::Stream;
use crate::track::Access;

/// The way that a copy takes from device memory to device memory. None waits for the copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Route {
    /// Within one device, whatever the contexts.
    Native,
    /// Straight from one context to another: between devices with peer access, or on one device.
    Peer,
    /// Down to pinned host memory and up again, in chunks, with both links busy at once. It works
    /// between any two devices. Each such copy [makes two streams](Context::new_stream).
    Host,
}

impl Context {
    /// Returns the route that [`Stream::copy`] takes from this context's buffers to `dst`'s.
    ///
    /// # Errors
    ///
    /// It fails only as [any call can](crate::Error#failures-that-every-call-shares).
    #[inline]
    #[track_caller]
    pub fn route_to(&self, dst: &Self) -> Result<Route> {
        if self.device() == dst.device() {
            return Ok(Route::Native);
        }
        let peers = self.could_reach(dst)? && dst.could_reach(self)?;
        Ok(if peers { Route::Peer } else { Route::Host })
    }
}

impl Stream {
    /// Queues a [copy](Self::copy) from device memory to device memory, by a route of your choice.
    ///
    /// # Errors
    ///
    /// It fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the lengths differ,
    /// either end is pinned memory, or the devices do not have that route.
    #[doc(alias("cuMemcpyPeerAsync", "cudaMemcpyPeerAsync", "hipMemcpyPeerAsync"))]
    #[track_caller]
    pub fn copy_by<S, D>(&self, route: Route, src: &S, dst: &mut D) -> Result<()>
    where
        S: Memory,
        D: MemoryMut<Item = S::Item>,
    {
        let (src, dst) = (src.view(), dst.view_mut());
        check_lengths(Reading::Tracked(src), &Writing::Tracked(ViewMut(dst.0)))?;
        let (src, dst) = (src.region, dst.0.region);
        if src.is_pinned() || dst.is_pinned() {
            return Err(Error::invalid(
                "only a copy within device memory has a route to choose; use `copy` for pinned memory",
            ));
        }
        let best = src.context().route_to(dst.context())?;
        if !(route == best || route == Route::Host || best == Route::Native) {
            let [from, to] = [src, dst].map(|end| end.context().device().index());
            return Err(Error::invalid(format!(
                "there is no {route:?} route from device {from} to device {to}; the best is {best:?}"
            )));
        }
        if src.bytes == 0 {
            self.copy_tracked(src, dst)
        } else {
            self.copy_on_devices(route, src, dst)
        }
    }

    #[track_caller]
    pub(super) fn copy_on_devices(
        &self,
        route: Route,
        src: Region<'_>,
        dst: Region<'_>,
    ) -> Result<()> {
        let (from_ctx, to_ctx) = (src.context(), dst.context());
        let route = match route {
            _ if self.is_capturing() => self.reach_for_graph([src, dst]).map(|()| Route::Native)?,
            // The plain call is only for what the stream's own device can reach.
            Route::Native if from_ctx.device() != self.context().device() => Route::Peer,
            route => route,
        };
        let through_host = match route {
            Route::Native => false,
            Route::Peer if from_ctx.device() == to_ctx.device() => false,
            // A device takes only so many peers, which shows only now.
            Route::Peer => !(from_ctx.try_to_reach(to_ctx)? && to_ctx.try_to_reach(from_ctx)?),
            Route::Host => true,
        };
        // With no pinned memory of ours, the peer call has the driver go through its own.
        if through_host && self.context().scope(|| staging::relay(self, src, dst))? {
            return Ok(());
        }
        let (to, from, bytes) = (dst.address(), src.address(), src.bytes);
        // SAFETY: the regions are live, of one size and disjoint, and stay so until the copy has run.
        self.submit(from_any_context([src.access(false), dst.overwrite()]), &[], |raw| unsafe {
            if route == Route::Native {
                driver!(cuMemcpyDtoDAsync(to, from, bytes, raw))
            } else {
                driver!(cuMemcpyPeerAsync(to, to_ctx.as_raw(), from, from_ctx.as_raw(), bytes, raw))
            }
        })
    }

    /// A graph has neither our blocks nor the peer call, and its plain copy may need peer access.
    #[track_caller]
    pub(super) fn reach_for_graph(&self, ends: [Region<'_>; 2]) -> Result<()> {
        let own = self.context();
        for other in ends.map(Region::context) {
            if other.device() != own.device() {
                own.try_to_reach(other)?;
                other.try_to_reach(own)?;
            }
        }
        Ok(())
    }
}

/// The accesses of a copy within device memory, which any stream may make.
#[inline]
pub(super) fn from_any_context(accesses: [Option<Access<'_>>; 2]) -> [Option<Access<'_>>; 2] {
    accesses.map(|access| Some(Access { home: None, ..access? }))
}

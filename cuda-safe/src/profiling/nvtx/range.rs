//! Ranges. One ends for the tool only if it began for the tool.
#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;

use cuda_sys::nvtx::*;

use super::{Attributes, Domain, has_tool};
use crate::raw::Handle;

/// Absent for the global domain.
type Place = Option<Handle<nvtxDomainHandle_t>>;

/// A range on its thread's stack, so it cannot leave that thread. Dropping it ends the innermost
/// range of its domain, which is itself when guards are dropped in the usual order.
///
/// ```compile_fail,E0277
/// let range = cuda_safe::nvtx::push("here");
/// std::thread::spawn(move || drop(range));
/// ```
#[doc(alias("nvtxRangePop", "nvtxDomainRangePop", "roctxRangePop"))]
#[must_use = "the range ends when this is dropped"]
pub struct PushedRange(Option<Place>, PhantomData<*const ()>);

/// A range that ends when this is dropped, on any thread. It can be held across an `await`.
#[doc(alias("nvtxRangeEnd", "nvtxDomainRangeEnd", "roctxRangeStop"))]
#[must_use = "the range ends when this is dropped"]
pub struct StartedRange(Option<(Place, nvtxRangeId_t)>);

impl Domain {
    /// [Begins a nested range](super::push), in this domain.
    #[doc(alias = "nvtxDomainRangePushEx")]
    #[inline]
    pub fn push<'a>(&self, what: impl Into<Attributes<'a>>) -> PushedRange {
        PushedRange(has_tool().then(|| self.send_push(what.into())), PhantomData)
    }

    fn send_push(&self, what: Attributes<'_>) -> Place {
        let place = self.handle();
        // SAFETY: the tool gave the handle, and the attributes are valid.
        what.lower(self, |raw| unsafe {
            match place {
                Some(domain) => nvtxDomainRangePushEx(domain.0, raw),
                None => nvtxRangePushEx(raw),
            }
        });
        place
    }

    /// [Begins a range that may end on any thread](super::start), in this domain.
    #[doc(alias = "nvtxDomainRangeStartEx")]
    #[inline]
    pub fn start<'a>(&self, what: impl Into<Attributes<'a>>) -> StartedRange {
        StartedRange(has_tool().then(|| self.send_start(what.into())))
    }

    fn send_start(&self, what: Attributes<'_>) -> (Place, nvtxRangeId_t) {
        let place = self.handle();
        // SAFETY: the tool gave the handle, and the attributes are valid.
        let id = what.lower(self, |raw| unsafe {
            match place {
                Some(domain) => nvtxDomainRangeStartEx(domain.0, raw),
                None => nvtxRangeStartEx(raw),
            }
        });
        (place, id)
    }
}

impl Drop for PushedRange {
    #[inline]
    fn drop(&mut self) {
        let Some(place) = self.0 else { return };
        // SAFETY: this thread has pushed a range there, and domains are never destroyed.
        unsafe {
            match place {
                Some(domain) => nvtxDomainRangePop(domain.0),
                None => nvtxRangePop(),
            }
        };
    }
}

impl Drop for StartedRange {
    #[inline]
    fn drop(&mut self) {
        let Some((place, id)) = self.0 else { return };
        // SAFETY: the tool gave both, and domains are never destroyed.
        unsafe {
            match place {
                Some(domain) => nvtxDomainRangeEnd(domain.0, id),
                None => nvtxRangeEnd(id),
            }
        }
    }
}

impl fmt::Debug for PushedRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PushedRange").field("sent", &self.0.is_some()).finish()
    }
}

impl fmt::Debug for StartedRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StartedRange").field("sent", &self.0.is_some()).finish()
    }
}

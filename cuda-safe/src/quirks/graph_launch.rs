//! A graph's launch needs its stream to itself.
//!
//! - Driver: 580.
//! - Symptom: work that another thread queues on the stream during `cuGraphLaunch` can drop out of
//!   the stream's order, so that later work and events do not wait for it. Plain C shows it about
//!   once in 30,000 rounds.
//! - Test: `replays_on_a_shared_stream_leave_other_threads_work_in_order`.
//!
//! All of our own work is queued under the stream's lock, which every wrapper of one handle shares.
//! That leaves `foreign` closures, which run without it.
#![allow(unsafe_code)]

use std::sync::Arc;

use cuda_sys::driver::CUgraphExec;

use crate::error::Result;
use crate::raw::driver;
use crate::stream::{Lifetime, LockedQueue};

/// Shows that no other thread can queue work on a stream.
pub(crate) struct GraphLaunchLock<'a>(&'a LockedQueue<'a>);

impl<'a> GraphLaunchLock<'a> {
    /// Fails with a `foreign` call that is running on the stream, for the caller to wait for.
    pub(crate) fn new(queue: &'a LockedQueue<'_>) -> Result<Self, Arc<Lifetime>> {
        match queue.foreign_calls.iter().find(|call| !call.has_ended()) {
            Some(running) => Err(Arc::clone(running)),
            None => Ok(Self(queue)),
        }
    }

    /// # Safety
    ///
    /// The graph must be live, and all that it uses ordered and kept alive.
    pub(crate) unsafe fn launch(&self, graph: CUgraphExec) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { driver!(cuGraphLaunch(graph, self.0.raw())) }
    }
}

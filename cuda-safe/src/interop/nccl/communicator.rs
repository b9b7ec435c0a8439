//! One rank's end of a communicator.
#![allow(unsafe_code)]

use std::panic::Location;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fmt, ptr};

use cuda_sys::driver::CUstream;
use cuda_sys::nccl::*;

use super::link::{Failure, Link};
use super::neighbours::LocalRanks;
use super::watch::{Watch, Work};
use super::{Id, Operation};
use crate::check;
use crate::context::Context;
use crate::error::{Error, ErrorKind, Result};
use crate::raw::{Ownership, adopters, check_may_call, checked_lock, is_forked_child, lock};
use crate::stream::Stream;

/// One rank's end of an NCCL communicator. Its calls queue work that is ordered as any other is, and
/// cannot be captured. The [module's example](crate::nccl) shows it in use.
///
/// If an operation fails, or has not ended within the timeout of its stream reaching it, the
/// communicator is aborted. Its work then ends, and leaves wrong output. So from then until it is
/// dropped, its calls fail with [`ErrorKind::Network`](crate::ErrorKind::Network), and so does every
/// wait, download, future and host access in its context. After the drop the context works as before.
///
/// Dropping it waits for its work, and so for whatever comes before that on its streams. NCCL may also
/// wait for the other ranks to finish, for as long as the timeout.
#[doc(alias("ncclComm_t", "ncclCommDestroy", "ncclCommAbort"))]
#[doc(alias("ncclCommFinalize", "ncclCommGetAsyncError"))]
pub struct Communicator {
    watch: Arc<Watch>,
    watcher: Option<JoinHandle<()>>,
    rank: usize,
    ranks: usize,
    ctx: Context,
}

impl Context {
    /// Joins the communicator `id` as `rank` of `ranks`, and waits up to `timeout` for the others. The
    /// timeout also limits each later operation.
    ///
    /// Each rank needs a GPU, its primary context, and a thread or a process of its own.
    ///
    /// # Errors
    ///
    /// It fails with `Network` if NCCL fails or a rank does not join in time, with `MissingLibrary` if
    /// NCCL is not found, and with `WrongContext` outside a primary context. It fails with
    /// `InvalidArgument` if `rank` is not below `ranks`, if `timeout` is zero, or if ranks share a
    /// process with an NCCL older than 2.23 and without `NCCL_P2P_DIRECT_DISABLE=1`.
    ///
    /// # Safety
    ///
    /// The ranks must agree on each operation: its kind, type, length, root and reduction, and its
    /// place in the order. NCCL may let one rank write another's memory, by its own
    /// idea of the length.
    #[doc(alias("ncclCommInitRank", "ncclCommInitRankConfig"))]
    #[track_caller]
    pub unsafe fn new_communicator(
        &self,
        id: Id,
        rank: usize,
        ranks: usize,
        timeout: Duration,
    ) -> Result<Communicator> {
        let Some(count) = i32::try_from(ranks).ok().filter(|_| rank < ranks) else {
            return Err(Error::invalid(format!(
                "there is no rank {rank} among {ranks}; ranks count from 0"
            )));
        };
        check_settings(self, timeout)?;
        self.scope(|| {
            let local_ranks = LocalRanks::add(id)?;
            let (mut raw, mut config) = (ptr::null_mut(), NCCL_CONFIG_INITIALIZER);
            config.blocking = 0;
            // SAFETY: the output and the settings are valid, and the caller vouches for the others.
            let status = unsafe {
                ncclCommInitRankConfig(&mut raw, count, id.to_raw(), rank as _, &mut config)
            };
            let mut link = Link::new(self, raw, timeout, Ownership::owned());
            // It may say that it has succeeded while it is still at work.
            let status = if status == ncclSuccess { ncclInProgress } else { status };
            link.settle("ncclCommInitRankConfig", status)?;
            local_ranks.check()?;
            Communicator::start(link, rank, ranks)
        })
    }
}

#[track_caller]
fn check_settings(ctx: &Context, timeout: Duration) -> Result<()> {
    if timeout.is_zero() {
        return Err(Error::invalid("the timeout is zero; for none, give `Duration::MAX`"));
    }
    ctx.check_primary("NCCL")
}

impl Communicator {
    fn start(link: Link, rank: usize, ranks: usize) -> Result<Self> {
        let (ctx, watch) = (link.ctx.clone(), Arc::new(Watch::new(link)));
        let (shared, thread) =
            (Arc::clone(&watch), thread::Builder::new().name("cuda-nccl".into()));
        match thread.spawn(move || shared.serve()) {
            Ok(watcher) => Ok(Self { watch, watcher: Some(watcher), rank, ranks, ctx }),
            Err(why) => Err(Error::io(format_args!("start a thread"), why)),
        }
    }

    /// Queues operations that make progress together, as sends and receives between the same ranks
    /// must.
    ///
    /// The first use of a kind of operation or of a peer waits for the other ranks, to connect.
    ///
    /// # Errors
    ///
    /// It fails, and queues nothing, with `InvalidArgument` if an operation's lengths disagree or its
    /// root or peer is not a rank, with `WrongContext` for a stream or memory of another context, and
    /// with `Capture` during a capture. It fails with `Network` if NCCL fails or times out, now or
    /// earlier.
    #[doc(alias("ncclGroupStart", "ncclGroupEnd"))]
    #[track_caller]
    pub fn group<'a>(
        &self,
        stream: &Stream,
        operations: impl IntoIterator<Item = Operation<'a>>,
    ) -> Result<()> {
        stream.check_live("NCCL's work")?;
        if *stream.context() != self.ctx {
            return Err(Error::refused(
                ErrorKind::WrongContext,
                "the stream belongs to another context than the communicator",
            ));
        }
        let (operations, caller) = (Vec::from_iter(operations), Location::caller());
        let mut accesses = Vec::with_capacity(2 * operations.len());
        for operation in &operations {
            let ends =
                operation.accesses(self.rank, self.ranks).map_err(|error| error.at(caller))?;
            accesses.extend(ends.into_iter().flatten());
        }
        stream.submit_foreign(&accesses, &mut |raw| self.queue(stream, raw, &operations))
    }

    fn queue(&self, stream: &Stream, raw: CUstream, operations: &[Operation<'_>]) -> Result<()> {
        let mut link = lock(&self.watch.link);
        link.check()?;
        let function = match operations {
            [] => return Ok(()),
            [only] => only.function(),
            _ => "ncclGroupEnd",
        };
        let start = stream.record_fence()?;
        link.has_work = true;
        // SAFETY: the lock keeps the handle to this thread, and the stream is ordered for the memory.
        let statuses = unsafe {
            check!(ncclGroupStart())?;
            let mut each = operations.iter().map(|one| one.queue(link.raw.0, raw));
            [
                each.find(|status| ![ncclSuccess, ncclInProgress].contains(status)),
                Some(ncclGroupEnd()),
            ]
        };
        link.settle(function, statuses.into_iter().flatten().next().unwrap_or(ncclSuccess))?;
        match stream.record_fence() {
            Ok(end) => self.watch.add(Work { function, start, end }),
            Err(error) => link.fail(Failure::Unwatched(error.to_string())),
        }
        link.check()
    }

    /// Returns this rank's number, from 0.
    #[doc(alias = "ncclCommUserRank")]
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// Returns the number of ranks.
    #[doc(alias = "ncclCommCount")]
    pub fn rank_count(&self) -> usize {
        self.ranks
    }

    /// Returns the context that it belongs to.
    pub fn context(&self) -> &Context {
        &self.ctx
    }

    /// Returns the handle, which is of NCCL's non-blocking kind. A failure aborts it, so use it only
    /// while this lives, has not failed, and has no operation running.
    pub fn as_raw(&self) -> ncclComm_t {
        checked_lock(&self.watch.link).map_or(std::ptr::null_mut(), |link| link.raw.0)
    }

    /// Waits for its work, and gives up ownership.
    ///
    /// # Errors
    ///
    /// It fails with `Network` if the communicator has failed.
    #[track_caller]
    pub fn into_raw(mut self) -> Result<ncclComm_t> {
        check_may_call()?;
        self.drain();
        let (link, caller) = (lock(&self.watch.link), Location::caller());
        link.check().map_err(|error| error.at(caller))?;
        link.ownership.disown();
        Ok(link.raw.0)
    }

    adopters! {
        /// `raw` must be a live communicator of the context's device, with all that
        /// [joining](Context::new_communicator) asks, which no other code uses meanwhile. The
        /// timeout holds in full only for a non-blocking one that is ours to abort. Before NCCL 2.23,
        /// its kernels must not have direct access to the buffers of another rank in this process.
        (ctx: &Context, raw: ncclComm_t, timeout: Duration)
    }

    #[track_caller]
    fn adopt(
        ctx: &Context,
        raw: ncclComm_t,
        timeout: Duration,
        ownership: Ownership,
    ) -> Result<Self> {
        check_settings(ctx, timeout)?;
        let (mut rank, mut ranks) = (0, 0);
        // SAFETY: both outputs are valid, and NCCL refuses a null handle.
        unsafe {
            check!(ncclCommUserRank(raw, &mut rank))?;
            check!(ncclCommCount(raw, &mut ranks))?;
        }
        Self::start(Link::new(ctx, raw, timeout, ownership), rank as usize, ranks as usize)
    }

    fn drain(&mut self) {
        self.watch.close();
        // A host function may be what the work is waiting for. The thread then ends it all alone.
        _ = self.watcher.take().filter(|_| check_may_call().is_ok()).map(JoinHandle::join);
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        if !is_forked_child() {
            self.drain();
        }
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Communicator")
            .field("rank", &self.rank)
            .field("ranks", &self.ranks)
            .finish()
    }
}

//! Streams whose kernels run on only some of the GPU's multiprocessors.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::Arc;

use cuda_sys::driver::{CUcontext, CUgreenCtx, CUstream};

use super::{Stream, StreamOptions};
use crate::context::{Context, RawContext};
use crate::device::Attribute;
use crate::error::{Error, Result, report};
use crate::raw::{Handle, Mutex, Ownership, driver, is_forked_child, lock, rank};

/// The driver's name for a partition. It shares memory, modules and events with the primary context,
/// so it is made current only to create streams.
pub(crate) struct GreenContext {
    /// The driver lets one thread at a time have it current.
    raw: Mutex<rank::List, Handle<CUgreenCtx>>,
    pub(crate) multiprocessors: u32,
    primary: Arc<RawContext>,
}

impl GreenContext {
    /// # Safety
    ///
    /// `raw` must be a green context over `primary` that nothing else will destroy.
    pub(crate) unsafe fn from_raw(
        primary: &Context,
        raw: CUgreenCtx,
        multiprocessors: u32,
    ) -> Self {
        Self { raw: Mutex::new(Handle(raw)), multiprocessors, primary: Arc::clone(primary.raw()) }
    }

    pub(crate) fn as_raw(&self) -> CUgreenCtx {
        lock(&self.raw).0
    }

    /// Returns the handle that calls which take a context know it by.
    pub(crate) fn as_context(&self) -> Result<CUcontext> {
        let mut ctx = ptr::null_mut();
        // SAFETY: the handle is live and the output valid.
        unsafe { driver!(cuCtxFromGreenCtx(&mut ctx, self.as_raw())) }.map(|()| ctx)
    }

    pub(crate) fn create_stream(&self, options: StreamOptions) -> Result<CUstream> {
        if options.blocking {
            return Err(Error::invalid(
                "a partition's stream cannot wait for the default stream; leave `blocking` off",
            ));
        }
        let (ctx, _alone) = (self.as_context()?, lock(&self.raw));
        // SAFETY: the context is live, and the pop undoes the push.
        unsafe {
            driver!(cuCtxPushCurrent(ctx))?;
            let stream = options.create();
            driver!(cuCtxPopCurrent(&mut ptr::null_mut())).and(stream)
        }
    }
}

impl Drop for GreenContext {
    fn drop(&mut self) {
        if !is_forked_child() {
            // SAFETY: its streams are gone, and their work has run.
            let destroy = |()| unsafe { driver!(cuGreenCtxDestroy(self.raw.get_mut().0)) };
            report(self.primary.wait_for_gpu().and_then(destroy));
        }
    }
}

impl Stream {
    /// Creates a stream in `partition`, or on the whole GPU.
    #[track_caller]
    pub(crate) fn new_in(
        ctx: &Context,
        partition: Option<&Arc<GreenContext>>,
        options: StreamOptions,
    ) -> Result<Self> {
        let raw =
            ctx.scope(|| partition.map_or_else(|| options.create(), |p| p.create_stream(options)))?;
        Ok(Self::wrap(ctx, raw, Ownership::owned()).in_partition(partition))
    }

    /// Notes the partition that a new wrapper's handle belongs to.
    pub(crate) fn in_partition(self, partition: Option<&Arc<GreenContext>>) -> Self {
        _ = partition.map(|partition| self.queue().partition.set(Arc::clone(partition)));
        self
    }

    pub(crate) fn partition(&self) -> Option<&Arc<GreenContext>> {
        self.queue().partition.get()
    }

    /// Returns how many multiprocessors its kernels run on: those of its
    /// [`Partition`](crate::Partition), or else all of the GPU's.
    ///
    /// # Errors
    ///
    /// It fails only as [any call can](crate::Error#failures-that-every-call-shares).
    #[track_caller]
    pub fn multiprocessors(&self) -> Result<u32> {
        match self.partition() {
            Some(partition) => Ok(partition.multiprocessors),
            None => Ok(self.context().device().attribute(Attribute::MULTIPROCESSOR_COUNT)? as u32),
        }
    }
}

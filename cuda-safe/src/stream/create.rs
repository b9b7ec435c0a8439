//! Creating streams, and asking how one was created.
#![allow(unsafe_code)]

use std::ops::RangeInclusive;
use std::ptr;

use cuda_sys::driver::{CU_STREAM_LEGACY, CU_STREAM_NON_BLOCKING, CUstream};

use super::Stream;
use crate::context::Context;
use crate::error::Result;
use crate::raw::{Ownership, driver};

/// How to make a [`Stream`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StreamOptions {
    pub(super) priority: i32,
    pub(super) blocking: bool,
}

impl StreamOptions {
    /// Returns the defaults: priority 0, and no ordering against the default stream.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the priority. Kernels with lower numbers start first where the GPU can choose; copies
    /// ignore it. The driver clamps it to [`Context::stream_priorities`].
    #[must_use]
    pub fn priority(self, priority: i32) -> Self {
        Self { priority, ..self }
    }

    /// Sets whether the stream and the [default stream](Context::default_stream) wait for each other.
    #[must_use]
    pub fn blocking(self, blocking: bool) -> Self {
        Self { blocking, ..self }
    }

    /// Creates a raw stream in the current context.
    pub(super) fn create(self) -> Result<CUstream> {
        let flags = if self.blocking { 0 } else { CU_STREAM_NON_BLOCKING.0 as _ };
        let mut raw = ptr::null_mut();
        // SAFETY: `raw` is a valid output.
        unsafe { driver!(cuStreamCreateWithPriority(&mut raw, flags, self.priority)) }.map(|()| raw)
    }
}

impl Context {
    /// Creates a stream that runs independently of all others, the default stream included.
    ///
    /// Whenever the number of live streams has grown by some forty, the driver waits for the device.
    ///
    /// # Errors
    ///
    /// It fails only as [any call can](crate::Error#failures-that-every-call-shares).
    #[doc(alias("cuStreamCreate", "cudaStreamCreate", "hipStreamCreate"))]
    #[track_caller]
    pub fn new_stream(&self) -> Result<Stream> {
        self.new_stream_with(StreamOptions::new())
    }

    /// Creates a stream with a priority or flags.
    ///
    /// # Errors
    ///
    /// It fails only as [any call can](crate::Error#failures-that-every-call-shares). A priority out of
    /// range is clamped, and is not an error.
    #[doc(alias("cuStreamCreateWithPriority", "cudaStreamCreateWithPriority"))]
    #[doc(alias("cudaStreamCreateWithFlags", "hipStreamCreateWithPriority"))]
    #[track_caller]
    pub fn new_stream_with(&self, options: StreamOptions) -> Result<Stream> {
        Ok(Stream::wrap(self, self.create_stream(options)?, Ownership::owned()))
    }

    #[track_caller]
    pub(super) fn create_stream(&self, options: StreamOptions) -> Result<CUstream> {
        self.scope(|| options.create())
    }

    /// Returns the legacy default stream, stream 0, which C code uses when it names none.
    #[doc(alias("CU_STREAM_LEGACY", "cudaStreamLegacy"))]
    pub fn default_stream(&self) -> Stream {
        Stream::wrap(self, CU_STREAM_LEGACY, Ownership::borrowed(()))
    }

    /// Returns the range of stream priorities, from the most urgent to the least.
    ///
    /// # Errors
    ///
    /// It fails only as [any call can](crate::Error#failures-that-every-call-shares).
    #[doc(alias("cuCtxGetStreamPriorityRange", "hipDeviceGetStreamPriorityRange"))]
    #[track_caller]
    pub fn stream_priorities(&self) -> Result<RangeInclusive<i32>> {
        let (mut least, mut greatest) = (0, 0);
        // SAFETY: both outputs are valid.
        self.scope(|| unsafe { driver!(cuCtxGetStreamPriorityRange(&mut least, &mut greatest)) })?;
        Ok(greatest..=least)
    }
}

impl Stream {
    /// Returns its priority, after clamping.
    ///
    /// # Errors
    ///
    /// It fails only as [any call can](crate::Error#failures-that-every-call-shares).
    #[doc(alias("cuStreamGetPriority", "cudaStreamGetPriority", "hipStreamGetPriority"))]
    #[track_caller]
    pub fn priority(&self) -> Result<i32> {
        let mut value = 0;
        // SAFETY: the handle is live and the output valid.
        let ask = |raw| unsafe { driver!(cuStreamGetPriority(raw, &mut value)) };
        self.context().scope(|| self.submit_untracked(ask))?;
        Ok(value)
    }

    /// Returns whether it and the default stream wait for each other.
    ///
    /// # Errors
    ///
    /// It fails only as [any call can](crate::Error#failures-that-every-call-shares).
    #[doc(alias("cuStreamGetFlags", "cudaStreamGetFlags", "hipStreamGetFlags"))]
    #[track_caller]
    pub fn is_blocking(&self) -> Result<bool> {
        // Asking the driver about a capturing handle would spoil the capture. A recording stream
        // waits for nothing, and any other is asked through the handle that takes its live work.
        if self.recording().is_some() {
            return Ok(false);
        }
        let mut flags = 0;
        // SAFETY: the handle is live and the output valid.
        let ask = |raw| unsafe { driver!(cuStreamGetFlags(raw, &mut flags)) };
        self.context().scope(|| self.submit_untracked(ask))?;
        Ok(u64::from(flags) & CU_STREAM_NON_BLOCKING.0 as u64 == 0)
    }
}

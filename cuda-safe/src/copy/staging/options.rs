//! The bounds on staging.

use super::BlockPool;
use super::block::Size;
use crate::context::Context;
use crate::error::Result;

/// The most threads and pinned memory that a context may use to copy plain slices, which are pageable.
/// Both grow only on demand.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// use cuda_safe::{Context, StagingOptions};
///
/// let ctx = Context::primary(0)?;
/// ctx.set_staging(StagingOptions::new().threads(4).pinned_bytes(32 << 20))?;
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StagingOptions {
    pub(super) threads: usize,
    pinned_bytes: usize,
}

impl StagingOptions {
    /// Returns the defaults: up to 16 threads and 128 MiB.
    pub fn new() -> Self {
        Self { threads: 16, pinned_bytes: 128 << 20 }
    }

    /// Returns options with no threads and no pinned memory. The driver then gets each slice itself,
    /// and every such copy waits for its stream.
    pub fn off() -> Self {
        Self { threads: 1, pinned_bytes: 0 }
    }

    /// Sets the most threads for a copy, counting the caller's, so 0 and 1 start none. There are never
    /// more than the cores that the calling thread may use.
    #[must_use]
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: threads.max(1), ..self }
    }

    /// Sets the most pinned memory. Full speed needs 64 MiB, and less than 256 KiB means
    /// [off](Self::off).
    #[must_use]
    pub fn pinned_bytes(self, pinned_bytes: usize) -> Self {
        Self { pinned_bytes, ..self }
    }

    pub(super) fn is_off(self) -> bool {
        self.capacity(Size::Small) == 0
    }

    /// How many blocks there may be. Each size has a share of its own, since making room by
    /// freeing the other would wait for the whole device.
    pub(super) fn capacity(self, size: Size) -> usize {
        let large = self.pinned_bytes / 4 * 3 / Size::Large.bytes();
        match size {
            Size::Large => large,
            Size::Small => (self.pinned_bytes - large * Size::Large.bytes()) / size.bytes(),
        }
    }

    /// The size of block for a copy of `bytes`.
    pub(super) fn size_for(self, bytes: usize) -> Size {
        let large = bytes > Size::Small.bytes() && self.capacity(Size::Large) > 0;
        if large { Size::Large } else { Size::Small }
    }
}

impl Default for StagingOptions {
    fn default() -> Self {
        Self::new()
    }
}

impl Context {
    /// Sets the bounds for later copies of plain slices.
    ///
    /// Pinned memory beyond the new bound is freed, which may wait for the device. What a copy or
    /// a stream still holds is freed when that lets go of it.
    ///
    /// # Errors
    ///
    /// It fails only as [any call can](crate::Error#failures-that-every-call-shares).
    #[track_caller]
    pub fn set_staging(&self, options: StagingOptions) -> Result<()> {
        self.scope(|| self.slot::<BlockPool>().set_options(options))
    }

    /// Returns the present bounds for copies of plain slices.
    pub fn staging(&self) -> StagingOptions {
        self.slot::<BlockPool>().options()
    }

    /// Returns how much memory is pinned for copies of plain slices.
    pub fn staging_bytes(&self) -> usize {
        self.slot::<BlockPool>().bytes()
    }
}

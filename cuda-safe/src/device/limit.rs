//! The names of resource limits, and the figures for a device's memory.

use cuda_sys::driver::{self, CUlimit};

/// A setting that [`Context::limit`](crate::Context::limit) reads. Any other converts from its C constant with `into`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Limit(pub(crate) CUlimit);

impl Limit {
    /// Bytes of stack for each GPU thread.
    pub const STACK_SIZE: Self = Self(driver::CU_LIMIT_STACK_SIZE);
    /// Bytes that hold the output of `printf` in kernels.
    pub const PRINTF_FIFO_SIZE: Self = Self(driver::CU_LIMIT_PRINTF_FIFO_SIZE);
    /// Bytes that `malloc` in kernels draws on.
    pub const MALLOC_HEAP_SIZE: Self = Self(driver::CU_LIMIT_MALLOC_HEAP_SIZE);
    /// The size, in bytes, that the second-level cache should fetch at once.
    pub const MAX_L2_FETCH_GRANULARITY: Self = Self(driver::CU_LIMIT_MAX_L2_FETCH_GRANULARITY);
    /// Bytes of second-level cache set aside for persisting accesses.
    pub const PERSISTING_L2_CACHE_SIZE: Self = Self(driver::CU_LIMIT_PERSISTING_L2_CACHE_SIZE);
}

impl From<CUlimit> for Limit {
    fn from(raw: CUlimit) -> Self {
        Self(raw)
    }
}

/// How full a device is, counting every process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryInfo {
    /// Bytes that nobody has allocated.
    pub free: usize,
    /// Bytes in all.
    pub total: usize,
}

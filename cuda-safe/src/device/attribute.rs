//! The names of device attributes.

use cuda_sys::driver::{self, CUdevice_attribute};

/// A property that [`Device::attribute`](crate::Device::attribute) can read.
///
/// The common ones are named here. Any other converts from its C constant with `into`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Attribute(pub(crate) CUdevice_attribute);

impl From<CUdevice_attribute> for Attribute {
    fn from(raw: CUdevice_attribute) -> Self {
        Self(raw)
    }
}

impl Attribute {
    /// The first number of the architecture.
    pub const COMPUTE_CAPABILITY_MAJOR: Self =
        Self(driver::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
    /// The second number of the architecture.
    pub const COMPUTE_CAPABILITY_MINOR: Self =
        Self(driver::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    /// How many multiprocessors (SMs) it has.
    pub const MULTIPROCESSOR_COUNT: Self = Self(driver::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    /// Threads in a warp.
    pub const WARP_SIZE: Self = Self(driver::CU_DEVICE_ATTRIBUTE_WARP_SIZE);
    /// The most threads in a block.
    pub const MAX_THREADS_PER_BLOCK: Self = Self(driver::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
    /// The most threads resident on one SM.
    pub const MAX_THREADS_PER_MULTIPROCESSOR: Self =
        Self(driver::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
    /// The most blocks resident on one SM.
    pub const MAX_BLOCKS_PER_MULTIPROCESSOR: Self =
        Self(driver::CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR);
    /// The widest block.
    pub const MAX_BLOCK_DIM_X: Self = Self(driver::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X);
    /// The tallest block.
    pub const MAX_BLOCK_DIM_Y: Self = Self(driver::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y);
    /// The deepest block.
    pub const MAX_BLOCK_DIM_Z: Self = Self(driver::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z);
    /// The widest grid.
    pub const MAX_GRID_DIM_X: Self = Self(driver::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X);
    /// The tallest grid.
    pub const MAX_GRID_DIM_Y: Self = Self(driver::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y);
    /// The deepest grid.
    pub const MAX_GRID_DIM_Z: Self = Self(driver::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z);
    /// 32-bit registers that a block may use.
    pub const MAX_REGISTERS_PER_BLOCK: Self =
        Self(driver::CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK);
    /// Bytes of shared memory that any block may use.
    pub const MAX_SHARED_MEMORY_PER_BLOCK: Self =
        Self(driver::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK);
    /// Bytes of shared memory that a kernel may ask for.
    pub const MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: Self =
        Self(driver::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    /// Bytes of shared memory in one SM.
    pub const MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: Self =
        Self(driver::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
    /// Bytes of constant memory.
    pub const TOTAL_CONSTANT_MEMORY: Self = Self(driver::CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY);
    /// Bytes of second-level cache.
    pub const L2_CACHE_SIZE: Self = Self(driver::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
    /// The SM clock, in kHz.
    pub const CLOCK_RATE: Self = Self(driver::CU_DEVICE_ATTRIBUTE_CLOCK_RATE);
    /// The peak memory clock, in kHz.
    pub const MEMORY_CLOCK_RATE: Self = Self(driver::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE);
    /// The width of the memory bus, in bits.
    pub const GLOBAL_MEMORY_BUS_WIDTH: Self =
        Self(driver::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH);
    /// How many copy engines can run beside kernels.
    pub const ASYNC_ENGINE_COUNT: Self = Self(driver::CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT);
    /// Whether kernels can overlap each other.
    pub const CONCURRENT_KERNELS: Self = Self(driver::CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS);
    /// Whether a watchdog ends long kernels.
    pub const KERNEL_EXEC_TIMEOUT: Self = Self(driver::CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT);
    /// Whether memory errors are corrected.
    pub const ECC_ENABLED: Self = Self(driver::CU_DEVICE_ATTRIBUTE_ECC_ENABLED);
    /// Whether it shares the host's memory.
    pub const INTEGRATED: Self = Self(driver::CU_DEVICE_ATTRIBUTE_INTEGRATED);
    /// Whether it shares one address space with the host.
    pub const UNIFIED_ADDRESSING: Self = Self(driver::CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING);
    /// Whether it has managed memory.
    pub const MANAGED_MEMORY: Self = Self(driver::CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY);
    /// Whether the host may touch managed memory while kernels run.
    pub const CONCURRENT_MANAGED_ACCESS: Self =
        Self(driver::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS);
    /// Whether kernels can reach ordinary host memory.
    pub const PAGEABLE_MEMORY_ACCESS: Self =
        Self(driver::CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS);
    /// Whether it has the stream-ordered allocator.
    pub const MEMORY_POOLS_SUPPORTED: Self =
        Self(driver::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED);
    /// Whether addresses can be reserved and mapped.
    pub const VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED: Self =
        Self(driver::CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
    /// Whether a grid can synchronise as a whole.
    pub const COOPERATIVE_LAUNCH: Self = Self(driver::CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH);
    /// Whether blocks can form clusters.
    pub const CLUSTER_LAUNCH: Self = Self(driver::CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH);
}

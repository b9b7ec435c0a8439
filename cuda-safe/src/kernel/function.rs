//! A kernel's attributes, settings and occupancy, whether it is linked or loaded.
#![allow(unsafe_code)]

use cuda_sys::driver::*;

use super::config::Shape;
use super::{Launch, Module};
use crate::context::Context;
use crate::device::Attribute;
use crate::error::{Error, Result};
use crate::raw::{Handle, driver};
use crate::stream::Stream;

/// A kernel in one context, without its parameter types. It comes from
/// [`Kernel::function`](crate::Kernel::function), or from `name::function` for a generated launcher.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// use cuda_safe::{Context, Module};
///
/// let module = Module::from_ptx(&Context::primary(0)?, cuda_kernels::ELEMENTWISE_PTX)?;
/// let function = module.kernel::<(*mut i32, i32)>("sum_self")?.function();
/// let threads = function.suggested_block_size(0)?;
/// assert!(threads <= function.attributes()?.max_threads);
/// println!("{} blocks of {threads} threads fill the GPU", function.resident_blocks(threads, 0)?);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Function {
    raw: Handle<CUfunction>,
    _module: Option<Module>,
    /// A stream of the partition that its occupancy is for. Without one, that is the whole GPU.
    partition: Option<Stream>,
    ctx: Context,
}

/// What a kernel needs, and the most that a launch of it can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FunctionAttributes {
    /// The most threads in a block.
    pub max_threads: u32,
    /// Registers for each thread.
    pub registers: u32,
    /// Bytes of local memory for each thread.
    pub local_bytes: usize,
    /// Bytes of static shared memory for each block.
    pub static_shared_bytes: usize,
    /// The most dynamic shared memory so far allowed. A launch that asks for more raises it.
    pub max_dynamic_shared_bytes: usize,
}

/// How a kernel would like the memory that serves as both cache and shared memory divided.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CachePreference {
    /// As the driver sees fit.
    None,
    /// More shared memory.
    Shared,
    /// More first-level cache.
    L1,
    /// Equally.
    Equal,
}

impl Function {
    pub(super) fn new(ctx: &Context, raw: CUfunction, module: Option<Module>) -> Self {
        Self { raw: Handle(raw), _module: module, partition: None, ctx: ctx.clone() }
    }

    /// Makes [`resident_blocks`](Self::resident_blocks) and [`active_clusters`](Self::active_clusters)
    /// answer for launches on `stream`, which may have only a [`Partition`](crate::Partition) of the GPU.
    #[must_use]
    pub fn on(self, stream: &Stream) -> Self {
        Self { partition: stream.partition().map(|_| stream.clone()), ..self }
    }

    pub(super) fn is_in_partition(&self) -> bool {
        self.partition.is_some()
    }

    /// Returns the context that the kernel runs in.
    pub fn context(&self) -> &Context {
        &self.ctx
    }

    /// Returns the driver's handle, which is valid while this `Function` lives.
    pub fn as_raw(&self) -> CUfunction {
        self.raw.0
    }

    #[track_caller]
    pub(super) fn get(&self, attribute: CUfunction_attribute) -> Result<u32> {
        let mut value = 0;
        let raw = self.raw.0;
        // SAFETY: the handle is live and the output valid.
        self.ctx.scope(|| unsafe { driver!(cuFuncGetAttribute(&mut value, attribute, raw)) })?;
        Ok(value as u32)
    }

    #[track_caller]
    fn set(&self, attribute: CUfunction_attribute, value: usize) -> Result<()> {
        let value = value.try_into().unwrap_or(i32::MAX);
        // SAFETY: the handle is live.
        self.ctx.scope(|| unsafe { driver!(cuFuncSetAttribute(self.raw.0, attribute, value)) })
    }

    /// Returns the kernel's use of registers and memory, and the limits on its launches.
    ///
    /// # Errors
    ///
    /// It fails only in the ways that [any call can](crate::Error).
    #[doc(alias("cuFuncGetAttribute", "cudaFuncGetAttributes", "hipFuncGetAttributes"))]
    #[track_caller]
    pub fn attributes(&self) -> Result<FunctionAttributes> {
        Ok(FunctionAttributes {
            max_threads: self.get(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
            registers: self.get(CU_FUNC_ATTRIBUTE_NUM_REGS)?,
            local_bytes: self.get(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)? as usize,
            static_shared_bytes: self.get(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)? as usize,
            max_dynamic_shared_bytes: self.get(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)?
                as usize,
        })
    }

    /// Allows the kernel this much dynamic shared memory. A launch raises the limit for itself, but
    /// occupancy queries go by the present limit.
    ///
    /// # Errors
    ///
    /// It fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `bytes` and the kernel's
    /// static shared memory together are more than the GPU can give a block.
    #[doc(alias("cuFuncSetAttribute", "cudaFuncSetAttribute", "hipFuncSetAttribute"))]
    #[track_caller]
    pub fn set_max_dynamic_shared_bytes(&self, bytes: usize) -> Result<()> {
        self.set(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes)
    }

    /// Tells the driver what percentage of the L1 cache the kernel would like as shared memory. It is
    /// only a hint.
    ///
    /// # Errors
    ///
    /// It fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `percent` is over 100.
    #[track_caller]
    pub fn set_shared_carveout(&self, percent: u8) -> Result<()> {
        self.set(CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, percent.into())
    }

    /// Tells the driver whether the kernel would like more L1 cache or more shared memory. It is only a
    /// hint.
    ///
    /// # Errors
    ///
    /// It fails only in the ways that [any call can](crate::Error).
    #[doc(alias("cuFuncSetCacheConfig", "cudaFuncSetCacheConfig", "hipFuncSetCacheConfig"))]
    #[track_caller]
    pub fn set_cache_preference(&self, preference: CachePreference) -> Result<()> {
        let raw = match preference {
            CachePreference::None => CU_FUNC_CACHE_PREFER_NONE,
            CachePreference::Shared => CU_FUNC_CACHE_PREFER_SHARED,
            CachePreference::L1 => CU_FUNC_CACHE_PREFER_L1,
            CachePreference::Equal => CU_FUNC_CACHE_PREFER_EQUAL,
        };
        // SAFETY: the handle is live.
        self.ctx.scope(|| unsafe { driver!(cuFuncSetCacheConfig(self.raw.0, raw)) })
    }

    /// Returns how many blocks of `threads` threads, each with `shared_bytes` of dynamic shared memory,
    /// fit on one multiprocessor at once. The answer is 0 if such a block is too large.
    ///
    /// # Errors
    ///
    /// It fails only in the ways that [any call can](crate::Error).
    #[doc(alias(
        "cudaOccupancyMaxActiveBlocksPerMultiprocessor",
        "hipOccupancyMaxActiveBlocksPerMultiprocessor"
    ))]
    #[doc(alias = "cuOccupancyMaxActiveBlocksPerMultiprocessor")]
    #[track_caller]
    pub fn blocks_per_multiprocessor(&self, threads: u32, shared_bytes: usize) -> Result<u32> {
        let (mut blocks, threads) = (0, threads.try_into().unwrap_or(i32::MAX));
        // SAFETY: the handle is live and the output valid.
        self.ctx.scope(|| unsafe {
            driver!(cuOccupancyMaxActiveBlocksPerMultiprocessor(
                &mut blocks,
                self.raw.0,
                threads,
                shared_bytes
            ))
        })?;
        Ok(blocks as u32)
    }

    /// Returns how many blocks of this size fit at once on the GPU, or [on](Self::on) a partition. That
    /// is the best grid for a kernel that loops over its data, and the largest for a
    /// [cooperative](Launch::cooperative) launch.
    ///
    /// # Errors
    ///
    /// It fails only in the ways that [any call can](crate::Error).
    #[track_caller]
    pub fn resident_blocks(&self, threads: u32, shared_bytes: usize) -> Result<u32> {
        let multiprocessors = match &self.partition {
            Some(stream) => stream.multiprocessors()?,
            None => self.ctx.device().attribute(Attribute::MULTIPROCESSOR_COUNT)? as u32,
        };
        Ok(self.blocks_per_multiprocessor(threads, shared_bytes)? * multiprocessors)
    }

    /// Returns the number of threads in a block that gives the highest occupancy, if each block has
    /// `shared_bytes` of dynamic shared memory.
    ///
    /// # Errors
    ///
    /// It fails only in the ways that [any call can](crate::Error).
    #[doc(alias("cudaOccupancyMaxPotentialBlockSize", "hipOccupancyMaxPotentialBlockSize"))]
    #[doc(alias = "cuOccupancyMaxPotentialBlockSize")]
    #[track_caller]
    pub fn suggested_block_size(&self, shared_bytes: usize) -> Result<u32> {
        let mut threads = 0;
        // SAFETY: the handle is live and the outputs valid.
        self.ctx.scope(|| unsafe {
            driver!(cuOccupancyMaxPotentialBlockSize(
                &mut 0,
                &mut threads,
                self.raw.0,
                None,
                shared_bytes,
                0
            ))
        })?;
        Ok(threads as u32)
    }

    /// Returns how many of a launch's [clusters](Launch::cluster) fit at once on the GPU, or
    /// [on](Self::on) a partition.
    ///
    /// # Errors
    ///
    /// It fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `launch` has no cluster
    /// size. The driver refuses a cluster that the GPU cannot run, which is any cluster before compute
    /// capability 9.0.
    #[doc(alias("cuOccupancyMaxActiveClusters", "cudaOccupancyMaxActiveClusters"))]
    #[track_caller]
    pub fn active_clusters(&self, launch: Launch) -> Result<u32> {
        let (shape, mut clusters): (Shape, _) = (launch.shape()?, 0);
        if shape.attributes.cluster.is_none() {
            return Err(Error::invalid(
                "the launch has no clusters; give it a size with `Launch::cluster`",
            ));
        }
        // SAFETY: the handle is live, and the output and the configuration valid.
        let ask = |config: &CUlaunchConfig| unsafe {
            driver!(cuOccupancyMaxActiveClusters(&mut clusters, self.raw.0, config))
        };
        let stream = self.partition.as_ref().map_or(std::ptr::null_mut(), Stream::as_raw);
        self.ctx
            .scope(|| shape.with_config(stream, &mut shape.attributes.for_driver(self)?, ask))?;
        Ok(clusters as u32)
    }
}

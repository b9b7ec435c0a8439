//! The shape of a launch, and the memory that it reaches other than through its arguments.

use cuda_sys::driver::*;

use super::attributes::Attributes;
use crate::error::{Error, Result};
use crate::memory::{Axes, Memory, Resource, ResourceMut, access, access_mut, axes_of};
use crate::track::{Access, Length};

const LINEAR_BLOCK: u32 = 256;
/// Along any axis. It is all ones, so several sizes can be compared with it at once.
const MAX_GRID: u64 = i32::MAX as u64;

/// The size of a grid or a block. It converts from a `u32`, or a pair or triple of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Dim3([u32; 3]);

impl From<u32> for Dim3 {
    fn from(x: u32) -> Self {
        Self([x, 1, 1])
    }
}

impl From<(u32, u32)> for Dim3 {
    fn from((x, y): (u32, u32)) -> Self {
        Self([x, y, 1])
    }
}

impl From<(u32, u32, u32)> for Dim3 {
    fn from((x, y, z): (u32, u32, u32)) -> Self {
        Self([x, y, z])
    }
}

/// The grid, the block and the options of a launch: what goes between `<<<` and `>>>`, less the stream.
///
/// Nothing is checked until a kernel is launched. A grid with no blocks launches nothing.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// use cuda_safe::{Context, Launch};
///
/// let stream = Context::primary(0)?.new_stream()?;
/// let mut x = stream.zeros::<i32>(100)?;
/// let launch = Launch::covering([x.len()], 32);
/// assert_eq!(launch, Launch::new(4, 32));
/// // SAFETY: the kernel touches the first 100 elements, and `x` has 100.
/// unsafe { cuda_kernels::increment(&stream, launch, &mut x, 5, 100)? };
/// assert_eq!(stream.download(&x)?, [5; 100]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[doc(alias("cudaLaunchKernel", "hipLaunchKernel"))]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launch {
    /// Wider than CUDA's, so that one too large is reported by the launch and never wraps.
    grid: [u64; 3],
    block: [u32; 3],
    shared_bytes: usize,
    attributes: Attributes,
}

/// A [`Launch`], and memory that the kernel reaches through a pointer in a struct or a table.
///
/// It comes from [`Launch::reads`] or [`Launch::writes`], and every launcher takes it in place of a
/// `Launch`.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// use cuda_safe::{Context, Launch};
///
/// let stream = Context::primary(0)?.new_stream()?;
/// let mut x = stream.zeros::<i32>(2)?;
/// // A bare address is not tracked, so the launch names the buffer behind it.
/// let address = x.device_ptr();
/// // SAFETY: the kernel touches 2 elements of `x`, which the launch names as written.
/// unsafe { cuda_kernels::sum_self(&stream, Launch::linear(2).writes(&mut x), address, 2)? };
/// assert_eq!(stream.download(&x)?, [1, 1]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[derive(Debug)]
pub struct LaunchWith<'a> {
    pub(super) launch: Launch,
    pub(super) accesses: Vec<Access<'a>>,
}

/// A launch whose numbers fit CUDA's types.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub(super) grid: [u32; 3],
    pub(super) block: [u32; 3],
    pub(super) shared_bytes: u32,
    pub(super) attributes: Attributes,
}

impl Shape {
    pub(super) fn has_attributes(&self) -> bool {
        self.attributes != Attributes::NONE
    }

    /// Its form for a graph's node, with no arguments yet.
    pub(super) fn node_params(&self, function: CUfunction) -> CUDA_KERNEL_NODE_PARAMS {
        let mut node = CUDA_KERNEL_NODE_PARAMS {
            func: function,
            sharedMemBytes: self.shared_bytes,
            ..Default::default()
        };
        [node.gridDimX, node.gridDimY, node.gridDimZ] = self.grid;
        [node.blockDimX, node.blockDimY, node.blockDimZ] = self.block;
        node
    }

    /// Lends `f` the driver's form of it, with these attributes.
    #[inline]
    pub(super) fn with_config<R>(
        &self,
        stream: CUstream,
        attributes: &mut [CUlaunchAttribute],
        f: impl FnOnce(&CUlaunchConfig) -> R,
    ) -> R {
        f(&CUlaunchConfig {
            gridDimX: self.grid[0],
            gridDimY: self.grid[1],
            gridDimZ: self.grid[2],
            blockDimX: self.block[0],
            blockDimY: self.block[1],
            blockDimZ: self.block[2],
            sharedMemBytes: self.shared_bytes,
            hStream: stream,
            attrs: attributes.as_mut_ptr(),
            numAttrs: attributes.len() as _,
        })
    }
}

impl Launch {
    /// Describes a launch of `grid` blocks, each of `block` threads.
    #[inline]
    pub fn new(grid: impl Into<Dim3>, block: impl Into<Dim3>) -> Self {
        Self {
            grid: grid.into().0.map(u64::from),
            block: block.into().0,
            shared_bytes: 0,
            attributes: Attributes::NONE,
        }
    }

    /// Describes a launch of at least `threads` threads, in blocks of 256. The kernel must ignore the
    /// surplus threads.
    #[inline]
    pub fn linear(threads: usize) -> Self {
        Self::covering([threads], LINEAR_BLOCK)
    }

    /// Describes a launch with enough blocks of `block` threads to give one thread to each point of
    /// `extent`, as in `covering([width, height], (16, 16))`. The kernel must ignore the surplus
    /// threads.
    #[inline]
    pub fn covering(extent: impl Axes, block: impl Into<Dim3>) -> Self {
        let ((extent, _), empty) = (axes_of(extent), Self::new(0, block));
        let blocks = |axis: usize| (extent[axis] as u64).div_ceil(empty.block[axis].max(1).into());
        Self { grid: [blocks(0), blocks(1), blocks(2)], ..empty }
    }

    /// Describes a launch as [`new`](Self::new) does, for a grid whose size is in `usize`, as in
    /// `Launch::blocks([rows], 128)`.
    #[inline]
    pub fn blocks(grid: impl Axes, block: impl Into<Dim3>) -> Self {
        Self { grid: axes_of(grid).0.map(|blocks| blocks as u64), ..Self::new(0, block) }
    }

    /// Gives each block this much dynamic shared memory, up to all that the GPU has. Past 48 KiB CUDA
    /// requires a kernel to opt in, which the first such launch does for you.
    #[must_use]
    pub fn shared_bytes(self, shared_bytes: usize) -> Self {
        Self { shared_bytes, ..self }
    }

    /// Lets the whole grid synchronise. The launch is refused if its blocks cannot all be resident.
    #[doc(alias(
        "cuLaunchCooperativeKernel",
        "cudaLaunchCooperativeKernel",
        "hipLaunchCooperativeKernel"
    ))]
    #[must_use]
    pub fn cooperative(self) -> Self {
        Self { attributes: Attributes { cooperative: true, ..self.attributes }, ..self }
    }

    /// Groups the blocks into clusters of this size, which needs compute capability 9.0.
    #[doc(alias("cuLaunchKernelEx", "cudaLaunchKernelEx"))]
    #[must_use]
    pub fn cluster(self, blocks: impl Into<Dim3>) -> Self {
        let cluster = Some(blocks.into().0);
        Self { attributes: Attributes { cluster, ..self.attributes }, ..self }
    }

    /// Lets the kernel start before the kernel ahead of it on the stream has ended, which hides the
    /// latency between the two. This is programmatic dependent launch.
    ///
    /// ```cpp
    /// __global__ void step(const float *weights, float *x) {
    ///     cudaTriggerProgrammaticLaunchCompletion();  // The next kernel may start now.
    ///     const float weight = weights[threadIdx.x];  // No kernel ahead writes the weights.
    ///     cudaGridDependencySynchronize();            // The kernel ahead has ended.
    ///     x[threadIdx.x] *= weight;
    /// }
    /// ```
    ///
    /// The launch's safety contract gains one rule: the kernel must call
    /// `cudaGridDependencySynchronize`. Until then it may write no global memory, and may read only
    /// what the stream's earlier kernels do not write. Work on other streams is waited for in full.
    ///
    /// The launch fails with [`Unsupported`](crate::ErrorKind::Unsupported) unless the kernel was
    /// compiled for compute capability 9.0 or later, since older code has no such wait.
    #[doc(alias("programmaticStreamSerializationAllowed", "pdl", "griddepcontrol"))]
    #[must_use]
    pub fn dependent(self) -> Self {
        Self { attributes: Attributes { dependent: true, ..self.attributes }, ..self }
    }

    /// Gives this launch a [priority](crate::StreamOptions::priority) in place of its stream's.
    ///
    /// In a graph that has such a launch, the other kernels keep the priority of the stream that was
    /// captured, and not that of the stream that replays them.
    #[doc(alias = "cudaLaunchAttributePriority")]
    #[must_use]
    pub fn priority(self, priority: i32) -> Self {
        Self { attributes: Attributes { priority: Some(priority), ..self.attributes }, ..self }
    }

    /// Asks the L2 cache to keep what the kernel touches of `window`, ahead of other data. It is only
    /// a hint, so it borrows nothing, and the same buffer can be an argument.
    ///
    /// First set cache aside with [`Limit::PERSISTING_L2_CACHE_SIZE`](crate::Limit). Of a window that
    /// is larger than that, the fraction that fits is kept. The launch fails if none is set aside, if
    /// the window is larger than the GPU allows, or before compute capability 8.0.
    #[doc(alias("cudaAccessPolicyWindow", "cudaLaunchAttributeAccessPolicyWindow"))]
    #[must_use]
    pub fn persist_in_l2(self, window: &impl Memory) -> Self {
        let region = window.view().region;
        let window = (region.bytes > 0).then(|| (region.address(), region.bytes));
        Self { attributes: Attributes { window, ..self.attributes }, ..self }
    }

    /// Orders the launch as a read of `memory`, and keeps the memory alive until the kernel has run.
    ///
    /// If `memory` reaches the end of a [`Growable`](crate::virtual_memory::Growable), a graph follows
    /// the buffer's length, so the kernel must find that length in memory.
    pub fn reads(self, memory: &impl Resource) -> LaunchWith<'_> {
        LaunchWith::from(self).reads(memory)
    }

    /// Orders the launch as a write to `memory`, and keeps the memory alive until the kernel has run.
    pub fn writes(self, memory: &mut impl ResourceMut) -> LaunchWith<'_> {
        LaunchWith::from(self).writes(memory)
    }

    /// Whether its numbers fit CUDA's types.
    #[inline]
    fn fits(&self) -> bool {
        self.grid[0] | self.grid[1] | self.grid[2] <= MAX_GRID
            && u32::try_from(self.shared_bytes).is_ok()
    }

    /// Whether it [fits](Self::fits), has some blocks, and has no attributes.
    #[inline]
    pub(super) fn is_ordinary(&self) -> bool {
        let [x, y, z] = self.grid;
        self.fits() && x != 0 && y != 0 && z != 0 && self.attributes == Attributes::NONE
    }

    /// The shape of a launch that is known to [fit](Self::fits).
    #[inline]
    pub(super) fn fitting_shape(&self) -> Shape {
        let (grid, shared_bytes) = (self.grid.map(|size| size as u32), self.shared_bytes as u32);
        Shape { grid, block: self.block, shared_bytes, attributes: self.attributes }
    }

    #[track_caller]
    pub(super) fn shape(&self) -> Result<Shape> {
        if self.fits() { Ok(self.fitting_shape()) } else { Err(self.too_large()) }
    }

    #[cold]
    #[track_caller]
    fn too_large(&self) -> Error {
        Error::invalid(match self.grid.into_iter().fold(0, u64::max) {
            blocks if blocks > MAX_GRID => {
                format!("a grid of {blocks} blocks is over the limit of {MAX_GRID}")
            }
            _ => format!("no GPU has {} bytes of shared memory for a block", self.shared_bytes),
        })
    }
}

impl From<Launch> for LaunchWith<'_> {
    #[inline]
    fn from(launch: Launch) -> Self {
        Self { launch, accesses: Vec::new() }
    }
}

impl<'a> LaunchWith<'a> {
    /// Names more memory that the kernel reads, as [`Launch::reads`] does.
    #[must_use]
    pub fn reads(mut self, memory: &'a impl Resource) -> Self {
        self.accesses.extend(access(memory, false).map(following_length));
        self
    }

    /// Names more memory that the kernel writes, as [`Launch::writes`] does.
    #[must_use]
    pub fn writes(mut self, memory: &'a mut impl ResourceMut) -> Self {
        self.accesses.extend(access_mut(memory).map(following_length));
        self
    }
}

fn following_length(access: Access<'_>) -> Access<'_> {
    match access.tracker.length() == Some(access.end) {
        true => Access { length: Length::Followed, ..access },
        false => access,
    }
}

//! The shape of a launch, and the memory that it reaches other than through its arguments.

use std::ffi::c_void;

use super::args::RawArg;
use crate::order::Access;
use crate::{Error, Memory, MemoryMut, Result, Stream};

const LINEAR_BLOCK: u32 = 256;
const MAX_GRID_X: u64 = i32::MAX as u64;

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

/// What goes between `<<<` and `>>>`, less the stream. A grid with no blocks launches nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launch {
    /// Wider than CUDA's, so that one too large is reported by the launch and never wraps.
    grid: [u64; 3],
    block: [u32; 3],
    shared_bytes: usize,
}

/// A [`Launch`], and memory that the kernel reaches through a pointer in a struct or a table.
#[derive(Debug)]
pub struct LaunchWith<'a> {
    launch: Launch,
    accesses: Vec<Access<'a>>,
}

/// A launch whose numbers fit CUDA's types.
pub(super) struct Shape {
    pub(super) grid: [u32; 3],
    pub(super) block: [u32; 3],
    pub(super) shared_bytes: u32,
}

impl Launch {
    /// `grid` blocks of `block` threads.
    #[inline]
    pub fn new(grid: impl Into<Dim3>, block: impl Into<Dim3>) -> Self {
        Self { grid: grid.into().0.map(u64::from), block: block.into().0, shared_bytes: 0 }
    }

    /// At least `threads` threads, in blocks of 256. The kernel must ignore the surplus.
    #[inline]
    pub fn linear(threads: usize) -> Self {
        let blocks = (threads as u64).div_ceil(LINEAR_BLOCK.into());
        Self { grid: [blocks, 1, 1], block: [LINEAR_BLOCK, 1, 1], shared_bytes: 0 }
    }

    /// Gives each block this much dynamic shared memory.
    #[must_use]
    pub fn shared_bytes(self, shared_bytes: usize) -> Self {
        Self { shared_bytes, ..self }
    }

    /// Orders the launch as a read of `memory`, and keeps that alive until the kernel has run.
    pub fn reads(self, memory: &impl Memory) -> LaunchWith<'_> {
        LaunchWith::from(self).reads(memory)
    }

    /// Orders the launch as a write to `memory`, and keeps that alive until the kernel has run.
    pub fn writes(self, memory: &mut impl MemoryMut) -> LaunchWith<'_> {
        LaunchWith::from(self).writes(memory)
    }

    #[inline]
    #[track_caller]
    fn shape(&self) -> Result<Shape> {
        let Self { grid, block, shared_bytes } = *self;
        match u32::try_from(shared_bytes) {
            Ok(shared_bytes) if grid[0] <= MAX_GRID_X => {
                Ok(Shape { grid: grid.map(|size| size as u32), block, shared_bytes })
            }
            _ => Err(self.too_large()),
        }
    }

    #[cold]
    #[track_caller]
    fn too_large(&self) -> Error {
        Error::invalid(match self.grid[0] {
            blocks if blocks > MAX_GRID_X => {
                format!("a grid of {blocks} blocks is over the limit of {MAX_GRID_X}")
            }
            _ => format!("no GPU has {} bytes of shared memory", self.shared_bytes),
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
    /// As [`Launch::reads`].
    #[must_use]
    pub fn reads(mut self, memory: &'a impl Memory) -> Self {
        self.accesses.extend(memory.view().region.access(false));
        self
    }

    /// As [`Launch::writes`].
    #[must_use]
    pub fn writes(mut self, memory: &'a mut impl MemoryMut) -> Self {
        self.accesses.extend(memory.view_mut().0.region.access(true));
        self
    }

    /// Checks the shape, orders the stream, and has `call` make the launch.
    #[inline]
    #[track_caller]
    pub(super) fn submit<const N: usize>(
        &self,
        stream: &Stream,
        kernel: &str,
        args: [RawArg<'_>; N],
        call: impl Fn(&Shape, *mut *mut c_void) -> Result<()>,
    ) -> Result<()> {
        let shape = self.launch.shape().map_err(|error| error.in_kernel(kernel))?;
        if shape.grid.contains(&0) {
            return Ok(());
        }
        let mut values = args.map(|arg| arg.value);
        let accesses = args.map(|arg| arg.access);
        stream
            .submit(accesses, &self.accesses, || call(&shape, values.as_mut_ptr()))
            .map_err(|error| error.in_kernel(kernel))
    }
}

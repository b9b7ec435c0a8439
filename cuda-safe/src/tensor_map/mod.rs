//! Tensor maps, which describe an array to the tensor memory accelerator (TMA) of Hopper and later GPUs.
//!
//! ```
//! # cuda_sim::install_if_no_gpu();
//! # let stream = cuda_safe::Context::primary(0)?.new_stream()?;
//! # if stream.context().device().compute_capability()?.major() < 9 { return Ok(()); }
//! use cuda_safe::tensor_map::{Swizzle, Tiled};
//!
//! // A matrix of 48 rows and 64 columns, which kernels move in boxes of 16 rows and 32 columns.
//! let (x, mut y) = (stream.zeros::<f32>(48 * 64)?, stream.zeros::<f32>(48 * 64)?);
//! let tiles = Tiled::new([64, 48], [32, 16]).swizzle(Swizzle::Bytes128);
//! let (from, mut to) = (tiles.map(&x)?, tiles.map_mut(&mut y)?);
//! // A kernel's `const __grid_constant__ CUtensorMap` parameters now take `&from` and `&mut to`.
//! # Ok::<(), cuda_safe::Error>(())
//! ```
//!
//! As in CUDA, the innermost axis comes first. Unlike in CUDA, strides count elements.
#![allow(unsafe_code)]

mod tiled;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use cuda_sys::driver::CUtensorMap;

pub use self::tiled::{Element, Swizzle, Tiled};
use crate::context::Context;
use crate::kernel::{Arg, Lower, Lowered};
use crate::memory::resource::sealed::{Bytes, Sealed};
use crate::memory::{Resource, ResourceMut, access};
use crate::track::{Access, Tracked};

/// A map that kernels load through, from [`Tiled::map`]. Passing `&map` to a kernel counts as a read
/// of its memory. It keeps that memory alive, and borrows none of it.
#[doc(alias = "CUtensorMap")]
#[derive(Clone)]
pub struct TensorMap {
    raw: CUtensorMap,
    memory: Arc<dyn Tracked>,
    range: Range<usize>,
    ctx: Context,
}

/// A map that kernels store through, and may load through too, from [`Tiled::map_mut`]. Passing
/// `&mut map` to a kernel counts as a write to its memory. It keeps that memory alive.
#[derive(Debug)]
pub struct TensorMapMut(TensorMap);

impl TensorMap {
    /// Returns the driver's form, for a map inside a struct or in device memory. Name this map in
    /// [`Launch::reads`](crate::Launch::reads) for each kernel that uses the raw form.
    pub fn as_raw(&self) -> CUtensorMap {
        self.raw
    }
}

impl TensorMapMut {
    /// Returns the driver's form, for a map inside a struct or in device memory. Name this map in
    /// [`Launch::writes`](crate::Launch::writes) for each kernel that uses the raw form.
    pub fn as_raw(&self) -> CUtensorMap {
        self.0.raw
    }
}

impl Resource for TensorMap {}
impl Resource for TensorMapMut {}
impl ResourceMut for TensorMapMut {}

impl Sealed for TensorMap {
    fn bytes(&self, write: bool) -> Bytes<'_> {
        let (Range { start, end }, home) = (self.range.clone(), Some(&self.ctx));
        Bytes(Some(Access { start, end, write, home, ..self.memory.tracker().everything() }))
    }
}

impl Sealed for TensorMapMut {
    fn bytes(&self, write: bool) -> Bytes<'_> {
        self.0.bytes(write)
    }
}

macro_rules! arguments {
    ($($ty:ty, write: $write:expr;)*) => {$(
        impl Arg<CUtensorMap> for $ty {}

        impl Lower<CUtensorMap> for $ty {
            #[inline]
            fn lower(&mut self) -> Lowered<'_, CUtensorMap> {
                Lowered { value: self.as_raw(), access: access(&**self, $write) }
            }
        }
    )*};
}

arguments! {
    &TensorMap, write: false;
    &mut TensorMapMut, write: true;
}

impl fmt::Debug for TensorMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TensorMap").field("bytes", &self.range.len()).finish_non_exhaustive()
    }
}

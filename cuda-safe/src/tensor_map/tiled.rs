//! The description of a tiled map, and its checks. The hardware checks nothing against the memory.
#![allow(unsafe_code)]

use std::ptr;

use bytemuck::Pod;
use cuda_sys::driver::*;

use super::{TensorMap, TensorMapMut};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::{BFloat16, Half, Memory, MemoryMut, View};
use crate::raw::driver;

/// What the address, each stride and each row of a box must be a multiple of, in bytes.
const ALIGNMENT: usize = 16;
const LARGEST_BOX: usize = 256;

/// A type that a tensor map can hold.
pub trait Element: Pod + sealed::DataType {}

mod sealed {
    pub trait DataType {
        const RAW: super::CUtensorMapDataType;
        const IS_FLOAT: bool;
    }
}

macro_rules! elements {
    ($($($ty:ty),+ => $raw:ident, $is_float:literal;)*) => {$($(
        impl Element for $ty {}

        impl sealed::DataType for $ty {
            const RAW: CUtensorMapDataType = $raw;
            const IS_FLOAT: bool = $is_float;
        }
    )+)*};
}

elements! {
    u8, i8, float8::F8E4M3, float8::F8E5M2 => CU_TENSOR_MAP_DATA_TYPE_UINT8, false;
    u16, i16 => CU_TENSOR_MAP_DATA_TYPE_UINT16, false;
    u32 => CU_TENSOR_MAP_DATA_TYPE_UINT32, false;
    i32 => CU_TENSOR_MAP_DATA_TYPE_INT32, false;
    u64 => CU_TENSOR_MAP_DATA_TYPE_UINT64, false;
    i64 => CU_TENSOR_MAP_DATA_TYPE_INT64, false;
    Half => CU_TENSOR_MAP_DATA_TYPE_FLOAT16, true;
    BFloat16 => CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, true;
    f32 => CU_TENSOR_MAP_DATA_TYPE_FLOAT32, true;
    f64 => CU_TENSOR_MAP_DATA_TYPE_FLOAT64, true;
}

/// How the 16-byte pieces of a box's rows are permuted in shared memory, to avoid bank conflicts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Swizzle {
    /// The box is laid out plainly.
    #[default]
    None,
    /// Within spans of 32 bytes.
    Bytes32,
    /// Within spans of 64 bytes.
    Bytes64,
    /// Within spans of 128 bytes.
    Bytes128,
}

/// An array with `RANK` axes, from 1 to 5, and the box that one instruction copies.
///
/// The [module](crate::tensor_map) has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiled<const RANK: usize> {
    shape: [usize; RANK],
    box_shape: [usize; RANK],
    strides: Option<[usize; RANK]>,
    swizzle: Swizzle,
    l2_promotion: usize,
    nan_fill: bool,
}

impl<const RANK: usize> Tiled<RANK> {
    /// Describes a dense array. Both shapes count elements, with the innermost axis first. A box that
    /// reaches outside the array loads zeros there, and stores nothing there.
    pub fn new(shape: [usize; RANK], box_shape: [usize; RANK]) -> Self {
        let swizzle = Swizzle::None;
        Self { shape, box_shape, strides: None, swizzle, l2_promotion: 0, nan_fill: false }
    }

    /// Sets how many elements apart the neighbours along each axis are. The first stride must be 1.
    #[must_use]
    pub fn strides(self, strides: [usize; RANK]) -> Self {
        Self { strides: Some(strides), ..self }
    }

    /// Sets the box's layout in shared memory. A row of the box must fit in the swizzle's span.
    #[must_use]
    pub fn swizzle(self, swizzle: Swizzle) -> Self {
        Self { swizzle, ..self }
    }

    /// Has the L2 cache fetch 64, 128 or 256 bytes at a time. The default, 0, leaves that to the GPU.
    #[must_use]
    pub fn l2_promotion(self, bytes: usize) -> Self {
        Self { l2_promotion: bytes, ..self }
    }

    /// Loads a NaN that tensor cores treat as zero, in place of zero, outside an array of floats.
    #[must_use]
    pub fn nan_fill(self) -> Self {
        Self { nan_fill: true, ..self }
    }

    /// Creates a map for loading from `memory`, where the array starts at the first element. It queues
    /// nothing, and does not wait.
    ///
    /// # Errors
    ///
    /// - [`Unsupported`](crate::ErrorKind::Unsupported): the GPU's compute capability is below 9.0.
    /// - [`OutOfBounds`](crate::ErrorKind::OutOfBounds): the array does not lie within `memory`.
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument): `memory` is pinned or managed, or the
    ///   description breaks a rule, which the error names. The address, each stride after the first and
    ///   each row of the box must be a multiple of 16 bytes, and the box can have up to 256 elements
    ///   along each axis.
    #[doc(alias = "cuTensorMapEncodeTiled")]
    #[track_caller]
    pub fn map<T: Element>(&self, memory: &impl Memory<Item = T>) -> Result<TensorMap> {
        self.encode(memory.view())
    }

    /// Creates a map for storing to `memory`, and for loading from it. It queues nothing, and does not
    /// wait.
    ///
    /// # Errors
    ///
    /// It fails as [`map`](Self::map) does. The hardware stores whole pieces of 16 bytes, so it also
    /// fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) unless a row of the array is a
    /// multiple of 16 bytes.
    #[track_caller]
    pub fn map_mut<T: Element>(
        &self,
        memory: &mut impl MemoryMut<Item = T>,
    ) -> Result<TensorMapMut> {
        let map = self.encode(memory.view_mut().0)?;
        check_multiple("a row of an array that is stored to", self.shape[0] * size_of::<T>())?;
        Ok(TensorMapMut(map))
    }

    #[track_caller]
    fn encode<T: Element>(&self, view: View<'_, T>) -> Result<TensorMap> {
        const { assert!(1 <= RANK && RANK <= 5, "a tensor map has from 1 to 5 axes") };
        let (ctx, size) = (view.region.context(), size_of::<T>());
        ctx.scope(|| {
            let capability = ctx.device().compute_capability()?;
            if capability.major() < 9 {
                let text = format!("a tensor map needs compute capability 9.0, and this GPU has {capability}");
                return Err(Error::refused(ErrorKind::Unsupported, text));
            }
            let (strides, span) = self.check_array(size, view.len)?;
            let (swizzle, promotion, fill) = (self.check_box(size)?, self.promotion()?, self.fill::<T>()?);
            let (region, mut raw) = (view.region.part(0, span * size), CUtensorMap::default());
            let bytes = region.access(false).filter(|_| !region.is_seen_by_host());
            let text = "a tensor map needs device memory; copy pinned or managed data to a `Buffer`";
            let bytes = bytes.ok_or_else(|| Error::invalid(text))?;
            if !region.address().is_multiple_of(ALIGNMENT as u64) {
                return Err(Error::invalid(format!(
                    "a tensor map's array must start at a multiple of 16 bytes, and starts at {:#x}",
                    region.address()
                )));
            }
            let (shape, strides) = (self.shape.map(|n| n as u64), strides.map(|n| (n * size) as u64));
            let (box_shape, steps) = (self.box_shape.map(|n| n as u32), [1; RANK]);
            // SAFETY: the output is valid and aligned, and each list has the length that the rank gives.
            unsafe {
                driver!(cuTensorMapEncodeTiled(
                    &mut raw,
                    T::RAW,
                    RANK as u32,
                    ptr::without_provenance_mut(region.address() as usize),
                    shape.as_ptr(),
                    strides[1..].as_ptr(),
                    box_shape.as_ptr(),
                    steps.as_ptr(),
                    CU_TENSOR_MAP_INTERLEAVE_NONE,
                    swizzle,
                    promotion,
                    fill,
                ))?
            };
            Ok(TensorMap { raw, memory: bytes.tracker.owner(), range: bytes.range(), ctx: ctx.clone() })
        })
    }

    /// Returns the strides, and how many elements lie from the array's first to its last.
    fn check_array(&self, size: usize, len: usize) -> Result<([usize; RANK], usize)> {
        let shape = self.shape;
        if shape.iter().any(|n| !(1..=1 << 32).contains(&(*n as u64))) {
            return Err(Error::invalid(format!(
                "each axis of a tensor map has from 1 to 2^32 elements, but the shape is {shape:?}"
            )));
        }
        let dense =
            |axis| shape[..axis].iter().fold(1, |stride: usize, n| stride.saturating_mul(*n));
        let strides = self.strides.unwrap_or_else(|| std::array::from_fn(dense));
        if strides[0] != 1 {
            return Err(Error::invalid(format!(
                "the innermost axis comes first, and its stride must be 1, but the strides are {strides:?}"
            )));
        }
        let reach = |(n, stride): (&usize, &usize)| (n - 1).saturating_mul(*stride);
        let span = shape.iter().zip(&strides).map(reach).fold(1, usize::saturating_add);
        if span > len {
            return Err(Error::out_of_bounds(format!(
                "the shape {shape:?} with the strides {strides:?} needs {span} elements, and the memory has {len}"
            )));
        }
        for (axis, stride) in strides.iter().enumerate().skip(1) {
            let (what, bytes) = (format!("the stride of axis {axis}"), stride.saturating_mul(size));
            if bytes as u64 >= 1 << 40 {
                return Err(Error::invalid(format!(
                    "{what} must be under 2^40 bytes, and is {bytes}"
                )));
            }
            check_multiple(&what, bytes)?;
        }
        Ok((strides, span))
    }

    fn check_box(&self, size: usize) -> Result<CUtensorMapSwizzle> {
        let shape = self.box_shape;
        if shape.iter().any(|n| !(1..=LARGEST_BOX).contains(n)) {
            return Err(Error::invalid(format!(
                "each axis of a box has from 1 to {LARGEST_BOX} elements, but the box is {shape:?}"
            )));
        }
        let row = shape[0] * size;
        check_multiple("a row of the box", row)?;
        let (span, raw) = match self.swizzle {
            Swizzle::None => (row, CU_TENSOR_MAP_SWIZZLE_NONE),
            Swizzle::Bytes32 => (32, CU_TENSOR_MAP_SWIZZLE_32B),
            Swizzle::Bytes64 => (64, CU_TENSOR_MAP_SWIZZLE_64B),
            Swizzle::Bytes128 => (128, CU_TENSOR_MAP_SWIZZLE_128B),
        };
        if row > span {
            return Err(Error::invalid(format!(
                "a row of the box has {row} bytes, which is more than the swizzle's span of {span}"
            )));
        }
        Ok(raw)
    }

    fn promotion(&self) -> Result<CUtensorMapL2promotion> {
        match self.l2_promotion {
            0 => Ok(CU_TENSOR_MAP_L2_PROMOTION_NONE),
            64 => Ok(CU_TENSOR_MAP_L2_PROMOTION_L2_64B),
            128 => Ok(CU_TENSOR_MAP_L2_PROMOTION_L2_128B),
            256 => Ok(CU_TENSOR_MAP_L2_PROMOTION_L2_256B),
            other => Err(Error::invalid(format!(
                "the L2 promotion is 0, 64, 128 or 256 bytes, not {other}"
            ))),
        }
    }

    fn fill<T: Element>(&self) -> Result<CUtensorMapFloatOOBfill> {
        match (self.nan_fill, T::IS_FLOAT) {
            (false, _) => Ok(CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
            (true, true) => Ok(CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA),
            (true, false) => Err(Error::invalid(format!(
                "only floats of 16 bits or more can be filled with NaN, and the elements are `{}`",
                std::any::type_name::<T>()
            ))),
        }
    }
}

#[track_caller]
fn check_multiple(what: &str, bytes: usize) -> Result<()> {
    if bytes.is_multiple_of(ALIGNMENT) {
        return Ok(());
    }
    Err(Error::invalid(format!("{what} must be a multiple of {ALIGNMENT} bytes, and is {bytes}")))
}

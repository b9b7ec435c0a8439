//! Encoding tensor maps.

use std::ffi::c_void;
use std::slice;

use cuda_sys::driver::*;

use super::put;
use crate::ops::TensorMap;
use crate::world::{fail, invalid};

/// The size of an element, by the number of its type.
const ELEMENT_BYTES: [usize; 13] = [1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4];

functions! { driver, CUresult, |w, what|
    cuTensorMapEncodeTiled(
        out: *mut CUtensorMap, ty: CUtensorMapDataType, rank: u32, address: *mut c_void, shape: *const u64, strides: *const u64,
        box_shape: *const u32, steps: *const u32, interleave: CUtensorMapInterleave, swizzle: CUtensorMapSwizzle,
        promotion: CUtensorMapL2promotion, fill: CUtensorMapFloatOOBfill
    ) => {
        let rank = if (1..=5).contains(&rank) { rank as usize } else { return invalid("a tensor map has 1 to 5 axes") };
        let is_plain = interleave == CU_TENSOR_MAP_INTERLEAVE_NONE && slice::from_raw_parts(steps, rank).iter().all(|step| *step == 1);
        let known = (ELEMENT_BYTES.get(ty.0 as usize), [0, 32, 64, 128].get(swizzle.0 as usize), is_plain);
        let (Some(&element_bytes), Some(&swizzle), true) = known else {
            return fail(CUDA_ERROR_NOT_SUPPORTED, "the simulator has no packed types, interleaving or element strides");
        };
        let stride = |axis: usize| if axis == 0 { element_bytes as u64 } else { *strides.add(axis - 1) };
        let axes = Vec::from_iter((0..rank).map(|axis| [*shape.add(axis), stride(axis), (*box_shape.add(axis)).into()]));
        let (address, row) = (address.addr() as u64, axes[0][2] * element_bytes as u64);
        let is_aligned = axes[1..].iter().map(|axis| axis[1]).chain([address, row]).all(|bytes| bytes.is_multiple_of(16));
        let fits = |[size, stride, in_box]: &[u64; 3]| (1..=1 << 32).contains(size) && *stride < 1 << 40 && (1..=256).contains(in_box);
        if !is_aligned || !axes.iter().all(fits) || (swizzle > 0 && row > swizzle as u64) {
            return invalid("a size, a stride or the address breaks a rule of tensor maps");
        }
        let map = TensorMap { address, element_bytes, swizzle, nan_fill: fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE, axes };
        put(out, CUtensorMap { opaque: map.encode() })
    };
}

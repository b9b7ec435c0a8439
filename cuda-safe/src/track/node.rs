//! A launch or a fill that is described and not queued, so that it can become a graph's node with
//! one driver call. Capturing it would take five.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr;

use cuda_sys::driver::*;

use crate::error::Result;
use crate::raw::driver;

pub(crate) enum NodeParams {
    Kernel {
        params: CUDA_KERNEL_NODE_PARAMS,
        /// What `params` points to: the address of each argument, and their values.
        _arguments: (Vec<*mut c_void>, Vec<u128>),
    },
    Fill(CUDA_MEMSET_NODE_PARAMS),
}

// SAFETY: it holds handles, and pointers into its own vectors.
unsafe impl Send for NodeParams {}

impl NodeParams {
    /// Describes a launch, with a copy of its arguments.
    ///
    /// # Safety
    ///
    /// Each argument must point to as many bytes as it says.
    pub(crate) unsafe fn kernel(
        mut params: CUDA_KERNEL_NODE_PARAMS,
        arguments: impl Iterator<Item = (*mut c_void, usize)> + Clone,
    ) -> Self {
        let words = |size: usize| size.div_ceil(size_of::<u128>());
        let mut values = vec![0_u128; arguments.clone().map(|(_, size)| words(size)).sum()];
        let mut next = values.as_mut_ptr();
        // SAFETY: the caller's promise, and `values` has room for all of them.
        let copy = |(value, size): (*mut c_void, usize)| unsafe {
            let copy = next.cast::<c_void>();
            if size > 0 {
                copy.copy_from_nonoverlapping(value, size);
            }
            next = next.add(words(size));
            copy
        };
        let mut pointers: Vec<_> = arguments.map(copy).collect();
        params.kernelParams = pointers.as_mut_ptr();
        Self::Kernel { params, _arguments: (pointers, values) }
    }

    /// Queues the work on `stream`.
    ///
    /// # Safety
    ///
    /// The stream must be live, and the work sound there.
    pub(crate) unsafe fn queue(&self, stream: CUstream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Kernel { params: p, .. } => driver!(cuLaunchKernel(
                    p.func,
                    p.gridDimX,
                    p.gridDimY,
                    p.gridDimZ,
                    p.blockDimX,
                    p.blockDimY,
                    p.blockDimZ,
                    p.sharedMemBytes,
                    stream,
                    p.kernelParams,
                    ptr::null_mut()
                )),
                Self::Fill(p) => match p.elementSize {
                    1 => driver!(cuMemsetD8Async(p.dst, p.value as u8, p.width, stream)),
                    2 => driver!(cuMemsetD16Async(p.dst, p.value as u16, p.width, stream)),
                    _ => driver!(cuMemsetD32Async(p.dst, p.value, p.width, stream)),
                },
            }
        }
    }
}

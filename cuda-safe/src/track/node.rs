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
        /// What `params` points to: the address of each argument, followed by their values.
        _arguments: Vec<u128>,
    },
    Fill(CUDA_MEMSET_NODE_PARAMS),
}

// SAFETY: it holds handles, and pointers into its own vector.
unsafe impl Send for NodeParams {}

impl NodeParams {
    /// Describes a launch, with a copy of its arguments.
    ///
    /// # Safety
    ///
    /// Each argument must point to as many bytes as it says.
    pub(crate) unsafe fn kernel(
        mut params: CUDA_KERNEL_NODE_PARAMS,
        arguments: impl ExactSizeIterator<Item = (*mut c_void, usize)> + Clone,
    ) -> Self {
        let words = |size: usize| size.div_ceil(size_of::<u128>());
        let table = words(arguments.len() * size_of::<*mut c_void>());
        let values: usize = arguments.clone().map(|(_, size)| words(size)).sum();
        let mut memory = Vec::<u128>::with_capacity(table + values);
        params.kernelParams = memory.as_mut_ptr().cast();
        // SAFETY: the caller's promise, and `memory` has room for the table and all the values.
        unsafe {
            let mut next = memory.as_mut_ptr().add(table);
            for (index, (value, size)) in arguments.enumerate() {
                params.kernelParams.add(index).write(next.cast());
                if size > 0 {
                    next.cast::<c_void>().copy_from_nonoverlapping(value, size);
                }
                next = next.add(words(size));
            }
        }
        Self::Kernel { params, _arguments: memory }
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

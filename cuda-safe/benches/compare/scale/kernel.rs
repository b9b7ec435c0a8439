//! The one kernel that these benchmarks launch, and the raw ways to launch it.

use std::ffi::c_void;
use std::ptr;

use cuda_safe::sys::driver::{CUDA_KERNEL_NODE_PARAMS, CUstream, cuLaunchKernel};
use cuda_safe::{Context, Kernel, Launch, Module, Result, check};

/// `add(a, b, sum, n)`.
pub(super) type Add = Kernel<(*const f32, *const f32, *mut f32, i32)>;

/// The elements that each launch touches in each operand.
pub(super) const PAGE: usize = 32;

/// The device address of page `index` of the buffer at `start`.
pub(super) fn page_address(start: u64, index: usize) -> u64 {
    start + (index * PAGE * size_of::<f32>()) as u64
}

pub(super) fn load(ctx: &Context) -> Result<Add> {
    Module::from_ptx(ctx, cuda_kernels::ELEMENTWISE_PTX)?.kernel("add")
}

pub(super) fn shape() -> Launch {
    Launch::new(1, PAGE as u32)
}

/// Calls `f` with the driver's description of a launch on three device addresses.
pub(super) fn with_params<R>(
    add: &Add,
    mut addresses: [u64; 3],
    f: impl FnOnce(&CUDA_KERNEL_NODE_PARAMS) -> R,
) -> R {
    let mut n = PAGE as i32;
    let [a, b, sum] = addresses.each_mut().map(|address| ptr::from_mut(address).cast::<c_void>());
    let mut args = [a, b, sum, (&raw mut n).cast()];
    f(&CUDA_KERNEL_NODE_PARAMS {
        func: add.as_raw(),
        gridDimX: 1,
        gridDimY: 1,
        gridDimZ: 1,
        blockDimX: PAGE as u32,
        blockDimY: 1,
        blockDimZ: 1,
        kernelParams: args.as_mut_ptr(),
        ..Default::default()
    })
}

/// # Safety
///
/// Each address must be that of a live page, which no other stream writes meanwhile.
pub(super) unsafe fn launch_raw(add: &Add, stream: CUstream, addresses: [u64; 3]) -> Result<()> {
    with_params(add, addresses, |params| {
        let (function, args, extra) = (params.func, params.kernelParams, ptr::null_mut());
        // SAFETY: the caller's promise.
        unsafe {
            check!(cuLaunchKernel(function, 1, 1, 1, PAGE as u32, 1, 1, 0, stream, args, extra))
        }
    })
}

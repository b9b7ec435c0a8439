//! Sends the calls that C and C++ make to the CUDA runtime to the simulator.
//!
//! Rust calls the runtime through a table, but the linker binds C++ straight to cudart. Left alone,
//! a `<<<>>>` launch would do nothing where there is no GPU, and where there is one it would be
//! given simulated addresses. So the first instruction of each real function is replaced with a
//! jump to the simulator's, which is safe to do because the real runtime is never used again.

use std::ffi::{CString, c_void};
use std::io::Write;

use cuda_sys::runtime::{
    CUDART_VERSION, TABLE, cudaError, cudaLaunchKernel, cudaStream_t, cudaSuccess, dim3,
};
use region::Protection;

type Code = *const c_void;

// Functions that only nvcc's own code calls. Only their addresses are taken.
unsafe extern "C" {
    fn __cudaInitModule();
    fn __cudaGetKernel();
    fn __cudaLaunchKernel();
    fn __cudaLaunchKernel_ptsz();
}

macro_rules! functions_by_name {
    ($($name:ident)*) => {{
        unsafe extern "C" {
            $(fn $name();)*
        }
        &[$((stringify!($name), $name as Code)),*]
    }};
}

/// What code built with `--default-stream per-thread` calls. Each goes where its plain form does,
/// so stream 0 means the legacy stream here, which orders all that the thread's own stream would.
const PER_THREAD: &[(&str, Code)] = functions_by_name!(
    cudaEventRecord_ptsz cudaEventRecordWithFlags_ptsz cudaFreeAsync_ptsz cudaGraphLaunch_ptsz
    cudaLaunchCooperativeKernel_ptsz cudaLaunchHostFunc_ptsz cudaLaunchKernel_ptsz
    cudaLaunchKernelExC_ptsz cudaMallocAsync_ptsz cudaMallocFromPoolAsync_ptsz cudaMemcpy_ptds
    cudaMemcpy2D_ptds cudaMemcpy2DAsync_ptsz cudaMemcpy2DFromArray_ptds
    cudaMemcpy2DFromArrayAsync_ptsz cudaMemcpy2DToArray_ptds cudaMemcpy2DToArrayAsync_ptsz
    cudaMemcpy3D_ptds cudaMemcpy3DAsync_ptsz cudaMemcpyAsync_ptsz cudaMemcpyFromSymbol_ptds
    cudaMemcpyFromSymbolAsync_ptsz cudaMemcpyToSymbol_ptds cudaMemcpyToSymbolAsync_ptsz
    cudaMemset_ptds cudaMemset2D_ptds cudaMemset2DAsync_ptsz cudaMemset3D_ptds
    cudaMemset3DAsync_ptsz cudaMemsetAsync_ptsz cudaStreamAddCallback_ptsz cudaStreamQuery_ptsz
    cudaStreamSynchronize_ptsz cudaStreamWaitEvent_ptsz
);

/// From CUDA 13 on, `<<<>>>` turns the kernel's address into a handle first, and launches that.
/// Each real function is listed with its replacement.
const FOR_NVCC_13: &[(Code, Code)] = if CUDART_VERSION >= 13000 {
    &[
        (__cudaGetKernel as Code, get_kernel as Code),
        (__cudaLaunchKernel as Code, launch as Code),
        (__cudaLaunchKernel_ptsz as Code, launch as Code),
    ]
} else {
    &[]
};

/// Takes each symbol of the runtime's table with its replacement, which is null if it has none.
pub(super) fn runtime(answers: &[(CString, Code)]) -> Result<(), String> {
    let real = TABLE.default_resolver().map_err(|error| error.to_string())?;
    let public = answers.iter().map(|(symbol, ours)| (real(symbol), *ours));
    let per_thread = PER_THREAD.iter().filter_map(|(name, function)| {
        let plain = TABLE.symbol(name.rsplit_once('_')?.0)?;
        Some((*function, answers.iter().find(|(symbol, _)| **symbol == *plain)?.1))
    });
    let for_nvcc =
        FOR_NVCC_13.iter().copied().chain([(__cudaInitModule as Code, init_module as Code)]);
    for (from, to) in public.chain(per_thread).chain(for_nvcc) {
        if !from.is_null() && !to.is_null() {
            // SAFETY: both are functions with one signature, and nothing has used the runtime.
            unsafe { overwrite(from, &jump(from, to)) }.map_err(|error| {
                format!("the system does not let it redirect the CUDA runtime: {error}")
            })?;
        }
    }
    Ok(())
}

/// # Safety
///
/// `function` must have room for `code`, and no thread may be running it.
unsafe fn overwrite(function: Code, code: &[u8]) -> region::Result<()> {
    // SAFETY: the caller's promise. The page stays executable for the other code that is on it.
    unsafe {
        region::protect(function, code.len(), Protection::READ_WRITE_EXECUTE)?;
        function.cast_mut().cast::<u8>().copy_from(code.as_ptr(), code.len());
        #[cfg(target_arch = "aarch64")]
        {
            unsafe extern "C" {
                fn __clear_cache(start: Code, end: Code);
            }
            __clear_cache(function, function.byte_add(code.len()));
        }
        region::protect(function, code.len(), Protection::READ_EXECUTE)
    }
}

/// Returns `jmp to`. The far form, through r11, is for a cudart that is a shared library.
#[cfg(target_arch = "x86_64")]
fn jump(from: Code, to: Code) -> Vec<u8> {
    match i32::try_from(to.addr().wrapping_sub(from.addr() + 5) as isize) {
        Ok(distance) => [&[0xe9][..], &distance.to_le_bytes()].concat(),
        Err(_) => [&[0x49, 0xbb][..], &to.addr().to_le_bytes(), &[0x41, 0xff, 0xe3]].concat(),
    }
}

/// Returns `b to`. The far form, through x16, is for a cudart that is a shared library.
#[cfg(target_arch = "aarch64")]
fn jump(from: Code, to: Code) -> Vec<u8> {
    let words = to.addr().wrapping_sub(from.addr()) as isize / 4;
    if (-(1 << 25)..1 << 25).contains(&words) {
        return (0x1400_0000 | words as u32 & 0x03ff_ffff).to_le_bytes().into();
    }
    let [load, branch] = [0x5800_0050_u32, 0xd61f_0200].map(u32::to_le_bytes);
    [&load[..], &branch, &to.addr().to_le_bytes()].concat()
}

/// A kernel's handle is its host address.
unsafe extern "C" fn get_kernel(handle: *mut Code, kernel: Code) -> cudaError {
    // SAFETY: nvcc's code passes the address of a variable.
    unsafe { handle.write(kernel) };
    cudaSuccess
}

unsafe extern "C" fn launch(
    kernel: Code,
    grid: dim3,
    block: dim3,
    args: *mut *mut c_void,
    shared: usize,
    stream: cudaStream_t,
) -> cudaError {
    // SAFETY: the caller keeps the same contract.
    unsafe { cudaLaunchKernel(kernel, grid, block, args, shared, stream) }
}

/// Host code calls this before it first touches a `__managed__` variable. It ignores a failure,
/// and would go on to read through a null pointer.
extern "C" fn init_module() {
    _ = writeln!(
        std::io::stderr(),
        "cuda-sim: C++ host code uses a `__managed__` variable, which the simulator does not \
         model: run this on a GPU, or reach the variable from Rust"
    );
    std::process::abort();
}

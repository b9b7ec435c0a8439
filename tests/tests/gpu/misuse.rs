//! The codes that common mistakes get, which must be the same on a GPU and on the simulator.

use std::ffi::c_void;
use std::ptr::null_mut;

use cuda_safe::sys::driver::*;
use cuda_safe::sys::runtime::*;
use cuda_safe::{Launch, Module};
use cuda_sim::FindingKind::{DoubleFree, Fault, OutOfBounds, UseAfterFree};
use cuda_tests::{gpu, in_child, kernels, stall};

/// Makes each call, and reports all that differ at once.
macro_rules! assert_codes {
    ($($call:expr => $expected:expr,)*) => {{
        let mut wrong = Vec::new();
        $(
            let got = unsafe { $call };
            if got != $expected {
                wrong.push(format!("{} gave {:?}", stringify!($call), got.name()));
            }
        )*
        assert!(wrong.is_empty(), "{wrong:#?}");
    }};
}

#[test]
fn mistakes_with_memory() {
    in_child(|| {
        let gpu = gpu();
        let (mut p, mut q, mut host, mut data) = (0, 0, null_mut(), [0_u8; 8192]);
        let (data, s) = (data.as_mut_ptr().cast::<c_void>(), gpu.a.as_raw());
        assert_codes! {
            cuMemAlloc(&mut p, 0) => CUDA_ERROR_INVALID_VALUE,
            cuMemAlloc(null_mut(), 0) => CUDA_ERROR_INVALID_VALUE,
            cuMemAlloc(&mut p, 1 << 46) => CUDA_ERROR_OUT_OF_MEMORY,
            cuMemAllocAsync(&mut p, 0, s) => CUDA_SUCCESS,
            cuMemHostAlloc(&mut host, 0, 0) => CUDA_SUCCESS,
            cuMemAlloc(&mut p, 4096) => CUDA_SUCCESS,
            cuMemcpyHtoD(p, data, 8192) => CUDA_ERROR_INVALID_VALUE,
            cuMemcpyDtoHAsync(data, p + 4000, 100, s) => CUDA_ERROR_INVALID_VALUE,
            cuMemcpyHtoD(0, data, 8) => CUDA_ERROR_INVALID_VALUE,
            cuMemcpyHtoD(p, null_mut(), 8) => CUDA_ERROR_INVALID_VALUE,
            cuMemcpyHtoD(0, null_mut(), 0) => CUDA_SUCCESS,
            cuMemsetD8(p, 0, 4097) => CUDA_ERROR_INVALID_VALUE,
            cuMemsetD32(p + 2, 0, 1) => CUDA_ERROR_INVALID_VALUE,
            cuMemFree(p + 256) => CUDA_ERROR_INVALID_VALUE,
            cuMemFreeHost(data) => CUDA_ERROR_INVALID_VALUE,
            cuMemFree(0) => CUDA_SUCCESS,
            cuMemFree(p) => CUDA_SUCCESS,
            cuMemFree(p) => CUDA_ERROR_INVALID_VALUE,
            cuMemsetD8(p, 0, 1) => CUDA_ERROR_INVALID_VALUE,
            cuMemAlloc(&mut q, 16) => CUDA_SUCCESS,
            cudaMemcpy(q as _, data, 16, cudaMemcpyKind(9)) => cudaErrorInvalidMemcpyDirection,
            cudaMalloc(&mut host, 0) => cudaSuccess,
            cudaMalloc(&mut host, 1 << 46) => cudaErrorMemoryAllocation,
            cudaFree(data) => cudaErrorInvalidValue,
            cudaFree(q as _) => cudaSuccess,
        }
        gpu.expect_findings(&[OutOfBounds, OutOfBounds, OutOfBounds, DoubleFree, UseAfterFree]);
    });
}

#[test]
fn mistakes_with_contexts_streams_and_events() {
    let gpu = gpu();
    let own = gpu.ctx.device().new_context().unwrap();
    let foreign = own.new_event().unwrap();
    let [start, end] = [(); 2].map(|()| gpu.ctx.new_event().unwrap());
    let (start, end, s, mut ms) = (start.as_raw(), end.as_raw(), gpu.a.as_raw(), 0.0);
    assert_codes! {
        cuInit(1) => CUDA_ERROR_INVALID_VALUE,
        cuDeviceGet(&mut 0, -1) => CUDA_ERROR_INVALID_DEVICE,
        cuDeviceGetAttribute(&mut 0, CUdevice_attribute(99_999), 0) => CUDA_ERROR_INVALID_VALUE,
        cuStreamCreate(&mut null_mut(), 99) => CUDA_ERROR_INVALID_VALUE,
        cuEventCreate(&mut null_mut(), 99) => CUDA_ERROR_INVALID_VALUE,
        cuEventQuery(null_mut()) => CUDA_ERROR_INVALID_HANDLE,
        cuEventRecord(foreign.as_raw(), s) => CUDA_ERROR_INVALID_HANDLE,
        cuEventElapsedTime(&mut ms, start, end) => CUDA_ERROR_INVALID_HANDLE,
        cuCtxDisablePeerAccess(own.as_raw()) => CUDA_ERROR_PEER_ACCESS_NOT_ENABLED,
        cuCtxPushCurrent(null_mut()) => CUDA_ERROR_INVALID_VALUE,
    }
    stall(&gpu.a);
    assert_codes! {
        cuEventRecord(start, s) => CUDA_SUCCESS,
        cuEventRecord(end, s) => CUDA_SUCCESS,
        cuCtxSetCurrent(null_mut()) => CUDA_SUCCESS,
        cuMemAlloc(&mut 0, 8) => CUDA_ERROR_INVALID_CONTEXT,
        cuCtxSynchronize() => CUDA_ERROR_INVALID_CONTEXT,
        cuCtxPopCurrent(&mut null_mut()) => CUDA_ERROR_INVALID_CONTEXT,
        cuStreamSynchronize(s) => CUDA_SUCCESS,
        cuEventElapsedTime(&mut ms, start, end) => CUDA_SUCCESS,
    }
}

#[test]
fn mistakes_with_modules_and_launches() {
    let gpu = gpu();
    let module = Module::from_ptx(&gpu.ctx, kernels::PTX).unwrap();
    let (loaded, linked) =
        (module.kernel::<(u32,)>("delay").unwrap().as_raw(), kernels::delay::as_raw());
    let (mut value, s) = (0_u32, gpu.a.as_raw());
    let mut args = [(&raw mut value).cast::<c_void>()];
    let (args, size) = (args.as_mut_ptr(), |x: u32, y: u32| dim3 { x, y, z: 1 });
    let load =
        |text: &std::ffi::CStr| unsafe { cuModuleLoadData(&mut null_mut(), text.as_ptr().cast()) };
    let old = CUDA_VERSION < 13000 && !cuda_sim::is_installed();
    let bad_size = if old { cudaErrorInvalidConfiguration } else { cudaErrorInvalidValue };
    assert_codes! {
        cuModuleLoad(&mut null_mut(), c"no such file.ptx".as_ptr()) => CUDA_ERROR_FILE_NOT_FOUND,
        cuModuleLoadData(&mut null_mut(), c"some plain words, and no PTX".as_ptr().cast()) => CUDA_ERROR_INVALID_IMAGE,
        cuModuleGetFunction(&mut null_mut(), module.as_raw(), c"absent".as_ptr()) => CUDA_ERROR_NOT_FOUND,
        cuModuleGetGlobal(&mut 0, &mut 0, module.as_raw(), c"absent".as_ptr()) => CUDA_ERROR_NOT_FOUND,
        cuLaunchKernel(null_mut(), 1, 1, 1, 1, 1, 1, 0, s, args, null_mut()) => CUDA_ERROR_INVALID_HANDLE,
        cuLaunchKernel(loaded, 0, 1, 1, 1, 1, 1, 0, s, args, null_mut()) => CUDA_ERROR_INVALID_VALUE,
        cuLaunchKernel(loaded, 1, 65536, 1, 1, 1, 1, 0, s, args, null_mut()) => CUDA_ERROR_INVALID_VALUE,
        cuLaunchKernel(loaded, 1, 1, 1, 33, 32, 1, 0, s, args, null_mut()) => CUDA_ERROR_INVALID_VALUE,
        cuLaunchKernel(loaded, 1, 1, 1, 1, 1, 65, 0, s, args, null_mut()) => CUDA_ERROR_INVALID_VALUE,
        cuLaunchKernel(loaded, 1, 1, 1, 1, 1, 1, 49153, s, args, null_mut()) => CUDA_ERROR_INVALID_VALUE,
        cuLaunchKernel(loaded, 1, 1, 1, 1, 1, 1, 0, s, null_mut(), null_mut()) => CUDA_ERROR_INVALID_VALUE,
        cudaLaunchKernel(linked, size(1, 1), size(2048, 1), args, 0, s) => bad_size,
        cudaLaunchKernel(linked, size(0, 1), size(1, 1), args, 0, s) => bad_size,
        cudaGetLastError() => bad_size,
    }
    assert_eq!(load(c".version 8.0\n.target sm_75\n.entry k( {"), CUDA_ERROR_INVALID_PTX);
    assert_eq!(
        load(c".version 99.0\n.target sm_75\n.address_size 64\n"),
        CUDA_ERROR_UNSUPPORTED_PTX_VERSION
    );
}

/// Bad addresses are tried only on the simulator, for the reason that `delayed_trap` gives.
fn assert_fault(body: &str, code: CUresult) {
    let gpu = gpu();
    cuda_safe::set_drop_hook(|_| {});
    let ptx = format!(
        ".version 8.0\n.target sm_75\n.address_size 64
        .global .align 8 .b8 text[2] = {{120}};
        .extern .func __assertfail(.param .b64 a, .param .b64 b, .param .b32 c, .param .b64 d, .param .b64 e);
        .entry k() {{ .reg .b64 %p; {body} }}"
    );
    let kernel = Module::from_ptx(&gpu.ctx, &ptx).unwrap().kernel::<()>("k").unwrap();
    unsafe { kernel.launch(&gpu.a, Launch::new(1, 1), ()) }.unwrap();
    assert_codes! {
        cuStreamSynchronize(gpu.a.as_raw()) => code,
        cuMemAlloc(&mut 0, 8) => code,
        cudaDeviceSynchronize() => cudaError(code.0),
    }
    gpu.expect_findings(&[Fault]);
}

#[test]
fn a_trap_kills_the_context() {
    in_child(|| assert_fault("trap;", CUDA_ERROR_LAUNCH_FAILED));
}

#[test]
fn a_failed_assertion_kills_the_context() {
    const BODY: &str = "cvta.global.u64 %p, text; { .param .b64 a, b, d, e; .param .b32 c;
        st.param.b64 [a], %p; st.param.b64 [b], %p; st.param.b32 [c], 1; st.param.b64 [d], %p;
        st.param.b64 [e], 1; call __assertfail, (a, b, c, d, e); }";
    in_child(|| assert_fault(BODY, CUDA_ERROR_ASSERT));
}

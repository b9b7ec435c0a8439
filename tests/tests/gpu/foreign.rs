//! Work that other libraries queue.

use std::ffi::c_void;
use std::ptr;

use cuda_safe::sys::driver::*;
use cuda_safe::{Result, Stream, check};
use cuda_tests::{STALL_MS, gpu, in_child_with, kernels};

use crate::one;

#[test]
fn foreign_work_is_ordered_captured_and_kept_alive() -> Result<()> {
    let gpu = gpu();
    let (mut from, mut to) = (gpu.a.zeros::<i32>(1)?, gpu.a.zeros::<i32>(1)?);
    let (src, dst) = (from.as_raw(), to.as_raw());
    let copy = |raw| unsafe { check!(cuMemcpyDtoDAsync(dst, src, 4, raw)) };
    let (graph, ()) = gpu.ctx.capture(|s| s.foreign().reads(&from).writes(&mut to).run(copy)?)?;

    unsafe { kernels::delayed_store(&gpu.a, one(), &mut from, 5, STALL_MS)? };
    gpu.b.foreign().reads(&from).writes(&mut to).run(copy)??;
    assert_eq!(gpu.ctx.new_stream()?.download(&to)?, [5]);

    unsafe { kernels::delayed_store(&gpu.a, one(), &mut from, 6, STALL_MS)? };
    drop(from);
    let _in_its_place = gpu.a.upload(&[7])?;
    gpu.b.replay(&graph)?;
    assert_eq!(gpu.a.download(&to)?, [6]);
    Ok(())
}

#[test]
fn foreign_work_may_drop_a_buffer_of_its_stream() -> Result<()> {
    let gpu = gpu();
    let (mut x, workspace) = (gpu.a.zeros::<u8>(1)?, gpu.a.zeros::<u8>(1)?);
    gpu.a.foreign().writes(&mut x).run(|_| cuda_safe::close(workspace))?
}

#[test]
fn foreign_code_that_spoils_a_capture_gives_an_error_and_leaves_the_rest_usable() -> Result<()> {
    let gpu = gpu();
    let mut x = gpu.a.upload(&[1])?;
    let spoiled = gpu.ctx.capture(|s| {
        s.fork()?.fill(&mut x, 2)?;
        assert!(s.foreign().run(|raw| unsafe { check!(cuStreamSynchronize(raw)) })?.is_err());
        Ok(())
    });
    assert!(spoiled.unwrap_err().to_string().contains("CAPTURE_INVALIDATED"));
    gpu.ctx.synchronize()?;
    let (graph, ()) = gpu.ctx.capture(|s| crate::bump(s, &mut x, 10))?;
    gpu.a.replay(&graph)?;
    assert_eq!(gpu.a.download(&x)?, [11]);
    Ok(())
}

#[test]
#[ignore = "needs a real GPU"]
fn the_memory_of_a_graph_that_allocates_can_be_trimmed() -> Result<()> {
    let gpu = gpu();
    let scratch = |raw| unsafe {
        let mut address = 0;
        check!(cuMemAllocAsync(&mut address, 64 << 20, raw))?;
        check!(cuMemsetD8Async(address, 1, 64 << 20, raw)).and(check!(cuMemFreeAsync(address, raw)))
    };
    let (graph, ()) = gpu.ctx.capture(|s| s.foreign().run(scratch)?)?;
    gpu.a.replay(&graph).and(gpu.a.synchronize())?;
    assert!(gpu.ctx.graph_memory()? >= 64 << 20);
    drop(graph);
    gpu.ctx.trim_graph_memory()?;
    assert_eq!(gpu.ctx.graph_memory()?, 0);
    Ok(())
}

type Handle = *mut c_void;
type Scalar = *const f32;
#[rustfmt::skip]
type Sgemm = unsafe extern "C" fn(
    Handle, i32, i32, i32, i32, i32, Scalar, u64, i32, u64, i32, Scalar, u64, i32,
) -> i32;

fn multiply_with_cublas() -> Result<(), Box<dyn std::error::Error>> {
    const N: usize = 64;
    let gpu = gpu();
    let major = CUDA_VERSION / 1000;
    let names =
        ["", "/usr/local/cuda/lib64/"].map(|folder| format!("{folder}libcublas.so.{major}"));
    let [first, second] =
        names.each_ref().map(|name| move || unsafe { libloading::Library::new(name) });
    let library = Box::leak(Box::new(first().or_else(|_| second())?));
    let (create, set_stream, sgemm) = unsafe {
        (
            *library.get::<unsafe extern "C" fn(*mut Handle) -> i32>("cublasCreate_v2")?,
            *library.get::<unsafe extern "C" fn(Handle, CUstream) -> i32>("cublasSetStream_v2")?,
            *library.get::<Sgemm>("cublasSgemm_v2")?,
        )
    };
    let mut handle = ptr::null_mut();
    assert_eq!(gpu.a.foreign().run(|_| unsafe { create(&mut handle) })?, 0);

    let mut a = gpu.a.zeros::<f32>(N * N)?;
    let square = |s: &Stream| {
        let mut c = s.zeros::<f32>(N * N)?;
        let (n, from, to) = (N as i32, a.as_raw(), c.as_raw());
        let statuses = s.foreign().reads(&a).writes(&mut c).run(|raw| unsafe {
            [
                set_stream(handle, raw),
                sgemm(handle, 0, 0, n, n, n, &1.0, from, n, from, n, &0.0, to, n),
            ]
        })?;
        assert_eq!(statuses, [0, 0]);
        Ok(c)
    };
    let (graph, c) = gpu.ctx.capture(square)?;
    for value in [2.0, 3.0] {
        cuda_tests::stall(&gpu.a);
        gpu.a.fill(&mut a, value).and(gpu.b.replay(&graph))?;
        assert!(gpu.a.download(&c)? == [value * value * N as f32; N * N]);
    }
    Ok(())
}

#[test]
#[ignore = "needs a real GPU and cuBLAS"]
fn cublas_can_be_captured() {
    // Loading all of its kernels at once would be slow.
    let lazily =
        |command: &mut std::process::Command| _ = command.env("CUDA_MODULE_LOADING", "LAZY");
    in_child_with(lazily, || multiply_with_cublas().unwrap());
}

//! The crates in tests/consumers that share a process with us.

use std::process::Command;
use std::{env, ptr};

use anyhow::Result;
use cuda_safe::{Launch, Stream, check, runtime};
use cuda_tests::{STALL_MS, gpu, in_child_with, kernels, stall};
use cudarc::driver::{CudaContext, DevicePtr, LaunchConfig, PushKernelArg};

use crate::{bump, one};

/// Loading all of a large library's kernels at once would be slow.
fn lazily(command: &mut Command) {
    command.env("CUDA_MODULE_LOADING", "LAZY");
}

fn multiply_with_cublas() -> Result<()> {
    const N: usize = 64;
    let (gpu, cublas, mut handle) = (gpu(), cublas_sys::Cublas::load()?, ptr::null_mut());
    assert_eq!(gpu.a.foreign().run(|_| unsafe { (cublas.cublasCreate)(&mut handle) })?, 0);
    let mut a = gpu.a.zeros::<f32>(N * N)?;
    // It takes each column of `a` to the next.
    let b =
        gpu.a.upload(&Vec::from_iter((0..N * N).map(|at| f32::from(at / N == (at + 1) % N))))?;
    let multiply = |s: &Stream, a: &cuda_safe::Buffer<f32>| {
        let (mut c, n) = (s.zeros::<f32>(N * N)?, N as i32);
        let statuses = s.foreign().run_on((a, &b, &mut c), |raw, (a, b, c)| unsafe {
            let set = (cublas.cublasSetStream)(handle, raw);
            [set, (cublas.cublasSgemm)(handle, 0, 0, n, n, n, &1.0, a, n, b, n, &0.0, c, n)]
        })?;
        assert_eq!(statuses, [0, 0]);
        Ok(c)
    };
    let (graph, replayed) = gpu.ctx.capture(|s| multiply(s, &a))?;
    for first in [2, 3, 4] {
        let mut data = Vec::from_iter((first..first + N * N).map(|value| value as f32));
        let staged = gpu.a.upload(&data)?;
        stall(&gpu.a);
        gpu.a.copy(&staged, &mut a)?;
        let direct = multiply(&gpu.b, &a)?;
        gpu.b.replay(&graph).and(gpu.a.fill(&mut a, 0.0))?;
        data.rotate_right(N);
        assert!(gpu.a.download(&direct)? == data && gpu.a.download(&replayed)? == data);
    }
    assert_eq!(unsafe { (cublas.cublasDestroy)(handle) }, 0);
    Ok(())
}

#[test]
#[ignore = "needs a real GPU and cuBLAS"]
fn cublas_multiplies_our_buffers_in_order_and_can_be_captured() {
    in_child_with(lazily, || multiply_with_cublas().unwrap());
}

#[test]
fn c_code_calls_the_driver_through_our_table() -> Result<()> {
    let gpu = gpu();
    stall(&gpu.a);
    let mut x = gpu.a.upload(&[1, 2])?;
    gpu.b
        .foreign()
        .run_on(&mut x, |raw, x| unsafe { check!(own_c_sys::fill_by_driver(raw, x, 7, 2)) })??;
    assert_eq!(gpu.a.download(&x)?, [7, 7]);
    Ok(())
}

#[test]
fn a_launch_that_another_build_script_compiled_runs_or_fails() -> Result<()> {
    let gpu = gpu();
    let (x, mut y) = (gpu.a.upload(&[3])?, gpu.a.zeros::<u32>(1)?);
    gpu.a.foreign().run_on((&x, &mut y), |raw, (x, y)| unsafe {
        own_c_sys::launch_squares(raw, x, y, 1);
    })?;
    if cuda_sim::is_installed() {
        // The simulator has no PTX for it.
        let error = runtime::take_last_error().unwrap_err().to_string();
        assert!(error.contains("kernels that cuda-kernels-build has compiled"), "{error}");
    } else {
        assert_eq!(runtime::take_last_error().and(gpu.a.download(&y))?, [9]);
    }
    Ok(())
}

#[test]
#[ignore = "needs a real GPU"]
fn c_and_cuda_code_of_another_crate_share_our_runtime() -> Result<()> {
    let gpu = gpu();
    stall(&gpu.a);
    let (x, mut y) = (gpu.a.upload(&[2, 3, 4])?, gpu.b.zeros::<u32>(3)?);
    let mut launch = |threads: u32| {
        gpu.b.foreign().run_on((&x, &mut y), |raw, (x, y)| unsafe {
            own_c_sys::launch_squares(raw, x, y, threads);
            check!(own_c_sys::clear_by_runtime(raw, y, 1))
        })
    };
    launch(3)?.and(runtime::take_last_error())?;
    // We see its failure only if there is one runtime.
    assert!(launch(5000)?.is_ok() && runtime::take_last_error().is_err());
    assert_eq!(gpu.a.download(&y)?, [0, 9, 16]);
    Ok(())
}

#[test]
#[ignore = "needs a real GPU"]
fn cudarc_and_we_use_each_others_streams_and_memory() -> Result<()> {
    let (gpu, ctx) = (gpu(), CudaContext::new(0)?);
    let (stream, other) = (ctx.new_stream()?, ctx.new_stream()?);
    let store = ctx.load_module(kernels::PTX.into())?.load_function("delayed_store")?;
    let config = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };

    let mut slice = stream.clone_htod(&[1, 2])?;
    unsafe { other.launch_builder(&store).arg(&mut slice).arg(&10).arg(&STALL_MS).launch(config)? };
    let address = slice.device_ptr(&ctx.default_stream()).0;
    let (mut theirs, on_theirs) =
        (beside_cudarc::buffer_of(slice)?, beside_cudarc::stream_of(&stream)?);
    bump(&gpu.a, &mut theirs, 1).and(bump(&on_theirs, &mut theirs, 1))?;
    assert_eq!((theirs.as_raw(), gpu.b.download(&theirs)?), (address, vec![12, 4]));
    assert_eq!(on_theirs.as_raw().cast(), stream.cu_stream());

    let mut ours = gpu.a.zeros::<i32>(2)?;
    unsafe { kernels::delayed_store(&gpu.a, one(), &mut ours.slice_mut(1..)?, 6, STALL_MS)? };
    let address = ours.as_raw();
    unsafe {
        beside_cudarc::lend(&ctx, &gpu.b, &mut ours, |stream, slice| -> Result<()> {
            assert_eq!(
                (stream.cu_stream().cast(), slice.device_ptr(stream).0),
                (gpu.b.as_raw(), address)
            );
            assert_eq!(other.clone_dtoh(slice)?, [0, 6]);
            stream.launch_builder(&store).arg(slice).arg(&5).arg(&STALL_MS).launch(config)?;
            Ok(())
        })??;
        cuda_kernels::increment(&gpu.a, Launch::linear(2), &mut ours, 1, 2)?;
    }
    assert_eq!(gpu.a.download(&ours)?, [6, 7]);
    Ok(())
}

#[test]
#[ignore = "needs a real GPU and PyTorch"]
fn pytorch_and_we_exchange_tensors_while_both_are_busy() -> Result<()> {
    // Cargo puts the library beside this program, and a bundle has it one folder up.
    let (_turn, program) = (gpu(), env::current_exe()?);
    let mut places = program.ancestors().skip(1).map(|folder| folder.join("libtorch_module.so"));
    let mut python = Command::new("python3");
    python.args(["-c", torch_module::SCRIPT]).arg(places.find(|file| file.exists()).unwrap());
    lazily(&mut python);
    let output = python.output()?;
    let said = String::from_utf8([output.stdout, output.stderr].concat())?;
    let parts = ["tensors went both ways", "make it contiguous", "are `f32`, not `i32`"];
    assert!(output.status.success() && parts.iter().all(|part| said.contains(part)), "{said}");
    Ok(())
}

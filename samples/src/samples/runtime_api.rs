//! Adds 1 to sixteen integers with a linked kernel: once as C would, and once safely.

use std::ffi::c_void;
use std::ptr;

use anyhow::{Result, ensure};
use cuda_safe::sys::runtime::*;
use cuda_safe::{Context, Launch, check};

use super::spaced;

pub(super) fn run() -> Result<()> {
    let before: Vec<i32> = (0..16).collect();
    for (way, add_one) in [("raw calls", raw as fn(&[i32]) -> _), ("the safe layer", safe)] {
        let after = add_one(&before)?;
        println!("With {way}:\nbefore: {}\nafter:  {}", spaced(&before), spaced(&after));
        ensure!(after.into_iter().eq(1..=16), "each value should have grown by 1");
    }
    Ok(())
}

fn raw(values: &[i32]) -> cuda_safe::Result<Vec<i32>> {
    let (bytes, mut n) = (size_of_val(values), values.len() as i32);
    let (grid, block) = (dim3 { x: 1, y: 1, z: 1 }, dim3 { x: 256, y: 1, z: 1 });
    let kernel = cuda_kernels::sum_self::as_raw();
    let mut after = vec![0; values.len()];
    let mut device: *mut c_void = ptr::null_mut();

    // SAFETY: each copy is as large as both of its ends, and the kernel takes `(int *, int)`.
    unsafe {
        check!(cudaMalloc(&mut device, bytes))?;
        check!(cudaMemcpy(device, values.as_ptr().cast(), bytes, cudaMemcpyHostToDevice))?;
        let mut args: [*mut c_void; 2] = [(&raw mut device).cast(), (&raw mut n).cast()];
        check!(cudaLaunchKernel(kernel, grid, block, args.as_mut_ptr(), 0, ptr::null_mut()))?;
        check!(cudaGetLastError())?;
        check!(cudaMemcpy(after.as_mut_ptr().cast(), device, bytes, cudaMemcpyDeviceToHost))?;
        check!(cudaFree(device))?;
    }
    Ok(after)
}

fn safe(values: &[i32]) -> cuda_safe::Result<Vec<i32>> {
    let stream = Context::primary(0)?.new_stream()?;
    let mut buffer = stream.upload(values)?;
    // SAFETY: the kernel touches only as many elements as it is told that there are.
    unsafe {
        cuda_kernels::sum_self(&stream, Launch::new(1, 256), &mut buffer, values.len() as i32)?
    };
    stream.download(&buffer)
}

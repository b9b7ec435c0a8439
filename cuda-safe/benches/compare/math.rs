//! cuda-math against the same calls of NVIDIA's libraries, each timed to its completion.

use std::ptr;

use anyhow::Result;
use cuda_math::{Blas, Fft, Matmul, Matrix, MatrixMut, Random};
use cuda_safe::half::f16;
use cuda_safe::num_complex::Complex32;
use cuda_safe::sys::runtime::{CUDA_R_16F, CUDA_R_32F};
use cuda_safe::sys::{cublas::*, cublaslt::*, cufft::*, curand::*};
use cuda_safe::{Stream, check};

use crate::race::{Races, Side, Work, timed};

const CALLS: u32 = 100;

/// Races `CALLS` calls of each side.
fn race(
    races: &mut Races,
    stream: &Stream,
    name: &str,
    mut call: impl FnMut(Side) -> cuda_safe::Result<()>,
) {
    races.run(&format!("math/{name}"), Work::Calls(CALLS), &Side::TWO, |side| {
        timed(|| Ok((0..CALLS).try_for_each(|_| call(side)).and(stream.synchronize())?))
    });
}

pub(crate) fn run(races: &mut Races, stream: &Stream) -> Result<()> {
    products(races, stream)?;
    [64, 2048].into_iter().try_for_each(|size| light_product(races, stream, size))?;
    transforms(races, stream)?;
    numbers(races, stream)
}

fn products(races: &mut Races, stream: &Stream) -> Result<()> {
    let (blas, workspace) = (Blas::new(stream.context())?, stream.zeros::<u8>(32 << 20)?);
    let mut raw = ptr::null_mut();
    // SAFETY: the output is valid, and the workspace outlives the handle.
    unsafe {
        check!(cublasCreate_v2(&mut raw))?;
        check!(cublasSetMathMode(raw, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION))?;
        check!(cublasSetStream_v2(raw, stream.as_raw()))?;
        check!(cublasSetWorkspace_v2(raw, workspace.as_raw() as _, workspace.len()))?;
    }
    for size in [64, 2048] {
        let values = Vec::from_iter((0..size * size).map(|_| f16::from_f32(fastrand::f32() - 0.5)));
        let (a, b, mut c) =
            (stream.upload(&values)?, stream.upload(&values)?, stream.upload(&values)?);
        let (n, [alpha, beta]) = (size as i32, [&1.0_f32, &0.0].map(|x| ptr::from_ref(x).cast()));
        race(races, stream, &format!("f16 product, {size} cubed"), |side| {
            if side == Side::Safe {
                let [a, b] = [&a, &b].map(|memory| Matrix::column_major(memory, size, size));
                return blas.gemm(
                    stream,
                    1.0,
                    a,
                    b,
                    0.0,
                    MatrixMut::column_major(&mut c, size, size),
                );
            }
            let (plain, ty) = (CUBLAS_OP_N, CUDA_R_16F);
            // SAFETY: each matrix has `n` by `n` elements.
            #[rustfmt::skip]
            let outcome = unsafe {
                check!(cublasGemmEx(
                    raw, plain, plain, n, n, n, alpha, a.as_raw() as _, ty, n, b.as_raw() as _, ty, n,
                    beta, c.as_raw() as _, ty, n, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT
                ))
            };
            outcome
        });
    }
    // SAFETY: nothing uses it any more.
    Ok(unsafe { check!(cublasDestroy_v2(raw)) }?)
}

/// cuBLASLt. The raw side has its descriptors and its algorithm beforehand, as ours has in its cache.
fn light_product(races: &mut Races, stream: &Stream, size: usize) -> Result<()> {
    let (blas, workspace) = (Blas::new(stream.context())?, stream.zeros::<u8>(32 << 20)?);
    let (a, mut c) = (stream.zeros::<f16>(size * size)?, stream.zeros::<f16>(size * size)?);
    let (n, bytes, factors) = (size as u64, workspace.len(), [1.0_f32, 0.0]);
    let [alpha, beta] = factors.each_ref().map(|x| ptr::from_ref(x).cast());
    let (mut handle, mut operation, mut layout, mut limits) = Default::default();
    let (mut choice, mut found) = (cublasLtMatmulHeuristicResult_t::default(), 0);
    // SAFETY: the outputs are valid, each matrix has `n` by `n` elements, and the workspace has `bytes`.
    #[rustfmt::skip]
    unsafe {
        check!(cublasCreate_v2(&mut handle))?;
        check!(cublasLtMatmulDescCreate(&mut operation, CUBLAS_COMPUTE_32F, CUDA_R_32F))?;
        check!(cublasLtMatrixLayoutCreate(&mut layout, CUDA_R_16F, n, n, n as i64))?;
        check!(cublasLtMatmulPreferenceCreate(&mut limits))?;
        let (most, value) = (CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, ptr::from_ref(&bytes).cast());
        check!(cublasLtMatmulPreferenceSetAttribute(limits, most, value, size_of_val(&bytes)))?;
        check!(cublasLtMatmulAlgoGetHeuristic(
            handle.cast(), operation, layout, layout, layout, layout, limits, 1, &mut choice, &mut found
        ))?;
        anyhow::ensure!(found == 1, "cuBLASLt has no algorithm");
        race(races, stream, &format!("cuBLASLt product, {size} cubed"), |side| {
            if side == Side::Safe {
                let [left, right] = [(); 2].map(|()| Matrix::column_major(&a, size, size));
                let out = MatrixMut::column_major(&mut c, size, size);
                return blas.matmul(stream, Matmul::new(), left, right, out);
            }
            let [a, c, workspace] = [a.as_raw(), c.as_raw(), workspace.as_raw()].map(|at| at as *mut _);
            check!(cublasLtMatmul(
                handle.cast(), operation, alpha, a, layout, a, layout, beta, c, layout, c, layout,
                &choice.algo, workspace, bytes, stream.as_raw()
            ))
        });
        check!(cublasLtMatmulPreferenceDestroy(limits))?;
        check!(cublasLtMatrixLayoutDestroy(layout))?;
        check!(cublasLtMatmulDescDestroy(operation))?;
        check!(cublasDestroy_v2(handle))?;
    };
    Ok(())
}

fn transforms(races: &mut Races, stream: &Stream) -> Result<()> {
    for len in [1 << 10, 1 << 22] {
        let (input, mut output) = (stream.zeros::<Complex32>(len)?, stream.zeros(len)?);
        let (mut plan, mut raw, dense) = (Fft::new(stream, &[len], 1)?, 0, ptr::null_mut());
        // SAFETY: the outputs are valid, and both buffers have the plan's length.
        unsafe {
            check!(cufftCreate(&mut raw))?;
            let (size, bytes) = (&mut (len as i64), &mut 0);
            check!(cufftMakePlanMany64(
                raw, 1, size, dense, 1, 0, dense, 1, 0, CUFFT_C2C, 1, bytes
            ))?;
            check!(cufftSetStream(raw, stream.as_raw()))?;
            race(races, stream, &format!("transform of {len}"), |side| match side {
                Side::Safe => plan.forward(stream, &input, &mut output),
                _ => check!(cufftExecC2C(
                    raw,
                    input.as_raw() as _,
                    output.as_raw() as _,
                    CUFFT_FORWARD
                )),
            });
            check!(cufftDestroy(raw))?;
        }
    }
    Ok(())
}

fn numbers(races: &mut Races, stream: &Stream) -> Result<()> {
    let (mut random, mut raw) = (Random::new(stream, 1)?, ptr::null_mut());
    // SAFETY: the output is valid, and the buffer has `len` elements.
    unsafe {
        check!(curandCreateGenerator(&mut raw, CURAND_RNG_PSEUDO_DEFAULT))?;
        check!(curandSetStream(raw, stream.as_raw()))?;
        for len in [1 << 10, 1 << 22] {
            let mut out = stream.zeros::<f32>(len)?;
            race(races, stream, &format!("{len} normal numbers"), |side| match side {
                Side::Safe => random.normal(stream, 0.0, 1.0, &mut out),
                _ => check!(curandGenerateNormal(raw, out.as_raw() as _, len, 0.0, 1.0)),
            });
        }
        Ok(check!(curandDestroyGenerator(raw))?)
    }
}

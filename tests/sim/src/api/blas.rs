//! cuBLAS's handles and matrix products.

use std::ffi::{c_int, c_longlong, c_void};

use cuda_sys::cublas::*;
use cuda_sys::driver::{CUDA_ERROR_INVALID_VALUE, CUDA_SUCCESS, CUresult, CUstream};
use cuda_sys::runtime::cudaDataType;

use super::{Status, handle, of, put};
use crate::world::{Gemm, Operand, Result, World, invalid};

functions! { cublas, cublasStatus_t, |w, what|
    cublasCreate_v2(out: *mut cublasHandle_t) => w.current().and_then(|_| {
        let id = w.new_id();
        w.blas_streams.insert(id, 0);
        put(out, handle(id))
    });
    cublasDestroy_v2(h: cublasHandle_t) on of(h) =>
        stream_of(w, h).and_then(|_| {
            w.blas_streams.remove(&h.addr());
            w.synchronize_context(w.current()?)
        });
    cublasSetStream_v2(h: cublasHandle_t, s: CUstream) on of(h) =>
        stream_of(w, h).map(|_| _ = w.blas_streams.insert(h.addr(), s.addr()));
    cublasSetWorkspace_v2(h: cublasHandle_t, start: *mut c_void, bytes: usize) on of(h) =>
        stream_of(w, h).and_then(|_| w.check_span(what, start as u64, bytes)).map(drop);
    cublasSetMathMode(h: cublasHandle_t, mode: cublasMath_t) on of(h) => stream_of(w, h).map(drop);
    cublasGemmEx(
        h: cublasHandle_t, op_a: cublasOperation_t, op_b: cublasOperation_t,
        m: c_int, n: c_int, k: c_int, alpha: *const c_void,
        a: *const c_void, type_a: cudaDataType, lda: c_int,
        b: *const c_void, type_b: cudaDataType, ldb: c_int, beta: *const c_void,
        c: *mut c_void, type_c: cudaDataType, ldc: c_int,
        compute: cublasComputeType_t, algorithm: cublasGemmAlgo_t
    ) on of(h) => gemm(w, what, h, [m, n, k], 1, ([alpha, beta], compute), [
        operand(a, type_a, lda, 0, op_a),
        operand(b, type_b, ldb, 0, op_b),
        operand(c, type_c, ldc, 0, CUBLAS_OP_N),
    ]);
    cublasGemmStridedBatchedEx(
        h: cublasHandle_t, op_a: cublasOperation_t, op_b: cublasOperation_t,
        m: c_int, n: c_int, k: c_int, alpha: *const c_void,
        a: *const c_void, type_a: cudaDataType, lda: c_int, stride_a: c_longlong,
        b: *const c_void, type_b: cudaDataType, ldb: c_int, stride_b: c_longlong, beta: *const c_void,
        c: *mut c_void, type_c: cudaDataType, ldc: c_int, stride_c: c_longlong, count: c_int,
        compute: cublasComputeType_t, algorithm: cublasGemmAlgo_t
    ) on of(h) => gemm(w, what, h, [m, n, k], count, ([alpha, beta], compute), [
        operand(a, type_a, lda, stride_a, op_a),
        operand(b, type_b, ldb, stride_b, op_b),
        operand(c, type_c, ldc, stride_c, CUBLAS_OP_N),
    ]);
}

fn stream_of(world: &World, blas: cublasHandle_t) -> Result<CUstream> {
    let stream = world.blas_streams.get(&blas.addr());
    stream.map_or_else(|| invalid("that is not a live cuBLAS handle"), |id| Ok(handle(*id)))
}

fn operand(
    start: *const c_void,
    ty: cudaDataType,
    leading: c_int,
    stride: c_longlong,
    operation: cublasOperation_t,
) -> Operand {
    Operand { start: start as u64, ty, leading, stride, transposed: operation != CUBLAS_OP_N }
}

/// # Safety
///
/// The factors must point to host values of the type that goes with the compute type.
unsafe fn gemm(
    world: &mut World,
    what: &str,
    blas: cublasHandle_t,
    sizes: [c_int; 3],
    count: c_int,
    (factors, compute): ([*const c_void; 2], cublasComputeType_t),
    operands: [Operand; 3],
) -> Result {
    // SAFETY: the caller's promise.
    let factors = factors.map(|factor| unsafe {
        match compute {
            CUBLAS_COMPUTE_16F => factor.cast::<half::f16>().read().into(),
            CUBLAS_COMPUTE_64F => factor.cast::<f64>().read(),
            _ => factor.cast::<f32>().read().into(),
        }
    });
    let stream = world.stream(stream_of(world, blas)?)?;
    world.queue_gemm(what, stream, Gemm { sizes, count, factors, operands })
}

impl Status for cublasStatus_t {
    fn call(
        name: &'static str,
        machine: Option<usize>,
        body: impl Fn(&mut World, &str) -> Result,
    ) -> Self {
        match CUresult::call(name, machine, body) {
            CUDA_SUCCESS => CUBLAS_STATUS_SUCCESS,
            CUDA_ERROR_INVALID_VALUE => CUBLAS_STATUS_INVALID_VALUE,
            _ => CUBLAS_STATUS_EXECUTION_FAILED,
        }
    }
}

/// Answers for the math libraries. What is not modelled is missing, so that a real library, which
/// would take the simulator's addresses to a real GPU, is never loaded.
pub(super) fn install() -> std::result::Result<(), String> {
    let entries = table();
    let blas = |symbol: &std::ffi::CStr| {
        let found = entries.iter().find(|(name, _)| name.as_bytes() == symbol.to_bytes());
        found.map_or(std::ptr::null(), |(_, address)| *address)
    };
    let tables =
        [&TABLE, &cuda_sys::cublaslt::TABLE, &cuda_sys::cufft::TABLE, &cuda_sys::curand::TABLE];
    // SAFETY: each entry has its symbol's signature, and is a plain function.
    let fill = |table: &cuda_sys::Table| unsafe { table.set_resolver(blas) };
    tables.into_iter().try_for_each(fill).map_err(|error| error.to_string())
}

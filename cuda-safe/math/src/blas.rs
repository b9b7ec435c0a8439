//! cuBLAS's handles and workspaces, and its matrix products.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::Arc;
use std::{fmt, ptr};

use cuda_safe::half::f16;
use cuda_safe::{
    Buffer, Context, Memory, MemoryMut, Operands, Result, Stream, check, outside_capture,
};
use cuda_sys::cublas::*;
use cuda_sys::driver::CUstream;
use cuda_sys::runtime::{CUDA_R_16F, CUDA_R_32F, CUDA_R_64F};
use parking_lot::Mutex;

use crate::handle::{Handle, check_context, check_len, library_call, live_stream};
use crate::matmul::Plans;
use crate::matrix::{Layout, Shapes};
use crate::types::type_of;
use crate::{Element, Float, Matrix, MatrixMut, Product};

/// Up to this many streams get a handle and a workspace of their own. More streams share them.
const MOST_IDLE_WORKERS: usize = 8;

/// cuBLAS and cuBLASLt in one context. Any thread may use it, on any stream, and clones are cheap.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// use cuda_math::{Blas, Matrix};
///
/// let ctx = cuda_safe::Context::primary(0)?;
/// let (stream, blas) = (ctx.new_stream()?, Blas::new(&ctx)?);
/// let (a, x) = (stream.upload(&[1.0_f32, 2.0, 3.0, 4.0])?, stream.upload(&[1.0_f32, 1.0])?);
/// let mut y = stream.zeros::<f32>(2)?;
/// blas.gemv(&stream, 1.0, Matrix::row_major(&a, 2, 2), &x, 0.0, &mut y)?;
/// assert_eq!(stream.download(&y)?, [3.0, 7.0]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
///
/// It keeps a cuBLAS handle and a workspace for each of up to eight streams. Further streams share
/// those, unless all are in use by other threads at that moment. A workspace has 32 MiB from compute
/// capability 9.0 on, and otherwise 4 MiB. Dropping the last clone waits for the device, as cuBLAS
/// does.
///
/// Every call fails with `WrongContext` if its stream or its memory belongs to another context, and
/// with `Library` if cuBLAS reports a failure. It can also fail as [any call can](cuda_safe::Error).
#[derive(Clone)]
pub struct Blas {
    shared: Arc<Shared>,
    compute: Compute,
}

/// The lowest precision that a matrix product may be computed in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Compute {
    /// Inputs are used as they are, and sums are in `f32`, or `f64` for `f64`.
    #[default]
    Full,
    /// `f32` inputs may be rounded to TF32, for the tensor cores.
    Tf32,
    /// `f32` inputs may be rounded to `bf16`.
    Bf16,
    /// `f32` inputs may be rounded to `f16`, and a product that is all `f16` is summed in `f16`.
    F16,
}

struct Shared {
    /// The workers that no call is using, least recently used first. Each call moves one out and back.
    #[allow(clippy::vec_box)]
    idle: Mutex<Vec<Box<Worker>>>,
    ctx: Context,
}

/// What one call needs for itself. Every call declares that it writes the workspace, so calls that
/// share it are ordered, and a graph keeps it alive.
struct Worker {
    handle: Handle<cublasHandle_t>,
    workspace: Option<Buffer<u8>>,
    /// The address of the stream that the handle is set to.
    stream: Option<usize>,
    /// The address of its last caller's stream. In a capture, the work may have gone to another stream.
    caller: Option<usize>,
    plans: Plans,
}

/// A handle that is ready for one call.
pub(crate) struct Call<'a> {
    pub(crate) handle: cublasHandle_t,
    pub(crate) stream: CUstream,
    pub(crate) workspace: (*mut c_void, usize),
    pub(crate) plans: &'a mut Plans,
}

impl Worker {
    #[track_caller]
    fn new(ctx: &Context) -> Result<Box<Self>> {
        // SAFETY: the output is valid, and each later call gets the handle that it gave.
        let handle = unsafe {
            let create = |raw: &mut _| check!(cublasCreate_v2(raw));
            let destroy = |raw| check!(cublasDestroy_v2(raw));
            let handle = Handle::new(ctx, ptr::null_mut(), create, destroy)?.with_device_memory();
            check!(cublasSetMathMode(
                handle.raw,
                CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION
            ))?;
            handle
        };
        Ok(Box::new(Self {
            handle,
            workspace: None,
            stream: None,
            caller: None,
            plans: Plans::default(),
        }))
    }

    #[inline]
    #[track_caller]
    fn run<A: Operands>(
        &mut self,
        stream: &Stream,
        operands: A,
        work: impl FnOnce(Call<'_>, A::Pointers) -> Result<()>,
    ) -> Result<()> {
        let workspace = match &mut self.workspace {
            Some(workspace) => workspace,
            none => none.insert(new_workspace(stream)?),
        };
        let (handle, bytes) = (self.handle.raw, workspace.len());
        library_call(stream).run_on((workspace, operands), |raw, (start, pointers)| {
            if self.stream != Some(raw.addr()) {
                self.stream = None;
                // SAFETY: all are live. Setting the stream makes cuBLAS forget its workspace.
                unsafe {
                    check!(cublasSetStream_v2(handle, raw))?;
                    check!(cublasSetWorkspace_v2(handle, start.cast(), bytes))?;
                }
                self.stream = Some(raw.addr());
            }
            let (workspace, plans) = ((start.cast(), bytes), &mut self.plans);
            work(Call { handle, stream: raw, workspace, plans }, pointers)
        })?
    }
}

/// Allocates as much as cuBLAS's manual recommends for the stream's GPU.
#[cold]
#[track_caller]
fn new_workspace(stream: &Stream) -> Result<Buffer<u8>> {
    let recent = stream.context().device().compute_capability()?.major() >= 9;
    let bytes = if recent { 32 << 20 } else { 4 << 20 };
    let live = live_stream(stream)?;
    // SAFETY: only cuBLAS uses it, and writes before it reads.
    outside_capture(|| unsafe { live.uninit(bytes) })
}

impl Blas {
    /// Loads cuBLAS, and creates its first handle in `ctx`.
    ///
    /// # Errors
    ///
    /// It fails with `MissingLibrary`, naming the package to install, if cuBLAS is not found.
    #[doc(alias = "cublasCreate")]
    #[track_caller]
    pub fn new(ctx: &Context) -> Result<Self> {
        let shared = Shared { idle: Mutex::new(vec![Worker::new(ctx)?]), ctx: ctx.clone() };
        Ok(Self { shared: Arc::new(shared), compute: Compute::Full })
    }

    /// Returns a clone whose matrix products may use a lower precision.
    #[must_use]
    pub fn with_compute(&self, compute: Compute) -> Self {
        Self { compute, ..self.clone() }
    }

    /// Queues `c = alpha a b + beta c`, for one matrix or for each of a [batch](Matrix::batch). With a
    /// `beta` of zero, `c` is not read.
    ///
    /// # Errors
    ///
    /// It fails with `OutOfBounds` if a matrix does not lie within its memory. It fails with
    /// `InvalidArgument` if the shapes or batch counts disagree, a leading dimension is too small, a
    /// size exceeds `i32::MAX`, or the matrices of `c` overlap. Nothing is queued then.
    #[doc(alias("cublasGemmEx", "cublasSgemm", "cublasHgemm", "cublasGemmStridedBatchedEx"))]
    #[track_caller]
    pub fn gemm<T: Float, C: Product<T>>(
        &self,
        stream: &Stream,
        alpha: C::Scalar,
        a: Matrix<'_, T>,
        b: Matrix<'_, T>,
        beta: C::Scalar,
        c: MatrixMut<'_, C>,
    ) -> Result<()> {
        let shapes = Shapes::new(&a, &b, &c)?;
        if shapes.c.is_empty() {
            return Ok(());
        }
        let compute = self.compute_type::<T, C>();
        let factors = [alpha, beta].map(|factor| Factor::new(factor.into(), compute));
        self.run(stream, (a.view, b.view, c.view), |call, (first, second, c)| {
            let Shapes { a, b, c: out, .. } = shapes;
            // Factors with no elements have no address either, and nothing is read from them.
            let or_c =
                |start: *const T| if a.columns == 0 { c.cast_const().cast() } else { start.cast() };
            let [first, second]: [*const c_void; 2] = shapes.ordered(or_c(first), or_c(second));
            let [m, n, k, count] =
                [out.rows, out.columns, a.columns, out.count].map(|size| size as i32);
            let [lda, ldb, ldc] = [a, b, out].map(|layout| layout.leading as i32);
            let [sa, sb, sc] = [a, b, out].map(|layout| layout.stride as i64);
            let (input, output, c) = (type_of::<T>(), type_of::<C>(), c.cast());
            let (handle, [alpha, beta]) = (call.handle, factors.each_ref().map(Factor::as_ptr));
            let ([a, b], any) = ([a, b].map(operation), CUBLAS_GEMM_DEFAULT);
            // SAFETY: each matrix lies within its memory, and the sizes fit their types.
            #[rustfmt::skip]
            let outcome = unsafe {
                match count {
                    1 => check!(cublasGemmEx(
                        handle, a, b, m, n, k, alpha, first, input, lda, second, input, ldb,
                        beta, c, output, ldc, compute, any
                    )),
                    _ => check!(cublasGemmStridedBatchedEx(
                        handle, a, b, m, n, k, alpha, first, input, lda, sa, second, input, ldb, sb,
                        beta, c, output, ldc, sc, count, compute, any
                    )),
                }
            };
            outcome
        })
    }

    /// Queues `y = alpha a x + beta y`.
    ///
    /// # Errors
    ///
    /// It fails with `InvalidArgument` unless `x` has an element for each column of `a`, and `y` one
    /// for each row. It also fails as [`gemm`](Self::gemm) does.
    #[doc(alias("cublasSgemv", "cublasDgemv"))]
    #[track_caller]
    pub fn gemv<T: Float, C: Product<T>>(
        &self,
        stream: &Stream,
        alpha: C::Scalar,
        a: Matrix<'_, T>,
        x: &impl Memory<Item = T>,
        beta: C::Scalar,
        y: &mut impl MemoryMut<Item = C>,
    ) -> Result<()> {
        let x = Matrix::column_major(x, a.layout.columns, 1);
        let y = MatrixMut::column_major(y, a.layout.rows, 1);
        check_len("x", x.view.len(), a.layout.columns)?;
        check_len("y", y.view.len(), a.layout.rows)?;
        self.gemm(stream, alpha, a, x, beta, y)
    }

    pub(crate) fn compute_type<T: Element, C: Element>(&self) -> cublasComputeType_t {
        match (type_of::<T>(), self.compute) {
            (CUDA_R_64F, _) => CUBLAS_COMPUTE_64F,
            (CUDA_R_32F, Compute::Tf32) => CUBLAS_COMPUTE_32F_FAST_TF32,
            (CUDA_R_32F, Compute::Bf16) => CUBLAS_COMPUTE_32F_FAST_16BF,
            (CUDA_R_32F, Compute::F16) => CUBLAS_COMPUTE_32F_FAST_16F,
            (CUDA_R_16F, Compute::F16) if type_of::<C>() == CUDA_R_16F => CUBLAS_COMPUTE_16F,
            _ => CUBLAS_COMPUTE_32F,
        }
    }

    /// Calls `work` as `foreign` would, with a handle that is set to the stream.
    #[inline]
    #[track_caller]
    pub(crate) fn run<A: Operands>(
        &self,
        stream: &Stream,
        operands: A,
        work: impl FnOnce(Call<'_>, A::Pointers) -> Result<()>,
    ) -> Result<()> {
        let mut worker = self.take_worker(stream)?;
        let outcome = worker.run(stream, operands, work);
        self.shared.idle.lock().push(worker);
        outcome
    }

    /// Takes the worker that last served `stream`, or else a new one or another stream's.
    #[track_caller]
    fn take_worker(&self, stream: &Stream) -> Result<Box<Worker>> {
        let Shared { idle, ctx } = &*self.shared;
        check_context(ctx, stream)?;
        // In a forked child the lock may never be released. `with_current` is refused there.
        let workers = idle.try_lock().map_or_else(|| ctx.with_current(|| idle.lock()), Ok);
        let (address, mut workers) = (stream.as_raw().addr(), workers?);
        let own = workers.iter().rposition(|w| w.caller.is_none_or(|last| last == address));
        // A capture takes what is there, since a graph's work is not on the stream that records it.
        let share = || workers.len() >= MOST_IDLE_WORKERS || stream.is_capturing();
        let found = own.or_else(|| (!workers.is_empty() && share()).then_some(0));
        let worker = found.map(|index| workers.remove(index));
        drop(workers);
        let mut worker = worker.map_or_else(|| Worker::new(ctx), Ok)?;
        worker.caller = Some(address);
        Ok(worker)
    }
}

/// `alpha` or `beta`, in the type that goes with a compute type.
#[repr(C)]
pub(crate) union Factor {
    half: f16,
    single: f32,
    double: f64,
}

impl Factor {
    #[inline]
    pub(crate) fn new(value: f64, compute: cublasComputeType_t) -> Self {
        match compute {
            CUBLAS_COMPUTE_16F => Self { half: f16::from_f64(value) },
            CUBLAS_COMPUTE_64F => Self { double: value },
            _ => Self { single: value as f32 },
        }
    }

    pub(crate) fn as_ptr(&self) -> *const c_void {
        ptr::from_ref(self).cast()
    }
}

/// cuBLAS sees a row-major matrix as the transpose of a column-major one.
pub(crate) fn operation(layout: Layout) -> cublasOperation_t {
    if layout.row_major { CUBLAS_OP_T } else { CUBLAS_OP_N }
}

impl fmt::Debug for Blas {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Blas").field("compute", &self.compute).finish_non_exhaustive()
    }
}

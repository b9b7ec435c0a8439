//! cuBLAS's operations on vectors. A result goes to device memory, so that nothing waits for it.
#![allow(unsafe_code)]

use std::ptr;

use cuda_safe::bytemuck::Zeroable;
use cuda_safe::{Memory, MemoryMut, Operands, Pod, Result, Stream, ViewMut, check};
use cuda_sys::cublas::*;

use crate::handle::check_len;
use crate::types::type_of;
use crate::{Blas, Float, Real};

impl Blas {
    /// Queues `y += alpha x`.
    ///
    /// # Errors
    ///
    /// It fails with `InvalidArgument` if the lengths differ.
    #[doc(alias("cublasAxpyEx", "cublasSaxpy"))]
    #[track_caller]
    pub fn axpy<T: Float>(
        &self,
        stream: &Stream,
        alpha: T::Scalar,
        x: &impl Memory<Item = T>,
        y: &mut impl MemoryMut<Item = T>,
    ) -> Result<()> {
        let (x, y, ty, scalar) = (x.view(), y.view_mut(), type_of::<T>(), type_of::<T::Scalar>());
        check_len("y", y.len(), x.len())?;
        let (n, alpha) = (x.len() as i64, ptr::from_ref(&alpha).cast());
        // SAFETY: both vectors have `n` elements.
        self.run(stream, (x, y), |call, (x, y)| unsafe {
            let (x, y) = (x.cast(), y.cast());
            check!(cublasAxpyEx_64(call.handle, n, alpha, scalar, x, ty, 1, y, ty, 1, scalar))
        })
    }

    /// Queues `x *= alpha`.
    ///
    /// # Errors
    ///
    /// It fails only as [every call of a `Blas`](Blas) can.
    #[doc(alias("cublasScalEx", "cublasSscal"))]
    #[track_caller]
    pub fn scal<T: Float>(
        &self,
        stream: &Stream,
        alpha: T::Scalar,
        x: &mut impl MemoryMut<Item = T>,
    ) -> Result<()> {
        let (x, ty, scalar) = (x.view_mut(), type_of::<T>(), type_of::<T::Scalar>());
        let (n, alpha) = (x.len() as i64, ptr::from_ref(&alpha).cast());
        // SAFETY: the vector has `n` elements.
        self.run(stream, x, |call, x| unsafe {
            check!(cublasScalEx_64(call.handle, n, alpha, scalar, x.cast(), ty, 1, scalar))
        })
    }

    /// Queues setting `result` to the dot product of `x` and `y`.
    ///
    /// # Errors
    ///
    /// It fails with `InvalidArgument` if the lengths differ, or unless `result` has one element.
    #[doc(alias("cublasDotEx", "cublasSdot"))]
    #[track_caller]
    pub fn dot<T: Float>(
        &self,
        stream: &Stream,
        x: &impl Memory<Item = T>,
        y: &impl Memory<Item = T>,
        result: &mut impl MemoryMut<Item = T>,
    ) -> Result<()> {
        let (x, y, ty, scalar) = (x.view(), y.view(), type_of::<T>(), type_of::<T::Scalar>());
        check_len("y", y.len(), x.len())?;
        // SAFETY: both vectors have `n` elements, and the result has one.
        self.reduce(stream, x.len(), (x, y), result.view_mut(), |handle, n, (x, y), out| unsafe {
            let (x, y) = (x.cast(), y.cast());
            check!(cublasDotEx_64(handle, n, x, ty, 1, y, ty, 1, out.cast(), ty, scalar))
        })
    }

    /// Queues setting `result` to the Euclidean norm of `x`.
    ///
    /// # Errors
    ///
    /// It fails with `InvalidArgument` unless `result` has one element.
    #[doc(alias("cublasNrm2Ex", "cublasSnrm2"))]
    #[track_caller]
    pub fn nrm2<T: Float>(
        &self,
        stream: &Stream,
        x: &impl Memory<Item = T>,
        result: &mut impl MemoryMut<Item = T>,
    ) -> Result<()> {
        let (x, ty, scalar) = (x.view(), type_of::<T>(), type_of::<T::Scalar>());
        // SAFETY: the vector has `n` elements, and the result has one.
        self.reduce(stream, x.len(), x, result.view_mut(), |handle, n, x, out| unsafe {
            check!(cublasNrm2Ex_64(handle, n, x.cast(), ty, 1, out.cast(), ty, scalar))
        })
    }

    /// Queues setting `result` to the sum of the absolute values of `x`.
    ///
    /// # Errors
    ///
    /// It fails with `InvalidArgument` unless `result` has one element.
    #[doc(alias("cublasAsumEx", "cublasSasum"))]
    #[track_caller]
    pub fn asum<T: Real>(
        &self,
        stream: &Stream,
        x: &impl Memory<Item = T>,
        result: &mut impl MemoryMut<Item = T>,
    ) -> Result<()> {
        let (x, ty) = (x.view(), type_of::<T>());
        // SAFETY: the vector has `n` elements, and the result has one.
        self.reduce(stream, x.len(), x, result.view_mut(), |handle, n, x, out| unsafe {
            check!(cublasAsumEx_64(handle, n, x.cast(), ty, 1, out.cast(), ty, ty))
        })
    }

    /// Queues setting `result` to the position of the first element with the largest absolute value.
    /// As in every BLAS, positions count from 1, and an empty vector gives 0.
    ///
    /// # Errors
    ///
    /// It fails with `InvalidArgument` unless `result` has one element.
    #[doc(alias("cublasIamaxEx", "cublasIsamax"))]
    #[track_caller]
    pub fn iamax<T: Real>(
        &self,
        stream: &Stream,
        x: &impl Memory<Item = T>,
        result: &mut impl MemoryMut<Item = i64>,
    ) -> Result<()> {
        let x = x.view();
        // SAFETY: the vector has `n` elements, and the result has one.
        self.reduce(stream, x.len(), x, result.view_mut(), |handle, n, x, out| unsafe {
            check!(cublasIamaxEx_64(handle, n, x.cast(), type_of::<T>(), 1, out))
        })
    }

    /// Runs a call that turns vectors of `len` elements into one value in device memory.
    #[track_caller]
    fn reduce<A: Operands, R: Pod>(
        &self,
        stream: &Stream,
        len: usize,
        inputs: A,
        mut result: ViewMut<'_, R>,
        work: impl FnOnce(cublasHandle_t, i64, A::Pointers, *mut R) -> Result<()>,
    ) -> Result<()> {
        check_len("the result", result.len(), 1)?;
        if len == 0 {
            return stream.fill(&mut result, Zeroable::zeroed());
        }
        self.run(stream, (inputs, result), |call, (inputs, result)| {
            // SAFETY: the handle is live.
            let point_to = |mode| unsafe { check!(cublasSetPointerMode_v2(call.handle, mode)) };
            point_to(CUBLAS_POINTER_MODE_DEVICE)?;
            let outcome = work(call.handle, len as i64, inputs, result);
            outcome.and(point_to(CUBLAS_POINTER_MODE_HOST))
        })
    }
}

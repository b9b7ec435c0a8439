//! cuFFT's Fourier transforms.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ptr;
use std::sync::Arc;

use cuda_safe::num_complex::Complex;
use cuda_safe::{Buffer, Error, Memory, MemoryMut, Operands, Pod, Result, Stream, View, check};
use cuda_sys::cufft::*;

use crate::Real;
use crate::handle::{Handle, check_alignment, check_len, library_call, live_stream};
use crate::types::is_double;

/// A plan for transforms between complex numbers.
///
/// ```no_run
/// # cuda_sim::install_if_no_gpu();
/// use cuda_safe::num_complex::Complex32;
///
/// let stream = cuda_safe::Context::primary(0)?.new_stream()?;
/// let mut images = stream.zeros::<Complex32>(10 * 48 * 64)?;
/// // Ten images, each of 48 rows of 64.
/// let mut plan = cuda_math::Fft::new(&stream, &[48, 64], 10)?;
/// plan.forward_in_place(&stream, &mut images)?;
/// # Ok::<(), cuda_safe::Error>(())
/// ```
///
/// Neither direction is normalised, so a round trip multiplies by the number of elements in one
/// transform. A plan's calls run in order, on any streams of its context. Dropping it waits for them.
#[derive(Debug)]
pub struct Fft<T> {
    plan: Plan,
    len: usize,
    element: PhantomData<T>,
}

/// A plan for transforms between real numbers and the half of their spectrum that is not redundant.
///
/// ```no_run
/// # cuda_sim::install_if_no_gpu();
/// use cuda_safe::num_complex::Complex32;
///
/// let stream = cuda_safe::Context::primary(0)?.new_stream()?;
/// let signal = stream.upload(&[1.0_f32; 8])?;
/// let mut plan = cuda_math::RealFft::<f32>::new(&stream, &[8], 1)?;
/// let mut spectrum = stream.zeros::<Complex32>(plan.spectrum_len())?;
/// plan.forward(&stream, &signal, &mut spectrum)?;
/// assert_eq!(stream.download(&spectrum)?.len(), 5);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
///
/// Where the last dimension of the signal has `n` elements, that of the spectrum has `n / 2 + 1`.
/// Scaling, ordering and dropping are as for an [`Fft`].
#[derive(Debug)]
pub struct RealFft<T> {
    forward: Plan,
    inverse: Plan,
    signal_len: usize,
    spectrum_len: usize,
    element: PhantomData<T>,
}

#[derive(Debug)]
struct Plan {
    handle: Arc<Handle<cufftHandle>>,
    work_area: Buffer<u8>,
}

/// Returns how many elements `batch` transforms of this shape have.
#[track_caller]
fn len_of(shape: &[usize], batch: usize) -> Result<usize> {
    let len = shape.iter().try_fold(batch, |len, size| len.checked_mul(*size));
    let usable =
        |len: &usize| (1..=3).contains(&shape.len()) && (1..=usize::MAX >> 5).contains(len);
    len.filter(usable).ok_or_else(|| {
        Error::invalid_argument(format!(
            "cannot plan {batch} transforms of the shape {shape:?}: it takes one to three sizes, \
             none of them zero, whose product fits in memory"
        ))
    })
}

/// Fails unless an operand has `len` elements, and the alignment that cuFFT's kernels assume.
#[inline]
#[track_caller]
fn check_operand<T: Real>(name: &str, operand: View<'_, impl Pod>, len: usize) -> Result<()> {
    check_len(name, operand.len(), len)?;
    check_alignment(name, operand.device_ptr(), 2 * size_of::<T>())
}

impl Plan {
    /// `kinds` are for `f32` and for `f64`. The sizes must have passed [`len_of`].
    #[track_caller]
    fn new<T: Real>(
        stream: &Stream,
        shape: &[usize],
        batch: usize,
        kinds: [cufftType; 2],
    ) -> Result<Self> {
        let (ctx, kind) = (stream.context(), kinds[usize::from(is_double::<T>())]);
        let live = &live_stream(stream)?;
        let mut sizes = Vec::from_iter(shape.iter().map(|size| *size as i64));
        let (rank, sizes, dense) = (sizes.len() as i32, sizes.as_mut_ptr(), ptr::null_mut());
        // SAFETY: the outputs are valid, and the work area has the size that the plan asks for.
        unsafe {
            let create = |raw: &mut _| check!(cufftCreate(raw));
            let handle = Arc::new(
                Handle::new(ctx, 0, create, |raw| check!(cufftDestroy(raw)))?.with_device_memory(),
            );
            let (raw, batch, mut bytes) = (handle.raw, batch as i64, 0);
            ctx.with_current(|| {
                check!(cufftSetAutoAllocation(raw, 0))?;
                check!(cufftMakePlanMany64(
                    raw, rank, sizes, dense, 1, 0, dense, 1, 0, kind, batch, &mut bytes
                ))
            })??;
            let work_area = handle.scratch::<u8>(live, bytes)?;
            let start = work_area.device_ptr().as_ptr().cast();
            ctx.with_current(|| check!(cufftSetWorkArea(raw, start)))??;
            Ok(Self { handle, work_area })
        }
    }

    #[inline]
    #[track_caller]
    fn run<A: Operands>(
        &mut self,
        stream: &Stream,
        operands: A,
        work: impl FnOnce(cufftHandle, A::Pointers) -> Result<()>,
    ) -> Result<()> {
        self.handle.check(stream)?;
        let plan = self.handle.raw;
        library_call(stream).run_on((&mut self.work_area, operands), |raw, (_, pointers)| {
            // SAFETY: both handles are live.
            unsafe { check!(cufftSetStream(plan, raw))? };
            work(plan, pointers)
        })?
    }
}

impl<T: Real> Fft<T> {
    /// Loads cuFFT, and plans `batch` transforms that follow each other in memory. The `shape` of one
    /// has up to three sizes, of which the last is contiguous.
    ///
    /// # Errors
    ///
    /// It fails with `InvalidArgument` unless `shape` has one to three sizes, or if a size or `batch`
    /// is zero or their product overflows. It fails with `MissingLibrary`, naming the package to
    /// install, if cuFFT is not found, and with `Library` if cuFFT cannot make the plan.
    #[doc(alias("cufftPlan1d", "cufftPlan2d", "cufftPlan3d", "cufftPlanMany"))]
    #[track_caller]
    pub fn new(stream: &Stream, shape: &[usize], batch: usize) -> Result<Self> {
        let len = len_of(shape, batch)?;
        let plan = Plan::new::<T>(stream, shape, batch, [CUFFT_C2C, CUFFT_Z2Z])?;
        Ok(Self { plan, len, element: PhantomData })
    }

    /// Queues the transform of `input`, which is left as it is.
    ///
    /// # Errors
    ///
    /// It fails with `InvalidArgument` if an operand's length is not the plan's, or its address is not
    /// a multiple of a complex number's size. It fails with `WrongContext` if the stream or the memory
    /// belongs to another context than the plan.
    #[doc(alias("cufftExecC2C", "cufftExecZ2Z"))]
    #[track_caller]
    pub fn forward(
        &mut self,
        stream: &Stream,
        input: &impl Memory<Item = Complex<T>>,
        output: &mut impl MemoryMut<Item = Complex<T>>,
    ) -> Result<()> {
        self.run(stream, Some(input.view()), output, CUFFT_FORWARD as _)
    }

    /// Queues the inverse transform of `input`, which is left as it is.
    ///
    /// # Errors
    ///
    /// It fails as [`forward`](Self::forward) does.
    #[track_caller]
    pub fn inverse(
        &mut self,
        stream: &Stream,
        input: &impl Memory<Item = Complex<T>>,
        output: &mut impl MemoryMut<Item = Complex<T>>,
    ) -> Result<()> {
        self.run(stream, Some(input.view()), output, CUFFT_INVERSE as _)
    }

    /// Queues replacing `data` with its transform.
    ///
    /// # Errors
    ///
    /// It fails as [`forward`](Self::forward) does.
    #[track_caller]
    pub fn forward_in_place(
        &mut self,
        stream: &Stream,
        data: &mut impl MemoryMut<Item = Complex<T>>,
    ) -> Result<()> {
        self.run(stream, None, data, CUFFT_FORWARD as _)
    }

    /// Queues replacing `data` with its inverse transform.
    ///
    /// # Errors
    ///
    /// It fails as [`forward`](Self::forward) does.
    #[track_caller]
    pub fn inverse_in_place(
        &mut self,
        stream: &Stream,
        data: &mut impl MemoryMut<Item = Complex<T>>,
    ) -> Result<()> {
        self.run(stream, None, data, CUFFT_INVERSE as _)
    }

    #[track_caller]
    fn run(
        &mut self,
        stream: &Stream,
        input: Option<View<'_, Complex<T>>>,
        output: &mut impl MemoryMut<Item = Complex<T>>,
        sign: i32,
    ) -> Result<()> {
        let output = output.view_mut();
        check_operand::<T>("the output", output.view(), self.len)?;
        check_operand::<T>("the input", input.unwrap_or(output.view()), self.len)?;
        self.plan.run(stream, (input, output), |plan, (from, to)| {
            let from = if from.is_null() { to } else { from.cast_mut() };
            // SAFETY: both have the plan's length and alignment, and a separate input is only read.
            unsafe {
                match is_double::<T>() {
                    true => check!(cufftExecZ2Z(plan, from.cast(), to.cast(), sign)),
                    false => check!(cufftExecC2C(plan, from.cast(), to.cast(), sign)),
                }
            }
        })
    }
}

impl<T: Real> RealFft<T> {
    /// Loads cuFFT, and plans both directions for `batch` real signals of this `shape`.
    ///
    /// # Errors
    ///
    /// It fails as [`Fft::new`] does.
    #[track_caller]
    pub fn new(stream: &Stream, shape: &[usize], batch: usize) -> Result<Self> {
        let (signal_len, last) = (len_of(shape, batch)?, shape[shape.len() - 1]);
        Ok(Self {
            forward: Plan::new::<T>(stream, shape, batch, [CUFFT_R2C, CUFFT_D2Z])?,
            inverse: Plan::new::<T>(stream, shape, batch, [CUFFT_C2R, CUFFT_Z2D])?,
            signal_len,
            spectrum_len: signal_len / last * (last / 2 + 1),
            element: PhantomData,
        })
    }

    /// Returns how many complex numbers the spectra of the whole batch have.
    pub fn spectrum_len(&self) -> usize {
        self.spectrum_len
    }

    /// Queues the transform of `signal`, which is left as it is.
    ///
    /// # Errors
    ///
    /// It fails with `InvalidArgument` if an operand's length is not the plan's, or its address is not
    /// a multiple of a complex number's size; that holds for the real signal too. It fails with
    /// `WrongContext` if the stream or the memory belongs to another context than the plan.
    #[doc(alias("cufftExecR2C", "cufftExecD2Z"))]
    #[track_caller]
    pub fn forward(
        &mut self,
        stream: &Stream,
        signal: &impl Memory<Item = T>,
        spectrum: &mut impl MemoryMut<Item = Complex<T>>,
    ) -> Result<()> {
        let (signal, spectrum) = (signal.view(), spectrum.view_mut());
        self.check(signal, spectrum.view())?;
        // SAFETY: both have the plan's lengths and alignment, and the signal is only read.
        self.forward.run(stream, (signal, spectrum), |plan, (from, to)| unsafe {
            match is_double::<T>() {
                true => check!(cufftExecD2Z(plan, from.cast_mut().cast(), to.cast())),
                false => check!(cufftExecR2C(plan, from.cast_mut().cast(), to.cast())),
            }
        })
    }

    /// Queues the inverse transform. cuFFT uses `spectrum` as scratch memory, so its values are lost.
    ///
    /// # Errors
    ///
    /// It fails as [`forward`](Self::forward) does.
    #[doc(alias("cufftExecC2R", "cufftExecZ2D"))]
    #[track_caller]
    pub fn inverse(
        &mut self,
        stream: &Stream,
        spectrum: &mut impl MemoryMut<Item = Complex<T>>,
        signal: &mut impl MemoryMut<Item = T>,
    ) -> Result<()> {
        let (spectrum, signal) = (spectrum.view_mut(), signal.view_mut());
        self.check(signal.view(), spectrum.view())?;
        // SAFETY: both have the plan's lengths and alignment.
        self.inverse.run(stream, (spectrum, signal), |plan, (from, to)| unsafe {
            match is_double::<T>() {
                true => check!(cufftExecZ2D(plan, from.cast(), to.cast())),
                false => check!(cufftExecC2R(plan, from.cast(), to.cast())),
            }
        })
    }

    #[track_caller]
    fn check(&self, signal: View<'_, T>, spectrum: View<'_, Complex<T>>) -> Result<()> {
        check_operand::<T>("the signal", signal, self.signal_len)?;
        check_operand::<T>("the spectrum", spectrum, self.spectrum_len)
    }
}

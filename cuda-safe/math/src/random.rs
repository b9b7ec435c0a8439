//! cuRAND's pseudo-random numbers.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::Arc;

use cuda_safe::sys::driver::cuMemcpyAsync;
use cuda_safe::{Buffer, Error, MemoryMut, Result, Stream, ViewMut, check, outside_capture};
use cuda_sys::curand::*;

use crate::Real;
use crate::handle::{Handle, library_call, live_stream};
use crate::types::is_double;

/// A seeded generator, cuRAND's XORWOW. One seed and one series of calls always give the same numbers.
///
/// ```no_run
/// # cuda_sim::install_if_no_gpu();
/// let stream = cuda_safe::Context::primary(0)?.new_stream()?;
/// let mut noise = stream.zeros::<f32>(1001)?;
/// cuda_math::Random::new(&stream, 42)?.normal(&stream, 0.0, 1.0, &mut noise)?;
/// # Ok::<(), cuda_safe::Error>(())
/// ```
///
/// Its state is on the device, so each replay of a captured call gives new numbers. Its calls run in
/// order, on any streams of its context. Dropping it waits for them.
#[derive(Debug)]
pub struct Random {
    generator: Arc<Handle<curandGenerator_t>>,
    /// Room for the pair of numbers that a lone element is taken from.
    pair: Buffer<f64>,
}

impl Random {
    /// Loads cuRAND, and queues seeding a generator. The seeding is never captured: during a capture it
    /// is queued on a stream of its own.
    ///
    /// # Errors
    ///
    /// It fails with `MissingLibrary`, naming the package to install, if cuRAND is not found.
    #[doc(alias = "curandCreateGenerator")]
    #[track_caller]
    pub fn new(stream: &Stream, seed: u64) -> Result<Self> {
        let ctx = stream.context();
        let live = &live_stream(stream)?;
        // SAFETY: the output is valid, and each later call gets the handle that it gave.
        unsafe {
            let create =
                |raw: &mut _| check!(curandCreateGenerator(raw, CURAND_RNG_PSEUDO_DEFAULT));
            let destroy = |raw| check!(curandDestroyGenerator(raw));
            let generator =
                Arc::new(Handle::new(ctx, ptr::null_mut(), create, destroy)?.with_device_memory());
            let mut pair = generator.scratch(live, 2)?;
            let start = |stream| {
                check!(curandSetStream(generator.raw, stream))?;
                check!(curandSetPseudoRandomGeneratorSeed(generator.raw, seed))?;
                check!(curandGenerateSeeds(generator.raw))
            };
            outside_capture(|| live.foreign().writes(&mut pair).run(start))??;
            Ok(Self { generator, pair })
        }
    }

    /// Queues filling `out` with numbers that are uniform above 0 and up to 1.
    ///
    /// # Errors
    ///
    /// It fails with `WrongContext` if the stream or `out` belongs to another context than the
    /// generator.
    #[doc(alias = "curandGenerateUniform")]
    #[track_caller]
    pub fn uniform<T: Real>(
        &mut self,
        stream: &Stream,
        out: &mut impl MemoryMut<Item = T>,
    ) -> Result<()> {
        // SAFETY: `generate` passes room for `n` elements of `T`.
        self.generate(stream, out.view_mut(), false, |generator, to, n| unsafe {
            match is_double::<T>() {
                true => check!(curandGenerateUniformDouble(generator, to.cast(), n)),
                false => check!(curandGenerateUniform(generator, to.cast(), n)),
            }
        })
    }

    /// Queues filling `out`, of any length, with normally distributed numbers.
    ///
    /// # Errors
    ///
    /// It fails with `InvalidArgument` if a parameter is not finite or `deviation` is negative, and
    /// otherwise as [`uniform`](Self::uniform) does.
    #[doc(alias = "curandGenerateNormal")]
    #[track_caller]
    pub fn normal<T: Real>(
        &mut self,
        stream: &Stream,
        mean: T,
        deviation: T,
        out: &mut impl MemoryMut<Item = T>,
    ) -> Result<()> {
        let [mu, sigma] = parameters(mean, deviation)?;
        // SAFETY: `generate` passes room for `n` elements of `T`, and `n` is even.
        self.generate(stream, out.view_mut(), true, |generator, to, n| unsafe {
            match is_double::<T>() {
                true => check!(curandGenerateNormalDouble(generator, to.cast(), n, mu, sigma)),
                false => check!(curandGenerateNormal(generator, to.cast(), n, mu as _, sigma as _)),
            }
        })
    }

    /// Queues filling `out`, of any length, with numbers whose logarithms have this mean and deviation.
    ///
    /// # Errors
    ///
    /// It fails as [`normal`](Self::normal) does.
    #[doc(alias = "curandGenerateLogNormal")]
    #[track_caller]
    pub fn log_normal<T: Real>(
        &mut self,
        stream: &Stream,
        mean: T,
        deviation: T,
        out: &mut impl MemoryMut<Item = T>,
    ) -> Result<()> {
        let [mu, sigma] = parameters(mean, deviation)?;
        // SAFETY: `generate` passes room for `n` elements of `T`, and `n` is even.
        self.generate(stream, out.view_mut(), true, |generator, to, n| unsafe {
            match is_double::<T>() {
                true => check!(curandGenerateLogNormalDouble(generator, to.cast(), n, mu, sigma)),
                false => {
                    check!(curandGenerateLogNormal(generator, to.cast(), n, mu as _, sigma as _))
                }
            }
        })
    }

    /// Has `fill` write all of `out`. With `in_pairs`, it is given only whole, aligned pairs, and an
    /// element that is left over at either end is copied from a spare pair.
    #[track_caller]
    fn generate<T: Real>(
        &mut self,
        stream: &Stream,
        out: ViewMut<'_, T>,
        in_pairs: bool,
        fill: impl Fn(curandGenerator_t, *mut T, usize) -> Result<()>,
    ) -> Result<()> {
        self.generator.check(stream)?;
        let (generator, len, size) = (self.generator.raw, out.len(), size_of::<T>());
        library_call(stream).run_on((out, &mut self.pair), |raw, (out, pair)| {
            // SAFETY: both handles are live.
            unsafe { check!(curandSetStream(generator, raw))? };
            let head = usize::from(in_pairs && !out.addr().is_multiple_of(2 * size)).min(len);
            let end = if in_pairs { len - (len - head) % 2 } else { len };
            if head < end {
                fill(generator, out.wrapping_add(head), end - head)?;
            }
            (0..head).chain(end..len).try_for_each(|index| {
                fill(generator, pair.cast(), 2)?;
                let to = out.wrapping_add(index);
                // SAFETY: the index is within `out`, and the pair has just been written.
                unsafe { check!(cuMemcpyAsync(to as u64, pair as u64, size, raw)) }
            })
        })?
    }
}

#[track_caller]
fn parameters<T: Real>(mean: T, deviation: T) -> Result<[f64; 2]> {
    let [mean, deviation]: [f64; 2] = [mean.into(), deviation.into()];
    if mean.is_finite() && deviation.is_finite() && deviation >= 0.0 {
        return Ok([mean, deviation]);
    }
    Err(Error::invalid_argument(format!(
        "the mean {mean} and the deviation {deviation} must be finite, and the deviation not negative"
    )))
}

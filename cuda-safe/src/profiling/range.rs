//! Telling a profiler which part of the program to record.
#![allow(unsafe_code)]

use crate::context::Context;
use crate::error::{Result, report};
use crate::raw::{Mutex, checked_lock, driver, rank};

/// While one of these lives, an attached profiler records its context.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// let ctx = cuda_safe::Context::primary(0)?;
/// let stream = ctx.new_stream()?;
/// let range = ctx.profiler_range()?;
/// stream.upload(&[1, 2, 3])?;
/// stream.synchronize()?;
/// drop(range);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
///
/// Ranges may nest and overlap; recording stops when the last is dropped.
#[doc(alias("cuProfilerStop", "cudaProfilerStop", "hipProfilerStop"))]
#[derive(Debug)]
#[must_use = "the range ends when this is dropped"]
pub struct ProfilerRange(Context);

/// How many ranges a context has.
#[derive(Default)]
struct OpenRanges(Mutex<rank::ContextResource, usize>);

impl Context {
    /// Starts a range for `nsys --capture-range=cudaProfilerApi` or `ncu --profile-from-start no`.
    /// With no profiler attached it does nothing.
    ///
    /// # Errors
    ///
    /// It fails only as [any call can](crate::Error).
    #[doc(alias("cuProfilerStart", "cudaProfilerStart", "hipProfilerStart"))]
    #[track_caller]
    pub fn profiler_range(&self) -> Result<ProfilerRange> {
        let mut open = checked_lock(&self.slot::<OpenRanges>().0)?;
        if *open == 0 {
            // SAFETY: it takes no arguments.
            self.scope(|| unsafe { driver!(cuProfilerStart()) })?;
        }
        *open += 1;
        Ok(ProfilerRange(self.clone()))
    }
}

impl Drop for ProfilerRange {
    fn drop(&mut self) {
        let Ok(mut open) = checked_lock(&self.0.slot::<OpenRanges>().0) else { return };
        *open -= 1;
        if *open == 0 {
            // SAFETY: it takes no arguments.
            report(self.0.scope(|| unsafe { driver!(cuProfilerStop()) }));
        }
    }
}

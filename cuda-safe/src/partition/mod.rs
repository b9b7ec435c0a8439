//! Splitting a GPU's multiprocessors, which the driver does with green contexts.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::sync::Arc;
use std::{fmt, ptr};

use cuda_sys::driver::*;

use crate::context::Context;
use crate::device::Version;
use crate::error::{Error, Result};
use crate::raw::{Mutex, checked_lock, driver, lock, rank};
use crate::stream::{GreenContext, Stream, StreamOptions};

/// Some of a GPU's multiprocessors. Kernels on its streams run only there, so a busy partition does
/// not delay the kernels of another.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// let ctx = cuda_safe::Context::primary(0)?;
/// let parts = ctx.partition(&[2])?;
/// let (urgent, bulk) = (parts[0].new_stream()?, parts[1].new_stream()?);
/// println!("the urgent stream has {} multiprocessors", parts[0].multiprocessors());
///
/// let (x, mut total) = (bulk.upload(&[1.0, 2.0])?, urgent.zeros(1)?);
/// cuda_kernels::sum(&urgent, &x, &mut total)?;
/// assert_eq!(urgent.download(&total)?, [3.0]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
///
/// Its streams belong to the same context as any other, so they share buffers, kernels, events and
/// library handles. Ordinary streams still use the whole GPU. A graph's kernels run in the partition of
/// the stream that was [captured](Stream::capture), whichever stream replays it. Memory bandwidth and
/// the L2 cache are not divided.
#[doc(alias("CUgreenCtx", "green context"))]
#[derive(Clone)]
pub struct Partition {
    green: Arc<GreenContext>,
    ctx: Context,
}

/// The green contexts for each list of sizes. Graphs refer to them, so they last as long as the context.
#[derive(Default)]
struct Splits(Mutex<rank::List, BTreeMap<Vec<u32>, Vec<Arc<GreenContext>>>>);

impl Context {
    /// Splits the GPU into one partition for each of `sizes`, and a last one with the multiprocessors
    /// that are left. A size is rounded up to what the GPU can do, which on Hopper is a multiple of 8.
    ///
    /// The same sizes give the same partitions again. The partitions from calls with different sizes
    /// may overlap.
    ///
    /// # Errors
    ///
    /// It fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if a size is 0 or no
    /// multiprocessor would be left, with [`WrongContext`](crate::ErrorKind::WrongContext) in a context
    /// that is not primary, and with [`Unsupported`](crate::ErrorKind::Unsupported) if the driver is
    /// older than CUDA 12.5.
    #[doc(alias("cuGreenCtxCreate", "cuDevSmResourceSplitByCount"))]
    #[track_caller]
    pub fn partition(&self, sizes: &[u32]) -> Result<Vec<Partition>> {
        self.check_primary("a partition")?;
        Version::require_driver(Version::new(12, 5), "a partition")?;
        let Splits(splits) = self.slot();
        let known = checked_lock(splits)?.get(sizes).cloned();
        let made = match known {
            Some(made) => made,
            None => self.scope(|| self.split(sizes))?,
        };
        let all = lock(splits).entry(sizes.into()).or_insert_with(|| made.clone()).clone();
        Ok(all.into_iter().map(|green| Partition { green, ctx: self.clone() }).collect())
    }

    /// Cuts the GPU into the smallest groups that it allows, and deals those out.
    fn split(&self, sizes: &[u32]) -> Result<Vec<Arc<GreenContext>>> {
        let (device, mut whole) = (self.device().as_raw(), CUdevResource::default());
        // SAFETY: the output is valid.
        unsafe { driver!(cuDeviceGetDevResource(device, &mut whole, CU_DEV_RESOURCE_TYPE_SM))? };
        let (total, mut odd) = (count(&[whole]), CUdevResource::default());
        let (mut groups, mut found) = (vec![CUdevResource::default(); total as usize], total);
        // SAFETY: there is room for `found` groups, and the other outputs are valid.
        unsafe {
            driver!(cuDevSmResourceSplitByCount(
                groups.as_mut_ptr(),
                &mut found,
                &whole,
                &mut odd,
                0,
                1
            ))?
        };
        groups.truncate(found as usize);
        let step = count(&groups[..groups.len().min(1)]).max(1);
        let lengths = Vec::from_iter(sizes.iter().map(|size| size.div_ceil(step) as usize));
        let taken: usize = lengths.iter().sum();
        if sizes.contains(&0) || taken > groups.len() || count(&groups[..taken]) == total {
            return Err(Error::invalid(format!(
                "cannot split {total} multiprocessors into {sizes:?} and a remainder: each size is \
                 rounded up to a multiple of {step}, at most {} can be asked for, and no part may be empty",
                count(&groups).min(total - 1) / step * step
            )));
        }
        groups.extend((count(&groups) < total).then_some(odd));
        let lengths = lengths.into_iter().chain([groups.len() - taken]);
        lengths.map(|len| self.green_context(Vec::from_iter(groups.drain(..len)))).collect()
    }

    fn green_context(&self, mut groups: Vec<CUdevResource>) -> Result<Arc<GreenContext>> {
        let (mut description, mut raw) = (ptr::null_mut(), ptr::null_mut());
        let (device, flags) = (self.device().as_raw(), CU_GREEN_CTX_DEFAULT_STREAM.0 as _);
        // SAFETY: the groups come from one split, and the outputs are valid.
        unsafe {
            driver!(cuDevResourceGenerateDesc(
                &mut description,
                groups.as_mut_ptr(),
                groups.len() as _
            ))?;
            driver!(cuGreenCtxCreate(&mut raw, description, device, flags))?;
            Ok(Arc::new(GreenContext::from_raw(self, raw, count(&groups))))
        }
    }
}

/// Returns how many multiprocessors some resources have in all.
fn count(resources: &[CUdevResource]) -> u32 {
    // SAFETY: each is a resource of multiprocessors, or all zeros.
    resources.iter().map(|resource| unsafe { resource.__bindgen_anon_1.sm.smCount }).sum()
}

impl Partition {
    /// Returns how many multiprocessors the partition has, after rounding.
    pub fn multiprocessors(&self) -> u32 {
        self.green.multiprocessors
    }

    /// Creates a stream whose kernels run in this partition, as do those of its [forks](Stream::fork).
    ///
    /// # Errors
    ///
    /// It fails only in the ways that [any call can](crate::Error).
    #[doc(alias = "cuGreenCtxStreamCreate")]
    #[track_caller]
    pub fn new_stream(&self) -> Result<Stream> {
        self.new_stream_with(StreamOptions::new())
    }

    /// Creates a stream in this partition with options, such as a priority.
    ///
    /// # Errors
    ///
    /// It fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the options ask for a
    /// [blocking](StreamOptions::blocking) stream.
    #[track_caller]
    pub fn new_stream_with(&self, options: StreamOptions) -> Result<Stream> {
        Stream::new_in(&self.ctx, Some(&self.green), options)
    }

    /// Returns the driver's handle, which is valid while the context lives.
    pub fn as_raw(&self) -> CUgreenCtx {
        self.green.as_raw()
    }
}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Partition").field("multiprocessors", &self.multiprocessors()).finish()
    }
}

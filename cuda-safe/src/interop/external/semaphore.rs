//! Imported semaphores.
#![allow(unsafe_code)]

use std::os::fd::OwnedFd;
use std::{fmt, ptr};

use cuda_sys::driver::*;

use crate::context::Context;
use crate::error::{Error, Refused, Result, report};
use crate::interop::handover::Signal;
use crate::interop::handover::sealed::Sealed;
use crate::raw::{Handle, Mutex, Ownership, adopters, checked_lock, driver, rank};
use crate::stream::Stream;
use crate::track::{Access, Tracker};

/// A semaphore that each signal sets and each wait clears. A reference to it is a [`Signal`].
///
/// ```no_run
/// # cuda_sim::install_if_no_gpu();
/// # fn turn(stream: &cuda_safe::Stream, frame: &mut cuda_safe::Buffer<u32>,
/// #     [drawn, filled]: [&cuda_safe::external::BinarySemaphore; 2]) -> cuda_safe::Result<()> {
/// stream.acquire(&[&*frame], drawn)?;
/// stream.fill(frame, 0)?;
/// stream.release(&[&*frame], filled)
/// # }
/// # Ok::<(), cuda_safe::Error>(())
/// ```
///
/// Dropping it waits until its queued signals and waits have run.
#[derive(Debug)]
pub struct BinarySemaphore(Semaphore);

/// A semaphore that counts up. [A value of it](Self::at) is a [`Signal`], as the [module's
/// example](crate::external) shows.
///
/// Dropping it waits until its queued signals and waits have run.
#[derive(Debug)]
pub struct TimelineSemaphore(Semaphore);

/// A value for a [`TimelineSemaphore`] to be set to, or to reach.
#[derive(Clone, Copy, Debug)]
pub struct TimelineValue<'a>(&'a Semaphore, u64);

struct Semaphore {
    raw: Handle<CUexternalSemaphore>,
    /// Signals write its first byte, and so land in the order of their calls. Waits read its
    /// second, and so hold up nothing.
    tracker: Tracker,
    /// The highest value that has been signalled from here.
    highest: Mutex<rank::External, u64>,
    ownership: Ownership,
    ctx: Context,
}

impl Context {
    /// Imports a binary semaphore.
    ///
    /// # Errors
    ///
    /// It fails as [`import_memory`](Self::import_memory) does, and gives the descriptor back.
    ///
    /// # Safety
    ///
    /// The descriptor must be an opaque one, of a binary semaphore. Over all parties, signals and
    /// waits must take turns, and each signal must be queued before its wait.
    #[doc(alias(
        "cuImportExternalSemaphore",
        "cudaImportExternalSemaphore",
        "hipImportExternalSemaphore"
    ))]
    #[doc(alias = "cuDestroyExternalSemaphore")]
    #[track_caller]
    pub unsafe fn import_binary_semaphore(
        &self,
        descriptor: OwnedFd,
    ) -> Result<BinarySemaphore, Refused<OwnedFd>> {
        let kind = CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_OPAQUE_FD;
        // SAFETY: the caller's promise.
        unsafe { Semaphore::import(self, descriptor, kind) }.map(BinarySemaphore)
    }

    /// Imports a timeline semaphore.
    ///
    /// A wait on it may be queued before its signal. Until the signal comes, the limits of
    /// [`wait_value`](Stream::wait_value) hold.
    ///
    /// # Errors
    ///
    /// It fails as [`import_memory`](Self::import_memory) does, and gives the descriptor back.
    ///
    /// # Safety
    ///
    /// The descriptor must be an opaque one, of a timeline semaphore. Over all parties, each signal
    /// must raise its value.
    #[track_caller]
    pub unsafe fn import_timeline_semaphore(
        &self,
        descriptor: OwnedFd,
    ) -> Result<TimelineSemaphore, Refused<OwnedFd>> {
        let kind = CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_TIMELINE_SEMAPHORE_FD;
        // SAFETY: the caller's promise.
        unsafe { Semaphore::import(self, descriptor, kind) }.map(TimelineSemaphore)
    }
}

impl Semaphore {
    #[track_caller]
    unsafe fn import(
        ctx: &Context,
        descriptor: OwnedFd,
        kind: CUexternalSemaphoreHandleType,
    ) -> Result<Self, Refused<OwnedFd>> {
        super::descriptor::consume(ctx, descriptor, |number| {
            ctx.load_kernels()?;
            let mut described =
                CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC { type_: kind, ..Default::default() };
            described.handle.fd = number;
            let mut raw = ptr::null_mut();
            // SAFETY: the output is valid, and the caller vouches for the descriptor.
            unsafe { driver!(cuImportExternalSemaphore(&mut raw, &described))? };
            Self::adopt(ctx, raw, Ownership::owned())
        })
    }

    #[track_caller]
    fn adopt(ctx: &Context, raw: CUexternalSemaphore, ownership: Ownership) -> Result<Self> {
        if raw.is_null() {
            return Err(Error::invalid("the semaphore handle is null"));
        }
        // If a flag holds a signal up, later ones must still not go first.
        let (tracker, highest) = (Tracker::strict(2), Mutex::new(0));
        Ok(Self { raw: Handle(raw), tracker, highest, ownership, ctx: ctx.clone() })
    }

    fn access(&self, signal: bool) -> Access<'_> {
        let start = usize::from(!signal);
        Access {
            start,
            end: start + 1,
            write: signal,
            home: Some(&self.ctx),
            ..self.tracker.everything()
        }
    }

    fn send(&self, stream: &Stream, value: u64) -> Result<()> {
        stream.check_live("`acquire` and `release`")?;
        let mut params = CUDA_EXTERNAL_SEMAPHORE_SIGNAL_PARAMS::default();
        params.params.fence.value = value;
        // SAFETY: both handles are live, and the semaphore stays so until this has run.
        stream.submit([Some(self.access(true))], &[], |raw| unsafe {
            driver!(cuSignalExternalSemaphoresAsync(&self.raw.0, &params, 1, raw))
        })
    }

    fn wait(&self, stream: &Stream, value: u64) -> Result<()> {
        stream.check_live("`acquire` and `release`")?;
        let mut params = CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS::default();
        params.params.fence.value = value;
        // SAFETY: as in `send`.
        let wait =
            |raw| unsafe { driver!(cuWaitExternalSemaphoresAsync(&self.raw.0, &params, 1, raw)) };
        stream.submit_wait(&[self.access(false)], |queue| Ok(wait(queue.raw())?))
    }
}

impl Drop for Semaphore {
    fn drop(&mut self) {
        if self.ownership.may_free_after(self.tracker.everything().wait_on_host()) {
            // SAFETY: we own it, and its signals and waits have run.
            report(self.ctx.scope(|| unsafe { driver!(cuDestroyExternalSemaphore(self.raw.0)) }));
        }
    }
}

impl fmt::Debug for Semaphore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.raw.0.fmt(f)
    }
}

impl TimelineSemaphore {
    /// Returns `value` as a signal. [`release`](Stream::release) sets the semaphore to it, so it must
    /// be above every earlier value. [`acquire`](Stream::acquire) waits until the semaphore has reached
    /// it.
    pub fn at(&self, value: u64) -> TimelineValue<'_> {
        TimelineValue(&self.0, value)
    }
}

impl Signal for &BinarySemaphore {}

impl Sealed for &BinarySemaphore {
    fn send(&self, stream: &Stream) -> Result<()> {
        self.0.send(stream, 0)
    }

    fn wait(&self, stream: &Stream) -> Result<()> {
        self.0.wait(stream, 0)
    }
}

impl Signal for TimelineValue<'_> {}

impl Sealed for TimelineValue<'_> {
    fn send(&self, stream: &Stream) -> Result<()> {
        let (Self(semaphore, value), mut highest) = (*self, checked_lock(&self.0.highest)?);
        if value <= *highest {
            return Err(Error::invalid(format!(
                "each signal must raise a timeline semaphore, and {value} is not above {}",
                *highest
            )));
        }
        semaphore.send(stream, value).map(|()| *highest = value)
    }

    fn wait(&self, stream: &Stream) -> Result<()> {
        self.0.wait(stream, self.1)
    }
}

macro_rules! raw_handles {
    ($($ty:ident),*) => {$(
        impl $ty {
            /// Returns the context that it belongs to.
            pub fn context(&self) -> &Context {
                &self.0.ctx
            }

            /// Returns the handle, which is valid while this lives.
            pub fn as_raw(&self) -> CUexternalSemaphore {
                self.0.raw.0
            }

            /// Waits for its signals and waits, and gives up ownership.
            ///
            /// # Errors
            ///
            /// It fails only as [any call can](crate::Error).
            #[track_caller]
            pub fn into_raw(self) -> Result<CUexternalSemaphore> {
                let raw = self.as_raw();
                self.0.ownership.disown();
                crate::error::close(self).map(|()| raw)
            }

            adopters! {
                /// `raw` must be a live semaphore of this kind and of `ctx`, with all that importing asks.
                (ctx: &Context, raw: CUexternalSemaphore)
            }

            #[track_caller]
            fn adopt(ctx: &Context, raw: CUexternalSemaphore, ownership: Ownership) -> Result<Self> {
                Semaphore::adopt(ctx, raw, ownership).map(Self)
            }
        }
    )*};
}

raw_handles!(BinarySemaphore, TimelineSemaphore);

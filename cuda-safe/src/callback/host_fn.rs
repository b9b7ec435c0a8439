//! Host code as a step of a stream or a graph, which later work waits for.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::panic::Location;
use std::sync::{Arc, mpsc};
use std::{mem, slice};

use super::{guarded, helpers};
use crate::error::{Error, Result, report};
use crate::memory::MemoryMut;
use crate::quirks::wake_driver_thread;
use crate::raw::{Handle, Mutex, ThreadKind, called_by_driver, driver, lock, rank, run_as};
use crate::stream::Stream;
use crate::track::{Access, Capture, KeepAlive};

struct HostFn {
    f: Mutex<rank::HostFunction, Box<dyn FnMut() + Send>>,
    queued_at: &'static Location<'static>,
}

impl Stream {
    /// Queues a call of `f`, which later work waits for. In a graph it is called at each replay.
    ///
    /// `f` runs on a helper thread, and holds up other streams' host code too, so keep it short. Any
    /// CUDA call through this crate is an error there, since it could wait for the GPU that is waiting
    /// for `f`. `f` may still own buffers: it is dropped afterwards, or with its graph. A panic in `f`
    /// is caught, and goes to the [drop hook](crate::set_drop_hook).
    ///
    /// ```
    /// # cuda_sim::install_if_no_gpu();
    /// let stream = cuda_safe::Context::primary(0)?.new_stream()?;
    /// let (sender, receiver) = std::sync::mpsc::channel();
    /// stream.launch_host(move || _ = sender.send("reached"))?;
    /// stream.synchronize()?;
    /// assert_eq!(receiver.try_recv(), Ok("reached"));
    /// # Ok::<(), cuda_safe::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// It fails with [`Capture`](crate::ErrorKind::Capture) in the body of a [conditional
    /// node](crate::Condition), and if this thread is capturing but the stream is not being recorded.
    #[doc(alias("cuLaunchHostFunc", "cudaLaunchHostFunc", "hipLaunchHostFunc"))]
    #[track_caller]
    pub fn launch_host(&self, f: impl FnMut() + Send + 'static) -> Result<()> {
        self.queue_host_fn(None, Box::new(f))
    }

    /// Queues a call of `f` as [`launch_host`](Self::launch_host) does, and lends `f` some pinned or
    /// managed memory. The call is ordered as a write to that memory, so `f` sees what earlier work
    /// left there, and later work sees what `f` does.
    ///
    /// # Errors
    ///
    /// It fails as [`launch_host`](Self::launch_host) does. It fails with
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for device memory, for a slice that an
    /// offload region has mapped in place, and for managed memory if a device lacks concurrent managed
    /// access.
    #[track_caller]
    pub fn launch_host_on<M: MemoryMut>(
        &self,
        memory: &mut M,
        mut f: impl FnMut(&mut [M::Item]) + Send + 'static,
    ) -> Result<()> {
        let view = memory.view_mut().0;
        view.region.check_host_accessible()?;
        if view.region.access(true).is_some_and(|access| access.home.is_some()) {
            // Of host memory, only a borrowed slice has one. After a fault, nothing
            // would wait for it before the borrow ends.
            return Err(Error::invalid(
                "a host function cannot be lent a region's plain memory; use pinned or managed memory",
            ));
        }
        let (start, len) = (Handle(view.region.elements::<M::Item>().as_ptr()), view.len());
        // SAFETY: it is called only as the tracked write below, which has the memory to itself.
        let lend = move || f(unsafe { slice::from_raw_parts_mut({ start }.0, len) });
        self.queue_host_fn(view.region.access(true), Box::new(lend))
    }

    #[track_caller]
    fn queue_host_fn(&self, access: Option<Access<'_>>, f: Box<dyn FnMut() + Send>) -> Result<()> {
        let host_fn = Arc::new(HostFn { f: Mutex::new(f), queued_at: Location::caller() });
        let data = Arc::as_ptr(&host_fn).cast_mut().cast();
        let recorder = self.recorder();
        let live = recorder.is_none();
        self.context()
            .scope(|| recorder.iter().try_for_each(|r| Capture::of(r).check_outside_body()))?;
        // SAFETY: the stream is live, and `keeping` keeps the function for as long as it can be called.
        let queue = |raw| unsafe {
            if live {
                wake_driver_thread(self.context(), raw)?;
            }
            driver!(cuLaunchHostFunc(raw, Some(call), data))
        };
        self.context().scope(|| self.keeping(&[host_fn], || self.submit([access], &[], queue)))
    }

    /// Keeps things alive until the work that `queue` puts on this stream has run for the last time.
    #[track_caller]
    pub(crate) fn keeping(
        &self,
        keep_alive: &[KeepAlive],
        queue: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if keep_alive.is_empty() {
            return queue();
        }
        if let Some(recorder) = self.recorder() {
            keep_alive
                .iter()
                .try_for_each(|value| Capture::of(&recorder).keep(Arc::clone(value)))?;
            return queue();
        }
        let queued = queue();
        // They are leaked unless the work is seen to have run, or never will.
        let kept = ManuallyDrop::new(keep_alive.to_vec());
        let release = move |outcome: Result<()>| match outcome {
            Err(error) if !error.has_stopped_gpu() => report(Err(error)),
            _ => drop(ManuallyDrop::into_inner(kept)),
        };
        queued.and(self.when_reached(release))
    }
}

unsafe extern "C" fn call(data: *mut c_void) {
    // SAFETY: it came from `Arc::as_ptr`, and the `Arc` is kept until this has returned.
    let host_fn = unsafe {
        let kept = Arc::from_raw(data.cast_const().cast::<HostFn>());
        mem::forget(Arc::clone(&kept));
        kept
    };
    let (finished, wait) = mpsc::channel::<()>();
    let job = Box::new(move || {
        run_as(ThreadKind::HostFunction, || guarded(host_fn.queued_at, &mut *lock(&host_fn.f)));
        // Before the GPU goes on, so that this is never the last reference.
        drop(host_fn);
        drop(finished);
    });
    called_by_driver(|| helpers::spawn(job));
    _ = wait.recv();
}

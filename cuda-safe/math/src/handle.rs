//! The libraries' handles, and the checks that all of their calls share.
#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::thread;

use cuda_safe::{
    Buffer, Context, DevicePtr, Error, ErrorKind, Foreign, Pod, Result, Stream, outside_capture,
    report_drop,
};

/// A library's handle, which is destroyed with its context current.
#[derive(Debug)]
pub(crate) struct Handle<H: Copy + 'static> {
    pub(crate) raw: H,
    destroy: unsafe fn(H) -> Result<()>,
    /// Whether destroying it waits for the whole device, which would invalidate a capture.
    waits: bool,
    ctx: Context,
}

// SAFETY: the libraries tie no handle to a thread, and each owner lets one thread at a time use it.
unsafe impl<H: Copy> Send for Handle<H> {}
// SAFETY: as above.
unsafe impl<H: Copy> Sync for Handle<H> {}

impl<H: Copy> Handle<H> {
    /// Calls `create` with the context current. It must replace `blank` with a handle, or fail.
    #[track_caller]
    pub(crate) fn new(
        ctx: &Context,
        mut blank: H,
        create: impl FnOnce(&mut H) -> Result<()>,
        destroy: unsafe fn(H) -> Result<()>,
    ) -> Result<Self> {
        let mut made = None;
        ctx.with_current(|| {
            create(&mut blank)
                .map(|()| made = Some(Self { raw: blank, destroy, waits: false, ctx: ctx.clone() }))
        })??;
        Ok(made.expect("it has been created"))
    }

    /// Marks a handle that has device memory, so that it is destroyed only between captures.
    pub(crate) fn with_device_memory(mut self) -> Self {
        self.waits = true;
        self
    }

    /// Fails unless `stream` is of the handle's context.
    #[inline]
    #[track_caller]
    pub(crate) fn check(&self, stream: &Stream) -> Result<()> {
        check_context(&self.ctx, stream)
    }
}

impl<H: Copy + 'static> Handle<H> {
    /// Allocates zeroed scratch memory that keeps the handle alive until its last use has run.
    ///
    /// A plan or a generator has device memory of its own, which the tracker cannot see. Each call
    /// declares that it writes this buffer, so the calls are ordered, and a graph keeps the handle.
    #[track_caller]
    pub(crate) fn scratch<T: Pod + Send + Sync>(
        self: &Arc<Self>,
        stream: &Stream,
        len: usize,
    ) -> Result<Buffer<T>> {
        outside_capture(|| {
            let memory = stream.zeros::<T>(len.max(1))?;
            let (raw, len) = (memory.as_raw(), memory.len());
            // SAFETY: the memory is initialised on this stream, and is used only through the result.
            unsafe { Buffer::borrow_raw(stream, raw, len, (Arc::clone(self), memory)) }
        })
    }
}

impl<H: Copy> Drop for Handle<H> {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and nothing uses it any more.
        let destroy = || unsafe { (self.destroy)(self.raw) };
        let outcome = match self.waits {
            true => self.ctx.between_captures(destroy),
            false => self.ctx.with_current(destroy),
        };
        if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Capture) {
            // The capture may be this thread's own, so another thread waits for its end.
            let later = ManuallyDrop::new(Self { ctx: self.ctx.clone(), ..*self });
            _ = thread::Builder::new().spawn(move || drop(ManuallyDrop::into_inner(later)));
        } else {
            report_drop(outcome.and_then(|destroyed| destroyed));
        }
    }
}

#[inline]
#[track_caller]
pub(crate) fn check_context(ctx: &Context, stream: &Stream) -> Result<()> {
    if stream.context() == ctx {
        return Ok(());
    }
    Err(Error::wrong_context(
        "the stream belongs to another context than this `Blas`, plan or generator; \
         make one for each context",
    ))
}

/// Fails unless the operand called `name` has exactly `expected` elements.
#[inline]
#[track_caller]
pub(crate) fn check_len(name: &str, len: usize, expected: usize) -> Result<()> {
    if len == expected {
        return Ok(());
    }
    Err(Error::invalid_argument(format!("{name} has {len} elements, and should have {expected}")))
}

/// Fails unless the operand called `name` starts at a multiple of `bytes`.
#[inline]
#[track_caller]
pub(crate) fn check_alignment<T>(name: &str, start: DevicePtr<T>, bytes: usize) -> Result<()> {
    if start.as_raw().is_multiple_of(bytes as u64) {
        return Ok(());
    }
    Err(Error::invalid_argument(format!(
        "{name} must start at a multiple of {bytes} bytes, and starts at {:#x}",
        start.as_raw()
    )))
}

/// Starts describing a library's call. Its closure may use the library, the driver and [`Handle`]s only.
#[inline]
pub(crate) fn library_call(stream: &Stream) -> Foreign<'_> {
    // SAFETY: each caller keeps to that, and a handle without device memory needs only its context.
    unsafe { stream.foreign().locked() }
}

/// Returns a stream for work that must run now: `stream` itself, unless it is capturing.
#[track_caller]
pub(crate) fn live_stream(stream: &Stream) -> Result<Stream> {
    if stream.is_capturing() { stream.context().new_stream() } else { Ok(stream.clone()) }
}

//! Each library uses the other's streams and memory, with no copy. Both work in the primary context.
#![allow(unsafe_code)]

use std::sync::Arc;

use cuda_safe::{Buffer, Context, MemoryMut, Pod, Result, Stream};
use cudarc::driver::{CudaContext, CudaSlice, CudaStream, DevicePtrMut};

/// cudarc's stream as one of ours, which keeps it alive.
///
/// # Errors
///
/// It fails if the driver does.
pub fn stream_of(theirs: &Arc<CudaStream>) -> Result<Stream> {
    let ctx = Context::primary(theirs.context().ordinal())?;
    // SAFETY: it is a stream of that context, and lives as long as its owner.
    unsafe { Stream::borrow_raw(&ctx, theirs.cu_stream().cast(), Arc::clone(theirs)) }
}

/// cudarc's memory as a buffer, whose uses follow cudarc's. cudarc frees it after the last of them.
///
/// # Errors
///
/// It fails if the driver does.
pub fn buffer_of<T: Pod + Send + Sync>(mut theirs: CudaSlice<T>) -> Result<Buffer<T>> {
    let (stream, len) = (Arc::clone(theirs.stream()), theirs.len());
    // This makes its stream wait for its uses on cudarc's other streams.
    let (address, _) = theirs.device_ptr_mut(&stream);
    // SAFETY: the slice has those elements, and nothing else can use it now.
    unsafe { Buffer::borrow_raw(&stream_of(&stream)?, address, len, theirs) }
}

/// Lends `f` our stream and our memory as cudarc's types. That is ordered as a write.
///
/// # Errors
///
/// It fails if the memory cannot be used on that stream.
///
/// # Safety
///
/// `ctx` must be of the stream's device. `f` must not keep or replace what it is lent.
pub unsafe fn lend<M: MemoryMut, R>(
    ctx: &Arc<CudaContext>,
    stream: &Stream,
    memory: &mut M,
    f: impl FnOnce(&Arc<CudaStream>, &mut CudaSlice<M::Item>) -> R,
) -> Result<R> {
    /// Keeps cudarc from freeing the memory, after a panic too.
    struct Lent<T>(Option<CudaSlice<T>>);
    impl<T> Drop for Lent<T> {
        fn drop(&mut self) {
            self.0.take().map(CudaSlice::leak);
        }
    }
    let len = memory.view().len();
    // SAFETY: both are live for this call, and `leak` makes the stream follow cudarc's uses.
    stream.foreign().run_on(memory, |raw, start| unsafe {
        let (stream, mut lent) = (ctx.wrap_borrowed_stream(raw.cast()), Lent(None));
        let slice = lent.0.insert(stream.upgrade_device_ptr(start as u64, len));
        // So that cudarc's other streams wait for this one.
        drop(slice.device_ptr_mut(&stream));
        f(&stream, slice)
    })
}

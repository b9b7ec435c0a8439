//! Small downloads: one transfer and one wait.
#![allow(unsafe_code)]

use std::ffi::c_uint;
use std::hint;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use cuda_sys::driver::*;

use super::block::{Block, Size};
use super::store::Store;
use super::{BlockPool, Transfer};
use crate::error::Result;
use crate::quirks::EarlyDownload;
use crate::raw::driver;

/// Up to this size, a copy is over before another thread could wake and help.
pub(super) const LARGEST: usize = 512 << 10;

/// Up to this size, the GPU says that a kernel's result has arrived by writing a word after its bytes.
///
/// A download that follows no launch gains little from that, and would make a later wait for the stream
/// slower, since the driver has yet to see the stream finish.
const LARGEST_SIGNALLED: usize = 64 << 10;

/// The word comes within a few microseconds, unless other streams are keeping the copy engine busy.
const PATIENCE: Duration = Duration::from_micros(50);

/// Makes a copy of up to [`LARGEST`] bytes, unless there is no idle block to be had.
pub(super) fn download(transfer: &Transfer<'_>) -> Result<bool> {
    let early = EarlyDownload::begin();
    let (stream, all) = (transfer.stream, 0..transfer.device.bytes);
    let size = if all.end <= Size::Small.bytes() { Size::Small } else { Size::Large };
    assert!(all.end <= size.bytes());
    let pool = stream.context().slot::<BlockPool>();
    let Some(mut block) = pool.take_idle(size)? else { return Ok(false) };
    // The simulator and compute-sanitizer would not know that a host which watches memory has waited.
    let may_watch = all.end <= LARGEST_SIGNALLED && !stream.context().is_checked();
    // SAFETY: the block is ours, idle and large enough, and is read only after a successful wait.
    let copied = unsafe {
        let waited = if let Some(early) = early.filter(|_| may_watch && may_spin()) {
            copy_and_watch(transfer, &block, early)
        } else {
            early.into_iter().for_each(EarlyDownload::wait);
            transfer.queue(all.clone(), block.start()).and_then(|()| stream.wait_for_gpu())
        };
        waited.map(|()| transfer.host_half().stage(all, block.start(), Store::Cached))
    };
    if copied.is_err() {
        block.mark_queued(stream);
    }
    copied.and(pool.put(block)).map(|()| true)
}

/// Whether the current context may spin while it waits, and is not set to sleep or to yield.
/// That setting does not cover a wait for an event, so such a context must wait for its stream.
fn may_spin() -> bool {
    let (mut flags, not_spinning): (_, c_uint) =
        (0, (CU_CTX_SCHED_BLOCKING_SYNC.0 | CU_CTX_SCHED_YIELD.0) as _);
    // SAFETY: the output is valid.
    let asked = unsafe { cuCtxGetFlags(&mut flags) };
    asked == CUDA_SUCCESS && flags & not_spinning == 0
}

/// Copies into `block`, and returns once the GPU has finished with that.
///
/// A wait in the driver ends some 2 µs after its work does. So this waits there only for the work
/// *before* the copy, which lets the driver report a fault and print what kernels have printed while
/// the copy runs. The end of the copy is seen in memory.
///
/// # Safety
///
/// The block must be idle, and have room for the bytes and an aligned word after them.
unsafe fn copy_and_watch(
    transfer: &Transfer<'_>,
    block: &Block,
    early: EarlyDownload,
) -> Result<()> {
    let Transfer { stream, device, .. } = *transfer;
    // SAFETY: the caller's promise.
    let word =
        unsafe { AtomicU32::from_ptr(block.start().add(device.bytes.next_multiple_of(4)).cast()) };
    let next = word.load(Ordering::Relaxed).wrapping_add(1);
    let mut signal = CUstreamBatchMemOpParams::default();
    signal.writeValue.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32;
    signal.writeValue.address = word.as_ptr().expose_provenance() as CUdeviceptr;
    signal.writeValue.__bindgen_anon_1.value = next;
    let mut signalled = false;
    // SAFETY: the device's end is tracked, and the block, with its event, is ours.
    unsafe {
        stream.submit_in_context([device.access(false)], &[], |raw| {
            driver!(cuEventRecord(block.event(), raw))?;
            early.wait();
            driver!(cuMemcpyDtoHAsync(block.start().cast(), device.address(), device.bytes, raw))?;
            // The write follows the copy's own writes. A driver that lacks it gets an ordinary wait.
            signalled = cuStreamBatchMemOp(raw, 1, &mut signal, 0) == CUDA_SUCCESS;
            Ok(())
        })?;
    }
    if !signalled {
        return stream.wait_for_gpu();
    }
    // SAFETY: the event is the block's.
    unsafe { driver!(cuEventSynchronize(block.event()))? };
    let mut began = None;
    while word.load(Ordering::Acquire) != next {
        if began.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
            return stream.wait_for_gpu();
        }
        hint::spin_loop();
    }
    stream.queue().driver_lags.store(true, Ordering::Relaxed);
    Ok(())
}

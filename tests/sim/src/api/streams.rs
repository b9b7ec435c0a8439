//! The driver's calls on streams and events.

use std::ffi::{c_int, c_uint, c_void};

use cuda_sys::driver::*;

use super::contexts::MOST_URGENT;
use super::{handle, of, put};
use crate::world::{Callback, HostFn, Result, ValueOp, World, invalid};

pub(super) fn create(world: &mut World, flags: c_uint, priority: c_int) -> Result<CUstream> {
    if flags > 1 {
        return invalid("the flags are unknown");
    }
    Ok(handle(world.create_stream(
        world.current()?,
        flags == 0,
        priority.clamp(MOST_URGENT, 0),
        false,
    )))
}

/// # Safety
///
/// `op` must be initialised as its kind says.
unsafe fn value_op(op: &CUstreamBatchMemOpParams) -> Result<ValueOp> {
    // SAFETY: the caller's promise, and a write is laid out as a wait is.
    unsafe {
        let (waits, bytes) = match op.operation {
            CU_STREAM_MEM_OP_WAIT_VALUE_32 => (true, 4),
            CU_STREAM_MEM_OP_WAIT_VALUE_64 => (true, 8),
            CU_STREAM_MEM_OP_WRITE_VALUE_32 => (false, 4),
            CU_STREAM_MEM_OP_WRITE_VALUE_64 => (false, 8),
            _ => return invalid("the simulator only writes values and waits for them"),
        };
        let (op, word) = (&op.waitValue, &op.waitValue.__bindgen_anon_1);
        let value = if bytes == 4 { word.value.into() } else { word.value64 };
        Ok(ValueOp { address: op.address, bytes, value, test: waits.then_some(op.flags) })
    }
}

functions! { driver, CUresult, |w, what|
    cuStreamCreate(out: *mut CUstream, flags: c_uint) => put(out, create(w, flags, 0)?);
    cuStreamCreateWithPriority(out: *mut CUstream, flags: c_uint, priority: c_int) =>
        put(out, create(w, flags, priority)?);
    cuStreamDestroy(s: CUstream) on of(s) => w.destroy_stream(s);
    cuStreamSynchronize(s: CUstream) on of(s) => w.stream(s).and_then(|s| w.synchronize_stream(s));
    cuStreamQuery(s: CUstream) on of(s) => w.stream(s).and_then(|s| w.query_stream(s));
    cuStreamGetPriority(s: CUstream, out: *mut c_int) on of(s) =>
        w.stream(s).and_then(|s| put(out, w.queue(s).priority));
    cuStreamGetFlags(s: CUstream, out: *mut c_uint) on of(s) =>
        w.stream(s).and_then(|s| {
            w.refuse_in_capture(s, "a query of the flags")?;
            put(out, (!w.queue(s).blocking).into())
        });
    // Only relaxed captures are modelled, which restrict no thread.
    cuThreadExchangeStreamCaptureMode(mode: *mut CUstreamCaptureMode) =>
        put(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
    cuStreamGetCtx(s: CUstream, out: *mut CUcontext) on of(s) =>
        w.stream(s).and_then(|s| put(out, handle(w.queue(s).context)));
    cuStreamWaitEvent(s: CUstream, event: CUevent, flags: c_uint) on of(s) =>
        w.stream(s).and_then(|s| w.wait_for_event(s, event));
    cuStreamBatchMemOp(s: CUstream, count: c_uint, list: *mut CUstreamBatchMemOpParams, flags: c_uint) on of(s) => {
        if count > 255 {
            return invalid("a batch has fewer than 256 operations");
        }
        let ops = (0..count as usize).map(|index| value_op(&*list.add(index))).collect::<Result<Vec<_>>>()?;
        w.stream(s).and_then(|s| w.queue_values(what, s, &ops))
    };
    cuLaunchHostFunc(s: CUstream, function: CUhostFn, data: *mut c_void) on of(s) =>
        w.stream(s).and_then(|s| HostFn::new(function, data).map(|host_fn| w.queue_host_fn(what, s, host_fn)));
    cuStreamAddCallback(s: CUstream, function: CUstreamCallback, data: *mut c_void, flags: c_uint) on of(s) => {
        let Some(function) = function else { return invalid("the function is null") };
        let callback = Callback { function, stream: s.addr(), data: data.expose_provenance() };
        w.stream(s).and_then(|s| w.queue_callback(what, s, callback))
    };
    cuEventCreate(out: *mut CUevent, flags: c_uint) => put(out, handle(w.create_event(flags)?));
    cuEventDestroy(event: CUevent) on of(event) => w.destroy_event(event);
    cuEventRecord(event: CUevent, s: CUstream) on of(event) => w.stream(s).and_then(|s| w.record_event(event, s));
    cuEventQuery(event: CUevent) on of(event) => w.query_event(event);
    cuEventSynchronize(event: CUevent) on of(event) => w.synchronize_event(event);
    cuEventElapsedTime(out: *mut f32, start: CUevent, end: CUevent) on of(start) => put(out, w.elapsed(start, end)?);
}

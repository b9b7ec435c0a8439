//! The driver's calls on streams and events.

use std::ffi::{c_int, c_uint};

use cuda_sys::driver::*;

use super::contexts::MOST_URGENT;
use super::{handle, of, put};
use crate::world::{Result, World, invalid};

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
        w.stream(s).and_then(|s| put(out, (!w.queue(s).blocking).into()));
    cuStreamGetCtx(s: CUstream, out: *mut CUcontext) on of(s) =>
        w.stream(s).and_then(|s| put(out, handle(w.queue(s).context)));
    cuStreamWaitEvent(s: CUstream, event: CUevent, flags: c_uint) on of(s) =>
        w.stream(s).and_then(|s| w.wait_for_event(s, event));
    cuEventCreate(out: *mut CUevent, flags: c_uint) => put(out, handle(w.create_event(flags)?));
    cuEventDestroy(event: CUevent) on of(event) => w.destroy_event(event);
    cuEventRecord(event: CUevent, s: CUstream) on of(event) => w.stream(s).and_then(|s| w.record_event(event, s));
    cuEventQuery(event: CUevent) on of(event) => w.query_event(event);
    cuEventSynchronize(event: CUevent) on of(event) => w.synchronize_event(event);
    cuEventElapsedTime(out: *mut f32, start: CUevent, end: CUevent) on of(start) => put(out, w.elapsed(start, end)?);
}

//! The driver's calls on contexts.

use std::ffi::{c_int, c_uint, c_void};

use cuda_sys::driver::*;

use super::devices::can_access_peer;
use super::{Entry, Status, handle, of, of_device, put};
use crate::world::{HEAP_BYTES, Id, Result, Thread, World, fail, invalid};

pub(super) const MOST_URGENT: c_int = -5;

pub(super) fn set_current(id: Option<Id>) {
    Thread::with(|thread| {
        thread.contexts.pop();
        thread.contexts.extend(id);
    });
}

pub(super) fn set_peer(world: &mut World, peer: usize, enabled: bool) -> Result {
    if enabled && !can_access_peer(world, world.current_device()?, peer) {
        return Err(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED.into());
    }
    let peers = &mut world.any_context(world.current()?)?.peers;
    match enabled {
        true if !peers.insert(peer) => Err(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED.into()),
        false if !peers.remove(&peer) => Err(CUDA_ERROR_PEER_ACCESS_NOT_ENABLED.into()),
        _ => Ok(()),
    }
}

/// The limits are kept. Only that on `malloc` limits anything.
fn limit(world: &mut World, limit: CUlimit) -> Result<&mut usize> {
    let initial = match limit {
        CU_LIMIT_STACK_SIZE => 1024,
        CU_LIMIT_MALLOC_HEAP_SIZE => HEAP_BYTES,
        CU_LIMIT_PRINTF_FIFO_SIZE => 1 << 20,
        other if (0..CU_LIMIT_MAX.0).contains(&other.0) => 0,
        _ => return invalid("there is no such limit"),
    };
    Ok(world.any_context(world.current()?)?.limits.entry(limit.0 as _).or_insert(initial))
}

/// `cuCtxCreate` is the first of these in CUDA 12, and the second in 13.
pub(super) fn creators() -> [Entry; 2] {
    unsafe extern "C" fn plain(out: *mut CUcontext, flags: c_uint, device: CUdevice) -> CUresult {
        // SAFETY: the caller's promise.
        unsafe { with_params(out, std::ptr::null(), flags, device) }
    }
    unsafe extern "C" fn with_params(
        out: *mut CUcontext,
        params: *const c_void,
        _: c_uint,
        device: CUdevice,
    ) -> CUresult {
        CUresult::call("cuCtxCreate", of_device(device), |w, _| {
            if !params.is_null() {
                return fail(
                    CUDA_ERROR_NOT_SUPPORTED,
                    "the simulator takes no creation parameters",
                );
            }
            let id = w.create_context(w.device(device)?);
            Thread::with(|thread| thread.contexts.push(id));
            // SAFETY: the caller's promise.
            unsafe { put(out, handle(id)) }
        })
    }
    [("cuCtxCreate_v2", plain as *const c_void), ("cuCtxCreate_v4", with_params as *const c_void)]
}

functions! { driver, CUresult, |w, what|
    cuDevicePrimaryCtxRetain(out: *mut CUcontext, device: CUdevice) on of_device(device) =>
        put(out, handle(w.retain_primary(w.device(device)?, false)));
    cuDevicePrimaryCtxRelease(device: CUdevice) on of_device(device) => w.release_primary(w.device(device)?);
    cuDevicePrimaryCtxGetState(device: CUdevice, flags: *mut c_uint, active: *mut c_int) on of_device(device) =>
        put(active, w.primary_is_active(w.device(device)?).into()).and(put(flags, 0));
    cuCtxDestroy(context: CUcontext) on of(context) => {
        w.any_context(context.addr())?;
        if w.is_primary(context.addr()) {
            return fail(CUDA_ERROR_INVALID_CONTEXT, "a primary context is released, not destroyed");
        }
        w.destroy_context(context.addr());
        Thread::with(|thread| thread.contexts.retain(|id| *id != context.addr()));
        Ok(())
    };
    // Not on the current context's machine: a pooled thread may have kept one from another test.
    cuCtxGetCurrent(out: *mut CUcontext) on Some(Thread::with(|thread| thread.world)) =>
        put(out, handle(Thread::context().unwrap_or(0)));
    cuCtxSetCurrent(context: CUcontext) on of(context) => {
        if !context.is_null() && !w.is_primary(context.addr()) {
            w.any_context(context.addr())?;
        }
        set_current(Some(context.addr()).filter(|id| *id != 0));
        Ok(())
    };
    cuCtxPushCurrent(context: CUcontext) on of(context) => {
        if context.is_null() {
            return invalid("the context is null");
        }
        w.any_context(context.addr()).map(|_| Thread::with(|thread| thread.contexts.push(context.addr())))
    };
    cuCtxPopCurrent(out: *mut CUcontext) => {
        let id = Thread::with(|thread| thread.contexts.pop()).ok_or(CUDA_ERROR_INVALID_CONTEXT)?;
        if out.is_null() { Ok(()) } else { put(out, handle(id)) }
    };
    cuCtxGetDevice(out: *mut CUdevice) => put(out, w.device_handle(w.current_device()?));
    cuCtxSynchronize() => w.current().and_then(|id| w.synchronize_context(id));
    cuCtxGetFlags(out: *mut c_uint) => put(out, w.any_context(w.current()?)?.flags);
    cuCtxSetFlags(flags: c_uint) => w.any_context(w.current()?).map(|context| context.flags = flags);
    cuCtxGetLimit(out: *mut usize, which: CUlimit) => put(out, *limit(w, which)?);
    cuCtxSetLimit(which: CUlimit, value: usize) => limit(w, which).map(|limit| *limit = value);
    cuCtxGetStreamPriorityRange(least: *mut c_int, greatest: *mut c_int) => w.current().map(|_| {
        _ = (put(least, 0), put(greatest, MOST_URGENT));
    });
    cuCtxEnablePeerAccess(peer: CUcontext, flags: c_uint) => set_peer(w, w.context(peer.addr())?.device, true);
    cuCtxDisablePeerAccess(peer: CUcontext) => set_peer(w, w.context(peer.addr())?.device, false);
    cuCtxResetPersistingL2Cache() => w.current().map(drop);
    cuProfilerStart() => w.current().map(drop);
    cuProfilerStop() => w.current().map(drop);
}

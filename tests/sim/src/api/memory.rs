//! The driver's calls that allocate, copy and fill.

use std::ffi::{c_int, c_uchar, c_uint, c_ushort, c_void};
use std::{mem, ptr};

use cuda_sys::driver::*;

use super::{of, put};
use crate::world::{Kind, Result, World, invalid};

/// Which of the destination and the source a call says are on the device.
pub(super) const TO_DEVICE: [bool; 2] = [true, false];
pub(super) const FROM_DEVICE: [bool; 2] = [false, true];
pub(super) const ON_DEVICE: [bool; 2] = [true, true];
pub(super) const ANYWHERE: [bool; 2] = [false, false];

pub(super) fn address<T>(pointer: *const T) -> u64 {
    pointer.expose_provenance() as u64
}

pub(super) fn pointer(address: u64) -> *mut c_void {
    ptr::with_exposed_provenance_mut(address as usize)
}

/// With no stream it is the synchronous form, which waits no more than CUDA promises to.
///
/// # Safety
///
/// An end that is ordinary host memory must be valid for `len` bytes.
pub(super) unsafe fn copy(
    world: &mut World,
    what: &str,
    ends: [u64; 2],
    len: usize,
    on_device: [bool; 2],
    stream: Option<CUstream>,
) -> Result {
    let queue = world.stream(stream.unwrap_or(ptr::null_mut()))?;
    let pinned = ends.iter().any(|end| world.is_pinned(*end));
    // First, so that the wait below cannot block with the copy already queued.
    if stream.is_none() && len > 0 && (world.check_span(what, ends[1], len)?.is_none() || pinned) {
        world.synchronize_stream(queue)?;
    }
    // SAFETY: the caller's promise.
    let waits = unsafe { world.copy(what, queue, ends, len, on_device)? };
    if waits && stream.is_none() { world.synchronize_stream(queue) } else { Ok(()) }
}

pub(super) fn fill(
    world: &mut World,
    what: &str,
    to: u64,
    count: usize,
    pattern: &[u8],
    stream: Option<CUstream>,
) -> Result {
    let queue = world.stream(stream.unwrap_or(ptr::null_mut()))?;
    let waits = stream.is_none() && count > 0 && world.is_pinned(to);
    if waits {
        world.synchronize_stream(queue)?;
    }
    world.fill(what, queue, to, count, pattern)?;
    if waits { world.synchronize_stream(queue) } else { Ok(()) }
}

functions! { driver, CUresult, |w, what|
    cuMemGetInfo(free: *mut usize, total: *mut usize) =>
        put(free, w.free_memory(w.current_device()?)).and(put(total, w.config.memory));
    cuMemAlloc(out: *mut CUdeviceptr, len: usize) => put(out, w.allocate(what, Kind::Device, len)?);
    cuMemAllocHost(out: *mut *mut c_void, len: usize) => put(out, pointer(w.allocate(what, Kind::Pinned, len)?));
    cuMemHostAlloc(out: *mut *mut c_void, len: usize, flags: c_uint) =>
        put(out, pointer(w.allocate(what, Kind::Pinned, len)?));
    cuMemFree(at: CUdeviceptr) => w.free(what, at, false, None);
    cuMemFreeAsync(at: CUdeviceptr, s: CUstream) on of(s) => w.stream(s).and_then(|s| w.free(what, at, false, Some(s)));
    cuMemFreeHost(at: *mut c_void) => w.free(what, address(at), true, None);
    cuMemHostRegister(at: *mut c_void, len: usize, flags: c_uint) => w.register(what, address(at), len);
    cuMemHostUnregister(at: *mut c_void) => w.unregister(what, address(at));
    cuMemHostGetDevicePointer(out: *mut CUdeviceptr, at: *mut c_void, flags: c_uint) =>
        put(out, w.mapped_address(what, address(at))?);

    cuMemAllocManaged(out: *mut CUdeviceptr, len: usize, flags: c_uint) => put(out, w.allocate_managed(what, len, flags)?);
    cuMemAdvise_v2(at: CUdeviceptr, len: usize, advice: CUmem_advise, place: CUmemLocation) =>
        w.advise(what, (at, len), advice, mem::transmute::<CUmemLocation, [c_int; 2]>(place));
    cuMemPrefetchAsync_v2(at: CUdeviceptr, len: usize, to: CUmemLocation, flags: c_uint, s: CUstream) on of(s) =>
        w.stream(s).and_then(|s| w.prefetch(what, s, (at, len), mem::transmute::<CUmemLocation, [c_int; 2]>(to)));
    cuStreamAttachMemAsync(s: CUstream, at: CUdeviceptr, len: usize, flags: c_uint) on of(s) =>
        w.stream(s).and_then(|s| w.attach(what, s, at, flags));
    cuMemRangeGetAttribute(out: *mut c_void, size: usize, which: CUmem_range_attribute, at: CUdeviceptr, len: usize) =>
        if size == 4 { put(out.cast(), w.range_attribute(what, (at, len), which)?) } else { invalid("the size is not 4") };

    cuMemcpy(to: CUdeviceptr, from: CUdeviceptr, len: usize) => copy(w, what, [to, from], len, ANYWHERE, None);
    cuMemcpyHtoD(to: CUdeviceptr, from: *const c_void, len: usize) =>
        copy(w, what, [to, address(from)], len, TO_DEVICE, None);
    cuMemcpyDtoH(to: *mut c_void, from: CUdeviceptr, len: usize) =>
        copy(w, what, [address(to), from], len, FROM_DEVICE, None);
    cuMemcpyDtoD(to: CUdeviceptr, from: CUdeviceptr, len: usize) => copy(w, what, [to, from], len, ON_DEVICE, None);
    cuMemcpyAsync(to: CUdeviceptr, from: CUdeviceptr, len: usize, s: CUstream) on of(s) =>
        copy(w, what, [to, from], len, ANYWHERE, Some(s));
    cuMemcpyHtoDAsync(to: CUdeviceptr, from: *const c_void, len: usize, s: CUstream) on of(s) =>
        copy(w, what, [to, address(from)], len, TO_DEVICE, Some(s));
    cuMemcpyDtoHAsync(to: *mut c_void, from: CUdeviceptr, len: usize, s: CUstream) on of(s) =>
        copy(w, what, [address(to), from], len, FROM_DEVICE, Some(s));
    cuMemcpyDtoDAsync(to: CUdeviceptr, from: CUdeviceptr, len: usize, s: CUstream) on of(s) =>
        copy(w, what, [to, from], len, ON_DEVICE, Some(s));
    cuMemcpyPeerAsync(to: CUdeviceptr, to_context: CUcontext, from: CUdeviceptr, from_context: CUcontext, len: usize, s: CUstream) on of(s) => {
        w.stream(s).and_then(|s| w.refuse_in_capture(s, what))?;
        w.context(to_context.addr()).and(w.context(from_context.addr()))?;
        copy(w, what, [to, from], len, ON_DEVICE, Some(s))
    };

    cuMemsetD8(to: CUdeviceptr, value: c_uchar, count: usize) => fill(w, what, to, count, &[value], None);
    cuMemsetD16(to: CUdeviceptr, value: c_ushort, count: usize) => fill(w, what, to, count, &value.to_le_bytes(), None);
    cuMemsetD32(to: CUdeviceptr, value: c_uint, count: usize) => fill(w, what, to, count, &value.to_le_bytes(), None);
    cuMemsetD8Async(to: CUdeviceptr, value: c_uchar, count: usize, s: CUstream) on of(s) =>
        fill(w, what, to, count, &[value], Some(s));
    cuMemsetD16Async(to: CUdeviceptr, value: c_ushort, count: usize, s: CUstream) on of(s) =>
        fill(w, what, to, count, &value.to_le_bytes(), Some(s));
    cuMemsetD32Async(to: CUdeviceptr, value: c_uint, count: usize, s: CUstream) on of(s) =>
        fill(w, what, to, count, &value.to_le_bytes(), Some(s));
}

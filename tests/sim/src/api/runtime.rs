//! The runtime's calls, which are the driver's with a context supplied.

use std::ffi::{c_int, c_uint, c_void};
use std::mem;

use cuda_sys::driver::{self, CUdevice_attribute, CUresult};
use cuda_sys::runtime::*;

use super::contexts::{set_current, set_peer};
use super::devices::{NAME, attribute, can_access_peer, uuid};
use super::memory::{ANYWHERE, FROM_DEVICE, ON_DEVICE, TO_DEVICE, address, copy, fill, pointer};
use super::{handle, of, put, streams};
use crate::world::{Kind, Result, Thread, World, fail};

fn start(world: &mut World) -> Result<&mut World> {
    if world.config.driver_version / 1000 < CUDART_VERSION / 1000 {
        return fail(
            CUresult(cudaErrorInsufficientDriver.0),
            "the driver is older than the runtime",
        );
    }
    world.check_driver().map(|()| world)
}

/// Makes sure that a context is current: device 0's primary one, if the thread has none.
pub(super) fn ready(world: &mut World) -> Result<&mut World> {
    let world = start(world)?;
    if let Some(device) = Thread::context().map_or(Some(0), |id| world.device_of_primary(id)) {
        set_current(Some(world.retain_primary(device, true)));
    }
    world.current().map(|_| world)
}

pub(super) fn sides(kind: cudaMemcpyKind) -> Result<[bool; 2]> {
    let kinds = [ANYWHERE, TO_DEVICE, FROM_DEVICE, ON_DEVICE, ANYWHERE];
    kinds.get(kind.0 as usize).copied().ok_or(CUresult(cudaErrorInvalidMemcpyDirection.0).into())
}

fn last_error(world: &World, error: u32) -> Result {
    if let Some(id) = Thread::context()
        .filter(|id| world.device_of_primary(*id).is_none_or(|d| world.primary_is_active(d)))
    {
        world.context(id)?;
    }
    if error == 0 {
        return Ok(());
    }
    // The call that failed has said why.
    let (code, explained) = (CUresult(error as _), Thread::with(|thread| thread.explained.clone()));
    Err(explained.filter(|failure| failure.code == code).unwrap_or(code.into()))
}

fn properties(world: &World, index: usize) -> Result<cudaDeviceProp> {
    let get = |which: CUdevice_attribute| attribute(world, index, which);
    let three = |first: CUdevice_attribute| -> Result<[c_int; 3]> {
        Ok([
            get(first)?,
            get(CUdevice_attribute(first.0 + 1))?,
            get(CUdevice_attribute(first.0 + 2))?,
        ])
    };
    Ok(cudaDeviceProp {
        name: std::array::from_fn(|at| *NAME.as_bytes().get(at).unwrap_or(&0) as _),
        uuid: uuid(index),
        totalGlobalMem: world.config.memory,
        major: get(driver::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
        minor: get(driver::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        warpSize: get(driver::CU_DEVICE_ATTRIBUTE_WARP_SIZE)?,
        multiProcessorCount: get(driver::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        maxThreadsPerBlock: get(driver::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
        maxThreadsPerMultiProcessor: get(
            driver::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR,
        )?,
        maxThreadsDim: three(driver::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X)?,
        maxGridSize: three(driver::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)?,
        sharedMemPerBlock: get(driver::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)? as usize,
        totalConstMem: get(driver::CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY)? as usize,
        regsPerBlock: get(driver::CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK)?,
        pciBusID: get(driver::CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)?,
        asyncEngineCount: get(driver::CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT)?,
        unifiedAddressing: get(driver::CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING)?,
        canMapHostMemory: get(driver::CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY)?,
        memoryPoolsSupported: get(driver::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)?,
        ..Default::default()
    })
}

fn allocate(world: &mut World, what: &str, kind: Kind, len: usize) -> Result<*mut c_void> {
    let world = ready(world)?;
    Ok(pointer(if len == 0 { 0 } else { world.allocate(what, kind, len)? }))
}

functions! { runtime, cudaError, |w, what|
    cudaRuntimeGetVersion(out: *mut c_int) => put(out, CUDART_VERSION as c_int);
    cudaDriverGetVersion(out: *mut c_int) => put(out, w.config.driver_version as c_int);
    cudaGetLastError() => last_error(w, Thread::with(|thread| mem::take(&mut thread.runtime_error)));
    cudaPeekAtLastError() => last_error(w, Thread::with(|thread| thread.runtime_error));
    cudaGetDeviceCount(out: *mut c_int) => put(out, start(w)?.config.devices as c_int);
    cudaGetDevice(out: *mut c_int) => put(out, ready(w)?.current_device()? as c_int);
    cudaSetDevice(index: c_int) => start(w)?.device(index).map(|index| set_current(Some(w.retain_primary(index, true))));
    cudaGetDeviceProperties(out: *mut cudaDeviceProp, index: c_int) =>
        start(w)?.device(index).and_then(|index| put(out, properties(w, index)?));
    cudaDeviceGetAttribute(out: *mut c_int, which: cudaDeviceAttr, index: c_int) =>
        start(w)?.device(index).and_then(|index| put(out, attribute(w, index, CUdevice_attribute(which.0))?));
    cudaDeviceCanAccessPeer(out: *mut c_int, from: c_int, to: c_int) =>
        put(out, can_access_peer(w, w.device(from)?, w.device(to)?).into());
    cudaDeviceEnablePeerAccess(peer: c_int, flags: c_uint) => ready(w)?.device(peer).and_then(|peer| set_peer(w, peer, true));
    cudaDeviceDisablePeerAccess(peer: c_int) => ready(w)?.device(peer).and_then(|peer| set_peer(w, peer, false));
    cudaDeviceSynchronize() => ready(w)?.current().and_then(|id| w.synchronize_context(id));
    cudaProfilerStart() => ready(w).map(drop);
    cudaProfilerStop() => ready(w).map(drop);

    cudaMemGetInfo(free: *mut usize, total: *mut usize) =>
        ready(w)?.current_device().and_then(|device| put(free, w.free_memory(device)).and(put(total, w.config.memory)));
    cudaMalloc(out: *mut *mut c_void, len: usize) => put(out, allocate(w, what, Kind::Device, len)?);
    cudaMallocHost(out: *mut *mut c_void, len: usize) => put(out, allocate(w, what, Kind::Pinned, len)?);
    cudaHostAlloc(out: *mut *mut c_void, len: usize, flags: c_uint) => put(out, allocate(w, what, Kind::Pinned, len)?);
    cudaMallocAsync(out: *mut *mut c_void, len: usize, s: cudaStream_t) on of(s) =>
        ready(w)?.stream(s).and_then(|s| put(out, pointer(w.allocate_on(what, s, None, len)?)));
    cudaFree(at: *mut c_void) => ready(w)?.free(what, address(at), false, None);
    cudaFreeHost(at: *mut c_void) => ready(w)?.free(what, address(at), true, None);
    cudaFreeAsync(at: *mut c_void, s: cudaStream_t) on of(s) =>
        ready(w)?.stream(s).and_then(|s| w.free(what, address(at), false, Some(s)));
    cudaMemcpy(to: *mut c_void, from: *const c_void, len: usize, kind: cudaMemcpyKind) =>
        copy(ready(w)?, what, [address(to), address(from)], len, sides(kind)?, None);
    cudaMemcpyAsync(to: *mut c_void, from: *const c_void, len: usize, kind: cudaMemcpyKind, s: cudaStream_t) on of(s) =>
        copy(ready(w)?, what, [address(to), address(from)], len, sides(kind)?, Some(s));
    cudaMemset(to: *mut c_void, value: c_int, len: usize) => fill(ready(w)?, what, address(to), len, &[value as u8], None);
    cudaMemsetAsync(to: *mut c_void, value: c_int, len: usize, s: cudaStream_t) on of(s) =>
        fill(ready(w)?, what, address(to), len, &[value as u8], Some(s));

    cudaStreamCreate(out: *mut cudaStream_t) => put(out, streams::create(ready(w)?, 0, 0)?);
    cudaStreamCreateWithFlags(out: *mut cudaStream_t, flags: c_uint) => put(out, streams::create(ready(w)?, flags, 0)?);
    cudaStreamCreateWithPriority(out: *mut cudaStream_t, flags: c_uint, priority: c_int) =>
        put(out, streams::create(ready(w)?, flags, priority)?);
    cudaStreamDestroy(s: cudaStream_t) on of(s) => ready(w)?.destroy_stream(s);
    cudaStreamSynchronize(s: cudaStream_t) on of(s) => ready(w)?.stream(s).and_then(|s| w.synchronize_stream(s));
    cudaStreamQuery(s: cudaStream_t) on of(s) => ready(w)?.stream(s).and_then(|s| w.query_stream(s));
    cudaStreamWaitEvent(s: cudaStream_t, event: cudaEvent_t, flags: c_uint) on of(s) =>
        ready(w)?.stream(s).and_then(|s| w.wait_for_event(s, event));
    cudaEventCreate(out: *mut cudaEvent_t) => put(out, handle(ready(w)?.create_event(0)?));
    cudaEventCreateWithFlags(out: *mut cudaEvent_t, flags: c_uint) => put(out, handle(ready(w)?.create_event(flags)?));
    cudaEventDestroy(event: cudaEvent_t) on of(event) => w.destroy_event(event);
    cudaEventRecord(event: cudaEvent_t, s: cudaStream_t) on of(event) =>
        ready(w)?.stream(s).and_then(|s| w.record_event(event, s));
    cudaEventQuery(event: cudaEvent_t) on of(event) => w.query_event(event);
    cudaEventSynchronize(event: cudaEvent_t) on of(event) => w.synchronize_event(event);
    cudaEventElapsedTime(out: *mut f32, start: cudaEvent_t, end: cudaEvent_t) on of(start) => put(out, w.elapsed(start, end)?);
}

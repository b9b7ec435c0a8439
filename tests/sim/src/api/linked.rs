//! The runtime's calls on kernels and variables that are linked in, which it knows by host address.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr;

use cuda_sys::driver::{CUfunction_attribute, CUlaunchConfig};
use cuda_sys::runtime::*;

use super::memory::{address, copy, pointer};
use super::runtime::{ready, sides};
use super::{handle, kernels, of, put};
use crate::exec::Shape;
use crate::world::{Id, Result, World, invalid};

fn kernel(world: &mut World, host_address: *const c_void) -> Result<Id> {
    ready(world)?.linked_function(host_address.addr())
}

/// Returns a variable's device address and its size.
fn variable(world: &mut World, host_address: *const c_void) -> Result<(u64, usize)> {
    let (module, name) = ready(world)?.linked(host_address.addr())?;
    world.module_variable(module, name)
}

/// Returns the device address of `len` bytes that start `offset` bytes into a variable.
fn part(world: &mut World, host_address: *const c_void, offset: usize, len: usize) -> Result<u64> {
    let (start, size) = variable(world, host_address)?;
    if offset.saturating_add(len) > size {
        return invalid(format!("{len} bytes at {offset} do not fit in a variable of {size}"));
    }
    Ok(start + offset as u64)
}

fn shape(grid: dim3, block: dim3, dynamic_shared: usize, cooperative: bool) -> Shape {
    let [grid, block] = [grid, block].map(|size| [size.x, size.y, size.z]);
    Shape { grid, block, dynamic_shared, workspace: cooperative.then_some(0), dependent: false }
}

/// The two APIs lay out their launch attributes alike, and number them alike.
fn for_driver(config: &cudaLaunchConfig_t) -> CUlaunchConfig {
    CUlaunchConfig {
        gridDimX: config.gridDim.x,
        gridDimY: config.gridDim.y,
        gridDimZ: config.gridDim.z,
        blockDimX: config.blockDim.x,
        blockDimY: config.blockDim.y,
        blockDimZ: config.blockDim.z,
        sharedMemBytes: config.dynamicSmemBytes.try_into().unwrap_or(c_uint::MAX),
        hStream: config.stream,
        attrs: config.attrs.cast(),
        numAttrs: config.numAttrs,
    }
}

fn attributes(world: &World, function: Id) -> Result<cudaFuncAttributes> {
    let facts = world.facts(function)?;
    Ok(cudaFuncAttributes {
        sharedSizeBytes: facts.static_shared,
        localSizeBytes: facts.local_bytes,
        maxThreadsPerBlock: facts.max_threads as c_int,
        ptxVersion: facts.architecture as c_int,
        binaryVersion: facts.architecture as c_int,
        numRegs: facts.registers as c_int,
        maxDynamicSharedSizeBytes: facts.max_dynamic_shared as c_int,
        ..Default::default()
    })
}

/// One block is resident on each multiprocessor, if the kernel can have such a block at all.
fn resident_blocks(world: &World, function: Id, threads: c_int, shared: usize) -> Result<c_int> {
    let facts = world.facts(function)?;
    Ok((threads as usize <= facts.max_threads && shared <= facts.max_dynamic_shared).into())
}

functions! { runtime, cudaError, |w, what|
    cudaGetFuncBySymbol(out: *mut cudaFunction_t, f: *const c_void) => put(out, handle(kernel(w, f)?));
    cudaFuncGetAttributes(out: *mut cudaFuncAttributes, f: *const c_void) =>
        kernel(w, f).and_then(|f| put(out, attributes(w, f)?));
    cudaFuncSetAttribute(f: *const c_void, which: cudaFuncAttribute, value: c_int) =>
        kernel(w, f).and_then(|f| kernels::set_attribute(w, f, CUfunction_attribute(which.0), value));
    cudaFuncSetCacheConfig(f: *const c_void, config: cudaFuncCache) => kernel(w, f).map(drop);
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(out: *mut c_int, f: *const c_void, threads: c_int, shared: usize) =>
        kernel(w, f).and_then(|f| put(out, resident_blocks(w, f, threads, shared)?));
    cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
        out: *mut c_int, f: *const c_void, threads: c_int, shared: usize, flags: c_uint
    ) => kernel(w, f).and_then(|f| put(out, resident_blocks(w, f, threads, shared)?));

    cudaLaunchKernel(f: *const c_void, grid: dim3, block: dim3, args: *mut *mut c_void, shared: usize, s: cudaStream_t) on of(s) => {
        let (f, s) = (kernel(w, f)?, w.stream(s)?);
        w.launch(f, shape(grid, block, shared, false), s, args)
    };
    cudaLaunchCooperativeKernel(
        f: *const c_void, grid: dim3, block: dim3, args: *mut *mut c_void, shared: usize, s: cudaStream_t
    ) on of(s) => {
        let (f, s) = (kernel(w, f)?, w.stream(s)?);
        w.launch(f, shape(grid, block, shared, true), s, args)
    };
    cudaLaunchKernelExC(config: *const cudaLaunchConfig_t, f: *const c_void, args: *mut *mut c_void) => {
        let Some(config) = config.as_ref() else { return invalid("the configuration is null") };
        let f = handle(kernel(w, f)?);
        kernels::launch(w, &for_driver(config), f, args, ptr::null_mut())
    };

    cudaGetSymbolAddress(out: *mut *mut c_void, symbol: *const c_void) => put(out, pointer(variable(w, symbol)?.0));
    cudaGetSymbolSize(out: *mut usize, symbol: *const c_void) => put(out, variable(w, symbol)?.1);
    cudaMemcpyToSymbol(symbol: *const c_void, from: *const c_void, len: usize, offset: usize, kind: cudaMemcpyKind) =>
        part(w, symbol, offset, len).and_then(|to| copy(w, what, [to, address(from)], len, sides(kind)?, None));
    cudaMemcpyToSymbolAsync(
        symbol: *const c_void, from: *const c_void, len: usize, offset: usize, kind: cudaMemcpyKind, s: cudaStream_t
    ) on of(s) => part(w, symbol, offset, len).and_then(|to| copy(w, what, [to, address(from)], len, sides(kind)?, Some(s)));
    cudaMemcpyFromSymbol(to: *mut c_void, symbol: *const c_void, len: usize, offset: usize, kind: cudaMemcpyKind) =>
        part(w, symbol, offset, len).and_then(|from| copy(w, what, [address(to), from], len, sides(kind)?, None));
    cudaMemcpyFromSymbolAsync(
        to: *mut c_void, symbol: *const c_void, len: usize, offset: usize, kind: cudaMemcpyKind, s: cudaStream_t
    ) on of(s) => part(w, symbol, offset, len).and_then(|from| copy(w, what, [address(to), from], len, sides(kind)?, Some(s)));
}

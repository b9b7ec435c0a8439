use std::ptr;

use cuda_safe::sys::driver::*;
use cuda_safe::{ErrorKind, Pool, check};
use cuda_tests::{Gpu, gpu, stall};

use crate::assert_refused;

const GIB: usize = 1 << 30;

fn default_pool(gpu: &Gpu) -> Pool {
    let mut raw = ptr::null_mut();
    unsafe {
        check!(cuDeviceGetDefaultMemPool(&mut raw, gpu.ctx.device().as_raw())).unwrap();
        Pool::borrow_raw(&gpu.ctx, raw, ()).unwrap()
    }
}

#[test]
fn a_contexts_pool_keeps_freed_memory_and_the_default_pool_is_left_alone() {
    let gpu = gpu();
    let (own, default) = (gpu.ctx.pool().unwrap(), default_pool(&gpu));
    let (before, used) = (default.usage().unwrap(), own.usage().unwrap().used);
    let buffer = gpu.a.zeros::<u8>(64 << 20).unwrap();
    assert_eq!(own.usage().unwrap().used, used + (64 << 20));
    assert_eq!(default.usage().unwrap(), before);
    drop(buffer);
    gpu.ctx.synchronize().unwrap();
    let usage = own.usage().unwrap();
    assert!(usage.used == used && usage.reserved >= 64 << 20, "{usage:?}");
    assert_eq!(default.release_threshold().unwrap(), 0);
}

#[test]
fn trimming_gives_back_a_gigabyte_whose_free_was_still_queued() {
    let gpu = gpu();
    let pool = gpu.ctx.new_pool().unwrap();
    let buffer = unsafe { gpu.a.uninit_in::<u8>(&pool, GIB) }.unwrap();
    stall(&gpu.a);
    drop(buffer);
    assert!(pool.usage().unwrap().reserved >= GIB);
    pool.trim(0).unwrap();
    let usage = pool.usage().unwrap();
    assert_eq!((usage.reserved, usage.used, usage.peak_used), (0, 0, GIB));
    assert!(usage.peak_reserved >= GIB);
}

#[test]
fn a_release_threshold_gives_memory_back_at_a_wait() {
    let gpu = gpu();
    let pool = gpu.ctx.new_pool().unwrap();
    assert_eq!(pool.release_threshold().unwrap(), usize::MAX);
    pool.set_release_threshold(0).unwrap();
    drop(gpu.a.zeros_in::<u8>(&pool, 1 << 20).unwrap());
    gpu.a.synchronize().unwrap();
    assert_eq!((pool.release_threshold().unwrap(), pool.usage().unwrap().reserved), (0, 0));
}

#[test]
fn a_buffer_outlives_its_pool() {
    let gpu = gpu();
    let pool = gpu.ctx.new_pool().unwrap();
    let mut buffer = gpu.a.zeros_in::<i32>(&pool, 1000).unwrap();
    cuda_safe::close(pool).unwrap();
    gpu.ctx.synchronize().unwrap();
    gpu.b.fill(&mut buffer.slice_mut(1..).unwrap(), 4).unwrap();
    assert_eq!(gpu.a.download(&buffer).unwrap()[..3], [0, 4, 4]);
    cuda_safe::close(buffer).unwrap();
}

#[test]
fn a_pool_goes_out_as_a_raw_handle_and_comes_back_and_serves_only_its_context() {
    let gpu = gpu();
    let raw = gpu.ctx.new_pool().unwrap().into_raw().unwrap();
    let pool = unsafe { Pool::from_raw(&gpu.ctx, raw) }.unwrap();
    assert_eq!(gpu.a.download(&gpu.a.zeros_in::<u8>(&pool, 2).unwrap()).unwrap(), [0, 0]);
    assert_refused(unsafe { Pool::from_raw(&gpu.ctx, ptr::null_mut()) }, "null");
    let elsewhere = gpu.ctx.device().new_context().unwrap().new_stream().unwrap();
    assert_refused(elsewhere.zeros_in::<u8>(&pool, 2), "another context");
}

#[test]
fn a_full_device_takes_memory_back_from_every_pool_even_if_its_free_is_still_queued() {
    let gpu = gpu();
    let (other, own) = (gpu.ctx.new_pool().unwrap(), gpu.ctx.pool().unwrap());
    own.trim(0).unwrap();
    let most = gpu.ctx.memory_info().unwrap().free / 5 * 3;
    let hoard = unsafe { gpu.a.uninit_in::<u8>(&other, most) }.unwrap();

    let error = unsafe { gpu.b.uninit::<u8>(most) }.unwrap_err();
    let info = gpu.ctx.memory_info().unwrap();
    assert_eq!((error.kind(), error.location().file()), (ErrorKind::OutOfMemory, file!()));
    let text = error.to_string();
    let (_, said) = text.split_once(&format!("{most} bytes were asked for, and ")).expect(&text);
    let free: usize = said.split(' ').next().unwrap().parse().unwrap();
    assert!(free.abs_diff(info.free) < GIB / 4 && free > most / 2, "{text}");

    stall(&gpu.a);
    drop(hoard);
    drop(unsafe { gpu.b.uninit::<u8>(most) }.unwrap());
    assert_eq!(other.usage().unwrap().reserved, 0);
    own.trim(0).unwrap();
}

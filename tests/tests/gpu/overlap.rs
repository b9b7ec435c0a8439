//! What must *not* wait. Each test keeps one stream busy, and finds it still so at the end.

use cuda_tests::{Busy, Gpu, gpu, kernels};

use crate::one;

/// The first copies pin memory, which is slow.
fn warm() -> Gpu {
    let gpu = gpu();
    for stream in [&gpu.a, &gpu.b] {
        stream.download(&stream.upload(&[0]).unwrap()).unwrap();
    }
    gpu
}

#[test]
fn queueing_work_and_dropping_buffers_never_blocks_the_host() {
    let gpu = warm();
    let mut pinned = gpu.ctx.pinned::<i32>(1024).unwrap();
    let mut y = gpu.b.zeros::<i32>(1024).unwrap();
    let busy = Busy::new(&gpu.a);
    let x = gpu.a.upload(&[3; 1024]).unwrap();
    gpu.b.copy(&x, &mut y).unwrap();
    gpu.b.copy(&y, &mut pinned).unwrap();
    drop((x, y));
    busy.assert_nothing_waited();
    assert_eq!(pinned.read().unwrap(), [3; 1024]);
}

#[test]
fn readers_do_not_wait_for_each_other() {
    let gpu = warm();
    let weights = gpu.b.upload(&[1; 64]).unwrap();
    let mut pinned = gpu.ctx.pinned::<i32>(64).unwrap();
    let mut copy = gpu.a.zeros::<i32>(64).unwrap();
    gpu.b.copy(&weights, &mut pinned).unwrap();
    gpu.b.synchronize().unwrap();
    let busy = Busy::new(&gpu.a);
    gpu.a.copy(&weights, &mut copy).unwrap();
    gpu.a.copy(&pinned, &mut copy).unwrap();
    assert_eq!(pinned.read().unwrap(), [1; 64]);
    let mut first = gpu.b.zeros::<i32>(1).unwrap();
    let table = gpu.b.upload(&[weights.as_raw()]).unwrap();
    unsafe { kernels::gather(&gpu.b, one().reads(&weights), &table, &mut first) }.unwrap();
    gpu.b.synchronize().unwrap();
    busy.assert_nothing_waited();
}

#[test]
fn disjoint_views_are_written_at_once() {
    let gpu = warm();
    let mut x = gpu.a.zeros::<i32>(2).unwrap();
    let (left, right) = x.split_at_mut(1).unwrap();
    unsafe { kernels::delayed_store(&gpu.a, one(), left, 1, 0) }.unwrap();
    let busy = Busy::new(&gpu.a);
    unsafe { kernels::delayed_store(&gpu.b, one(), right, 2, 0) }.unwrap();
    gpu.b.synchronize().unwrap();
    busy.assert_nothing_waited();
    assert_eq!(gpu.b.download(&x).unwrap(), [1, 2]);
}

#[test]
fn a_buffer_that_changes_hands_does_not_wait_for_later_unrelated_work() {
    let gpu = warm();
    let mut x = gpu.a.zeros::<i32>(1).unwrap();
    unsafe {
        kernels::delayed_store(&gpu.b, one(), &mut x, 1, 0).unwrap();
        kernels::delayed_store(&gpu.a, one(), &mut x, 2, 0).unwrap();
    }
    let busy = Busy::new(&gpu.a);
    unsafe { kernels::delayed_store(&gpu.b, one(), &mut x, 3, 0) }.unwrap();
    gpu.b.synchronize().unwrap();
    busy.assert_nothing_waited();
}

#[test]
fn a_reused_pinned_buffer_does_not_wait_for_later_unrelated_work() {
    let gpu = warm();
    let mut pinned = gpu.ctx.pinned::<i32>(1).unwrap();
    let mut x = gpu.a.zeros::<i32>(1).unwrap();
    gpu.a.copy(&pinned, &mut x).unwrap();
    pinned.write().unwrap()[0] = 1;
    gpu.a.copy(&pinned, &mut x).unwrap();
    let busy = Busy::new(&gpu.a);
    pinned.write().unwrap()[0] = 2;
    busy.assert_nothing_waited();
}

#[test]
fn an_awaited_download_does_not_wait_for_what_its_stream_does_next() -> cuda_safe::Result<()> {
    let gpu = gpu();
    let (x, stalled) = (gpu.a.upload(&[1])?, gpu.ctx.new_event()?);
    crate::futures::block_on(gpu.a.download_async(&x))?;
    unsafe { kernels::delay(&gpu.a, crate::one(), 20)? };
    let download = gpu.a.download_async(&x);
    let busy = Busy::new(&gpu.a);
    gpu.a.record(&stalled)?;
    assert_eq!(crate::futures::block_on(download)?, [1]);
    assert!(!stalled.is_done()?);
    drop(busy);
    gpu.ctx.synchronize()
}

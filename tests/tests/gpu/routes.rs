//! Copies between two contexts of one device. tests/sim has those between devices.

use cuda_safe::{Route, StagingOptions, Window};
use cuda_tests::{gpu, stall};

use crate::{assert_refused, random_bytes};

#[test]
fn every_route_joins_two_contexts_in_order_with_the_work_of_both() {
    let gpu = gpu();
    let there = gpu.ctx.device().new_context().unwrap().new_stream().unwrap();
    assert_eq!(gpu.ctx.route_to(there.context()).unwrap(), Route::Native);
    for route in [Route::Native, Route::Peer, Route::Host] {
        for (len, on) in [(0, &gpu.b), (5, &gpu.b), (300 << 10, &there), ((21 << 20) + 3, &gpu.b)] {
            let data = random_bytes(len);
            let (first, mut src) = (gpu.a.upload(&data).unwrap(), gpu.a.zeros(len).unwrap());
            let mut dst = there.zeros::<u8>(len + 2).unwrap();
            stall(&gpu.a);
            gpu.a.copy(&first, &mut src).unwrap();
            on.copy_by(route, &src, &mut dst.slice_mut(1..=len).unwrap()).unwrap();
            gpu.a.fill(&mut src, 0).unwrap();
            let expected = [&[0], &data[..], &[0]].concat();
            assert!(there.download(&dst).unwrap() == expected, "{route:?}, {len} bytes");
        }
    }
}

#[test]
fn a_copy_through_the_host_keeps_its_place_in_its_stream() {
    let gpu = gpu();
    let data = random_bytes(9 << 20);
    let mut seen = gpu.ctx.pinned::<u8>(data.len()).unwrap();
    let (src, mut dst) = (gpu.a.upload(&data).unwrap(), gpu.a.zeros(data.len()).unwrap());
    gpu.a.synchronize().unwrap();
    // These two are not tracked, so only the stream orders them.
    let raw_copy = |to, from| unsafe {
        let status = cuda_safe::sys::driver::cuMemcpyAsync(to, from, data.len(), gpu.b.as_raw());
        cuda_safe::check!(status).unwrap();
    };
    stall(&gpu.b);
    raw_copy(seen.device_ptr().as_raw(), dst.as_raw());
    gpu.b.copy_by(Route::Host, &src, &mut dst).unwrap();
    raw_copy(src.as_raw(), seen.device_ptr().as_raw());
    gpu.b.synchronize().unwrap();
    assert!(seen.write().unwrap().iter().all(|byte| *byte == 0));
    assert!(gpu.b.download(&dst).unwrap() == data);
}

#[test]
fn the_host_route_and_windows_work_between_contexts_without_staging() {
    let gpu = gpu();
    let there = gpu.ctx.device().new_context().unwrap().new_stream().unwrap();
    there.context().set_staging(StagingOptions::off()).unwrap();
    let (src, mut dst) = (gpu.a.upload(&[1, 2, 3, 4]).unwrap(), there.zeros(4).unwrap());
    there.copy_by(Route::Host, &src, &mut dst).unwrap();
    let [left, right] = [0, 1].map(|x| Window::new([2, 2]).unwrap().part([x, 0], [1, 2]).unwrap());
    there.copy_window(&src, left, &mut dst, right).unwrap();
    assert_eq!(there.download(&dst).unwrap(), [1, 1, 3, 3]);
    assert_eq!(there.context().staging_bytes(), 0);
}

#[test]
fn a_route_or_an_access_that_does_not_apply_is_refused() {
    let gpu = gpu();
    let (mut device, pinned) = (gpu.a.zeros::<u8>(2).unwrap(), gpu.ctx.pinned(2).unwrap());
    let short = gpu.a.zeros::<u8>(1).unwrap();
    assert_refused(gpu.a.copy_by(Route::Host, &pinned, &mut device), "within device memory");
    assert_refused(gpu.a.copy_by(Route::Host, &short, &mut device), "1 elements into 2");
    assert!(!gpu.ctx.device().can_access_peer(gpu.ctx.device()).unwrap());
    assert_refused(gpu.ctx.enable_peer_access(&gpu.ctx), "cannot have peer access");
}

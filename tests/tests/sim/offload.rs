//! Offloading: its calls, its failures, and devices of other kinds.

use cuda_safe::offload::{HostBuffer, Map, Offload};
use cuda_safe::sys::driver::CUDA_ERROR_UNKNOWN;
use cuda_safe::{Advice, Context, Launch, Processor, Result, Route, Version};
use cuda_sim::{Config, Machine};
use cuda_tests::{kernels, linking};

use crate::{on, one, tally};

#[test]
fn four_uploads_a_kernel_and_two_downloads_are_seven_operations_and_one_wait() {
    on(Config::new(), |machine, s, _| {
        let [a, b, mut c, mut d] = [1.0_f32, 2.0, 3.0, 4.0].map(|value| vec![value; 1024]);
        let mut region = || {
            Offload::new(s).region(|r| unsafe {
                let (a, b, mut c, _d) =
                    (r.to(&a)?, r.to(&b)?, r.tofrom(&mut c)?, r.tofrom(&mut d)?);
                let (a, b, c) = (&a.device()?, &b.device()?, &mut c.device_mut()?);
                cuda_kernels::add(r.stream(), Launch::linear(1024), a, b, c, 1024)
            })
        };
        for first in [true, false] {
            let calls = machine.calls_during(|| region().unwrap());
            let mut names: Vec<&str> = calls.iter().map(|call| call.function).collect();
            let set_up = ["cuMemPool", "cuMemHostAlloc", "cuEventCreate", "cudaGetFuncBySymbol"];
            names.retain(|name| {
                *name != "cuCtxGetCurrent" && !(first && set_up.iter().any(|s| name.starts_with(s)))
            });
            let expected = [
                &["cuMemAllocFromPoolAsync", "cuMemcpyHtoDAsync"].repeat(4)[..],
                &[
                    "cuLaunchKernelEx",
                    "cuMemcpyDtoHAsync",
                    "cuMemcpyDtoHAsync",
                    "cuStreamSynchronize",
                ],
                &["cuMemFreeAsync"; 4],
            ];
            assert_eq!(names, expected.concat());
        }
        assert!(c == [3.0; 1024] && d == [4.0; 1024]);
    });
}

#[test]
fn data_that_is_present_or_unified_costs_no_copy() {
    on(Config::new().pageable_access(true), |machine, s, _| {
        let (offload, mut x) = (Offload::new(s), HostBuffer::from(vec![1]));
        let mut managed = s.context().managed::<i32>(1).unwrap();
        offload.enter(Map::TO, &x).unwrap();
        let present = tally(machine, || offload.region(|r| r.tofrom(&mut x).map(drop)).unwrap());
        offload.exit(Map::RELEASE, &x).unwrap();
        let unified = offload.unified(true);
        let in_place =
            || unified.region(|r| r.tofrom(&mut x).and(r.tofrom(&mut managed)).map(drop)).unwrap();
        assert_eq!(present, [("cuStreamSynchronize", 1)]);
        assert_eq!(
            tally(machine, in_place),
            [("cuDeviceGetAttribute", 1), ("cuStreamSynchronize", 1)]
        );
    });
}

#[test]
fn with_pageable_access_a_region_lends_plain_memory_and_waits_for_every_use() {
    on(Config::new().pageable_access(true), |_, a, b| {
        let (offload, link) =
            (Offload::new(a).unified(true), linking::link_target(a.context()).unwrap());
        let (mut x, constant) = ([1, 2], [3]);
        let address = x.as_ptr();
        let failed = offload.region(|r| unsafe {
            let mut x = r.to(&mut x)?;
            x.link(&link)?;
            assert_eq!(a.read_variable(&link)?[0].as_ptr().cast_const(), address);
            linking::add_through_link(a, one().writes(&mut x.device_mut()?), 10)?;
            assert_eq!(x.host()?, [11, 2]);
            let mut last = x.slice_mut(1..)?;
            offload.region(|r| {
                kernels::delayed_store(b, one(), &mut r.to(&mut last)?.device_mut()?, 5, 0)
            })?;
            assert_eq!(x.host_mut()?[1], 5);

            let elsewhere = a.context().device().new_context()?.new_stream()?;
            let foreign = kernels::delayed_store(&elsewhere, one(), &mut x.device_mut()?, 9, 0);
            assert!(foreign.unwrap_err().to_string().contains("another context"));
            let captured = a
                .context()
                .capture(|s| kernels::delayed_store(s, one(), &mut x.device_mut()?, 9, 0));
            assert!(captured.unwrap_err().to_string().contains("mapped in place"));
            kernels::delayed_store(b, one(), &mut x.device_mut()?, 6, 0)?;
            std::mem::forget(x);
            r.to(&constant)?.device_mut().map(drop)
        });
        assert!(failed.unwrap_err().to_string().contains("must be lent with `&mut`"));
        assert_eq!(x, [6, 5]);

        // Nothing would hold the borrow, so outside a region it is copied.
        let mut x = HostBuffer::from(x.to_vec());
        offload.enter(Map::TO, &x).unwrap();
        x.fill(0);
        offload.exit(Map::FROM, &mut x).unwrap();
        assert_eq!(*x, [6, 5]);

        let escaped =
            offload.region(|r| offload.clone().unified(false).enter(Map::TO, &r.to(&constant)?));
        assert!(escaped.unwrap_err().to_string().contains("move it into a `HostBuffer`"));
    });
}

#[test]
fn without_concurrent_access_the_host_reaches_managed_memory_only_unsafely() {
    on(Config::new().concurrent_managed_access(false), |_, s, _| {
        let mut x = s.context().managed::<i32>(2).unwrap();
        s.prefetch(&x, Processor::Device(s.context().device())).unwrap();
        s.context().advise(&x, Advice::ReadMostly(true)).unwrap();
        let mapped = Offload::new(s).unified(true).region(|r| r.to(&x)?.host().map(drop));
        for refused in
            [x.read().map(drop), x.write().map(drop), s.launch_host_on(&mut x, |_| {}), mapped]
        {
            assert!(refused.unwrap_err().to_string().contains("lacks concurrent managed access"));
        }
        assert_eq!(unsafe { x.read_unchecked() }.unwrap(), [0, 0]);
        unsafe { x.write_unchecked() }.unwrap()[0] = 5;
        assert_eq!(s.download(&x).unwrap(), [5, 0]);
    });
}

#[test]
fn mapped_data_goes_between_devices_by_their_route() {
    for (peers, route, call) in
        [(true, Route::Peer, "cuMemcpyPeerAsync"), (false, Route::Host, "cuMemcpyDtoHAsync")]
    {
        on(Config::new().devices(2).peer_access(peers), |machine, s, _| {
            let there = Context::primary(1).unwrap().new_stream().unwrap();
            let (near, far, mut x) =
                (Offload::new(s), Offload::new(&there), HostBuffer::from(vec![1, 2]));
            near.enter(Map::TO, &x).and(far.enter(Map::ALLOC, &x)).unwrap();
            x.fill(0);
            assert_eq!(near.context().route_to(far.context()).unwrap(), route);
            assert!(tally(machine, || far.copy_from(&near, &x).unwrap()).contains(&(call, 1)));
            near.exit(Map::RELEASE, &x).and(far.exit(Map::FROM, &mut x)).unwrap();
            assert_eq!(*x, [1, 2]);
        });
    }
}

/// Fails each call of `step` in turn, on data that has been entered `count` times. If it fails, the
/// data must be mapped as often as before, and the device's copy must be whole.
fn fail_each_call(count: usize, step: impl Fn(&Offload, &mut HostBuffer<i32>) -> Result<()>) {
    let fails = |len: usize, nth: usize| {
        let machine = Machine::new(Config::new());
        machine.run(|| {
            let (stream, mut x) = (
                Context::primary(0).unwrap().new_stream().unwrap(),
                HostBuffer::from(vec![7; len]),
            );
            let offload = Offload::new(&stream);
            (0..count).for_each(|_| offload.enter(Map::TO, &x).unwrap());
            machine.fail_call(nth, CUDA_ERROR_UNKNOWN);
            let mut outcome = Ok(());
            let calls = machine.calls_during(|| outcome = step(&offload, &mut x)).len();
            (calls..nth).for_each(|_| _ = Version::driver());
            if outcome.is_err() {
                x.fill(0);
                for _ in 0..count {
                    offload.exit(Map::FROM.present(), &mut x).unwrap();
                }
                assert!(
                    !offload.is_present(&x) && (count == 0 || *x == vec![7; len]),
                    "call {nth}"
                );
            }
            offload.exit(Map::DELETE, &x).unwrap();
            (calls >= nth).then_some(outcome.is_err())
        })
    };
    for len in [4, 100_000] {
        assert!((1..).map_while(|nth| fails(len, nth)).filter(|failed| *failed).count() >= 4);
    }
}

#[test]
fn a_failed_enter_exit_or_region_leaves_the_table_as_it_was() {
    fail_each_call(0, |offload, x| offload.enter(Map::TO, x));
    fail_each_call(0, |offload, x| offload.enter(Map::ALLOC, x));
    fail_each_call(2, |offload, x| offload.enter(Map::TO.always(), &x.slice(1..)?));
    fail_each_call(1, |offload, x| offload.exit(Map::FROM, x));
    fail_each_call(2, |offload, x| offload.exit(Map::FROM.always(), x));
    for count in [0, 1] {
        fail_each_call(count, |offload, x| {
            offload.region(|r| r.map(Map::TOFROM.always(), x)?.update_async(r.stream(), Map::FROM))
        });
    }
}

//! The cache of dropped buffers, the polling of futures and the quick end of small downloads. All are
//! off while a checker watches.

use std::pin::pin;
use std::task::{self, Poll, Waker};

use cuda_safe::sys::driver;
use cuda_safe::{Buffer, Launch, Stream, check};
use cuda_sim::{Config, Machine};

use crate::{on, tally};

fn fast() -> Config {
    Config::new().shortcuts(true)
}

/// One eager operation: a new output and a launch. The input is dropped.
fn doubled(s: &Stream, x: Buffer<f32>) -> Buffer<f32> {
    let mut y = unsafe { s.uninit(x.len()) }.unwrap();
    unsafe { cuda_kernels::add(s, Launch::linear(1), &x, &x, &mut y, 1) }.unwrap();
    y
}

#[test]
fn an_eager_operation_is_one_driver_call_unless_a_checker_watches() {
    let checked =
        [("cuLaunchKernelEx", 10), ("cuMemAllocFromPoolAsync", 10), ("cuMemFreeAsync", 10)];
    for (config, expected) in [(fast(), &checked[..1]), (Config::new(), &checked[..])] {
        on(config, |machine, s, _| {
            let mut x = Some(doubled(s, s.upload(&[1.0]).unwrap()));
            let calls =
                tally(machine, || (0..10).for_each(|_| x = x.take().map(|x| doubled(s, x))));
            assert_eq!((&calls[..], s.download(&x.unwrap()).unwrap()), (expected, vec![2048.0]));
        });
    }
}

#[test]
fn a_cached_buffer_is_reused_only_after_every_streams_use_of_it() {
    on(fast(), |_, a, b| {
        let (mut x, mut seen) = (a.upload(&[1]).unwrap(), b.zeros(1).unwrap());
        b.copy(&x, &mut seen).and_then(|()| a.fill(&mut x, 5)).unwrap();
        let address = x.as_raw();
        a.download(&x).unwrap();
        drop(x);
        assert_ne!(b.zeros::<i32>(1).unwrap().as_raw(), address);
        x = a.upload(&[2]).unwrap();
        assert_eq!((x.as_raw(), a.download(&x).unwrap()), (address, vec![2]));
        assert_eq!(b.download(&seen).unwrap(), [1]);

        // Now the last use is on the other stream, which its home has not waited for.
        b.copy(&x, &mut seen).unwrap();
        drop(x);
        assert_eq!(a.download(&a.upload(&[3]).unwrap()).unwrap(), [3]);
        assert_eq!(b.download(&seen).unwrap(), [2]);
    });
}

#[test]
fn the_cache_is_bounded_and_counted_and_gives_its_memory_back() {
    on(fast().memory(64 << 20), |_, a, b| {
        let pool = a.context().pool().unwrap();
        let held = || pool.usage().map(|usage| (usage.used, usage.cached)).unwrap();
        let churn = |s: &Stream, count: usize, bytes: usize| {
            drop(Vec::from_iter((0..count).map(|_| s.zeros::<u8>(bytes).unwrap())));
        };
        churn(a, 100, 1024);
        assert_eq!(held(), (0, 32 * 1024));
        pool.trim(0).unwrap();
        assert_eq!((held(), pool.usage().unwrap().reserved), ((0, 0), 0));

        churn(a, 7, 8 << 20);
        assert_eq!(held(), (0, 56 << 20));
        churn(b, 1, 60 << 20);
        churn(&a.context().new_stream().unwrap(), 1, 1024);
        assert_eq!(held(), (0, 0));

        churn(a, 1, 1024);
        pool.set_release_threshold(0).unwrap();
        churn(a, 1, 1024);
        assert_eq!(held(), (0, 0));
    });
}

#[test]
fn a_download_is_right_whether_polling_or_a_callback_sees_it_end() {
    on(fast(), |_, s, other| {
        let (gate, mut x) = (s.context().new_flag::<u32>().unwrap(), s.upload(&[0]).unwrap());
        for round in 1..=20 {
            if round % 4 == 0 {
                s.wait_value(&gate, cuda_safe::Until::AtLeast(round)).unwrap();
            }
            s.fill(&mut x, round).unwrap();
            let mut future = pin!(s.download_async(&x));
            s.fill(&mut x, 0).unwrap();
            other.write_value(&gate, round).unwrap();
            s.synchronize().unwrap();
            let outcome = future.as_mut().poll(&mut task::Context::from_waker(Waker::noop()));
            assert!(matches!(outcome, Poll::Ready(Ok(found)) if found == [round]), "round {round}");
        }
    });
}

#[test]
fn two_wrappers_of_a_context_never_count_each_others_cached_buffers() {
    on(fast(), |_, a, _| {
        let first = a.context();
        let second =
            unsafe { cuda_safe::Context::borrow_raw(first.as_raw(), first.clone()) }.unwrap();
        let same = unsafe { Stream::borrow_raw(&second, a.as_raw(), a.clone()) }.unwrap();
        let cached = || [first, &second].map(|ctx| ctx.pool().unwrap().usage().unwrap().cached);
        drop([a, &same].map(|s| s.zeros::<u8>(256).unwrap()));
        let _new = same.zeros::<u8>(256).unwrap();
        assert_eq!(cached(), [256, 0]);
        let _reused = a.zeros::<u8>(256).unwrap();
        assert_eq!(cached(), [0, 0]);
    });
}

#[test]
fn a_host_function_gets_no_buffer_from_the_cache() {
    on(fast(), |_, a, b| {
        drop(a.zeros::<u8>(256).unwrap());
        let (own, (say, said)) = (a.clone(), std::sync::mpsc::channel());
        let allocate = move || unsafe { own.uninit::<u8>(256) }.map(std::mem::forget);
        b.launch_host(move || say.send(allocate().map_err(|error| error.kind())).unwrap()).unwrap();
        b.synchronize().unwrap();
        assert_eq!(said.try_recv().unwrap(), Err(cuda_safe::ErrorKind::Deadlock));
    });
}

#[test]
fn a_full_cache_frees_its_oldest_buffer_whichever_context_is_current() {
    on(fast(), |machine, a, _| {
        let buffers = Vec::from_iter((0..33).map(|_| a.zeros::<u8>(256).unwrap()));
        let other = a.context().device().new_context().unwrap();
        let calls = other.with_current(|| tally(machine, || drop(buffers))).unwrap();
        assert_eq!(calls, [("cuCtxPopCurrent", 1), ("cuCtxPushCurrent", 1), ("cuMemFreeAsync", 1)]);
    });
}

#[test]
fn a_reused_buffer_follows_undeclared_work_on_its_stream() {
    on(fast(), |_, a, b| {
        let (x, mut other) = (a.zeros::<u8>(256).unwrap(), a.zeros::<u8>(4).unwrap());
        // This puts a fence after the last declared use of `x`.
        b.fill(&mut other, 1).unwrap();
        let address = x.as_raw();
        unsafe { check!(driver::cuMemsetD8Async(address, 7, 256, a.as_raw())) }.unwrap();
        drop(x);
        let mut y = unsafe { a.uninit::<u8>(256) }.unwrap();
        b.fill(&mut y, 9).and_then(|()| a.synchronize()).unwrap();
        assert_eq!((y.as_raw(), b.download(&y).unwrap()), (address, vec![9; 256]));
    });
}

#[test]
fn a_buffer_that_another_stream_reads_or_a_graph_holds_is_not_cached() {
    on(fast(), |_, a, b| {
        let cached = || a.context().pool().unwrap().usage().unwrap().cached;
        let [read, held, mut out] = [1, 2, 3].map(|value| a.upload(&[value]).unwrap());
        let (graph, ()) = a.capture(|s| s.copy(&held, &mut out)).unwrap();
        let mut seen = b.zeros(1).unwrap();
        b.copy(&read, &mut seen).unwrap();
        drop((read, held));
        assert_eq!(cached(), 0);
        a.replay(&graph).unwrap();
        assert_eq!([&seen, &out].map(|x| a.download(x).unwrap()), [[1], [2]]);
    });
}

#[test]
fn a_buffer_that_is_to_be_read_behind_a_flag_is_not_cached() {
    on(fast(), |_, a, b| {
        let (gate, x) = (a.context().new_flag::<u32>().unwrap(), a.upload(&[1]).unwrap());
        let mut seen = b.zeros(1).unwrap();
        b.wait_value(&gate, cuda_safe::Until::AtLeast(1)).unwrap();
        b.copy(&x, &mut seen).unwrap();
        drop(x);
        let _next = a.upload(&[2]).unwrap();
        a.write_value(&gate, 1).unwrap();
        assert_eq!(b.download(&seen).unwrap(), [1]);
    });
}

#[test]
fn a_buffer_that_is_reused_during_a_capture_counts_as_new() {
    on(fast(), |_, a, b| {
        let address = b.zeros::<u8>(4).unwrap().as_raw();
        a.capture(|_| {
            let mut new = unsafe { b.uninit::<u8>(4)? };
            assert_eq!(new.as_raw(), address);
            // This would be refused for a buffer that is older than the capture.
            b.copy(&[1; 4], &mut new)
        })
        .unwrap();
    });
}

/// The calls of one small download after a launch, whose result is checked.
fn calls_of_download(machine: Machine, s: &Stream, len: usize) -> Vec<&'static str> {
    let data = Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(len));
    let x = s.upload(&data).unwrap();
    unsafe { cuda_tests::kernels::delay(s, crate::one(), 0) }.unwrap();
    let calls = tally(machine, || assert!(s.download(&x).unwrap() == data, "{len} bytes"));
    calls.into_iter().map(|(function, _)| function).collect()
}

#[test]
fn a_small_download_watches_memory_unless_a_checker_watches_or_the_context_sleeps() {
    let sleeps = driver::CU_CTX_SCHED_BLOCKING_SYNC.0 as _;
    for (config, flags, watches) in
        [(fast(), 0, true), (fast(), sleeps, false), (Config::new(), 0, false)]
    {
        on(config, |machine, s, _| {
            unsafe { s.context().with_current(|| check!(driver::cuCtxSetFlags(flags))) }
                .unwrap()
                .unwrap();
            for len in [1, 4, 4, 5, 64 << 10, 3, (64 << 10) + 1] {
                let calls = calls_of_download(machine, s, len);
                // The watch starts when the wait for the kernel's event has ended.
                let has_watched = calls.contains(&"cuEventSynchronize");
                assert_eq!(has_watched, watches && len <= 64 << 10, "{len}");
                assert_eq!(calls.contains(&"cuStreamBatchMemOp"), has_watched, "{len}");
                assert!(has_watched || calls.contains(&"cuStreamSynchronize"), "{len}");
            }
        });
    }
}

#[test]
fn a_download_that_follows_no_launch_waits_for_its_stream() {
    on(fast(), |machine, s, _| {
        let x = s.upload(&[1]).unwrap();
        s.download(&x).unwrap();
        let calls = tally(machine, || assert_eq!(s.download(&x).unwrap(), [1]));
        assert_eq!(calls, [("cuMemcpyDtoHAsync", 1), ("cuStreamSynchronize", 1)]);
    });
}

#[test]
fn a_small_download_works_with_a_driver_that_cannot_write_a_value() {
    on(fast(), |machine, s, _| {
        machine.fail_call_to("cuStreamBatchMemOp", 1, driver::CUDA_ERROR_NOT_SUPPORTED);
        assert!(calls_of_download(machine, s, 8).contains(&"cuStreamBatchMemOp"));
    });
}

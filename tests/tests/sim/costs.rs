//! How many CUDA calls the safe layer makes.

use cuda_safe::{Launch, Module};
use cuda_sim::Config;

use crate::{on, tally};

#[test]
fn ten_thousand_launches_on_one_stream_are_ten_thousand_calls() {
    on(Config::new(), |machine, s, _| {
        let (a, b, mut sum) =
            (s.upload(&[1.0_f32]).unwrap(), s.upload(&[2.0]).unwrap(), s.zeros(1).unwrap());
        let module = Module::from_ptx(s.context(), cuda_kernels::ELEMENTWISE_PTX).unwrap();
        let loaded = module.kernel::<(*const f32, *const f32, *mut f32, i32)>("add").unwrap();
        let calls = tally(machine, || {
            for _ in 0..10_000 {
                unsafe { cuda_kernels::add(s, Launch::new(1, 1), &a, &b, &mut sum, 1) }.unwrap();
                unsafe { loaded.launch(s, Launch::new(1, 1), (&a, &b, &mut sum, 1)) }.unwrap();
            }
        });
        assert_eq!(calls, [("cuLaunchKernelEx", 20_000), ("cudaGetFuncBySymbol", 1)]);
    });
}

#[test]
fn a_download_of_up_to_512_kib_is_one_transfer_and_one_wait() {
    on(Config::new(), |machine, s, _| {
        for len in [1, 256 << 10, (256 << 10) + 1, 512 << 10] {
            let buffer = s.zeros::<u8>(len).unwrap();
            // The first download pins a block.
            s.download(&buffer).unwrap();
            let calls = tally(machine, || drop(s.download(&buffer).unwrap()));
            assert_eq!(
                calls,
                [("cuMemcpyDtoHAsync", 1), ("cuStreamSynchronize", 1)],
                "{len} bytes"
            );
        }
    });
}

#[test]
fn weights_that_many_streams_read_cost_one_wait_each() {
    on(Config::new(), |machine, a, b| {
        let weights = a.upload(&[1; 8]).unwrap();
        let mut readers =
            [b.clone(), a.context().new_stream().unwrap()].map(|s| (s.zeros::<i32>(8).unwrap(), s));
        let calls = tally(machine, || {
            for _ in 0..100 {
                readers.iter_mut().for_each(|(copy, stream)| stream.copy(&weights, copy).unwrap());
            }
        });
        assert_eq!(
            calls,
            [
                ("cuEventCreate", 1),
                ("cuEventRecord", 1),
                ("cuMemcpyDtoDAsync", 200),
                ("cuStreamWaitEvent", 2)
            ]
        );
    });
}

#[test]
fn events_follow_each_use_only_for_a_while_after_a_hand_over() {
    on(Config::new(), |machine, a, b| {
        let mut buffer = a.zeros::<u8>(8).unwrap();
        for (stream, patience) in [(b, 16), (a, 32), (b, 64)] {
            let calls =
                tally(machine, || (0..100).for_each(|_| stream.fill(&mut buffer, 1).unwrap()));
            assert!(calls.contains(&("cuEventRecord", 1 + patience)), "{calls:?}");
        }
    });
}

#[test]
fn a_small_upload_is_one_call_and_a_drop_is_one_more() {
    on(Config::new(), |machine, s, _| {
        let mut buffer = s.upload(&[0; 64]).unwrap();
        assert_eq!(
            tally(machine, || s.copy(&[1; 64], &mut buffer).unwrap()),
            [("cuMemcpyHtoDAsync", 1)]
        );
        assert_eq!(tally(machine, || drop(buffer)), [("cuMemFreeAsync", 1)]);
    });
}

#[test]
fn a_thousand_small_uploads_in_a_batch_are_one_transfer_and_one_kernel() {
    on(Config::new(), |machine, s, _| {
        let mut buffer = s.zeros::<u32>(2000).unwrap();
        let mut batch = || s.copy_batch([[1, 2]; 1000].iter().zip(buffer.chunks_mut(2).unwrap()));
        batch().unwrap();
        let calls = tally(machine, || batch().unwrap());
        let once =
            ["cuLaunchKernel", "cuMemAllocFromPoolAsync", "cuMemFreeAsync", "cuMemcpyHtoDAsync"];
        assert_eq!(calls, once.map(|call| (call, 1)));
    });
}

#[test]
fn a_temporary_is_three_calls_even_on_a_stream_that_has_had_graphs_and_callbacks() {
    on(Config::new(), |machine, a, b| {
        let mut x = b.zeros::<u8>(1).unwrap();
        let (graph, ()) = a.context().capture(|s| s.fill(&mut x, 1)).unwrap();
        a.replay(&graph).and(a.add_callback(drop)).and(a.synchronize()).unwrap();
        let temporary = || unsafe { a.uninit::<u8>(1 << 20) }.map(drop).and(a.synchronize());
        let once = ["cuMemAllocFromPoolAsync", "cuMemFreeAsync", "cuStreamSynchronize"];
        assert_eq!(tally(machine, || temporary().unwrap()), once.map(|call| (call, 1)));
    });
}

#[test]
fn a_replay_is_one_call_and_a_move_to_another_stream_is_one_wait() {
    on(Config::new(), |machine, a, b| {
        let mut buffers: Vec<_> = (0..200).map(|_| a.zeros::<u8>(1).unwrap()).collect();
        let fill_all = |s: &cuda_safe::Stream| buffers.iter_mut().try_for_each(|x| s.fill(x, 1));
        let (graph, ()) = a.context().capture(fill_all).unwrap();
        graph.prepare().unwrap();
        let replay = |stream: &cuda_safe::Stream| tally(machine, || stream.replay(&graph).unwrap());
        assert_eq!(replay(a), [("cuGraphLaunch", 1)]);
        assert_eq!(
            replay(b),
            [
                ("cuEventCreate", 1),
                ("cuEventRecord", 2),
                ("cuGraphLaunch", 1),
                ("cuStreamWaitEvent", 1)
            ]
        );
    });
}

#[test]
fn futures_share_their_side_streams_and_make_no_call_while_they_wait() {
    on(Config::new(), |machine, s, _| {
        let (gate, x) = (s.context().new_host_flag::<u32>().unwrap(), s.upload(&[1]).unwrap());
        let event = s.context().new_event().unwrap();
        s.wait_value(&gate, cuda_safe::Until::AtLeast(1)).unwrap();
        let mut pending = Vec::new();
        let both = |_| s.record(&event).map(|()| (event.synchronize_async(), s.download_async(&x)));
        let calls = tally(machine, || pending.extend((0..50).map(both)));
        assert!(calls.contains(&("cuStreamCreateWithPriority", 3)), "{calls:?}");
        assert!(calls.contains(&("cuStreamAddCallback", 2 * 16)), "{calls:?}");
        assert_eq!(tally(machine, || std::thread::sleep(std::time::Duration::from_millis(50))), []);
        gate.store(1);
        s.context().synchronize().unwrap();
    });
}

/// Without the event, the driver can take 100 ms to notice that the stream has reached the call.
#[test]
fn host_code_that_follows_a_wait_for_another_stream_follows_an_event_too() {
    on(Config::new(), |machine, a, b| {
        let event = a.context().new_event().unwrap();
        for function in ["cuStreamAddCallback", "cuLaunchHostFunc"] {
            a.record(&event).and(b.wait(&event)).unwrap();
            let calls = machine.calls_during(|| match function {
                "cuLaunchHostFunc" => b.launch_host(|| ()).unwrap(),
                _ => b.add_callback(drop).unwrap(),
            });
            let place = |name: &str| calls.iter().position(|call| call.function == name).unwrap();
            assert!(place("cuEventRecord") < place(function), "{calls:?}");
            b.synchronize().unwrap();
        }
    });
}

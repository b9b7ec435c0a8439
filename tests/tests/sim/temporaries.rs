//! The pages of large temporaries: a full device, other devices, failures, and the simulator's checks.

use cuda_safe::sys::driver::CUDA_ERROR_UNKNOWN;
use cuda_safe::{Buffer, Context, Graph, Launch, Result, Stream};
use cuda_sim::{Config, FindingKind};
use cuda_tests::kernels;

use crate::{on, one, tally};

const MIB: usize = 1 << 20;

/// Captures a buffer of `first` mebibytes, drops it, and returns one of `second`.
fn outgrow(s: &Stream, first: usize, second: usize) -> Result<(Graph, Buffer<i32>)> {
    s.capture(|s| {
        drop(s.zeros::<u8>(first * MIB)?);
        s.zeros(second * MIB / 4)
    })
}

#[test]
fn a_capture_fits_wherever_the_eager_code_does_even_after_a_dropped_graph() {
    on(Config::new().memory(32 * MIB), |_, s, _| {
        for _ in 0..2 {
            let (graph, _) = outgrow(s, 20, 30).unwrap();
            s.replay(&graph).unwrap();
        }
        s.zeros::<u8>(30 * MIB).unwrap();
    });
}

#[test]
fn layers_that_repeat_stop_moving_pages() {
    on(Config::new(), |machine, s, _| {
        let maps = |layers: usize| {
            let mut sizes = [1, 3, 6, 6, 1, 4, 4, 1].repeat(layers).into_iter();
            let step = |s: &Stream, _, size: usize| unsafe { s.uninit::<u8>(size * 3_000_000) };
            let model = |s: &Stream| sizes.try_fold(s.zeros(1)?, |x, size| step(s, x, size));
            let calls = tally(machine, || drop(s.capture(model).unwrap()));
            calls.into_iter().find(|(name, _)| *name == "cuMemMap").unwrap().1
        };
        assert_eq!(maps(40), maps(10));
    });
}

#[test]
fn a_peer_reaches_the_outputs_of_earlier_and_later_graphs() {
    on(Config::new().devices(2).peer_access(true), |_, here, _| {
        let there = Context::primary(1).unwrap().new_stream().unwrap();
        let (_, early) = outgrow(&there, 6, 10).unwrap();
        here.context().enable_peer_access(there.context()).unwrap();
        for mut far in [early, outgrow(&there, 6, 10).unwrap().1] {
            let mut last = far.slice_mut(10 * MIB / 4 - 1..).unwrap();
            unsafe { kernels::delayed_store(here, one(), &mut last, 8, 0) }.unwrap();
            assert_eq!(there.download(&last).unwrap(), [8]);
        }
    });
}

#[test]
fn a_failure_to_map_leaves_nothing_behind() {
    let calls = ["cuMemCreate", "cuMemAddressReserve", "cuMemMap", "cuMemSetAccess"];
    for (call, nth) in calls.into_iter().flat_map(|call| [(call, 1), (call, 2)]) {
        on(Config::new(), |machine, s, _| {
            machine.fail_call_to(call, nth, CUDA_ERROR_UNKNOWN);
            assert!(outgrow(s, 6, 10).unwrap_err().to_string().contains(call));
            s.context().synchronize().unwrap();
            assert_eq!(s.context().pool().unwrap().usage().unwrap().used, 0);
            assert!(!machine.alive().iter().any(|thing| thing.contains("reservation")));
        });
    }
}

#[test]
fn a_kernel_is_held_to_a_view_that_lies_in_two_pages() {
    on(Config::new(), |machine, s, _| {
        let (_, mut y) = outgrow(s, 6, 10).unwrap();
        let boundary = 2 * MIB / 4;
        for (len, findings) in [(8, vec![]), (9, vec![FindingKind::OutOfBounds])] {
            let view = y.slice_mut(boundary - 4..boundary + 4).unwrap();
            _ = unsafe { cuda_kernels::increment(s, Launch::linear(len), view, 1, len as i32) };
            _ = s.synchronize();
            assert_eq!(
                Vec::from_iter(machine.take_findings().iter().map(|one| one.kind())),
                findings
            );
        }
    });
}

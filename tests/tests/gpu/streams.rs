use std::time::Duration;

use cuda_safe::{EventOptions, StreamOptions};
use cuda_tests::{STALL_MS, gpu, stall};

use crate::assert_refused;

#[test]
fn options_reach_the_stream() {
    let gpu = gpu();
    let urgent = *gpu.ctx.stream_priorities().unwrap().start();
    let options = StreamOptions::new().priority(-1000).blocking(true);
    let stream = gpu.ctx.new_stream_with(options).unwrap();
    assert!(urgent < 0);
    assert_eq!((stream.priority().unwrap(), stream.is_blocking().unwrap()), (urgent, true));
    assert_eq!((gpu.a.priority().unwrap(), gpu.a.is_blocking().unwrap()), (0, false));
}

#[test]
fn the_default_stream_is_ordered_like_any_other() {
    let gpu = gpu();
    let default = gpu.ctx.default_stream();
    assert_eq!(default, gpu.ctx.default_stream());
    let mut buffer = default.zeros::<i32>(4).unwrap();
    stall(&default);
    default.fill(&mut buffer, 3).unwrap();
    assert_eq!(gpu.a.download(&buffer).unwrap(), [3; 4]);
}

#[test]
fn events_time_the_work_between_them() {
    let gpu = gpu();
    let start = gpu.ctx.new_event().unwrap();
    let end = gpu.ctx.new_event_with(EventOptions::new().sleeping(true)).unwrap();
    gpu.a.record(&start).unwrap();
    stall(&gpu.a);
    gpu.a.record(&end).unwrap();
    assert!(end.elapsed_since(&start).unwrap() >= Duration::from_millis(u64::from(STALL_MS) - 1));
    assert!(end.is_done().unwrap());
    assert_refused(start.elapsed_since(&end), "came after");
}

#[test]
fn an_unrecorded_event_is_done_and_an_untimed_one_has_no_time() {
    let gpu = gpu();
    let timed = gpu.ctx.new_event().unwrap();
    let untimed = gpu.ctx.new_event_with(EventOptions::new().timing(false)).unwrap();
    assert!(timed.is_done().unwrap());
    assert!(timed.elapsed_since(&timed).is_err());
    gpu.a.record(&untimed).unwrap();
    assert_eq!(untimed.elapsed_since(&untimed).unwrap_err().function(), Some("cuEventElapsedTime"));
}

#[test]
fn a_stream_waits_for_an_event() {
    let gpu = gpu();
    let event = gpu.ctx.new_event().unwrap();
    stall(&gpu.a);
    gpu.a.record(&event).unwrap();
    gpu.b.wait(&event).unwrap();
    gpu.b.synchronize().unwrap();
    assert!(event.is_done().unwrap());
}

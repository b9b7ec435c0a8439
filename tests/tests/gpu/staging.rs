//! The bounds on staging. Each test has a context of its own, since they are the context's.

use std::thread;
use std::time::Duration;

use cuda_safe::{Context, StagingOptions, Stream};
use cuda_tests::{gpu, in_child, threads_named, wait_until};

use crate::random_bytes;

fn round_trip(stream: &Stream, len: usize) {
    let (data, mut back) = (random_bytes(len), vec![0; len]);
    let buffer = stream.upload(&data).unwrap();
    stream.copy(&buffer, &mut back).unwrap();
    assert!(back == data && stream.download(&buffer).unwrap() == data, "{len} bytes");
}

#[test]
fn copies_work_within_any_bound_and_pin_no_more_than_it() {
    let gpu = gpu();
    let ctx = gpu.ctx.device().new_context().unwrap();
    for (threads, bytes) in [(16, 64 << 20), (3, 6 << 20), (2, 1 << 20), (0, 256 << 10), (4, 1000)]
    {
        let options = StagingOptions::new().threads(threads).pinned_bytes(bytes);
        ctx.set_staging(options).unwrap();
        assert!(ctx.staging() == options && ctx.staging_bytes() <= bytes);
        let stream = ctx.new_stream().unwrap();
        for len in
            [5, 200 << 10, (256 << 10) + 1, 512 << 10, (512 << 10) + 1, 3 << 20, (41 << 20) + 7]
        {
            round_trip(&stream, len);
            assert!(ctx.staging_bytes() <= bytes, "{options:?}");
        }
        assert_eq!(ctx.staging_bytes() > 0, bytes > 1000);
    }
}

#[test]
fn pinned_memory_grows_with_the_copies_and_goes_when_staging_is_turned_off() {
    let gpu = gpu();
    let ctx = gpu.ctx.device().new_context().unwrap();
    let stream = ctx.new_stream().unwrap();
    assert_eq!(ctx.staging_bytes(), 0);
    round_trip(&stream, 100);
    assert!((1..=512 << 10).contains(&ctx.staging_bytes()));
    round_trip(&stream, 2 << 20);
    assert!((4 << 20..=9 << 20).contains(&ctx.staging_bytes()));
    round_trip(&stream, 150 << 20);
    assert!(ctx.staging_bytes() <= 49 << 20);

    ctx.set_staging(StagingOptions::off()).unwrap();
    round_trip(&stream, 100);
    round_trip(&stream, 9 << 20);
    assert_eq!(ctx.staging_bytes(), 0);
}

#[test]
fn more_callers_than_blocks_all_finish_while_the_bound_changes() {
    let gpu = gpu();
    let ctx = gpu.ctx.device().new_context().unwrap();
    let caller = |ctx: &Context| {
        let stream = ctx.new_stream().unwrap();
        (0..3).for_each(|_| round_trip(&stream, fastrand::usize(1 << 20..40 << 20)));
    };
    ctx.set_staging(StagingOptions::new().pinned_bytes(16 << 20)).unwrap();
    thread::scope(|scope| {
        let callers: Vec<_> = (0..6).map(|_| scope.spawn(|| caller(&ctx))).collect();
        while !callers.iter().all(|caller| caller.is_finished()) {
            thread::sleep(Duration::from_millis(50));
            let bytes = fastrand::usize(..=4) << 22;
            ctx.set_staging(StagingOptions::new().pinned_bytes(bytes)).unwrap();
        }
    });
    assert!(ctx.staging_bytes() <= 16 << 20);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "counts threads through /proc")]
fn threads_start_on_demand_keep_within_the_bound_and_the_cores_and_end_when_idle() {
    in_child(|| {
        let gpu = gpu();
        let settles_at = |count: usize| {
            wait_until(&format!("{count} threads copy"), || threads_named("cuda-copy") == count);
        };
        round_trip(&gpu.a, 256 << 10);
        // Several threads would only queue for the file's lock.
        let (large, file) = (gpu.a.zeros::<u8>(20 << 20).unwrap(), tempfile::tempfile().unwrap());
        gpu.a.write_file(&large, &file, 0).unwrap();
        assert_eq!(threads_named("cuda-copy"), 0);
        let cores = thread::available_parallelism().unwrap().get();
        for threads in [1, 2, 7] {
            gpu.ctx.set_staging(StagingOptions::new().threads(threads)).unwrap();
            round_trip(&gpu.a, 20 << 20);
            settles_at(threads.min(cores) - 1);
        }
        settles_at(0);
    });
}

//! Threads that only read shared memory are inside the driver at the same time.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use cuda_safe::sys::driver::cuMemcpyDtoDAsync;
use cuda_safe::{Buffer, Result, Stream, ViewMut, check};
use cuda_sim::Config;
use cuda_tests::wait_until;

use crate::{on, one};

const THREADS: usize = 4;
const PAGES: usize = 3;

/// Each thread has `read` write one page after another of its own buffer. No call to `function`
/// returns until every thread has made one, so readers that queued behind each other would hang.
fn assert_overlapping(
    function: &str,
    read: impl Fn(&Stream, &Buffer<f32>, ViewMut<'_, f32>) -> Result<()> + Sync,
) {
    on(Config::new(), |machine, a, _| {
        let (weights, arrived) = (a.upload(&[2.0]).unwrap(), Arc::new(AtomicUsize::new(0)));
        let count = Arc::clone(&arrived);
        machine.before_calls_to(function, move || {
            let round = count.fetch_add(1, SeqCst) / THREADS + 1;
            wait_until("every reader is in the driver", || count.load(SeqCst) >= round * THREADS);
        });
        let work = || -> Result<()> {
            let stream = a.context().new_stream()?;
            let mut cache = stream.zeros(PAGES)?;
            cache.chunks_mut(1)?.try_for_each(|page| read(&stream, &weights, page))?;
            assert_eq!(stream.download(&cache)?, [2.0; PAGES]);
            Ok(())
        };
        thread::scope(|scope| (0..THREADS).for_each(|_| _ = scope.spawn(|| work().unwrap())));
        assert_eq!(arrived.load(SeqCst), THREADS * PAGES);
    });
}

#[test]
fn launches() {
    assert_overlapping("cuLaunchKernelEx", |s, weights, mut page| {
        cuda_kernels::axpy(s, 1.0, weights, &mut page)
    });
}

#[test]
fn launches_that_name_what_they_read() {
    assert_overlapping("cuLaunchKernelEx", |s, weights, page| unsafe {
        cuda_kernels::unchecked::fill(s, one().reads(weights), page, 2.0, 1)
    });
}

#[test]
fn foreign_calls() {
    assert_overlapping("cuMemcpyDtoDAsync", |s, weights, mut page| {
        s.foreign().run_on((weights, &mut page), |raw, (from, to)| unsafe {
            check!(cuMemcpyDtoDAsync(to as _, from as _, 4, raw))
        })?
    });
}

#[test]
fn replays() {
    assert_overlapping("cuGraphLaunch", |s, weights, mut page| {
        s.replay(&s.capture(|s| s.copy(weights, &mut page))?.0)
    });
}

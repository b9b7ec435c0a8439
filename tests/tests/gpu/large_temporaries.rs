//! Captures whose temporaries are large enough to be mapped from pages.

use cuda_safe::{Buffer, ErrorKind, Result, Stream, Until};
use cuda_tests::{gpu, stall};

use crate::temporaries::{own_context, used};
use crate::{assert_refused, bump};

const MIB: usize = 1 << 20;

/// How many `i32` a mebibyte holds.
const LEN: usize = MIB / 4;

/// Makes and drops buffers, and knows the most bytes that were alive at once.
struct Counted<'a> {
    stream: &'a Stream,
    alive: usize,
    peak: usize,
}

impl Counted<'_> {
    fn make(&mut self, bytes: usize) -> Result<Buffer<u8>> {
        self.alive += bytes;
        self.peak = self.peak.max(self.alive);
        unsafe { self.stream.uninit(bytes) }
    }

    fn free(&mut self, buffers: impl IntoIterator<Item = Buffer<u8>>) {
        self.alive -= buffers.into_iter().map(|buffer| buffer.len()).sum::<usize>();
    }

    /// Makes a buffer of each size, and then drops the one before it.
    fn chain(&mut self, sizes: impl IntoIterator<Item = usize>) -> Result<()> {
        let mut before = None;
        for bytes in sizes {
            let before = before.replace(self.make(bytes)?);
            self.free(before);
        }
        self.free(before);
        Ok(())
    }
}

fn assert_near_the_eager_peak(pattern: impl FnOnce(&mut Counted<'_>) -> Result<()>) -> Result<()> {
    let (ctx, s) = own_context()?;
    let (graph, peak) = s.capture(|stream| {
        let mut counted = Counted { stream, alive: 0, peak: 0 };
        pattern(&mut counted).map(|()| counted.peak)
    })?;
    let held = used(&ctx)?;
    assert!((peak..=peak * 3 / 2).contains(&held), "{held} bytes for a peak of {peak}");
    assert!(ctx.pool()?.usage()?.peak_reserved >= held);
    drop(graph);
    assert_eq!(used(&ctx)?, 0);
    Ok(())
}

#[test]
fn temporaries_that_keep_growing_stay_near_the_eager_peak() -> Result<()> {
    assert_near_the_eager_peak(|c| c.chain((1..=200).map(|step| step * 100_000)))?;
    assert_near_the_eager_peak(|c| c.chain((0..9).map(|step| (1e6 * 1.62_f64.powi(step)) as usize)))
}

#[test]
fn a_model_whose_last_buffer_is_its_largest_stays_near_the_eager_peak() -> Result<()> {
    let layer = [1, 3, 6, 6, 1, 4, 4, 1].repeat(24);
    assert_near_the_eager_peak(|c| c.chain(layer.iter().chain(&[17]).map(|n| n * 3_000_000)))
}

#[test]
fn many_small_temporaries_make_room_for_one_large_one() -> Result<()> {
    for (count, bytes) in [(2000, 30_000), (60, MIB + 1), (40, 2 * MIB + 1)] {
        assert_near_the_eager_peak(|c| {
            let all = (0..count).map(|_| c.make(bytes)).collect::<Result<Vec<_>>>()?;
            c.free(all);
            c.chain([count * bytes])
        })?;
    }
    Ok(())
}

#[test]
fn temporaries_of_random_sizes_and_lives_stay_near_the_eager_peak() -> Result<()> {
    (0..4).map(fastrand::Rng::with_seed).try_for_each(|mut random| {
        assert_near_the_eager_peak(|c| {
            let mut alive = Vec::new();
            for _ in 0..500 {
                alive.push(c.make(2_f64.powf(8.0 + 16.5 * random.f64()) as usize)?);
                if alive.len() > 20 {
                    c.free([alive.swap_remove(random.usize(..20))]);
                }
            }
            Ok(())
        })
    })
}

/// Each step copies the last one's result to the end of a longer buffer, and adds one to its last
/// elements. So the result is zeros and then `x`, whose end has grown by `steps`.
fn growing(s: &Stream, x: &Buffer<i32>, steps: usize) -> Result<Buffer<i32>> {
    (0..steps).try_fold(s.upload(x)?, |before, _| {
        let len = before.len() + LEN + 64;
        let mut after = s.zeros(len)?;
        s.copy(&before, &mut after.slice_mut(len - before.len()..)?)?;
        bump(s, &mut after.slice_mut(len - 100..)?, 1).map(|()| after)
    })
}

fn assert_grown(s: &Stream, y: &Buffer<i32>, start: i32, steps: i32) -> Result<()> {
    let expected = [vec![0; y.len() - LEN], vec![start; LEN - 100], vec![start + steps; 100]];
    assert!(s.download(y)? == expected.concat(), "from {start}, in {steps} steps");
    Ok(())
}

#[test]
fn data_passes_through_moved_memory_and_the_output_outlives_its_graph() -> Result<()> {
    let (ctx, s) = own_context()?;
    let mut x = s.zeros::<i32>(LEN)?;
    let (graph, y) = s.capture(|s| growing(s, &x, 14))?;
    assert!(used(&ctx)? < 45 * MIB);
    assert_grown(&s, &y, 0, 0)?;
    for start in [5, 7] {
        s.fill(&mut x, start).and(s.replay(&graph))?;
        assert_grown(&s, &y, start, 14)?;
    }
    s.fill(&mut x, 9).and(s.replay(&graph))?;
    drop((graph, x));
    let len = y.len();
    let y = unsafe { Buffer::<i32>::from_raw(&s, y.into_raw()?, len)? };
    assert_eq!(used(&ctx)?, 4 * len);
    assert_grown(&s, &y, 9, 14)
}

#[test]
fn a_branch_that_takes_over_memory_follows_the_branch_that_had_it() -> Result<()> {
    let gpu = gpu();
    let mut seen = gpu.a.zeros::<i32>(20 * LEN)?;
    let (graph, larger) = gpu.ctx.capture(|s| {
        let (branch, mut first) = (s.fork()?, s.zeros::<i32>(20 * LEN)?);
        s.fill(&mut first, 3)?;
        stall(s);
        s.copy(&first, &mut seen)?;
        drop(first);
        let mut second = branch.zeros::<i32>(22 * LEN)?;
        branch.fill(&mut second, 8).map(|()| second)
    })?;
    gpu.a.replay(&graph)?;
    assert!(gpu.b.download(&seen)? == vec![3; 20 * LEN]);
    assert!(gpu.b.download(&larger)? == vec![8; 22 * LEN]);
    Ok(())
}

#[test]
fn a_pool_holds_what_its_largest_graph_needs_in_whatever_order_they_come() -> Result<()> {
    let (ctx, a) = own_context()?;
    let (b, pool, x) = (ctx.new_stream()?, ctx.new_graph_pool(), a.upload(&vec![100; LEN])?);
    let capture = |steps: usize| {
        a.capture_in(&pool, |s| {
            let y = growing(s, &x, steps)?;
            stall(s);
            Ok::<_, cuda_safe::Error>(y)
        })
    };
    let graphs = [capture(6)?, capture(14)?, capture(9)?];
    assert!(pool.bytes() <= 29 * MIB * 3 / 2, "{pool:?}");
    for (stream, index) in [(&a, 2), (&b, 1), (&a, 0), (&b, 2)] {
        stream.replay(&graphs[index].0)?;
    }
    let outputs = graphs.map(|(_, output)| output);
    drop((pool, x));
    outputs.iter().zip([6, 14, 9]).try_for_each(|(y, steps)| assert_grown(&b, y, 100, steps))?;
    assert_eq!(used(&ctx)?, outputs.iter().map(|y| 4 * y.len()).sum::<usize>());
    Ok(())
}

#[test]
fn graphs_that_share_only_mapped_memory_are_ordered_and_cannot_nest() -> Result<()> {
    let gpu = gpu();
    let pool = gpu.ctx.new_graph_pool();
    let capture = |value: i32| {
        gpu.a.capture_in(&pool, |s| {
            let mut y = s.zeros(6 * LEN)?;
            s.fill(&mut y, value)?;
            stall(s);
            Ok::<_, cuda_safe::Error>(y)
        })
    };
    let [(first, ones), (second, twos)] = [capture(1)?, capture(2)?];
    gpu.a.replay(&first).and(gpu.b.replay(&second))?;
    assert!(
        gpu.a.download(&ones)? == vec![1; 6 * LEN] && gpu.a.download(&twos)? == vec![2; 6 * LEN]
    );
    assert_refused(gpu.a.capture_in(&pool, |s| s.replay(&first)), "same `GraphPool`");
    Ok(())
}

#[test]
fn behind_a_flag_neither_a_capture_nor_a_drop_waits() -> Result<()> {
    let (ctx, s) = own_context()?;
    let (flag, mut last) = (ctx.new_flag::<u32>()?, s.zeros::<i32>(1)?);
    let mut capture = || {
        ctx.capture(|s| {
            let mut y = s.zeros(6 * LEN)?;
            s.fill(&mut y, 4).and(s.copy(&y.slice(6 * LEN - 1..)?, &mut last))
        })
    };
    let (first, ()) = capture()?;
    s.replay(&first).and(s.wait_value(&flag, Until::AtLeast(1))).and(s.replay(&first))?;
    drop(first);
    let (second, ()) = capture()?;
    assert!(ctx.pool()?.usage()?.used >= 12 * MIB, "the first graph has not run yet");
    ctx.new_stream()?.write_value(&flag, 1)?;
    drop(second);
    assert_eq!(s.download(&last)?, [4]);
    assert!(used(&ctx)? < MIB);
    Ok(())
}

#[test]
fn a_temporary_that_no_device_could_hold_leaves_the_capture_usable() -> Result<()> {
    let (_ctx, s) = own_context()?;
    let (graph, y) = s.capture(|s| {
        drop(s.zeros::<u8>(8 * MIB)?);
        assert_eq!(s.zeros::<u8>(1 << 46).unwrap_err().kind(), ErrorKind::OutOfMemory);
        let mut y = s.zeros::<u8>(8 * MIB)?;
        s.fill(&mut y, 1).map(|()| y)
    })?;
    s.replay(&graph)?;
    assert!(s.download(&y)? == vec![1; 8 * MIB]);
    Ok(())
}

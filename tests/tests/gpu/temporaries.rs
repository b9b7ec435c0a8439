//! Buffers that are made and dropped inside a capture.

use cuda_safe::{Buffer, Context, ErrorKind, Memory, Result, Stream, outside_capture};
use cuda_tests::{gpu, stall};

use crate::{assert_refused, bump};

const LEN: usize = 1 << 10;

/// Adds one in each of `steps` operations, each of which makes a new output.
fn chain(s: &Stream, x: &impl Memory<Item = i32>, steps: i32) -> Result<Buffer<i32>> {
    (0..steps).try_fold(s.upload(x)?, |before, _| {
        let mut after = s.upload(&before)?;
        bump(s, &mut after, 1).map(|()| after)
    })
}

/// A context whose pool no other test uses.
pub(crate) fn own_context() -> Result<(Context, Stream)> {
    let ctx = gpu().ctx.device().new_context()?;
    ctx.new_stream().map(|stream| (ctx, stream))
}

pub(crate) fn used(ctx: &Context) -> Result<usize> {
    ctx.synchronize()?;
    Ok(ctx.pool()?.usage()?.used)
}

#[test]
fn a_chain_holds_what_it_needs_at_once_and_frees_it_with_the_graph() -> Result<()> {
    let (ctx, s) = own_context()?;
    let (mut x, bytes) = (s.zeros::<i32>(LEN)?, 4 * LEN);
    let (graph, y) = s.capture(|s| chain(s, &x, 200))?;
    assert_eq!((used(&ctx)?, s.download(&y)?), (3 * bytes, vec![0; LEN]));
    for start in [5, 7] {
        s.fill(&mut x, start).and(s.replay(&graph))?;
        assert_eq!(s.download(&y)?, [start + 200; LEN]);
    }
    drop(graph);
    assert_eq!((used(&ctx)?, s.download(&y)?), (2 * bytes, vec![207; LEN]));
    drop(y);
    assert_eq!(used(&ctx)?, bytes);
    Ok(())
}

#[test]
fn a_large_temporary_is_split_for_small_ones_and_joined_again() -> Result<()> {
    let (ctx, s) = own_context()?;
    let (graph, kept) = s.capture(|s| {
        drop(s.zeros::<i32>(8 * LEN)?);
        drop((0..8).map(|_| s.zeros::<i32>(LEN)).collect::<Result<Vec<_>>>()?);
        s.fill(&mut s.zeros::<i32>(8 * LEN)?, 9)?;
        let part = |value| s.zeros(LEN - 1).and_then(|mut x| bump(s, &mut x, value).map(|()| x));
        (0..8).map(part).collect::<Result<Vec<_>>>()
    })?;
    assert_eq!(used(&ctx)?, 32 * LEN);
    s.replay(&graph)?;
    for (value, part) in (0..).zip(&kept) {
        assert_eq!(s.download(part)?, [value; LEN - 1]);
    }
    Ok(())
}

#[test]
fn small_temporaries_that_keep_growing_reuse_their_memory() -> Result<()> {
    let (ctx, s) = own_context()?;
    let grow = |s: &Stream| (2..=200).try_fold(s.zeros::<u8>(LEN)?, |_, size| s.zeros(size * LEN));
    let (_graph, _last) = s.capture(grow)?;
    // Eagerly the peak is 399 of these, and with no reuse the graph would hold 20,100.
    assert!(used(&ctx)? <= 5 * 399 * LEN, "{}", used(&ctx)? / LEN);
    Ok(())
}

#[test]
fn a_branch_that_reuses_memory_follows_the_branch_that_had_it() -> Result<()> {
    let gpu = gpu();
    let mut seen = gpu.a.zeros::<i32>(1)?;
    let (graph, reused) = gpu.ctx.capture(|s| {
        let (branch, mut first) = (s.fork()?, s.zeros::<i32>(1)?);
        let address = first.as_raw();
        stall(s);
        bump(s, &mut first, 3).and(s.copy(&first, &mut seen))?;
        drop(first);
        let mut second = branch.zeros::<i32>(1)?;
        assert_eq!(second.as_raw(), address);
        bump(&branch, &mut second, 8).map(|()| second)
    })?;
    gpu.a.replay(&graph)?;
    assert_eq!([gpu.b.download(&seen)?, gpu.b.download(&reused)?], [[3], [8]]);
    Ok(())
}

#[test]
fn live_work_never_meets_reused_memory() -> Result<()> {
    let gpu = gpu();
    let (_graph, fresh) = gpu.a.capture(|s| {
        let mut dirty = s.zeros::<i32>(1)?;
        outside_capture(|| gpu.b.fill(&mut dirty, 5))?;
        drop((dirty, s.zeros::<i32>(1)?));
        let mut reused = s.zeros::<i32>(1)?;
        assert_refused(outside_capture(|| gpu.b.fill(&mut reused, 6)), "outside_capture");
        Ok([reused, s.zeros::<i32>(1)?])
    })?;
    assert_eq!(fresh.each_ref().map(|x| gpu.b.download(x).unwrap()), [[0], [0]]);
    Ok(())
}

#[test]
fn an_output_can_be_given_up_once_its_graph_has_gone() -> Result<()> {
    let gpu = gpu();
    let x = gpu.a.upload(&[1])?;
    let (graph, y) = gpu.a.capture(|s| chain(s, &x, 4))?;
    gpu.a.replay(&graph)?;
    drop(graph);
    let y = unsafe { Buffer::<i32>::from_raw(&gpu.a, y.into_raw()?, 1)? };
    assert_eq!(gpu.a.download(&y)?, [5]);
    Ok(())
}

#[test]
fn graphs_share_a_pool_on_any_streams_and_keep_their_outputs() -> Result<()> {
    let (ctx, a) = own_context()?;
    let (b, pool, x) = (ctx.new_stream()?, ctx.new_graph_pool(), a.upload(&[100; LEN])?);
    let capture = |(len, steps)| {
        a.capture_in(&pool, |s| {
            let first = chain(s, &x.slice(..len)?, 1)?;
            stall(s);
            chain(s, &first, steps - 1)
        })
    };
    let sizes = [(LEN, 10), (LEN / 2, 21), (LEN / 4, 32)];
    let graphs = sizes.into_iter().map(capture).collect::<Result<Vec<_>>>()?;
    assert_eq!(pool.bytes(), 3 * 4 * LEN);
    assert_eq!(b.download(&graphs[2].1)?, [0; LEN / 4]);
    for (stream, index) in [(&a, 2), (&b, 1), (&a, 0), (&b, 2), (&a, 0)] {
        stream.replay(&graphs[index].0)?;
    }
    let outputs = Vec::from_iter(graphs.into_iter().map(|(_, output)| output));
    drop(pool);
    for (output, (len, steps)) in outputs.iter().zip(sizes) {
        assert_eq!(b.download(output)?, vec![100 + steps; len]);
    }
    assert_eq!(used(&ctx)?, 4 * (2 * LEN + LEN / 2 + LEN / 4));
    Ok(())
}

#[test]
fn what_would_let_a_pools_graphs_overwrite_each_other_is_refused() -> Result<()> {
    let gpu = gpu();
    let (pool, x) = (gpu.ctx.new_graph_pool(), gpu.a.upload(&[1])?);
    let (child, _) = gpu.a.capture_in(&pool, |s| chain(s, &x, 2))?;
    assert_refused(gpu.a.capture_in(&pool, |s| s.replay(&child)), "same `GraphPool`");
    let nested = gpu.a.capture_in(&pool, |s| {
        let mut y = s.zeros::<i32>(1)?;
        gpu.ctx.capture(|inner| inner.fill(&mut y, 1))
    });
    assert_refused(nested, "before the capture");
    let mut escaped = None;
    let failed = gpu.a.capture_in(&pool, |s| {
        escaped = Some(s.zeros::<i32>(1)?);
        s.synchronize()
    });
    assert_eq!(failed.unwrap_err().kind(), ErrorKind::Capture);
    assert_refused(gpu.a.download(&escaped.unwrap()), "has not succeeded");
    Ok(())
}

//! One operation on each of many views of a buffer, or on each of many buffers.

use std::ptr;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cuda_safe::sys::driver::{
    CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, cuMemcpyHtoDAsync, cuMemsetD32Async, cuStreamBeginCapture,
    cuStreamEndCapture,
};
use cuda_safe::{Buffer, Context, Graph, Stream, check};

use super::turns::{Timing, race};

/// The elements in each view or buffer.
const LEN: usize = 16;
const BYTES: usize = LEN * size_of::<u32>();

/// What each side writes. The bytes of a word differ, so both sides use the 32-bit fill.
fn value(is_raw: bool) -> u32 {
    0x0102_0304 + u32::from(is_raw)
}

fn fill_each(stream: &Stream, arena: &mut Buffer<u32>) -> cuda_safe::Result<()> {
    arena.chunks_mut(LEN)?.try_for_each(|mut view| stream.fill(&mut view, value(false)))
}

/// # Safety
///
/// No other stream may use `arena` until the fills have run.
unsafe fn fill_each_raw(stream: &Stream, arena: &Buffer<u32>) -> cuda_safe::Result<()> {
    (0..arena.len() / LEN).try_for_each(|index| {
        let address = arena.as_raw() + (index * BYTES) as u64;
        // SAFETY: the view lies in the arena.
        unsafe { check!(cuMemsetD32Async(address, value(true), LEN, stream.as_raw())) }
    })
}

fn check_filled(found: &[u32], is_raw: bool) -> Result<()> {
    ensure!(found.iter().all(|word| *word == value(is_raw)), "the result is wrong");
    Ok(())
}

/// The time includes the wait for the GPU, since so many fills overflow the driver's queue anyway.
pub(super) fn fills(ctx: &Context, views: usize, time: Duration) -> Result<Timing> {
    let stream = ctx.new_stream()?;
    let mut arena = stream.zeros(views * LEN)?;
    race(time, views, |turn| {
        let began = Instant::now();
        match turn.is_raw {
            // SAFETY: there is only this stream.
            true => unsafe { fill_each_raw(&stream, &arena)? },
            false => fill_each(&stream, &mut arena)?,
        }
        stream.synchronize()?;
        let took = began.elapsed();
        if turn.is_first {
            check_filled(&stream.download(&arena)?, turn.is_raw)?;
        }
        Ok(took)
    })
}

/// Neither side instantiates or destroys its graph in the time that counts.
pub(super) fn capture(ctx: &Context, views: usize, time: Duration) -> Result<Timing> {
    let stream = ctx.new_stream()?;
    let mut arena = stream.zeros(views * LEN)?;
    stream.synchronize()?;
    race(time, views, |turn| {
        let began = Instant::now();
        let (took, graph) = if turn.is_raw {
            let (on, mut raw) = (stream.as_raw(), ptr::null_mut());
            // SAFETY: the capture is always ended, and its graph runs only on this stream, while
            // the arena lives.
            unsafe {
                check!(cuStreamBeginCapture(on, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL))?;
                fill_each_raw(&stream, &arena).and(check!(cuStreamEndCapture(on, &mut raw)))?;
                (began.elapsed(), Graph::from_raw(ctx, raw)?)
            }
        } else {
            let (graph, ()) = ctx.capture(|s| fill_each(s, &mut arena))?;
            (began.elapsed(), graph)
        };
        if turn.is_first {
            stream.replay(&graph).and(stream.synchronize())?;
            check_filled(&stream.download(&arena)?, turn.is_raw)?;
        }
        Ok(took)
    })
}

/// Uploads a row into each buffer, on two streams in turn, to completion. The raw side is a loop of
/// single copies.
pub(super) fn batch(ctx: &Context, count: usize, time: Duration) -> Result<Timing> {
    let streams = [ctx.new_stream()?, ctx.new_stream()?];
    let buffers = (0..count).map(|_| streams[0].zeros::<u32>(LEN));
    let mut buffers = buffers.collect::<Result<Vec<_>, _>>()?;
    let (rows, mut turns) = ([false, true].map(|is_raw| vec![value(is_raw); count * LEN]), [0; 2]);
    ctx.synchronize()?;
    race(time, count, |turn| {
        let side = usize::from(turn.is_raw);
        turns[side] += 1;
        let (stream, began) = (&streams[turns[side] % 2], Instant::now());
        let mut pairs = rows[side].chunks(LEN).zip(&mut buffers);
        match turn.is_raw {
            // SAFETY: both ends have that size, and each turn waits for its copies.
            true => pairs.try_for_each(|(row, to)| unsafe {
                check!(cuMemcpyHtoDAsync(to.as_raw(), row.as_ptr().cast(), BYTES, stream.as_raw()))
            })?,
            false => stream.copy_batch(pairs)?,
        }
        stream.synchronize()?;
        let took = began.elapsed();
        if turn.is_first {
            let mut found = vec![0; count * LEN];
            stream.copy_batch(buffers.iter().zip(found.chunks_mut(LEN)))?;
            check_filled(&found, turn.is_raw)?;
        }
        Ok(took)
    })
}

//! Work that other libraries queue.

use std::sync::mpsc;

use cuda_safe::sys::driver::*;
use cuda_safe::{ErrorKind, Result, Stream, check};
use cuda_tests::{PATIENCE, STALL_MS, gpu, kernels};

use crate::one;

#[test]
fn foreign_work_is_ordered_captured_and_kept_alive() -> Result<()> {
    let gpu = gpu();
    let (mut from, mut to) = (gpu.a.zeros::<i32>(1)?, gpu.a.zeros::<i32>(1)?);
    let (src, dst) = (from.as_raw(), to.as_raw());
    let copy = |raw| unsafe { check!(cuMemcpyDtoDAsync(dst, src, 4, raw)) };
    let (graph, ()) = gpu.ctx.capture(|s| s.foreign().reads(&from).writes(&mut to).run(copy)?)?;

    unsafe { kernels::delayed_store(&gpu.a, one(), &mut from, 5, STALL_MS)? };
    gpu.b.foreign().reads(&from).writes(&mut to).run(copy)??;
    assert_eq!(gpu.ctx.new_stream()?.download(&to)?, [5]);

    unsafe { kernels::delayed_store(&gpu.a, one(), &mut from, 6, STALL_MS)? };
    drop(from);
    let _in_its_place = gpu.a.upload(&[7])?;
    gpu.b.replay(&graph)?;
    assert_eq!(gpu.a.download(&to)?, [6]);
    Ok(())
}

#[test]
fn foreign_work_may_drop_a_buffer_of_its_stream() -> Result<()> {
    let gpu = gpu();
    let (mut x, workspace) = (gpu.a.zeros::<u8>(1)?, gpu.a.zeros::<u8>(1)?);
    gpu.a.foreign().writes(&mut x).run(|_| cuda_safe::close(workspace))?
}

#[test]
fn foreign_code_that_spoils_a_capture_gives_an_error_and_leaves_the_rest_usable() -> Result<()> {
    let gpu = gpu();
    let mut x = gpu.a.upload(&[1])?;
    let spoiled = gpu.ctx.capture(|s| {
        s.fork()?.fill(&mut x, 2)?;
        assert!(s.foreign().run(|raw| unsafe { check!(cuStreamSynchronize(raw)) })?.is_err());
        Ok(())
    });
    assert!(spoiled.unwrap_err().to_string().contains("CAPTURE_INVALIDATED"));
    gpu.ctx.synchronize()?;
    let (graph, ()) = gpu.ctx.capture(|s| crate::bump(s, &mut x, 10))?;
    gpu.a.replay(&graph)?;
    assert_eq!(gpu.a.download(&x)?, [11]);
    Ok(())
}

#[test]
#[ignore = "needs a real GPU"]
fn the_memory_of_a_graph_that_allocates_can_be_trimmed() -> Result<()> {
    let gpu = gpu();
    let scratch = |raw| unsafe {
        let mut address = 0;
        check!(cuMemAllocAsync(&mut address, 64 << 20, raw))?;
        check!(cuMemsetD8Async(address, 1, 64 << 20, raw)).and(check!(cuMemFreeAsync(address, raw)))
    };
    let (graph, ()) = gpu.ctx.capture(|s| s.foreign().run(scratch)?)?;
    gpu.a.replay(&graph).and(gpu.a.synchronize())?;
    assert!(gpu.ctx.graph_bytes()? >= 64 << 20);
    drop(graph);
    gpu.ctx.trim_graph_memory()?;
    assert_eq!(gpu.ctx.graph_bytes()?, 0);
    Ok(())
}

#[test]
fn scoped_pointers_are_those_of_the_views_and_are_ordered_as_declared() -> Result<()> {
    let gpu = gpu();
    let (mut from, mut to) = (gpu.a.zeros::<i32>(2)?, gpu.b.zeros::<i32>(3)?);
    unsafe { kernels::delayed_store(&gpu.a, one(), &mut from.slice_mut(1..)?, 5, STALL_MS)? };
    let operands = (&from.slice(1..)?, &mut to.slice_mut(2..)?);
    gpu.b.foreign().run_on(operands, |raw, (from, to): (*const i32, *mut i32)| unsafe {
        check!(cuMemcpyDtoDAsync(to as _, from as _, 4, raw))
    })??;
    assert_eq!(gpu.ctx.new_stream()?.download(&to)?, [0, 0, 5]);
    Ok(())
}

#[test]
fn two_wrappers_of_one_handle_are_one_stream() -> Result<()> {
    let gpu = gpu();
    let twin = unsafe { Stream::borrow_raw(&gpu.ctx, gpu.a.as_raw(), gpu.a.clone())? };
    let mut x = gpu.a.zeros::<i32>(1)?;
    let (graph, ()) = gpu.a.capture(|_| crate::bump(&twin, &mut x, 1))?;
    // A launch needs the stream to itself, whichever wrapper the other work came through.
    let inside = gpu.a.foreign().run(|_| twin.replay(&graph))?;
    assert_eq!(inside.unwrap_err().kind(), ErrorKind::Deadlock);
    twin.replay(&graph)?;
    assert_eq!(gpu.a.download(&x)?, [1]);
    Ok(())
}

#[test]
fn helper_threads_spare_another_librarys_capture_in_the_global_mode() -> Result<()> {
    let gpu = gpu();
    let (x, stream, (said, heard)) = (gpu.a.upload(&[5])?, gpu.a.clone(), mpsc::channel());
    let (begun, wait_for_begin) = mpsc::channel();
    gpu.a.add_callback(move |_| {
        wait_for_begin.recv_timeout(PATIENCE).unwrap();
        let pinned = stream.context().pinned::<u8>(1).map(drop);
        said.send(pinned.and(stream.download(&x))).unwrap();
    })?;
    let (theirs, mut graph) = (gpu.b.as_raw(), std::ptr::null_mut());
    unsafe { check!(cuStreamBeginCapture(theirs, CU_STREAM_CAPTURE_MODE_GLOBAL))? };
    begun.send(()).unwrap();
    let downloaded = heard.recv_timeout(PATIENCE).unwrap();
    unsafe { check!(cuStreamEndCapture(theirs, &mut graph)).and(check!(cuGraphDestroy(graph)))? };
    assert_eq!(downloaded?, [5]);
    gpu.a.synchronize()
}

//! Streams that run on a part of the GPU.

use std::collections::BTreeSet;

use cuda_math::{Blas, Matrix, MatrixMut};
use cuda_safe::{Attribute, Buffer, Launch, Result, Stream, StreamOptions};
use cuda_tests::{conditions, gpu, kernels, samples, stall};

use crate::{assert_refused, bump, one};

/// Returns the multiprocessors that a large grid runs on, when `queue` launches it.
fn visited(
    s: &Stream,
    queue: impl FnOnce(&mut dyn FnMut(&Stream) -> Result<()>) -> Result<()>,
) -> Result<BTreeSet<usize>> {
    let mut seen: Buffer<u32> = s.zeros(256)?;
    let launch = if cuda_sim::is_installed() { one() } else { Launch::new(1024, 512) };
    queue(&mut |on| unsafe { kernels::visit(on, launch, &mut seen) })?;
    Ok((0..).zip(s.download(&seen)?).filter_map(|(id, seen)| (seen != 0).then_some(id)).collect())
}

#[test]
fn the_parts_add_up_to_the_gpu_and_impossible_sizes_are_refused() -> Result<()> {
    let gpu = gpu();
    let total = gpu.ctx.device().attribute(Attribute::MULTIPROCESSOR_COUNT)? as u32;
    let parts = gpu.ctx.partition(&[1, 3])?;
    let sizes = Vec::from_iter(parts.iter().map(|part| part.multiprocessors()));
    assert!(sizes.len() == 3 && sizes[1] >= 3 && sizes.iter().sum::<u32>() == total, "{sizes:?}");
    assert_eq!(parts[1].new_stream()?.fork()?.multiprocessors()?, sizes[1]);
    assert_eq!(gpu.a.multiprocessors()?, total);
    assert_eq!(gpu.ctx.partition(&[1, 3])?[2].as_raw(), parts[2].as_raw());
    for sizes in [&[0][..], &[total], &[u32::MAX, u32::MAX]] {
        assert_refused(gpu.ctx.partition(sizes), "cannot split");
    }
    assert_refused(parts[0].new_stream_with(StreamOptions::new().blocking(true)), "default stream");
    Ok(())
}

#[test]
fn launches_and_captured_graphs_stay_in_their_partition() -> Result<()> {
    let gpu = gpu();
    let parts = gpu.ctx.partition(&[4])?;
    let [small, large] = [parts[0].new_stream()?, parts[1].new_stream()?];
    let [own, others] = [&small, &large].map(|s| visited(s, |visit| visit(s)).unwrap());
    let captured =
        |replayer: &Stream| visited(&small, |visit| replayer.replay(&small.capture(visit)?.0));
    assert!(captured(&small)? == own && captured(&gpu.a)? == own && !own.is_empty());
    // Every simulated block says that it is on the first multiprocessor.
    if !cuda_sim::is_installed() {
        assert_eq!(
            [own.len(), others.len()],
            [0, 1].map(|at| parts[at].multiprocessors() as usize)
        );
        assert!(own.is_disjoint(&others));
    }
    Ok(())
}

#[test]
fn buffers_loops_and_cublas_work_across_partitions() -> Result<()> {
    let gpu = gpu();
    let parts = gpu.ctx.partition(&[4])?;
    let [small, large] = [parts[0].new_stream()?, parts[1].new_stream()?];
    drop(parts);
    let (mut x, mut count) = (small.zeros(4)?, small.zeros(1)?);
    let (graph, ()) = large.capture(|s| {
        s.while_loop(s.new_condition(1)?, |again| {
            bump(s, &mut x, 10)?;
            unsafe { conditions::repeat(s, one(), again, &mut count, 3) }
        })
    })?;
    stall(&small);
    bump(&small, &mut x, 1)?;
    large.replay(&graph)?;
    assert_eq!(gpu.a.download(&x)?, [31; 4]);

    let (blas, a, mut c) =
        (Blas::new(&gpu.ctx)?, large.upload(&[1.0_f32; 1024])?, large.zeros::<f32>(1024)?);
    for s in [&small, &large, &gpu.a] {
        let [left, right] = [(); 2].map(|()| Matrix::row_major(&a, 32, 32));
        blas.gemm(s, 1.0, left, right, 1.0, MatrixMut::row_major(&mut c, 32, 32))?;
    }
    assert_eq!(small.download(&c)?, [96.0; 1024]);
    Ok(())
}

#[test]
fn a_cooperative_grid_is_measured_against_the_partition() -> Result<()> {
    let gpu = gpu();
    let s = gpu.ctx.partition(&[2])?[0].new_stream()?;
    let function = samples::subtract_least::function(&gpu.ctx)?.on(&s);
    let blocks = function.resident_blocks(256, 0)?;
    assert_eq!(blocks, s.multiprocessors()? * function.blocks_per_multiprocessor(256, 0)?);

    let (mut values, mut least) = (s.upload(&[5, 3, 9])?, s.upload(&[i32::MAX])?);
    let mut run = |blocks| unsafe {
        samples::subtract_least(
            &s,
            Launch::new(blocks, 256).cooperative(),
            &mut values,
            3,
            &mut least,
        )
    };
    assert!(run(blocks + 1).unwrap_err().to_string().contains(&format!("{} blocks", blocks + 1)));
    run(blocks)?;
    assert_eq!(s.download(&values)?, [2, 0, 6]);
    Ok(())
}

#[test]
fn so_is_a_first_launch_that_needs_more_than_the_default_shared_memory() -> Result<()> {
    let gpu = gpu();
    let s = gpu.ctx.partition(&[2])?[0].new_stream()?;
    let ptx = ".version 8.0\n.target sm_75\n.address_size 64\n.entry idle() { ret; }";
    let idle = cuda_safe::Module::from_ptx(&gpu.ctx, ptx)?.kernel::<()>("idle")?;
    let launch = Launch::new(4 * s.multiprocessors()? + 1, 32).shared_bytes(60 << 10).cooperative();
    assert_refused(unsafe { idle.launch(&s, launch, ()) }, "resident all at once");
    Ok(())
}

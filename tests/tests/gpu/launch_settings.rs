//! Attributes, occupancy, shared memory, cooperation, clusters, and the safe kernels.

use cuda_safe::{Attribute, CachePreference, ComputeCapability, Launch, Module, Result};
use cuda_tests::{features, gpu};

use crate::{assert_refused, one};

const PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/features.ptx"));

#[test]
fn all_of_the_shared_memory_can_be_had_by_asking_and_no_more() -> Result<()> {
    let gpu = gpu();
    let room =
        gpu.ctx.device().attribute(Attribute::MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)? as usize - 16;
    let loaded = Module::from_ptx(&gpu.ctx, PTX)?.kernel::<(u32, *mut i32)>("far_end")?;
    let (mut out, words) = (gpu.a.zeros::<i32>(2)?, room as u32 / 4);
    unsafe {
        features::far_end(&gpu.a, one().shared_bytes(room), words, &mut out)?;
        loaded.launch(&gpu.a, one().shared_bytes(room), (words, out.slice_mut(1..)?))?;
    }
    assert_eq!(gpu.a.download(&out)?, [words as i32 + 1; 2]);
    let too_much = unsafe { features::far_end(&gpu.a, one().shared_bytes(room + 1), 1, &mut out) };
    assert_refused(too_much, &format!("has room for {room}"));
    cuda_safe::runtime::take_last_error()
}

#[test]
fn a_refused_launch_says_which_limit_it_broke() -> Result<()> {
    let gpu = gpu();
    let loaded = Module::from_ptx(&gpu.ctx, PTX)?.kernel::<(u32, *mut i32)>("far_end")?;
    let mut out = gpu.a.zeros::<i32>(1)?;
    for (launch, limit) in [
        (Launch::new(1, 129), "129 threads, and this kernel takes from 1 to 128"),
        (Launch::new(1, 0), "a block has 0 threads"),
        (Launch::new(1, (1, 1, 65)), "block's depth is 65, and the limit is 64"),
        (Launch::new((1, 70_000), 1), "grid's height is 70000, and the limit is 65535"),
        (Launch::new(1_000_000, 1).cooperative(), "it has 1000000 blocks, and"),
        (Launch::new(3, 1).cluster(2), "clusters"),
    ] {
        let linked = unsafe { features::far_end(&gpu.a, launch, 1, &mut out) };
        for outcome in [linked, unsafe { loaded.launch(&gpu.a, launch, (1, &mut out)) }] {
            let text = outcome.unwrap_err().to_string();
            assert!(text.contains(limit) && text.contains("`far_end`"), "{text}");
        }
    }
    Ok(())
}

#[test]
fn attributes_settings_and_occupancy_work_for_linked_and_loaded_kernels() -> Result<()> {
    let gpu = gpu();
    let loaded = Module::from_ptx(&gpu.ctx, PTX)?.kernel::<(u32, *mut i32)>("far_end")?.function();
    for function in [features::far_end::function(&gpu.ctx)?, loaded] {
        function.set_cache_preference(CachePreference::Shared)?;
        function.set_shared_carveout(100)?;
        assert!(function.set_shared_carveout(101).is_err());
        function.set_max_dynamic_shared_bytes(50_000)?;
        let attributes = function.attributes()?;
        assert_eq!((attributes.max_threads, attributes.static_shared_bytes), (128, 16));
        assert!(attributes.max_dynamic_shared_bytes == 50_000 && attributes.registers > 0);
        assert_eq!(function.suggested_block_size(0)?, 128);
        let [roomy, tight] =
            [0, 50_000].map(|shared| function.blocks_per_multiprocessor(128, shared).unwrap());
        assert!(roomy >= tight && tight >= 1);
        assert_refused(function.active_clusters(one()), "no clusters");
    }
    Ok(())
}

#[test]
fn a_cooperative_grid_synchronises_as_a_whole() -> Result<()> {
    let gpu = gpu();
    let each = features::roll_call::function(&gpu.ctx)?.blocks_per_multiprocessor(256, 0)?;
    let blocks = each * gpu.ctx.device().attribute(Attribute::MULTIPROCESSOR_COUNT)? as u32;
    assert_eq!(features::roll_call::function(&gpu.ctx)?.resident_blocks(256, 0)?, blocks);
    let loaded = Module::from_ptx(&gpu.ctx, PTX)?.kernel::<(*mut i32, *mut i32)>("roll_call")?;
    let (mut present, mut seen) = (gpu.a.zeros(1)?, gpu.a.zeros(blocks as usize)?);
    unsafe {
        features::roll_call(
            &gpu.a,
            Launch::new(blocks, 256).cooperative(),
            &mut present,
            &mut seen,
        )?
    };
    assert_eq!(gpu.a.download(&seen)?, vec![blocks as i32; blocks as usize]);
    unsafe { loaded.launch(&gpu.b, Launch::new(1, 256).cooperative(), (&mut present, &mut seen))? };
    assert_eq!(gpu.a.download(&seen)?[0], blocks as i32 + 1);
    Ok(())
}

#[test]
#[ignore = "needs a real GPU"]
fn blocks_form_clusters_where_the_gpu_has_them() -> Result<()> {
    let gpu = gpu();
    let (launch, mut out) = (Launch::new(8, 1).cluster(4), gpu.a.zeros(1)?);
    let outcome = unsafe { features::cluster_width(&gpu.a, launch, &mut out) };
    if gpu.ctx.device().compute_capability()? < ComputeCapability::new(9, 0) {
        assert!(outcome.unwrap_err().to_string().contains("no clusters"));
        return Ok(());
    }
    outcome?;
    assert_eq!(gpu.a.download(&out)?, [4]);
    assert!(features::cluster_width::function(&gpu.ctx)?.active_clusters(launch)? > 0);
    Ok(())
}

#[test]
fn the_safe_kernels_take_any_length_and_alignment() -> Result<()> {
    let gpu = gpu();
    let s = &gpu.a;
    for (len, skip_x, skip_y) in
        [(0, 0, 0), (3, 0, 0), (1027, 0, 0), (1027, 1, 0), (70_001, 4, 3), (70_002, 4, 8)]
    {
        let values: Vec<f32> = (0..len + skip_x).map(|_| fastrand::u8(..).into()).collect();
        let (x, mut all, mut total) =
            (s.upload(&values)?, s.zeros::<f32>(len + skip_y + 1)?, s.upload(&[9.0])?);
        let mut y = all.slice_mut(skip_y..skip_y + len)?;
        cuda_kernels::fill(s, &mut y, 0.5)?;
        cuda_kernels::axpy(&gpu.b, 2.0, &x.slice(skip_x..)?, &mut y)?;
        cuda_kernels::sum(s, &y, &mut total)?;
        let expected: Vec<f32> = values[skip_x..].iter().map(|x| 2.0 * x + 0.5).collect();
        assert_eq!(s.download(&total)?, [expected.iter().copied().map(f64::from).sum::<f64>()]);
        assert!(s.download(&all)? == [vec![0.0; skip_y], expected, vec![0.0]].concat());
    }
    assert_refused(cuda_kernels::axpy(s, 1.0, &s.zeros(2)?, &mut s.zeros(3)?), "x has 2 elements");
    assert_refused(cuda_kernels::sum(s, &s.zeros(2)?, &mut s.zeros(0)?), "should have 1");
    Ok(())
}

#[test]
fn sum_keeps_small_values_that_lie_between_large_ones() -> Result<()> {
    let gpu = gpu();
    let (x, mut total) = (gpu.a.upload(&[1e8, 1.0, 1.0, -1e8].repeat(300))?, gpu.a.zeros(1)?);
    cuda_kernels::sum(&gpu.a, &x, &mut total)?;
    assert_eq!(gpu.a.download(&total)?, [600.0]);
    Ok(())
}

//! Reserving, mapping, protecting and unmapping.

use cuda_safe::sys::driver::*;
use cuda_safe::texture::{Sampling, Texture};
use cuda_safe::virtual_memory::{Physical, Protection, Reservation};
use cuda_safe::{ErrorKind, Result, check};
use cuda_tests::{Gpu, STALL_MS, gpu, kernels, stall, textures};

use crate::{assert_refused, bump, one};

/// Four pages with those mapped, and the elements in a page.
fn with_pages(gpu: &Gpu, pages: &[usize]) -> Result<(Reservation<i32>, usize)> {
    let page = gpu.ctx.device().page_bytes()? / 4;
    let mut space = gpu.ctx.reserve(4 * page)?;
    for at in pages {
        space.map(&gpu.a, at * page, gpu.ctx.new_physical(1)?)?;
    }
    Ok((space, page))
}

#[test]
fn new_memory_is_zero_on_every_stream_and_keeps_its_contents_when_it_moves() -> Result<()> {
    let gpu = gpu();
    let (mut space, page) = with_pages(&gpu, &[0])?;
    stall(&gpu.a);
    space.map(&gpu.a, page, gpu.ctx.new_physical(4 * page + 1)?)?;
    assert!(gpu.b.download(&space.slice(..3 * page)?)? == vec![0; 3 * page]);

    gpu.b.copy(&[1, 2, 3, 4], &mut space.slice_mut(page - 2..page + 2)?)?;
    bump(&gpu.a, &mut space.slice_mut(page - 2..page + 2)?, 10)?;
    let (first, second) = (space.unmap(0)?, space.unmap(page)?);
    assert_eq!([first.bytes(), second.bytes()], [4 * page, 8 * page]);
    space.map(&gpu.a, 0, second)?;
    space.map(&gpu.a, 3 * page, first)?;
    assert_eq!(gpu.b.download(&space.slice(..2)?)?, [13, 14]);
    assert_eq!(gpu.b.download(&space.slice(4 * page - 2..)?)?, [11, 12]);
    Ok(())
}

#[test]
fn a_bad_mapping_is_refused_and_gives_the_memory_back() -> Result<()> {
    let gpu = gpu();
    let (mut space, page) = with_pages(&gpu, &[1])?;
    let mut memory = gpu.ctx.new_physical(8 * page)?;
    let places = [
        (1, "start a page"),
        (0, "mapped already"),
        (page, "mapped already"),
        (3 * page, "not within"),
    ];
    for (index, words) in places.into_iter().chain([(usize::MAX, "overflows")]) {
        let refused = space.map(&gpu.a, index, memory).unwrap_err();
        assert!(
            refused.to_string().contains(words) && refused.error().location().file() == file!(),
            "{refused}"
        );
        memory = refused.into_inner();
    }
    let capture = gpu.ctx.capture(|s| Ok(space.map(s, 2 * page, memory).unwrap_err()))?.1;
    assert!(capture.to_string().contains("cannot be captured"));
    space.map(&gpu.a, 2 * page, capture.into_inner())?;
    assert_eq!(gpu.a.download(&space.slice(4 * page - 1..)?)?, [0]);

    assert_refused(space.unmap(3 * page), "no mapping starts");
    assert_refused(space.protect(0, Protection::ReadOnly), "no mapping starts");
    assert_refused(gpu.ctx.new_physical(0), "0 bytes");
    assert_refused(gpu.ctx.reserve::<u64>(usize::MAX), "overflows");
    assert_eq!(gpu.ctx.new_physical(1 << 42).unwrap_err().kind(), ErrorKind::OutOfMemory);
    Ok(())
}

#[test]
fn work_on_what_is_not_mapped_is_refused_and_work_around_it_is_not() -> Result<()> {
    let gpu = gpu();
    let (mut space, page) = with_pages(&gpu, &[0, 2])?;
    assert_refused(gpu.a.fill(&mut space, 1), "not mapped");
    assert_refused(gpu.a.download(&space.slice(page - 1..=page)?), "not mapped");
    assert_refused(gpu.a.copy(&vec![1; 2 * page], &mut space.slice_mut(..2 * page)?), "not mapped");
    assert_refused(Texture::linear(&space, Sampling::new()), "not mapped");
    assert_refused(gpu.ctx.capture(|s| s.fill(&mut space, 1)), "not mapped");

    let pieces = space.chunks_mut(page / 64)?.enumerate().filter(|(at, _)| at % 128 < 3);
    gpu.a.copy_batch(pieces.map(|(at, piece)| (vec![at as i32; page / 64], piece)))?;
    let (around, ()) = gpu.ctx.capture(|s| {
        [0, 2 * page].into_iter().try_for_each(|at| bump(s, &mut space.slice_mut(at..=at)?, 5))
    })?;
    gpu.b.replay(&around)?;
    assert_eq!(gpu.a.download(&space.slice(2 * page..2 * page + 2)?)?, [133, 128]);
    Ok(())
}

#[test]
fn unmapping_protecting_and_dropping_wait_for_a_running_kernel() -> Result<()> {
    let gpu = gpu();
    let ((mut space, page), done) = (with_pages(&gpu, &[0])?, gpu.ctx.new_event()?);
    let slowly = |space: &mut Reservation<i32>, at: usize, value: i32| unsafe {
        kernels::delayed_store(&gpu.b, one(), space.slice_mut(at..=at)?, value, STALL_MS)
    };
    slowly(&mut space, 0, 7)?;
    let memory = space.unmap(0)?;
    space.map(&gpu.a, page, memory)?;
    slowly(&mut space, page + 1, 8)?;
    space.protect(page, Protection::ReadOnly)?;
    assert_eq!(gpu.a.download(&space.slice(page..page + 2)?)?, [7, 8]);

    space.protect(page, Protection::ReadWrite)?;
    slowly(&mut space, page, 9)?;
    drop(space);
    gpu.b.record(&done).and(done.synchronize())
}

#[test]
fn a_graph_or_a_texture_fails_while_its_memory_is_away_and_works_once_some_is_back() -> Result<()> {
    let gpu = gpu();
    let ((mut space, page), mut out) = (with_pages(&gpu, &[0])?, gpu.a.zeros::<u32>(4)?);
    let (graph, ()) = gpu.ctx.capture(|s| {
        s.fill(&mut space.slice_mut(1..2)?, 4).and(bump(s, &mut space.slice_mut(..2)?, 1))
    })?;
    let texture = Texture::linear(&space.slice(..page)?, Sampling::new())?;
    for _ in 0..3 {
        gpu.a.replay(&graph)?;
        unsafe { textures::fetch(&gpu.a, one(), &texture, 0, &mut out)? };
    }
    assert_eq!(gpu.a.download(&out)?[0], 3);

    drop(space.unmap(0)?);
    assert_refused(gpu.a.replay(&graph), "not mapped");
    assert_refused(unsafe { textures::fetch(&gpu.a, one(), &texture, 0, &mut out) }, "not mapped");

    space.map(&gpu.b, 0, gpu.ctx.new_physical(1)?)?;
    assert_refused(space.into_raw(), "still uses");
    gpu.a.replay(&graph)?;
    for (index, expected) in [(0, 1), (1, 5)] {
        unsafe { textures::fetch(&gpu.b, one(), &texture, index, &mut out)? };
        assert_eq!(gpu.a.download(&out)?[0], expected);
    }
    Ok(())
}

#[test]
fn protection_refuses_work_that_declares_more() -> Result<()> {
    let gpu = gpu();
    let (mut space, page) = with_pages(&gpu, &[0, 1])?;
    gpu.a.fill(&mut space.slice_mut(..2 * page)?, 3)?;
    space.protect(page, Protection::ReadOnly)?;
    // A hand-over must leave no opening either.
    gpu.a.acquire(&[&space], &gpu.ctx.new_event()?)?;
    assert_refused(gpu.a.fill(&mut space.slice_mut(page..=page)?, 1), "against writing");
    assert_eq!(gpu.a.download(&space.slice(page - 1..=page)?)?, [3, 3]);
    assert_refused(gpu.a.fill(&mut space.slice_mut(page - 1..=page)?, 1), "against writing");
    gpu.a.fill(&mut space.slice_mut(..page)?, 4)?;

    space.protect(page, Protection::NoAccess)?;
    assert_refused(gpu.a.download(&space.slice(page..=page)?), "against all use");
    space.protect(page, Protection::ReadWrite)?;
    bump(&gpu.a, &mut space.slice_mut(page - 1..=page)?, 1)?;
    assert_eq!(gpu.a.download(&space.slice(page - 1..=page)?)?, [5, 4]);
    Ok(())
}

#[test]
fn protection_reaches_the_driver_for_that_mapping_alone() -> Result<()> {
    let gpu = gpu();
    let (mut space, page) = with_pages(&gpu, &[0, 1])?;
    let start = space.as_raw();
    let access = |page_index: u64| {
        let here: [u32; 2] = [CU_MEM_LOCATION_TYPE_DEVICE.0 as _, 0];
        let (mut flags, at) = (u64::MAX, start + page_index * 4 * page as u64);
        let ask = || unsafe { check!(cuMemGetAccess(&mut flags, here.as_ptr().cast(), at)) };
        gpu.ctx.with_current(ask)?.map(|()| CUmemAccess_flags(flags as _))
    };
    for (protection, expected) in [
        (Protection::ReadOnly, CU_MEM_ACCESS_FLAGS_PROT_READ),
        (Protection::NoAccess, CU_MEM_ACCESS_FLAGS_PROT_NONE),
        (Protection::ReadWrite, CU_MEM_ACCESS_FLAGS_PROT_READWRITE),
    ] {
        space.protect(page, protection)?;
        assert_eq!([access(0)?, access(1)?], [CU_MEM_ACCESS_FLAGS_PROT_READWRITE, expected]);
    }
    Ok(())
}

#[test]
fn raw_handles_go_out_and_come_back() -> Result<()> {
    let gpu = gpu();
    let (mut space, page) = with_pages(&gpu, &[0, 1])?;
    gpu.a.fill(&mut space.slice_mut(..1)?, 6)?;
    let (memory, addresses) = (space.unmap(0)?.into_raw()?, space.into_raw()?);
    unsafe {
        assert_refused(Physical::from_raw(&gpu.ctx, memory, 100), "pages");
        assert_refused(Reservation::<i32>::from_raw(&gpu.ctx, addresses + 4, 1), "page");
        let mut space = Reservation::<i32>::from_raw(&gpu.ctx, addresses, 4 * page)?;
        space.map(&gpu.a, page, Physical::from_raw(&gpu.ctx, memory, 4 * page)?)?;
        assert_eq!(gpu.a.download(&space.slice(page..=page)?)?, [6]);
    }
    Ok(())
}

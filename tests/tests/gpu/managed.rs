//! Managed buffers, and offloading with no copy.

use cuda_safe::offload::{Map, Offload};
use cuda_safe::sys::driver::*;
use cuda_safe::{Advice, Attach, Managed, Processor, Result, Window, check};
use cuda_tests::{STALL_MS, gpu, kernels, linking, stall};

use crate::{assert_refused, bump, one, random_bytes};

#[test]
fn the_host_and_kernels_take_turns_on_managed_memory() -> Result<()> {
    let gpu = gpu();
    let mut x = gpu.ctx.managed::<i32>(3000)?;
    assert_eq!(x.read()?, [0; 3000]);
    unsafe { kernels::delayed_store(&gpu.a, one(), &mut x, 5, STALL_MS)? };
    assert_eq!(x.read()?[0], 5);
    stall(&gpu.b);
    let before = gpu.b.upload(&x)?;
    x.write()?.fill(7);
    bump(&gpu.a, &mut x, 1)?;
    gpu.b.launch_host_on(&mut x, |values| values[1] *= 2)?;
    assert_eq!((gpu.a.download(&before)?[0], &x.read()?[..3]), (5, &[8, 16, 8][..]));

    stall(&gpu.a);
    let after = gpu.a.upload(&x)?;
    drop(x);
    assert_eq!(gpu.a.download(&after)?[2999], 8);
    assert!(gpu.ctx.managed::<i32>(0)?.read()?.is_empty());
    assert_refused(gpu.ctx.managed::<u64>(usize::MAX / 4), "overflows");
    gpu.ctx.synchronize()
}

#[test]
fn managed_memory_is_an_end_of_every_kind_of_copy() -> Result<()> {
    let gpu = gpu();
    for len in [64, 1 << 20] {
        let (data, s, all) = (random_bytes(len), &gpu.a, Window::new([8, len / 8])?);
        let [mut first, mut second] = [(); 2].map(|()| gpu.ctx.managed::<u8>(len).unwrap());
        let mut pinned = gpu.ctx.pinned::<u8>(len)?;
        s.copy(&data, &mut first).and(s.copy(&first, &mut second)).and(s.fill(&mut first, 1))?;
        s.copy(&second, &mut pinned)
            .and(s.copy(&pinned, &mut first))
            .and(s.fill(&mut second, 1))?;
        s.copy_window(&first, all, &mut second, all).and(s.fill(&mut first, 1))?;
        s.copy_batch(second.chunks(len / 8)?.zip(first.chunks_mut(len / 8)?))?;
        assert!(gpu.b.download(&first)? == data && first.read()? == data);
    }
    Ok(())
}

#[test]
fn a_replay_is_refused_while_the_host_holds_managed_memory() -> Result<()> {
    let gpu = gpu();
    let mut x = gpu.ctx.managed::<i32>(1)?;
    let (graph, ()) = gpu.ctx.capture(|s| {
        assert_refused(s.prefetch(&x, Processor::Host), "cannot be captured");
        assert_refused(s.attach(&mut x, Attach::Global), "cannot be captured");
        bump(s, &mut x, 1)
    })?;
    let guard = x.read()?;
    assert_refused(gpu.a.replay(&graph), "drop its guard");
    drop(guard);
    gpu.a.replay(&graph)?;
    assert_eq!(x.read()?, [1]);
    Ok(())
}

#[test]
fn advice_prefetches_and_attachments_reach_the_driver_and_keep_the_contents() -> Result<()> {
    let gpu = gpu();
    let (mut x, device) = (gpu.ctx.managed::<i32>(1 << 16)?, Processor::Device(gpu.ctx.device()));
    x.write()?.fill(3);
    let address = x.device_ptr().as_raw();
    let attribute = |which| {
        let mut value = 99_i32;
        let out = (&raw mut value).cast();
        unsafe { check!(cuMemRangeGetAttribute(out, 4, which, address, 4 << 16)) }.map(|()| value)
    };
    let (host, nowhere) = (-1, -2);
    for (advice, which, expected) in [
        (Advice::ReadMostly(true), CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY, 1),
        (Advice::ReadMostly(false), CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY, 0),
        (Advice::PreferredLocation(Some(device)), CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION, 0),
        (Advice::PreferredLocation(None), CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION, nowhere),
        (Advice::AccessedBy(Processor::Host, true), CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY, host),
        (Advice::AccessedBy(Processor::Host, false), CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY, nowhere),
    ] {
        gpu.ctx.advise(&x, advice)?;
        assert_eq!(attribute(which)?, expected, "{advice:?}");
    }
    for (to, expected) in [(device, 0), (Processor::Host, host)] {
        gpu.a.prefetch(&x, to).and(gpu.a.synchronize())?;
        assert_eq!(attribute(CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION)?, expected);
    }
    gpu.a.attach(&mut x, Attach::Host)?;
    x.write()?[0] += 1;
    for to in [Attach::Stream, Attach::Global] {
        gpu.a.attach(&mut x, to).and(bump(&gpu.a, &mut x.slice_mut(..1)?, 1))?;
    }
    assert_eq!(x.read()?[..2], [6, 3]);
    assert_refused(gpu.a.prefetch(&gpu.a.zeros::<u8>(1)?, device), "only managed");
    assert_refused(
        gpu.ctx.advise(&gpu.ctx.pinned::<u8>(1)?, Advice::ReadMostly(true)),
        "only managed",
    );
    gpu.a.prefetch(&x.slice(..0)?, device)
}

#[test]
fn managed_memory_survives_a_trip_through_its_address() -> Result<()> {
    let gpu = gpu();
    let mut x = gpu.ctx.managed::<i32>(1)?;
    unsafe {
        kernels::delayed_store(&gpu.a, one(), &mut x, 5, STALL_MS)?;
        let raw = x.into_raw()?;
        assert_eq!(*raw, 5);
        bump(&gpu.a, &mut Managed::borrow_raw(&gpu.ctx, raw, 1, ())?, 1)?;
        assert_eq!(Managed::from_raw(&gpu.ctx, raw, 1)?.read()?, [6]);
    }
    Ok(())
}

#[test]
fn in_unified_mode_managed_and_pinned_memory_is_used_where_it_is() -> Result<()> {
    let gpu = gpu();
    let (copying, link) = (Offload::new(&gpu.a), linking::link_target(&gpu.ctx)?);
    let offload = copying.clone().unified(true);
    let (mut managed, mut pinned) = (gpu.ctx.managed::<i32>(2)?, gpu.ctx.register(vec![1, 2])?);
    let (addresses, mut plain) = ([managed.device_ptr(), pinned.device_ptr()], [10]);
    offload.enter(Map::TO, &managed)?;
    assert!(offload.is_present(&managed) && !copying.is_present(&managed));
    offload.region(|r| {
        let (mut a, mut b) = (r.map(Map::TOFROM.present(), &mut managed)?, r.to(&mut pinned)?);
        assert_eq!([a.device()?.device_ptr(), b.device()?.device_ptr()], addresses);
        a.link(&link)?;
        assert_eq!(gpu.b.read_variable(&link)?, addresses[..1]);
        stall(r.stream());
        unsafe { linking::add_through_link(r.stream(), one().writes(&mut a.device_mut()?), 5)? };
        assert_eq!(a.host()?, [5, 0]);
        bump(&gpu.b, &mut b.device_mut()?, 10)?;
        b.update(Map::FROM)?;
        assert_refused(a.slice(..)?.device_mut(), "must be lent with `&mut`");
        bump(r.stream(), &mut r.tofrom(&mut plain)?.device_mut()?, 1)
    })?;
    assert!(pinned.read()? == [11, 12] && plain == [11]);

    // Data that is present has a copy, whatever the mode.
    copying.enter(Map::TO, &managed)?;
    offload.region(|r| bump(r.stream(), &mut r.tofrom(&mut managed)?.device_mut()?, 1))?;
    assert_eq!(managed.read()?, [5, 0]);
    offload.exit(Map::FROM, &mut managed)?;
    assert_eq!(managed.read()?, [6, 1]);
    Ok(())
}

//! Entering, updating and exiting data outside regions.

use cuda_safe::Result;
use cuda_safe::offload::{HostBuffer, Map, Offload};
use cuda_tests::{gpu, stall};

use crate::{assert_refused, bump};

/// Adds to the device's copy of data that is present.
fn bump_mapped(offload: &Offload, data: &[i32], amount: i32) -> Result<()> {
    offload.region(|r| bump(r.stream(), &mut r.map(Map::TO.present(), data)?.device_mut()?, amount))
}

#[test]
fn data_is_copied_at_its_first_enter_and_its_last_exit_or_when_told() -> Result<()> {
    let gpu = gpu();
    let (offload, mut x) = (Offload::new(&gpu.a), HostBuffer::from(vec![1, 2, 3]));
    offload.update(Map::FROM, &mut x).and(offload.exit(Map::FROM, &mut x))?;
    assert_refused(offload.update(Map::TO.present(), &x), "not present");
    assert_refused(offload.exit(Map::RELEASE.present(), &x), "not present");
    assert_refused(offload.enter(Map::TO.present(), &x), "not present");

    offload.enter(Map::TO, &x)?;
    x.copy_from_slice(&[40, 50, 60]);
    offload.enter(Map::TO, &x).and(offload.enter(Map::TO.always(), &x.slice(1..2)?))?;
    bump_mapped(&Offload::new(&gpu.b), &x, 100)?;
    offload.exit(Map::FROM, &mut x)?;
    assert_eq!(*x, [40, 50, 60]);
    offload.exit(Map::FROM.always(), &mut x[..1]).and(offload.update(Map::FROM, &mut x[1..2]))?;
    assert_eq!(*x, [101, 150, 60]);
    x.copy_from_slice(&[0, 0, 7]);
    offload.update(Map::TO, &x[2..]).and(bump_mapped(&offload, &x, 1))?;
    offload.exit(Map::FROM, &mut x[1..])?;
    assert_eq!((x.to_vec(), offload.is_present(&x[..1])), (vec![0, 151, 8], false));

    (0..3).try_for_each(|_| offload.enter(Map::ALLOC, &x))?;
    offload.exit(Map::RELEASE, &x).and(offload.update(Map::FROM, &mut x[2..]))?;
    offload.exit(Map::DELETE, &x)?;
    assert_eq!((x.to_vec(), offload.is_present(&x)), (vec![0, 151, 0], false));
    Ok(())
}

#[test]
fn a_partial_overlap_or_a_wrong_map_is_refused_and_changes_nothing() -> Result<()> {
    let gpu = gpu();
    let (offload, mut x) = (Offload::new(&gpu.a), HostBuffer::from(vec![1, 2, 3]));
    offload.enter(Map::TO, &x.slice(..2)?)?;
    assert_refused(offload.enter(Map::TO, &x.slice(1..)?), "overlap");
    assert_refused(offload.update(Map::TO, &x), "overlap");
    assert_refused(offload.exit(Map::FROM, &mut x), "overlap");
    assert_refused(offload.exit(Map::FROM, &x[..2]), "`&mut`");
    assert_refused(offload.enter(Map::FROM, &x.slice(..2)?), "an enter takes TO or ALLOC");
    assert_refused(offload.exit(Map::TOFROM, &mut x[..2]), "an exit takes");
    assert!(
        offload.is_present(&x[1..2]) && !offload.is_present(&x) && !offload.is_present(&x[2..])
    );
    offload.exit(Map::RELEASE, &x[..2])?;
    assert!(!offload.is_present(&x[..1]));
    Ok(())
}

#[test]
fn transfers_of_pinned_memory_can_be_queued_and_it_can_be_dropped_meanwhile() -> Result<()> {
    let gpu = gpu();
    let (offload, mut x) = (Offload::new(&gpu.a), gpu.ctx.register(vec![1, 2])?);
    stall(&gpu.b);
    offload.enter_async(&gpu.b, Map::TO, &x)?;
    x.write()?[1] = 20;
    offload.update_async(&gpu.b, Map::TO, &x.slice(1..)?)?;
    offload.region(|r| bump(r.stream(), &mut r.to(&x)?.device_mut()?, 100))?;
    stall(&gpu.b);
    offload.update_async(&gpu.b, Map::FROM, &mut x.slice_mut(..1)?)?;
    assert_eq!(x.read()?, [101, 20]);
    stall(&gpu.b);
    offload.exit_async(&gpu.b, Map::FROM, &mut x)?;
    assert!(!offload.is_present(&x));
    assert_eq!(x.into_vec()?, [101, 120]);
    Ok(())
}

#[test]
fn transfers_of_plain_memory_can_be_queued_inside_a_region() -> Result<()> {
    let gpu = gpu();
    for len in [2, 100_000] {
        let (offload, mut x) = (Offload::new(&gpu.a), HostBuffer::from(vec![1; len]));
        offload.region(|r| {
            stall(&gpu.b);
            r.enter_async(&gpu.b, Map::TO, &x)
        })?;
        assert!(gpu.b.is_done()?);
        bump_mapped(&offload, &x[..2], 1)?;
        offload.region(|r| {
            stall(&gpu.b);
            r.exit_async(&gpu.b, Map::FROM, &mut x)
        })?;
        assert!(x[..2] == [2, 2] && x[2..] == vec![1; len - 2] && !offload.is_present(&x));
    }
    Ok(())
}

#[test]
fn an_associated_buffer_is_the_devices_copy_until_it_is_taken_back() -> Result<()> {
    let gpu = gpu();
    let (offload, mut x) = (Offload::new(&gpu.a), HostBuffer::from(vec![0, 0]));
    let refused = offload.associate(&x.slice(..1)?, gpu.b.upload(&[5, 6])?).unwrap_err();
    assert!(refused.to_string().contains("as long as the data"));
    offload.associate(&x, refused.into_inner())?;
    assert_refused(
        offload.associate(&x.slice(1..)?, gpu.b.zeros(1)?).map_err(Into::into),
        "overlap",
    );
    offload.region(|r| {
        let mut x = r.tofrom(&mut x)?;
        assert_refused(offload.disassociate(&x), "still using");
        bump(r.stream(), &mut x.device_mut()?, 10)
    })?;
    offload.exit(Map::DELETE, &x).and(offload.update(Map::FROM, &mut x[1..]))?;
    assert_refused(offload.disassociate(&x[..1]), "not exactly");
    assert_eq!(
        (x.to_vec(), gpu.b.download(&offload.disassociate(&x)?)?),
        (vec![0, 16], vec![15, 16])
    );
    assert!(!offload.is_present(&x));
    Ok(())
}

#[test]
fn each_context_has_its_own_table_and_data_can_go_straight_between_them() -> Result<()> {
    let gpu = gpu();
    let there = gpu.ctx.device().new_context()?.new_stream()?;
    let (near, far, mut x) =
        (Offload::new(&gpu.a), Offload::new(&there), HostBuffer::from(vec![1, 2, 3]));
    near.enter(Map::TO, &x).and(bump_mapped(&near, &x, 10))?;
    assert_refused(far.copy_from(&near, &x), "not present");
    assert_refused(far.associate(&x, gpu.a.zeros(3)?).map_err(Into::into), "of this context");
    far.enter(Map::ALLOC, &x).and(far.copy_from(&near, &x[..1]))?;
    far.copy_from_async(&there, &near, &x[2..]).and(near.copy_from(&near, &x))?;
    near.exit(Map::RELEASE, &x).and(far.exit(Map::FROM, &mut x))?;
    assert_eq!(*x, [11, 0, 13]);
    Ok(())
}

//! Data that is dropped or forgotten while it is mapped leaves nothing for the next data at its address.

use cuda_safe::offload::{HostBuffer, Map, Offload};
use cuda_safe::{Context, Managed, Result};
use cuda_tests::{gpu, in_child};

use crate::{assert_refused, bump};

/// Checks that a region uploads `data` and brings its result back, as it must for absent data.
#[track_caller]
fn assert_is_mapped_anew(offload: &Offload, data: &mut [i32]) {
    data.fill(2);
    offload.region(|r| bump(r.stream(), &mut r.tofrom(&mut *data)?.device_mut()?, 3)).unwrap();
    assert!(data.iter().all(|value| *value == 5), "{data:?}");
}

fn device_bytes(ctx: &Context) -> Result<usize> {
    ctx.synchronize()?;
    Ok(ctx.pool()?.usage()?.used)
}

#[test]
fn a_host_buffer_ends_every_kind_of_mapping_in_every_context() -> Result<()> {
    let gpu = gpu();
    let other = gpu.ctx.device().new_context()?.new_stream()?;
    let (here, there) = (Offload::new(&gpu.a), Offload::new(&other));
    let (x, neighbour) = (HostBuffer::from(vec![100; 8]), HostBuffer::from(vec![1; 8]));
    here.enter(Map::TO, &neighbour)?;
    let before = device_bytes(&gpu.ctx)?;
    here.enter(Map::TO, &x.slice(..2)?).and(here.enter(Map::TO, &x.slice(..2)?))?;
    here.associate(&x.slice(2..4)?, gpu.a.upload(&[100; 2])?)?;
    let part = x.slice(4..6)?;
    here.region(|r| r.enter_async(&gpu.b, Map::TO, &part))?;
    there.region(|r| there.enter(Map::TO, &r.to(&x)?))?;
    assert!(there.is_present(&x) && here.is_present(&x[4..6]));

    // The same memory, as if it had been freed and allocated again.
    let mut reused = x.into_vec();
    assert_eq!(device_bytes(&gpu.ctx)?, before);
    assert_is_mapped_anew(&here, &mut reused);
    assert_is_mapped_anew(&there, &mut reused);
    assert!(here.is_present(&neighbour));
    Ok(())
}

#[test]
fn a_forgotten_host_buffer_keeps_its_address() {
    // It leaks the device's copy.
    in_child(|| {
        let gpu = gpu();
        let (offload, old) = (Offload::new(&gpu.a), HostBuffer::from(vec![100; 50]));
        offload.enter(Map::TO, &old).unwrap();
        std::mem::forget(old);
        assert_is_mapped_anew(&offload, &mut vec![0; 50].into_boxed_slice());
    });
}

#[test]
fn the_mappings_of_pinned_memory_end_with_it() -> Result<()> {
    let gpu = gpu();
    let offload = Offload::new(&gpu.a);
    for way in 0..4 {
        let x = gpu.ctx.register(vec![100; 8])?;
        match way {
            0 => offload.enter(Map::TO, &x)?,
            1 => offload.enter_async(&gpu.b, Map::TO, &x.slice(2..5)?)?,
            2 => offload.associate(&x, gpu.a.upload(&[100; 8])?)?,
            // The region makes the entry, and knows the memory only as a slice.
            _ => {
                let slice = x.read()?;
                offload.region(|r| r.to(&slice[..]).and_then(|_| offload.enter(Map::TO, &x)))?;
            }
        }
        let address = x.as_raw();
        let mut reused = x.into_vec()?;
        assert_eq!(reused.as_mut_ptr(), address);
        assert_is_mapped_anew(&offload, &mut reused);
    }
    Ok(())
}

#[test]
fn the_mappings_of_managed_memory_end_with_it() -> Result<()> {
    let gpu = gpu();
    let (offload, old) = (Offload::new(&gpu.a), gpu.ctx.managed::<i32>(2)?);
    offload.associate(&old, gpu.a.upload(&[100; 2])?)?;
    let mut reused = unsafe { Managed::from_raw(&gpu.ctx, old.into_raw()?, 2)? };
    assert_refused(offload.disassociate(&reused), "not exactly");
    offload.region(|r| bump(r.stream(), &mut r.tofrom(&mut reused)?.device_mut()?, 5))?;
    assert_eq!(gpu.a.download(&reused)?, [5, 5]);
    Ok(())
}

#[test]
fn the_devices_copy_is_freed_with_the_pinned_memory() -> Result<()> {
    let gpu = gpu();
    let before = device_bytes(&gpu.ctx)?;
    Offload::new(&gpu.a).enter(Map::ALLOC, &gpu.ctx.pinned::<u8>(1 << 20)?)?;
    assert_eq!(device_bytes(&gpu.ctx)?, before);
    Ok(())
}

#[test]
fn a_slice_cannot_stay_mapped_by_way_of_its_handle() -> Result<()> {
    let gpu = gpu();
    let (offload, mut x) = (Offload::new(&gpu.a), [100; 2]);
    assert_refused(offload.region(|r| offload.enter(Map::TO, &r.to(&x)?)), "`HostBuffer`");
    assert_is_mapped_anew(&offload, &mut x);
    Ok(())
}

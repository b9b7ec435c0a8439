//! Elements of unusual size and alignment.

use cuda_safe::bytemuck::Zeroable;
use cuda_safe::{Pod, Result};
use cuda_tests::gpu;

#[derive(Clone, Copy)]
#[repr(C, align(4096))]
struct Page([u8; 4096]);

unsafe impl Zeroable for Page {}
unsafe impl Pod for Page {}

#[test]
fn an_element_may_be_larger_than_the_stack() -> Result<()> {
    type Matrix = [[f32; 2048]; 2048];
    let gpu = gpu();
    let (matrix, mut pinned) = (gpu.a.zeros::<Matrix>(1)?, gpu.ctx.pinned::<Matrix>(1)?);
    pinned.write()?[0][2047][2047] = 1.0;
    gpu.b.copy(&gpu.a.upload(&matrix)?, &mut pinned)?;
    assert_eq!([pinned.read()?[0][2047][2047], gpu.a.download(&matrix)?[0][2047][2047]], [0.0; 2]);

    let mut growable = gpu.ctx.growable::<Matrix>(1)?;
    gpu.a.resize(&mut growable, 1)?;
    assert_eq!(gpu.a.download(&growable)?[0][2047][2047], 0.0);
    Ok(())
}

#[test]
fn a_large_alignment_is_met_wherever_the_driver_puts_the_memory() -> Result<()> {
    let gpu = gpu();
    let (mut spacers, mut padded) = (Vec::new(), 0);
    for round in 0..20 {
        spacers.push((gpu.a.zeros::<u8>(1)?, gpu.ctx.pinned::<u8>(1)?));
        let device = gpu.a.upload(&[Page([round; 4096]); 2])?;
        let (mut pinned, mut managed) = (gpu.ctx.pinned::<Page>(2)?, gpu.ctx.managed::<Page>(2)?);
        let addresses = [device.as_raw() as usize, pinned.as_raw().addr(), managed.as_raw().addr()];
        assert_eq!(addresses.map(|address| address % 4096), [0; 3]);
        gpu.b.copy(&device, &mut managed).and(gpu.a.copy(&managed, &mut pinned))?;
        assert_eq!(pinned.read()?[1].0[4095], round);
        // Its address is not one that `cuMemFree` could be given.
        match device.into_raw() {
            Ok(raw) => drop(unsafe { cuda_safe::Buffer::<Page>::from_raw(&gpu.a, raw, 2)? }),
            Err(error) => padded += usize::from(error.to_string().contains("alignment")),
        }
    }
    assert!(padded > 0);
    Ok(())
}

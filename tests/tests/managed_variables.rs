//! A program of its own, since every process that links a managed variable allocates it.
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

use cuda_safe::{Bool, Launch, Module, Result};
use cuda_tests::{gpu, stall};

include!(concat!(env!("OUT_DIR"), "/managed.rs"));

mod for_ptx {
    include!(concat!(env!("OUT_DIR"), "/for_ptx.rs"));
}

const PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/managed.ptx"));

#[test]
fn managed_variables_are_ordered_against_linked_and_loaded_kernels() -> Result<()> {
    let gpu = gpu();
    let (tally, steps) = (tally(&gpu.ctx)?, tables::steps(&gpu.ctx)?);
    assert_eq!(gpu.a.read_variable(&steps)?, [1.0, 2.0, 3.0]);
    stall(&gpu.a);
    gpu.a.write_variable(&[100], &tally)?;
    unsafe { step(&gpu.b, Launch::new(1, 1))? };
    assert_eq!(gpu.a.read_variable(&tally)?, [103]);

    let module = Module::from_ptx(&gpu.ctx, PTX)?;
    stall(&gpu.a);
    unsafe { module.kernel::<()>("step")?.launch(&gpu.a, Launch::new(1, 1), ())? };
    assert_eq!(gpu.b.read_variable(&module.variable::<i32>("tally")?)?, [8]);
    Ok(())
}

#[test]
fn a_managed_variable_can_be_of_any_type_and_linkage() -> Result<()> {
    let gpu = gpu();
    assert_eq!(gpu.a.read_variable(&origin(&gpu.ctx)?)?[0].y, 2);
    assert_eq!(gpu.a.read_variable(&square(&gpu.ctx)?)?, [[1, 2], [3, 4]]);
    Ok(())
}

#[test]
fn a_file_written_for_ptx_has_launchers_and_variables() -> Result<()> {
    use for_ptx::*;
    let gpu = gpu();
    let (s, one) = (&gpu.a, Launch::new(1, 1));
    let (mut x, mut flag, mut short) = (s.upload(&[2.0])?, s.zeros::<Bool>(1)?, s.zeros(1)?);
    s.write_variable(&[3.0], &gain(&gpu.ctx)?)?;
    unsafe {
        clamp_f32(s, one, &mut x, Range { low: 0.0, high: 7.0, ..Range::default() })?;
        set::<Bool>(s, one, &mut flag, true)?;
        set::<i16>(s, one, &mut short, -9)?;
    }
    assert_eq!((s.download(&x)?[0], s.download(&short)?[0]), (6.0, -9));
    assert_eq!((s.download(&flag)?[0], s.read_variable(&calls(&gpu.ctx)?)?[0]), (true.into(), 1));
    Ok(())
}

#[test]
#[ignore = "needs a real GPU"]
fn the_host_can_use_a_managed_variables_address() -> Result<()> {
    let gpu = gpu();
    let tally = tally(&gpu.ctx)?.device_ptr().as_ptr();
    unsafe {
        *tally = 40;
        step(&gpu.a, Launch::new(1, 1)).and(gpu.a.synchronize())?;
        assert_eq!(*tally, 43);
    }
    Ok(())
}

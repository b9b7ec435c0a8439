//! A program of its own, since every process that links a managed variable allocates it.
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

use cuda_safe::{Launch, Module, Result};
use cuda_tests::{gpu, stall};

include!(concat!(env!("OUT_DIR"), "/managed.rs"));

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

//! Loads a PTX file into a context of its own, and runs a kernel found by name.

use anyhow::{Result, ensure};
use cuda_safe::{Device, Launch, Module};

use super::spaced;

/// What build.rs made of kernels/add_five.cu. The program carries it, so that it runs anywhere.
const PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/add_five.ptx"));

pub(super) fn run() -> Result<()> {
    let device = Device::new(0)?;
    println!("devices: {}", Device::count()?);
    println!("device 0: {}", device.name()?);
    let ctx = device.new_context()?;

    let folder = tempfile::tempdir()?;
    let file = folder.path().join("add_five.ptx");
    std::fs::write(&file, PTX)?;
    let module = Module::from_file(&ctx, &file)?;
    let sum_self = module.kernel::<(*mut i32, i32)>("sum_self")?;

    let stream = ctx.new_stream()?;
    let before: Vec<i32> = (0..16).collect();
    let mut buffer = stream.upload(&before)?;
    // SAFETY: the types are those in the source, and each of 16 blocks touches one element.
    unsafe { sum_self.launch(&stream, Launch::new(16, 1), (&mut buffer, 16))? };
    let after = stream.download(&buffer)?;

    println!("before: {}\nafter:  {}", spaced(&before), spaced(&after));
    ensure!(after.into_iter().eq(5..=20), "each value should have grown by 5");
    Ok(())
}

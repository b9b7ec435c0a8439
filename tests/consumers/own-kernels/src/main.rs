//! Prints what the kernel makes of 10.

use cuda_safe::{Context, Launch, Result};

include!(concat!(env!("OUT_DIR"), "/kernels.rs"));

const CUBIN: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/k.sm_80.cubin"));

fn main() -> Result<()> {
    assert!(CUBIN.starts_with(b"\x7fELF"));
    cuda_sim::install_if_no_gpu();
    let stream = Context::primary(0)?.new_stream()?;
    let mut data = stream.upload(&[10])?;
    // SAFETY: one thread touches one element.
    unsafe { bump(&stream, Launch::new(1, 1), &mut data)? };
    println!("{:?}", stream.download(&data)?);
    Ok(())
}

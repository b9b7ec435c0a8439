//! The smallest program that launches a kernel.

use cuda_safe::{Context, Launch, Result};

fn main() -> Result<()> {
    #[cfg(feature = "simulator")]
    cuda_sim::install_if_no_gpu();
    let ctx = Context::primary(0)?;
    let stream = ctx.new_stream()?;
    let host: Vec<i32> = (0..16).collect();

    let mut a = stream.upload(&host)?;
    // SAFETY: the kernel touches the first 16 elements, and `a` has 16.
    unsafe { cuda_kernels::sum_self(&stream, Launch::linear(16), &mut a, 16)? };
    println!("{:?}", stream.download(&a)?);
    Ok(())
}

//! Writes a kernel while the program runs, compiles it, and launches it.

use anyhow::{Result, ensure};
use cuda_safe::nvrtc::Program;
use cuda_safe::{Context, Launch, Module};

use super::spaced;

const SOURCE: &str = r#"
    #include "formula.h"

    template <typename T> __global__ void apply(T *data, int n) {
        const int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) data[i] = formula(data[i]);
    }
"#;

pub(super) fn run() -> Result<()> {
    let offset = fastrand::i32(1..10);
    let formula = format!("x * x + {offset}");
    let header = format!("template <typename T> __device__ T formula(T x) {{ return {formula}; }}");

    let ctx = Context::primary(0)?;
    let program = Program::new(SOURCE).header("formula.h", header).instance("apply<int>");
    let compiled = program.compile_ptx(ctx.device())?;
    let module = Module::from_image(&ctx, compiled.as_bytes())?;
    let apply = module.kernel::<(*mut i32, i32)>(compiled.symbol("apply<int>")?)?;

    let stream = ctx.new_stream()?;
    let mut data = stream.upload(&(0..16).collect::<Vec<i32>>())?;
    // SAFETY: the types are those in the source, and the kernel touches 16 elements.
    unsafe { apply.launch(&stream, Launch::linear(16), (&mut data, 16))? };
    let after = stream.download(&data)?;

    println!("{formula}, for x from 0 to 15: {}", spaced(&after));
    ensure!(after.into_iter().eq((0..16).map(|x| x * x + offset)), "that is not the formula");
    Ok(())
}

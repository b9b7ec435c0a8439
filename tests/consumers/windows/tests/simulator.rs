//! A copy on several threads, a kernel in a graph, and a file.

use std::fs::{self, File};

use cuda_safe::{Context, Launch, Module, Result};

#[test]
fn a_kernel_runs_on_what_was_read_from_a_file() -> Result<()> {
    cuda_sim::install();
    let stream = Context::primary(0)?.new_stream()?;
    let ptx = include_str!(concat!(env!("OUT_DIR"), "/elementwise.ptx"));
    let module = Module::from_ptx(stream.context(), ptx)?;
    let increment = module.kernel::<(*mut i32, i32, i32)>("increment")?;

    let mut values = Vec::from_iter(0..1 << 18);
    let path = std::env::temp_dir().join("values");
    fs::write(&path, cuda_safe::bytemuck::cast_slice::<i32, u8>(&values)).unwrap();
    let mut x = stream.zeros::<i32>(values.len())?;
    stream.read_file(&File::open(&path).unwrap(), 0, &mut x)?;

    // SAFETY: the kernel touches the first two elements.
    let add = |s: &_| unsafe { increment.launch(s, Launch::linear(2), (&mut x, 10, 2)) };
    stream.replay(&stream.capture(add)?.0)?;
    values[..2].copy_from_slice(&[10, 11]);
    assert_eq!(stream.download(&x)?, values);
    Ok(())
}

//! Doubles three numbers on the GPU if there is one, and on the CPU if not.

use cuda_safe::{Context, ErrorKind, Launch, Result};

include!(concat!(env!("OUT_DIR"), "/kernels.rs"));

fn on_gpu(values: [i32; 3]) -> Result<Vec<i32>> {
    let stream = Context::primary(0)?.new_stream()?;
    let mut buffer = stream.upload(&values)?;
    // SAFETY: three threads touch three elements.
    unsafe { double_each(&stream, Launch::new(1, 3), &mut buffer)? };
    stream.download(&buffer)
}

fn main() -> Result<()> {
    println!("root={}", env!("TOOLKIT_ROOT"));
    println!("include={}", env!("TOOLKIT_INCLUDE"));
    println!("lib_dir={}", env!("TOOLKIT_LIB_DIR"));
    println!("nvcc={}", env!("TOOLKIT_NVCC"));
    println!("version={} headers={}", env!("TOOLKIT_VERSION"), cuda_sys::driver::CUDA_VERSION);

    let values = [1, 2, 3];
    match on_gpu(values) {
        Ok(doubled) => println!("GPU: {doubled:?}"),
        Err(error) if matches!(error.kind(), ErrorKind::NoDriver | ErrorKind::NoDevice) => {
            println!("{error}\nCPU: {:?}", values.map(|value| value * 2));
        }
        Err(error) => return Err(error),
    }
    Ok(())
}

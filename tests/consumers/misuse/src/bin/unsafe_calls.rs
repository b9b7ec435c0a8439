use cuda_safe::*;

fn launch(s: &Stream, buffer: &mut Buffer<i32>) -> Result<()> {
    cuda_kernels::sum_self(s, Launch::linear(1), buffer, 1) // E0133
}

fn uninitialised(s: &Stream) -> Result<Buffer<i32>> {
    s.uninit(1) // E0133
}

fn main() {}

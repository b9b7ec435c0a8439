use cuda_safe::*;

fn copy(s: &Stream, buffer: &mut Buffer<f32>) -> Result<()> {
    s.copy(&[1.0_f64], buffer) // E0271
}

fn main() {}

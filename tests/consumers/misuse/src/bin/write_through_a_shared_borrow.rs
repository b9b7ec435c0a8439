use cuda_safe::*;

unsafe fn launch(s: &Stream, buffer: &Buffer<i32>) -> Result<()> {
    unsafe { cuda_kernels::sum_self(s, Launch::linear(1), buffer, 1) } // E0277
}

fn fill(s: &Stream, mut view: View<'_, i32>) -> Result<()> {
    s.fill(&mut view, 0) // E0277
}

fn main() {}

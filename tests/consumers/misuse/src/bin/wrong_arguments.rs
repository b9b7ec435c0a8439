use cuda_kernels::{add, add_elements, sum_self};
use cuda_safe::*;

unsafe fn too_few(s: &Stream, a: &mut Buffer<i32>) -> Result<()> {
    unsafe { sum_self(s, Launch::linear(1), a) } // E0061
}

unsafe fn usize_for_int(s: &Stream, a: &mut Buffer<i32>, n: usize) -> Result<()> {
    unsafe { sum_self(s, Launch::linear(n), a, n) } // E0308
}

unsafe fn doubles_for_floats(s: &Stream, a: &Buffer<f64>, b: &mut Buffer<f32>) -> Result<()> {
    unsafe { add(s, Launch::linear(1), a, DevicePtr::null(), b, 1) } // E0271
}

unsafe fn no_such_instance(s: &Stream, a: &Buffer<u8>, b: &mut Buffer<u8>) -> Result<()> {
    unsafe { add_elements::<u8>(s, Launch::linear(1), a, a, b, 1) } // E0277
}

unsafe fn loaded(s: &Stream, kernel: &Kernel<(*mut f32, i32)>, a: &mut Buffer<f32>) -> Result<()> {
    unsafe { kernel.launch(s, Launch::linear(1), (a,)) } // E0277
}

fn main() {}

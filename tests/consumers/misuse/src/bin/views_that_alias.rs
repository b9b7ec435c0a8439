use cuda_safe::*;

fn copy_onto_itself(s: &Stream, buffer: &mut Buffer<i32>) -> Result<()> {
    s.copy(&buffer.slice(..4)?, &mut buffer.slice_mut(2..6)?) // E0502
}

fn outlive_the_buffer(s: &Stream, buffer: Buffer<i32>) -> Result<Vec<i32>> {
    let view = buffer.slice(..)?;
    drop(buffer); // E0505
    s.download(&view)
}

fn main() {}

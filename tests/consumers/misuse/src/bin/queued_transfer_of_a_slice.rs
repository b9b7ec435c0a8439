use cuda_safe::offload::*;
use cuda_safe::*;

fn outside_a_region(offload: &Offload, stream: &Stream, x: &mut Vec<i32>) -> Result<()> {
    offload.exit_async(stream, Map::FROM, x) // E0277
}

fn main() {}

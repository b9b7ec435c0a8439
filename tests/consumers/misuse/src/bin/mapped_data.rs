use cuda_safe::offload::*;
use cuda_safe::*;

fn touch_mapped_data(offload: &Offload, x: &mut [i32]) -> Result<()> {
    offload.region(|r| {
        r.tofrom(&mut *x)?;
        x.fill(1); // E0499
        Ok(())
    })
}

fn map_what_dies_first(offload: &Offload) -> Result<()> {
    offload.region(|r| {
        let mut x = vec![0];
        r.from(&mut x)?; // E0597
        Ok(())
    })
}

fn read_while_updating(data: &mut Mapped<'_, i32>, stream: &Stream) -> Result<i32> {
    let host = data.host()?;
    data.update_async(stream, Map::FROM)?; // E0502
    Ok(host[0])
}

fn leave_mapped_what_may_be_freed(offload: &Offload, x: Vec<i32>, on: Buffer<i32>) -> Result<()> {
    offload.enter(Map::TO, &x)?; // E0277
    offload.associate(&x, on)?; // E0277
    offload.region(|r| r.enter_async(r.stream(), Map::TO, &x)) // E0277
}

fn main() {}

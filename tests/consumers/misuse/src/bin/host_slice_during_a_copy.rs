use cuda_safe::*;

fn change_while_uploading(
    s: &Stream,
    pinned: &mut Pinned<i32>,
    device: &mut Buffer<i32>,
) -> Result<()> {
    let mut host = pinned.write()?;
    s.copy(pinned, device)?; // E0502
    host[0] = 1;
    Ok(())
}

fn read_while_downloading(
    s: &Stream,
    pinned: &mut Pinned<i32>,
    device: &Buffer<i32>,
) -> Result<i32> {
    let host = pinned.read()?;
    s.copy(device, pinned)?; // E0502
    Ok(host[0])
}

fn main() {}

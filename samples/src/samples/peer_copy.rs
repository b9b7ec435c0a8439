//! Copies from one GPU to another, or on a machine with one, between two of its contexts.

use std::time::Instant;

use anyhow::{Result, ensure};
use cuda_safe::{Context, Device, ErrorKind, Route};

pub(super) fn run() -> Result<()> {
    let simulated = cuda_sim::is_installed();
    let here = Context::primary(0)?;
    let there =
        if Device::count()? > 1 { Context::primary(1)? } else { here.device().new_context()? };
    let (from, to) = (here.new_stream()?, there.new_stream()?);
    let mut data = vec![0_u8; if simulated { 4 << 10 } else { 256 << 20 }];
    fastrand::fill(&mut data);
    let (src, mut dst) = (from.upload(&data)?, to.zeros::<u8>(data.len())?);

    // `copy` chooses by itself. It may be queued on a stream of either context.
    from.copy(&src, &mut dst)?;
    ensure!(to.download(&dst)? == data, "the data arrived changed");
    let (device, other) = (here.device().index(), there.device().index());
    println!("{} KiB from device {device} to a context of device {other}", data.len() >> 10);
    println!("`copy` takes the {:?} route", here.route_to(&there)?);

    for route in [Route::Native, Route::Peer, Route::Host] {
        to.fill(&mut dst, 0)?;
        to.synchronize()?;
        let began = Instant::now();
        match from.copy_by(route, &src, &mut dst) {
            Err(error) if error.kind() == ErrorKind::InvalidArgument => {
                println!("{route:?}: not between these two");
                continue;
            }
            queued => queued?,
        }
        from.synchronize()?;
        let speed = data.len() as f64 / began.elapsed().as_secs_f64() / 1e9;
        ensure!(to.download(&dst)? == data, "the data arrived changed by the {route:?} route");
        println!("{route:?}: {}", if simulated { "ok".into() } else { format!("{speed:.1} GB/s") });
    }
    Ok(())
}

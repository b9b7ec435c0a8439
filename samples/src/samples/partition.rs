//! Times a short kernel beside a busy neighbour, on the whole GPU and then in a partition of its own.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cuda_safe::{Context, Launch, Stream};

use super::Skip;

include!(concat!(env!("OUT_DIR"), "/busy.rs"));

const THREADS: u32 = 256;

/// Returns how long a short kernel on `urgent` takes while `bulk` fills its multiprocessors.
fn latency(urgent: &Stream, bulk: &Stream) -> Result<Duration> {
    let mut x = urgent.zeros::<f32>(64)?;
    // The first launch of a kernel loads it, which may wait for the whole GPU.
    cuda_kernels::fill(urgent, &mut x, 1.0)?;
    urgent.synchronize()?;

    let resident = occupy::function(bulk.context())?.on(bulk).resident_blocks(THREADS, 0)?;
    let (blocks, naps) = if cuda_sim::is_installed() { (1, 1) } else { (4 * resident, 50) };
    // SAFETY: the kernel touches no memory.
    unsafe { occupy(bulk, Launch::new(blocks, THREADS), naps)? };
    std::thread::sleep(Duration::from_millis(1));

    let began = Instant::now();
    cuda_kernels::fill(urgent, &mut x, 2.0)?;
    urgent.synchronize()?;
    let latency = began.elapsed();
    ensure!(bulk.download(&x)? == [2.0; 64], "the result is wrong");
    Ok(latency)
}

pub(super) fn run() -> Result<()> {
    let ctx = Context::primary(0)?;
    let parts = ctx.partition(&[4]).map_err(Skip::if_missing)?;
    let [small, large] = [0, 1].map(|index| parts[index].multiprocessors());
    println!("asked for 4 multiprocessors and got {small}, which leaves {large}");

    let shared = latency(&ctx.new_stream()?, &ctx.new_stream()?)?;
    let apart = latency(&parts[0].new_stream()?, &parts[1].new_stream()?)?;
    if !cuda_sim::is_installed() {
        println!("beside a busy neighbour, a short kernel takes {shared:.1?}");
        println!("in a partition of its own, it takes {apart:.1?}");
    }
    Ok(())
}

//! Lets each kernel of a chain start while the one ahead of it still runs.

use std::time::Instant;

use anyhow::{Result, ensure};
use cuda_safe::{Context, Launch};

use super::Skip;

include!(concat!(env!("OUT_DIR"), "/dependent.rs"));

const N: usize = 256;

pub(super) fn run() -> Result<()> {
    let simulated = cuda_sim::is_installed();
    let (kernels, replays) = if simulated { (3, 1) } else { (500, 100) };
    let stream = Context::primary(0)?.new_stream()?;
    let on_host = Vec::from_iter((0..N as u32).map(|i| 2 * i + 1));
    let weights = stream.upload(&on_host)?;
    let after_all = |weight: &u32| {
        (0..kernels * replays).fold(0_u32, |x, _| x.wrapping_mul(*weight).wrapping_add(1))
    };

    let ordinary = Launch::new(1, N as u32);
    for (name, launch) in [("ordinary:", ordinary), ("dependent:", ordinary.dependent())] {
        let mut x = stream.zeros::<u32>(N)?;
        let chain = stream.capture(|s| {
            // SAFETY: the kernel touches `N` elements of each buffer, and waits before it touches `x`.
            (0..kernels).try_for_each(|_| unsafe { step(s, launch, &weights, &mut x) })
        });
        let (graph, ()) = chain.map_err(Skip::if_missing)?;
        stream.upload_graph(&graph)?;
        stream.synchronize()?;

        let began = Instant::now();
        (0..replays).try_for_each(|_| stream.replay(&graph))?;
        let result = stream.download(&x)?;
        let time = format!(", {:.2?} a kernel", began.elapsed() / (kernels * replays));
        ensure!(result.into_iter().eq(on_host.iter().map(after_all)), "the result is wrong");
        println!("{name:11}a chain of {kernels} is right{}", if simulated { "" } else { &time });
    }
    Ok(())
}

//! Iterates a solver until it converges: first from the host, and then in a graph's `while` node.

use std::time::Instant;

use anyhow::{Result, ensure};
use cuda_safe::{Buffer, Context, Launch, Stream};

use super::Skip;

include!(concat!(env!("OUT_DIR"), "/jacobi.rs"));

const N: usize = 200;
const MOST_ROUNDS: u32 = 1000;

struct Solver {
    b: Buffer<f32>,
    x: Buffer<f32>,
    spare: Buffer<f32>,
    /// Whether an element has changed by more than the tolerance in this round.
    moved: Buffer<u32>,
    tolerance: f32,
}

impl Solver {
    fn new(s: &Stream, tolerance: f32) -> cuda_safe::Result<Self> {
        let (b, x, spare) = (s.upload(&[0.1; N])?, s.zeros(N)?, s.zeros(N)?);
        Ok(Self { b, x, spare, moved: s.zeros(1)?, tolerance })
    }

    /// Queues two sweeps, so that the result is in `x` again.
    fn round(&mut self, s: &Stream) -> cuda_safe::Result<()> {
        let (Self { b, x, spare, moved, tolerance }, all) = (self, Launch::linear(N));
        // SAFETY: the kernel touches `N` elements of each vector, and one flag.
        unsafe {
            sweep(s, all, &*b, &*x, &mut *spare, N as i32, *tolerance, &mut *moved)?;
            sweep(s, all, &*b, &*spare, x, N as i32, *tolerance, moved)
        }
    }
}

pub(super) fn run() -> Result<()> {
    let simulated = cuda_sim::is_installed();
    let tolerance = if simulated { 0.04 } else { 1e-6 };
    let stream = Context::primary(0)?.new_stream()?;
    let report = |name: &str, rounds: u32, began: Instant| {
        let time = format!(", {:.1?} each", began.elapsed() / rounds);
        println!("{name:17}{rounds} rounds{}", if simulated { "" } else { &time });
    };

    let (mut on_device, mut rounds) = (Solver::new(&stream, tolerance)?, stream.zeros::<u32>(1)?);
    let captured = stream.capture(|s| {
        s.while_loop(s.new_condition(1)?, |again| {
            on_device.round(s)?;
            let moved = &mut on_device.moved;
            // SAFETY: the kernel touches one element of each buffer.
            unsafe { decide(s, Launch::new(1, 1), moved, &mut rounds, MOST_ROUNDS, again) }
        })
    });
    let (graph, ()) = captured.map_err(Skip::if_missing)?;
    stream.upload_graph(&graph)?;
    let began = Instant::now();
    stream.replay(&graph)?;
    let device_rounds = stream.download(&rounds)?[0];
    report("in a while node:", device_rounds, began);

    let (mut on_host, mut host_rounds) = (Solver::new(&stream, tolerance)?, 0);
    let began = Instant::now();
    while host_rounds < MOST_ROUNDS {
        stream.copy(&[0], &mut on_host.moved)?;
        on_host.round(&stream)?;
        host_rounds += 1;
        if stream.download(&on_host.moved)? == [0] {
            break;
        }
    }
    report("from the host:", host_rounds, began);

    ensure!(device_rounds < MOST_ROUNDS, "the solver has not converged");
    let same = stream.download(&on_device.x)? == stream.download(&on_host.x)?;
    ensure!(same && device_rounds == host_rounds, "the two loops disagree");
    Ok(())
}

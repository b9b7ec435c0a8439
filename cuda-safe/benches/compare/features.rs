//! What newer GPUs add. The baseline, in the column for raw calls, is the same work without the feature.

use anyhow::{Result, ensure};
use cuda_safe::nvrtc::Program;
use cuda_safe::{ConditionHandle, Launch, Module, Stream};

use crate::race::{Races, Side, Work, timed};

const KERNELS: u32 = 500;
const ROUNDS: u32 = 500;
const N: usize = 256;

const SOURCE: &str = r#"
    extern "C" __device__ void cudaGraphSetConditional(unsigned long long, unsigned);

    extern "C" __global__ void step(const unsigned *amounts, unsigned *x) {
    #if __CUDA_ARCH__ >= 900
        asm volatile("griddepcontrol.launch_dependents;");
        const unsigned amount = amounts[threadIdx.x];
        asm volatile("griddepcontrol.wait;" ::: "memory");
        x[threadIdx.x] += amount;
    #endif
    }

    extern "C" __global__ void count_down(unsigned *left) { --*left; }

    extern "C" __global__ void count_down_in_loop(unsigned *left, unsigned long long again) {
        cudaGraphSetConditional(again, --*left != 0);
    }"#;

pub(crate) fn run(races: &mut Races, stream: &Stream) -> Result<()> {
    let (ctx, device) = (stream.context(), stream.context().device());
    let module = Module::from_image(ctx, Program::new(SOURCE).compile_cubin(device)?.as_bytes())?;
    if device.compute_capability()?.major() >= 9 {
        dependent_launches(races, stream, &module)?;
    }
    device_loop(races, stream, &module)
}

fn dependent_launches(races: &mut Races, stream: &Stream, module: &Module) -> Result<()> {
    let step = module.kernel::<(*const u32, *mut u32)>("step")?;
    let (amounts, mut x) = (stream.upload(&[1; N])?, stream.zeros::<u32>(N)?);
    let mut chain = |launch: Launch| {
        stream.capture(|s| {
            // SAFETY: the kernel touches `N` elements of each buffer, and waits before it touches `x`.
            (0..KERNELS).try_for_each(|_| unsafe { step.launch(s, launch, (&amounts, &mut x)) })
        })
    };
    let ordinary = Launch::new(1, N as u32);
    let (graphs, mut replays) = ([chain(ordinary.dependent())?.0, chain(ordinary)?.0], 0);
    races.run(
        "feature: dependent launch, against ordinary",
        Work::Calls(KERNELS),
        &Side::TWO,
        |side| {
            replays += 1;
            timed(|| Ok(stream.replay(&graphs[side as usize]).and(stream.synchronize())?))
        },
    );
    ensure!(stream.download(&x)? == [replays * KERNELS; N], "the chain's result is wrong");
    Ok(())
}

fn device_loop(races: &mut Races, stream: &Stream, module: &Module) -> Result<()> {
    let on_host = module.kernel::<(*mut u32,)>("count_down")?;
    let in_loop = module.kernel::<(*mut u32, ConditionHandle)>("count_down_in_loop")?;
    let (one, mut left) = (Launch::new(1, 1), stream.zeros::<u32>(1)?);
    let (graph, ()) = stream.capture(|s| {
        s.fill(&mut left, ROUNDS)?;
        // SAFETY: the kernel touches one element, and ends the loop after `ROUNDS` rounds.
        s.while_loop(s.new_condition(1)?, |again| unsafe {
            in_loop.launch(s, one, (&mut left, again))
        })
    })?;
    races.run(
        "feature: while node, against a host loop",
        Work::Calls(ROUNDS),
        &Side::TWO,
        |side| {
            timed(|| {
                if side == Side::Safe {
                    stream.replay(&graph)?;
                    ensure!(stream.download(&left)? == [0], "the loop has ended early");
                    return Ok(());
                }
                stream.fill(&mut left, ROUNDS)?;
                for expected in (0..ROUNDS).rev() {
                    // SAFETY: the kernel touches one element.
                    unsafe { on_host.launch(stream, one, (&mut left,))? };
                    ensure!(stream.download(&left)? == [expected], "the count is wrong");
                }
                Ok(())
            })
        },
    );
    Ok(())
}

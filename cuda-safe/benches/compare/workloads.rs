//! What an engine does: eager operations and short steps, against cudarc with its event tracking off,
//! and loading a checkpoint, against a copy from pinned memory.

use std::io::Write;

use anyhow::{Result, ensure};
use cuda_safe::{Launch, MemoryMut, Module, Stream};
use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};

use crate::futures::finish;
use crate::race::{Races, Side, Work, timed};

const N: usize = 14;
const STEPS: u32 = 200;
const SIDES: [Side; 2] = [Side::Safe, Side::Cudarc];

pub(crate) fn run(races: &mut Races, stream: &Stream, filter: &str) -> Result<()> {
    steps(races, stream)?;
    // Making the file takes seconds.
    if "workload: checkpoint".contains(filter) { checkpoint(races, stream) } else { Ok(()) }
}

fn steps(races: &mut Races, ours: &Stream) -> Result<()> {
    let module = Module::from_ptx(ours.context(), cuda_kernels::ELEMENTWISE_PTX)?;
    let add = module.kernel::<(*const f32, *const f32, *mut f32, i32)>("add")?;
    let their_context = CudaContext::new(0)?;
    // SAFETY: all of its work is on one stream.
    unsafe { their_context.disable_event_tracking() };
    let theirs = their_context.new_stream()?;
    let their_add =
        their_context.load_module(cuda_kernels::ELEMENTWISE_PTX.into())?.load_function("add")?;
    let (host, n, launch) = ([1.0_f32; N], N as i32, Launch::new(1, 32));
    let config = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (32, 1, 1), shared_mem_bytes: 0 };
    let (mut x, mut one) = (ours.upload(&host)?, ours.upload(&host)?);
    let (mut their_x, mut their_one) = (theirs.clone_htod(&host)?, theirs.clone_htod(&host)?);

    for (name, upload) in
        [("workload: eager operation", false), ("workload: the same, with an upload", true)]
    {
        // SAFETY: the kernel reads `N` elements of each input, and writes all of the output.
        let mut operation = |side: Side| unsafe {
            if side == Side::Safe {
                let (new, mut y) =
                    (upload.then(|| ours.upload(&host)).transpose()?, ours.uninit(N)?);
                add.launch(ours, launch, (&x, new.as_ref().unwrap_or(&one), &mut y, n))?;
                x = y;
            } else {
                let (new, mut y) = (
                    upload.then(|| theirs.clone_htod(&host)).transpose()?,
                    theirs.alloc::<f32>(N)?,
                );
                let other = new.as_ref().unwrap_or(&their_one);
                theirs
                    .launch_builder(&their_add)
                    .arg(&their_x)
                    .arg(other)
                    .arg(&mut y)
                    .arg(&n)
                    .launch(config)?;
                their_x = y;
            }
            anyhow::Ok(())
        };
        races.run(name, Work::Calls(STEPS), &SIDES, |side| {
            timed(|| {
                (0..STEPS)
                    .try_for_each(|_| operation(side))
                    .and_then(|()| Ok(ours.context().synchronize()?))
            })
        });
    }

    for (name, awaited) in [("workload: a step", false), ("workload: an awaited step", true)] {
        // SAFETY: the kernel touches `N` elements of each buffer.
        let mut step = |side: Side| unsafe {
            let sums = if side == Side::Safe {
                ours.copy(&host, &mut one)?;
                add.launch(ours, launch, (&one, &one, &mut x, n))?;
                if awaited { finish(ours.download_async(&x))? } else { ours.download(&x)? }
            } else {
                theirs.memcpy_htod(&host, &mut their_one)?;
                let mut builder = theirs.launch_builder(&their_add);
                builder.arg(&their_one).arg(&their_one).arg(&mut their_x).arg(&n).launch(config)?;
                theirs.clone_dtoh(&their_x)?
            };
            ensure!(sums == [2.0; N], "a step is wrong");
            Ok(())
        };
        races.run(name, Work::Calls(STEPS), &SIDES, |side| {
            timed(|| (0..STEPS).try_for_each(|_| step(side)))
        });
    }
    Ok(())
}

/// 64 layers, each with two tensors of 32 MiB and four of 8 KiB, in the temporary folder.
fn checkpoint(races: &mut Races, stream: &Stream) -> Result<()> {
    let layer = [32 << 20, 8 << 10, 8 << 10, 32 << 20, 8 << 10, 8 << 10];
    let (sizes, bytes) = (layer.repeat(64), crate::random_bytes(32 << 20));
    let (mut file, mut offsets) = (tempfile::tempfile()?, vec![8]);
    file.write_all(&[0; 8])?;
    for size in &sizes {
        file.write_all(&bytes[..*size])?;
        offsets.push(offsets[offsets.len() - 1] + *size as u64);
    }
    let mut tensors =
        sizes.iter().map(|size| stream.zeros::<u8>(*size)).collect::<Result<Vec<_>, _>>()?;
    let (pinned, total) = (stream.context().pinned::<u8>(32 << 20)?, sizes.iter().sum());
    let mut load = |side: Side| {
        if side == Side::Safe {
            let parts = offsets.iter().copied().zip(tensors.iter_mut().map(MemoryMut::view_mut));
            stream.read_file_batch(&file, parts, |_| {})?;
        } else {
            tensors
                .iter_mut()
                .try_for_each(|tensor| stream.copy(&pinned.slice(..tensor.len())?, tensor))?;
        }
        Ok(stream.synchronize()?)
    };
    races.run("workload: checkpoint", Work::Bytes(total), &[Side::Safe, Side::Pinned], |side| {
        timed(|| load(side))
    });
    load(Side::Safe)?;
    ensure!(stream.download(&tensors[tensors.len() - 3])? == bytes, "a tensor is wrong");
    Ok(())
}

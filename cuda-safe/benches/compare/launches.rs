//! The host's cost of queueing a kernel with three buffers, while a second stream is in use.

use std::ffi::c_void;
use std::ptr;
use std::time::{Duration, Instant};

use anyhow::Result;
use cuda_safe::sys::driver::cuLaunchKernel;
use cuda_safe::sys::runtime::{cudaLaunchKernel, dim3};
use cuda_safe::{Launch, Module, Stream, check};
use cudarc::driver::{LaunchConfig, PushKernelArg};

use crate::Streams;
use crate::race::{Races, Side, Work};

const N: i32 = 256;

/// Few enough that the driver's queue never fills, which would time the GPU instead.
const BATCH: u32 = 200;

fn batch<E>(stream: &Stream, mut launch: impl FnMut() -> Result<(), E>) -> Result<Duration>
where
    anyhow::Error: From<E>,
{
    let began = Instant::now();
    (0..BATCH).try_for_each(|_| launch())?;
    let took = began.elapsed();
    stream.context().synchronize().map(|()| took).map_err(anyhow::Error::new)
}

pub(crate) fn run(races: &mut Races, Streams { ours: stream, theirs }: &Streams) -> Result<()> {
    let second = stream.context().new_stream()?;
    let _elsewhere = second.zeros::<u8>(1)?;
    let [x, y] = [(); 2].map(|()| (0..N).map(|_| fastrand::f32()).collect::<Vec<f32>>());
    let (a, b, mut sum) =
        (stream.upload(&x)?, stream.upload(&y)?, stream.zeros::<f32>(N as usize)?);
    let module = Module::from_ptx(stream.context(), cuda_kernels::ELEMENTWISE_PTX)?;
    let loaded = module.kernel::<(*const f32, *const f32, *mut f32, i32)>("add")?;
    let launch = Launch::new(1, N as u32);

    let (mut pointers, mut n) = ([a.as_raw(), b.as_raw(), sum.as_raw()], N);
    let [p, q, r] = pointers.each_mut().map(|pointer| ptr::from_mut(pointer).cast::<c_void>());
    let mut args = [p, q, r, (&raw mut n).cast()];
    let (args, raw) = (args.as_mut_ptr(), stream.as_raw());

    let (function, [grid, block]) =
        (cuda_kernels::add::as_raw(), [1, N as u32].map(|x| dim3 { x, y: 1, z: 1 }));
    // SAFETY: the kernel touches `N` elements of each buffer, all on one stream.
    let mut ran =
        races.run("launch, linked kernel", Work::Calls(BATCH), &Side::TWO, |side| unsafe {
            match side {
                Side::Raw => {
                    batch(stream, || check!(cudaLaunchKernel(function, grid, block, args, 0, raw)))
                }
                _ => batch(stream, || cuda_kernels::add(stream, launch, &a, &b, &mut sum, N)),
            }
        });

    let function = cuda_kernels::add_elements::as_raw::<f32>();
    // SAFETY: as above.
    ran |= races.run("launch, generic launcher", Work::Calls(BATCH), &Side::TWO, |side| unsafe {
        match side {
            Side::Raw => {
                batch(stream, || check!(cudaLaunchKernel(function, grid, block, args, 0, raw)))
            }
            _ => batch(stream, || {
                cuda_kernels::add_elements::<f32>(stream, launch, &a, &b, &mut sum, N)
            }),
        }
    });

    let their_module = theirs.context().load_module(cuda_kernels::ELEMENTWISE_PTX.into())?;
    let their_kernel = their_module.load_function("add")?;
    let (their_a, their_b) = (theirs.clone_htod(&x)?, theirs.clone_htod(&y)?);
    let mut their_sum = theirs.alloc_zeros::<f32>(N as usize)?;
    let shape =
        LaunchConfig { grid_dim: (1, 1, 1), block_dim: (N as u32, 1, 1), shared_mem_bytes: 0 };
    let (function, extra) = (loaded.as_raw(), ptr::null_mut());
    // SAFETY: as above.
    ran |= races.run("launch, loaded kernel", Work::Calls(BATCH), &Side::THREE, |side| unsafe {
        match side {
            Side::Raw => batch(stream, || {
                check!(cuLaunchKernel(function, 1, 1, 1, N as u32, 1, 1, 0, raw, args, extra))
            }),
            Side::Cudarc => batch(stream, || {
                let mut builder = theirs.launch_builder(&their_kernel);
                builder
                    .arg(&their_a)
                    .arg(&their_b)
                    .arg(&mut their_sum)
                    .arg(&N)
                    .launch(shape)
                    .map(drop)
            }),
            _ => batch(stream, || loaded.launch(stream, launch, (&a, &b, &mut sum, N))),
        }
    });

    let expected = x.iter().zip(&y).map(|(x, y)| x + y);
    assert!(
        !ran || stream.download(&sum)?.into_iter().eq(expected),
        "the kernel's result is wrong"
    );
    Ok(())
}

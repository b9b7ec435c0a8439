//! A region of four uploads, a kernel and two downloads, against raw calls with a wait after each.

use std::ffi::c_void;

use anyhow::{Result, ensure};
use cuda_safe::offload::Offload;
use cuda_safe::sys::driver::{cuMemcpyDtoHAsync, cuMemcpyHtoDAsync, cuStreamSynchronize};
use cuda_safe::sys::runtime::{cudaLaunchKernel, dim3};
use cuda_safe::{Buffer, Launch, Stream, check};

use crate::race::{Races, Side, Work, timed};
use crate::table;

type Arrays = [Vec<f32>; 4];

fn region(offload: &Offload, [a, b, c, d]: &mut Arrays) -> cuda_safe::Result<()> {
    offload.region(|r| {
        let (a, b, mut c, mut d) = (r.to(a)?, r.to(b)?, r.tofrom(c)?, r.tofrom(d)?);
        let (n, d) = (a.len(), &mut d.device_mut()?);
        let (a, b, c) = (&a.device()?, &b.device()?, &mut c.device_mut()?);
        // SAFETY: the kernel touches `n` elements of each.
        unsafe { cuda_kernels::add(r.stream(), Launch::linear(n).writes(d), a, b, c, n as i32) }
    })
}

/// Its device memory is allocated beforehand, which a region's is not.
fn by_hand(stream: &Stream, device: &[Buffer<f32>], host: &mut Arrays) -> cuda_safe::Result<()> {
    let (raw, bytes, mut n) = (stream.as_raw(), size_of_val(&host[0][..]), host[0].len() as i32);
    let mut pointers = [0, 1, 2].map(|at| device[at].as_raw());
    let [a, b, c] = pointers.each_mut().map(|pointer| std::ptr::from_mut(pointer).cast::<c_void>());
    let [grid, block] = [n as u32 / 256, 256].map(|x| dim3 { x, y: 1, z: 1 });
    let mut args = [a, b, c, (&raw mut n).cast()];
    // SAFETY: all the arrays have that size, and each call is waited for.
    unsafe {
        let wait = || check!(cuStreamSynchronize(raw));
        for (device, host) in device.iter().zip(&*host) {
            check!(cuMemcpyHtoDAsync(device.as_raw(), host.as_ptr().cast(), bytes, raw))
                .and(wait())?;
        }
        let kernel = cuda_kernels::add::as_raw();
        check!(cudaLaunchKernel(kernel, grid, block, args.as_mut_ptr(), 0, raw)).and(wait())?;
        for (device, host) in device.iter().zip(host).skip(2) {
            check!(cuMemcpyDtoHAsync(host.as_mut_ptr().cast(), device.as_raw(), bytes, raw))
                .and(wait())?;
        }
    }
    Ok(())
}

pub(crate) fn run(races: &mut Races, stream: &Stream) -> Result<()> {
    let offload = Offload::new(stream);
    for bytes in [4 << 10, 64 << 20] {
        let first: Arrays = [(); 4].map(|()| (0..bytes / 4).map(|_| fastrand::f32()).collect());
        let device: Vec<Buffer<f32>> =
            (0..4).map(|_| stream.zeros(bytes / 4)).collect::<Result<_, _>>()?;
        let (mut ours, mut theirs) = (first.clone(), first.clone());
        let name = format!("region of seven operations, {}", table::size(bytes));
        let ran = races.run(&name, Work::Calls(1), &Side::TWO, |side| {
            timed(|| match side {
                Side::Raw => Ok(by_hand(stream, &device, &mut theirs)?),
                _ => Ok(region(&offload, &mut ours)?),
            })
        });
        let sums = first[0].iter().zip(&first[1]).map(|(a, b)| a + b);
        let right = ours == theirs && ours[2].iter().copied().eq(sums) && ours[3] == first[3];
        ensure!(right || !ran, "{name}: the result is wrong");
    }
    Ok(())
}

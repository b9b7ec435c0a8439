//! Uploads overlapped with kernels: automatic ordering against events placed by hand.

use std::ffi::c_void;
use std::ptr;

use anyhow::{Result, ensure};
use cuda_safe::sys::driver::{cuEventRecord, cuMemcpyHtoDAsync, cuStreamWaitEvent};
use cuda_safe::sys::runtime::{cudaLaunchKernel, dim3};
use cuda_safe::{
    Buffer, Context, Event, EventOptions, Launch, MemoryMut, Pinned, Stream, ViewMut, check,
};

use crate::race::{Races, Side, Work, timed};
use crate::random_bytes;

const BYTES: usize = 32 << 20;
const ROUNDS: usize = 32;
const THREADS: u32 = 256;

/// Where one round's data goes, and the streams that put it there and read it.
struct Slot<'a> {
    memory: ViewMut<'a, u8>,
    total: Buffer<u64>,
    up: &'a Stream,
    work: &'a Stream,
    /// Only the raw side uses these.
    filled: Event,
    emptied: Event,
}

struct Pipelines<'a> {
    races: &'a mut Races,
    streams: &'a [Stream],
    source: Pinned<u8>,
    /// So few blocks that a kernel takes about as long as an upload, where overlap matters most.
    blocks: u32,
}

pub(crate) fn run(races: &mut Races, ctx: &Context) -> Result<()> {
    let streams = (0..4).map(|_| ctx.new_stream()).collect::<Result<Vec<_>, _>>()?;
    let mut source = ctx.pinned(BYTES)?;
    streams[0].copy(&random_bytes(BYTES), &mut source)?;
    let blocks = balance(&streams[0], &source)?;
    let mut pipelines = Pipelines { races, streams: &streams, source, blocks };

    let mut two = [streams[0].zeros(BYTES)?, streams[0].zeros(BYTES)?];
    let name = "two buffers, one stream (no overlap)";
    pipelines.race(name, two.iter_mut().map(Buffer::view_mut).collect(), |_| [0, 0])?;
    let name = "two buffers, upload and kernel streams";
    pipelines.race(name, two.iter_mut().map(Buffer::view_mut).collect(), |_| [0, 1])?;
    let mut one = streams[0].zeros(4 * BYTES)?;
    let name = "four chunks, a stream each";
    pipelines.race(name, one.chunks_mut(BYTES)?.collect(), |slot| [slot, slot])?;
    let name = "four chunks, 2 upload and 2 kernel streams";
    pipelines.race(name, one.chunks_mut(BYTES)?.collect(), |slot| [slot % 2, 2 + slot % 2])
}

fn balance(stream: &Stream, source: &Pinned<u8>) -> Result<u32> {
    let (mut device, mut total) = (stream.upload(source)?, stream.zeros::<u64>(1)?);
    let mut blocks = 16;
    // The first time loads the kernel, and the rest close in.
    for _ in 0..6 {
        let launch = Launch::new(blocks, THREADS);
        let kernel = timed(|| {
            // SAFETY: the kernel reads `BYTES` bytes and adds to one total, in whole warps.
            unsafe { cuda_kernels::checksum(stream, launch, &device, BYTES, 0, &mut total)? };
            Ok(stream.synchronize()?)
        })?;
        let copy = timed(|| Ok(stream.copy(source, &mut device).and(stream.synchronize())?))?;
        blocks = (f64::from(blocks) * kernel.div_duration_f64(copy)).ceil().min(256.0) as u32;
    }
    Ok(blocks)
}

impl Pipelines<'_> {
    /// `streams_of` gives each slot's stream for uploads, and for kernels.
    fn race(
        &mut self,
        name: &str,
        views: Vec<ViewMut<'_, u8>>,
        streams_of: fn(usize) -> [usize; 2],
    ) -> Result<()> {
        let (ctx, source, blocks) = (self.streams[0].context(), &self.source, self.blocks);
        let event = || ctx.new_event_with(EventOptions::new().timing(false));
        let mut slots = Vec::new();
        for (index, memory) in views.into_iter().enumerate() {
            let [up, work] = streams_of(index).map(|stream| &self.streams[stream]);
            let (total, filled, emptied) = (work.zeros(1)?, event()?, event()?);
            slots.push(Slot { memory, total, up, work, filled, emptied });
        }
        ctx.synchronize()?;

        let (count, mut turns) = (slots.len(), 0);
        self.races.run(name, Work::Calls(1), &Side::TWO, |side| {
            turns += 1;
            timed(|| {
                for round in 0..ROUNDS {
                    let slot = &mut slots[round % count];
                    if side == Side::Safe {
                        slot.safely(source, blocks)
                    } else {
                        slot.by_hand(source, blocks)
                    }?;
                }
                Ok(ctx.synchronize()?)
            })
        });

        let bytes = source.read()?;
        let weighted = bytes.iter().zip(1_u64..).map(|(byte, at)| u64::from(*byte) * at);
        let expected = weighted.sum::<u64>().wrapping_mul((turns * ROUNDS / count) as u64);
        for slot in slots {
            ensure!(slot.work.download(&slot.total)? == [expected], "{name}: a total is wrong");
        }
        Ok(())
    }
}

impl Slot<'_> {
    fn safely(&mut self, source: &Pinned<u8>, blocks: u32) -> cuda_safe::Result<()> {
        self.up.copy(source, &mut self.memory)?;
        let launch = Launch::new(blocks, THREADS);
        // SAFETY: the kernel reads `BYTES` bytes and adds to one total, in whole warps.
        unsafe {
            cuda_kernels::checksum(self.work, launch, &self.memory, BYTES, 0, &mut self.total)
        }
    }

    fn by_hand(&mut self, source: &Pinned<u8>, blocks: u32) -> cuda_safe::Result<()> {
        let (up, work, address) =
            (self.up.as_raw(), self.work.as_raw(), self.memory.device_ptr().as_raw());
        let mut values = [address, BYTES as u64, 0, self.total.as_raw()];
        let mut args = values.each_mut().map(|value| ptr::from_mut(value).cast::<c_void>());
        let [grid, block] = [blocks, THREADS].map(|x| dim3 { x, y: 1, z: 1 });
        let kernel = cuda_kernels::checksum::as_raw();
        // SAFETY: as in `safely`; the events order the two streams, and the turn waits for both.
        unsafe {
            check!(cuStreamWaitEvent(up, self.emptied.as_raw(), 0))?;
            check!(cuMemcpyHtoDAsync(address, source.as_raw().cast(), BYTES, up))?;
            check!(cuEventRecord(self.filled.as_raw(), up))?;
            check!(cuStreamWaitEvent(work, self.filled.as_raw(), 0))?;
            check!(cudaLaunchKernel(kernel, grid, block, args.as_mut_ptr(), 0, work))?;
            check!(cuEventRecord(self.emptied.as_raw(), work))
        }
    }
}

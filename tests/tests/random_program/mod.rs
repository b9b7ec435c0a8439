//! Drives the safe layer with a random program, and compares it with doing each step at once.

mod deferred;
mod hazards;

use std::collections::{HashMap, HashSet};
use std::mem;
use std::ops::Range;

use cuda_safe::sys::driver::{cuMemsetD32Async, cuModuleUnload};
use cuda_safe::virtual_memory::Growable;
use cuda_safe::{
    Buffer, Context, Flag, Kernel, Launch, MemoryMut, Module, Pinned, Result, Route,
    StagingOptions, Stream, View, ViewMut, Window, check,
};
use cuda_tests::kernels;
use fastrand::Rng;

use self::deferred::Recorded;

const STEPS: usize = 150;
const MOST_GROWN: usize = 16;

type Increment = Kernel<(*mut i32, i32, i32)>;

enum Memory {
    Device(Buffer<i32>),
    Growable(Growable<i32>),
    Pinned(Pinned<i32>),
    Registered(Pinned<i32>),
}

/// Some memory, and what it would hold if every step ran at once.
struct Item {
    id: u64,
    memory: Memory,
    model: Vec<i32>,
}

impl Item {
    fn all(&mut self) -> ViewMut<'_, i32> {
        match &mut self.memory {
            Memory::Device(buffer) => buffer.view_mut(),
            Memory::Growable(buffer) => buffer.view_mut(),
            Memory::Pinned(pinned) | Memory::Registered(pinned) => pinned.view_mut(),
        }
    }

    fn part(&self, range: Range<usize>) -> Result<View<'_, i32>> {
        match &self.memory {
            Memory::Device(buffer) => buffer.slice(range),
            Memory::Growable(buffer) => buffer.slice(range),
            Memory::Pinned(pinned) | Memory::Registered(pinned) => pinned.slice(range),
        }
    }
}

struct Program {
    rng: Rng,
    ctx: Context,
    streams: Vec<Stream>,
    items: Vec<Item>,
    /// The models of items that are gone, since a graph may still use them.
    gone: HashMap<u64, Vec<i32>>,
    /// The items whose length has ever changed.
    resized: HashSet<u64>,
    graphs: Vec<Recorded>,
    /// With the last value that was written to it.
    flag: Option<(Flag<u32>, u32)>,
    increment: Option<(Module, Increment)>,
    /// The size of most allocations. Large ones take the staged paths.
    size: usize,
    /// Only there may a program leak, or call anything while a stream waits for a later write.
    simulated: bool,
    forgot: bool,
}

impl Program {
    fn range(&mut self, within: usize, len: usize) -> Range<usize> {
        let start = self.rng.usize(..=within - len);
        start..start + len
    }

    fn values(&mut self, len: usize) -> Vec<i32> {
        let first = self.rng.i32(..1 << 20);
        (first..).take(len).collect()
    }

    fn allocate(&mut self, stream: &Stream) -> Result<()> {
        let len = if self.rng.bool() { self.size } else { self.rng.usize(..=self.size) };
        let mut model = vec![0; len];
        let memory = match self.rng.u8(..7) {
            0 => Memory::Pinned(self.ctx.pinned(len)?),
            1 => Memory::Device(stream.zeros(len)?),
            2 => {
                let mut buffer = unsafe { stream.uninit(len)? };
                self.streams[0].fill(&mut buffer, 0)?;
                Memory::Device(buffer)
            }
            3 => Memory::Registered(self.ctx.register(model.clone())?),
            4 => {
                let mut buffer = self.ctx.growable(MOST_GROWN)?;
                model = vec![0; self.rng.usize(1..=MOST_GROWN)];
                stream.resize(&mut buffer, model.len())?;
                Memory::Growable(buffer)
            }
            _ => {
                model = self.values(len);
                Memory::Device(stream.upload(&model)?)
            }
        };
        self.items.push(Item { id: self.rng.u64(..), memory, model });
        Ok(())
    }

    fn step(&mut self) -> Result<()> {
        // Streams keep their turn for a while, so that runs on one stream happen too.
        if self.rng.bool() {
            self.rng.shuffle(&mut self.streams);
        }
        let stream = self.streams[1].clone();
        if self.items.len() < 2 || (self.items.len() < 5 && self.rng.u8(..6) == 0) {
            return self.allocate(&stream);
        }
        match self.rng.u8(..24) {
            0 => return self.record(),
            1 => return self.change_a_graph(),
            2..5 => return self.replay(&stream),
            5 if self.simulated => return self.consume_and_produce(),
            6 if self.simulated => return self.abandon_a_consumer(&stream),
            // The simulator runs work late. A GPU must be held up, or a missing wait stays hidden.
            5..8 if !self.simulated => unsafe { kernels::delay(&stream, Launch::new(1, 1), 1)? },
            _ => {}
        }
        let mut item = self.items.swap_remove(self.rng.usize(..self.items.len()));
        let in_a_graph = self.graphs.iter().any(|graph| graph.uses(item.id));
        if in_a_graph {
            self.gone.insert(item.id, item.model.clone());
        }
        match self.rng.u8(..40) {
            0..3 => return cuda_safe::close(item),
            3 if self.simulated && self.size < 100 => {
                self.forgot = true;
                mem::forget((item, mem::replace(&mut self.streams[1], self.ctx.new_stream()?)));
                return Ok(());
            }
            4 => self.streams[1] = self.ctx.new_stream()?,
            5 => stream.synchronize()?,
            6 => _ = stream.is_done()?,
            7 => self.unload()?,
            8 if !in_a_graph => {
                item.memory = self.readopt(&stream, item.memory, &mut item.model)?
            }
            9..13 => self.on_the_host(&stream, &mut item)?,
            _ => self.work(&stream, &mut item)?,
        }
        self.gone.remove(&item.id);
        self.items.push(item);
        Ok(())
    }

    fn unload(&mut self) -> Result<()> {
        let Some((module, kernel)) = self.increment.take() else { return Ok(()) };
        drop(kernel);
        if self.rng.bool() || !self.graphs.is_empty() {
            return cuda_safe::close(module);
        }
        unsafe { check!(cuModuleUnload(module.into_raw()?)) }
    }

    /// Through a raw handle and back, with raw work in between.
    fn readopt(&mut self, stream: &Stream, memory: Memory, model: &mut [i32]) -> Result<Memory> {
        let len = model.len();
        unsafe {
            match memory {
                Memory::Pinned(pinned) => {
                    Pinned::from_raw(&self.ctx, pinned.into_raw()?, len).map(Memory::Pinned)
                }
                Memory::Registered(pinned) => {
                    Ok(Memory::Registered(self.ctx.register(pinned.into_vec()?)?))
                }
                Memory::Growable(_) => Ok(memory),
                Memory::Device(buffer) => {
                    let raw = buffer.into_raw()?;
                    check!(cuMemsetD32Async(raw, 5, len / 2, stream.as_raw()))?;
                    model[..len / 2].fill(5);
                    Buffer::from_raw(stream, raw, len).map(Memory::Device)
                }
            }
        }
    }

    fn on_the_host(&mut self, stream: &Stream, item: &mut Item) -> Result<()> {
        let pinned = match &mut item.memory {
            Memory::Pinned(pinned) | Memory::Registered(pinned) => pinned,
            Memory::Device(_) => return Ok(()),
            Memory::Growable(buffer) => {
                self.resized.insert(item.id);
                item.model.resize(self.rng.usize(1..=MOST_GROWN), 0);
                return stream.resize(buffer, item.model.len());
            }
        };
        if self.rng.bool() {
            assert!(pinned.read()? == item.model);
        } else {
            item.model = self.values(item.model.len());
            pinned.write()?.copy_from_slice(&item.model);
        }
        Ok(())
    }

    fn work(&mut self, stream: &Stream, item: &mut Item) -> Result<()> {
        let other = self.rng.usize(..self.items.len());
        let (size, other_size) = (item.model.len(), self.items[other].model.len());
        let most = size.min(other_size);
        let len = if self.rng.bool() { most } else { self.rng.usize(..=most) };
        let (to, from, value) =
            (self.range(size, len), self.range(other_size, len), self.rng.i32(-999..999));
        let mut model = mem::take(&mut item.model);
        let on_device = matches!(item.memory, Memory::Device(_));
        let mut all = item.all();
        let (mut view, modelled) = (all.slice_mut(to.clone())?, &mut model[to]);

        match self.rng.u8(..14) {
            0 => {
                stream.fill(&mut view, value)?;
                modelled.fill(value);
            }
            1 | 2 => {
                stream.copy(&self.items[other].part(from.clone())?, &mut view)?;
                modelled.copy_from_slice(&self.items[other].model[from]);
            }
            3 | 4 => {
                let piece = if self.rng.bool() { 20_000 } else { usize::MAX };
                modelled.copy_from_slice(&self.values(len));
                self.with_plain_slice(len, |slice| {
                    slice.copy_from_slice(modelled);
                    let mut pieces = slice.chunks(piece).zip(view.chunks_mut(piece)?);
                    pieces.try_for_each(|(from, mut to)| stream.copy(from, &mut to))
                })?;
            }
            5 => self.with_plain_slice(len, |slice| {
                stream.copy(&view, slice)?;
                assert!(slice == modelled);
                Ok(())
            })?,
            6 => {
                let (mut left, mut right) = view.split_at_mut(len / 2)?;
                stream.fill(&mut left, value).and(self.streams[0].fill(&mut right, -value))?;
                modelled.fill(-value);
                modelled[..len / 2].fill(value);
            }
            7 | 8 if len < 100_000 => {
                let (source, model) =
                    (self.items[other].part(from.clone())?, &self.items[other].model);
                let (piece, mut seen) = (len.div_ceil(5).max(1), vec![0; len]);
                if self.rng.bool() {
                    stream.copy_batch(source.chunks(piece)?.zip(view.chunks_mut(piece)?))?;
                } else {
                    self.streams[0]
                        .copy_batch(source.chunks(piece)?.zip(seen.chunks_mut(piece)))?;
                    stream.copy_batch(seen.chunks(piece).zip(view.chunks_mut(piece)?))?;
                }
                modelled.copy_from_slice(&model[from]);
            }
            9 => {
                let (source, model) =
                    (self.items[other].part(from.clone())?, &self.items[other].model);
                let halves = Window::pitched([len / 4, 2], len / 2)?;
                if self.rng.bool() {
                    stream.copy_window(&source, halves, &mut view, halves)?;
                } else {
                    stream.copy_window(&model[from.clone()], halves, &mut view, halves)?;
                }
                for index in (0..len / 4).flat_map(|x| [x, len / 2 + x]) {
                    modelled[index] = model[from.start + index];
                }
            }
            10 if on_device && matches!(self.items[other].memory, Memory::Device(_)) => {
                stream.copy_by(Route::Host, &self.items[other].part(from.clone())?, &mut view)?;
                modelled.copy_from_slice(&self.items[other].model[from]);
            }
            11 => {
                let (source, model) =
                    (self.items[other].part(from.clone())?, &self.items[other].model);
                stream.foreign().run_on((&source, &mut view), |raw, (_, to)| {
                    assert!(self.streams[0].download(&source)? == model[from]);
                    unsafe { check!(cuMemsetD32Async(to as _, value as _, len, raw)) }
                })??;
                modelled.fill(value);
            }
            _ => {
                let n = len.min(40);
                self.launch(stream, view.slice_mut(..n)?, value)?;
                modelled[..n].iter_mut().for_each(|element| *element = element.wrapping_add(value));
            }
        }
        item.model = model;
        Ok(())
    }

    /// The slice is pinned, and is overwritten as soon as the copy returns. Sometimes
    /// there is no staging.
    fn with_plain_slice(
        &mut self,
        len: usize,
        copy: impl FnOnce(&mut [i32]) -> Result<()>,
    ) -> Result<()> {
        let mut backing = self.ctx.pinned(len)?;
        let slice = &mut *backing.write()?;
        let refuse = self.rng.u8(..3) == 0;
        let options = self.ctx.staging();
        if refuse {
            self.ctx.set_staging(StagingOptions::off())?;
        }
        copy(slice)?;
        slice.fill(-1);
        self.ctx.set_staging(options)
    }

    fn launch(&mut self, stream: &Stream, mut view: ViewMut<'_, i32>, amount: i32) -> Result<()> {
        let (n, address) = (view.len() as i32, view.device_ptr());
        let launch = Launch::new(1, 64);
        if self.increment.is_none() {
            let module = Module::from_ptx(&self.ctx, cuda_kernels::ELEMENTWISE_PTX)?;
            self.increment = Some((module.clone(), module.kernel("increment")?));
        }
        unsafe {
            match self.rng.u8(..3) {
                0 => cuda_kernels::increment(stream, launch, view, amount, n),
                1 => cuda_kernels::increment(stream, launch.writes(&mut view), address, amount, n),
                _ => self.increment.as_ref().unwrap().1.launch(
                    stream,
                    launch,
                    (view.alias(), amount, n),
                ),
            }
        }
    }
}

/// Says whether the program forgot anything.
pub(crate) fn run(seed: u64, simulated: bool) -> Result<bool> {
    // Shown only if the test fails.
    println!("seed {seed}");
    let ctx = Context::primary(0)?;
    let streams = vec![ctx.new_stream()?, ctx.new_stream()?, ctx.default_stream()];
    let size = match seed % 40 {
        0 => 1_200_000,
        1..5 => 70_000,
        5..10 => 30_000,
        _ => 12,
    };
    let rng = Rng::with_seed(seed);
    let (items, gone, resized, graphs, flag, increment) = Default::default();
    let mut program = Program {
        rng,
        ctx,
        streams,
        items,
        gone,
        resized,
        graphs,
        flag,
        increment,
        size,
        simulated,
        forgot: false,
    };
    (0..STEPS).try_for_each(|_| program.step())?;

    // Half of the programs end with work in flight.
    for item in program.items.iter().filter(|_| seed.is_multiple_of(2)) {
        assert!(program.streams[0].download(&item.part(0..item.model.len())?)? == item.model);
    }
    let forgot = program.forgot;
    cuda_safe::close(program).map(|()| forgot)
}

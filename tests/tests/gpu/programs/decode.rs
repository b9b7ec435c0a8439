//! Token-by-token decoding: one step is captured as a graph, and replayed for each token.

use std::fs;
use std::path::Path;

use cuda_safe::virtual_memory::Growable;
use cuda_safe::{Buffer, Launch, Result, Stream, bytemuck};
use cuda_tests::gpu;
use cuda_tests::programs::decode as kernels;

const VOCAB: usize = 50;
const DIM: usize = 16;
const STEPS: usize = 12;
const SIZES: [usize; 3] = [VOCAB * DIM, DIM * DIM, VOCAB * DIM];

struct Model {
    embedding: Buffer<f32>,
    hidden: Buffer<f32>,
    head: Buffer<f32>,
}

struct State {
    token: Buffer<u32>,
    pos: Buffer<u32>,
    cache: Growable<f32>,
}

impl Model {
    fn load(stream: &Stream, path: &Path) -> Result<Self> {
        let bytes = fs::read(path)?;
        let (embedding, rest) = bytes.split_at(SIZES[0] * 4);
        let (hidden, head) = rest.split_at(SIZES[1] * 4);
        let tensor = |bytes: &[u8]| -> Result<_> { Ok(stream.upload(bytes)?.into_cast()?) };
        Ok(Self { embedding: tensor(embedding)?, hidden: tensor(hidden)?, head: tensor(head)? })
    }

    /// # Safety
    ///
    /// Whenever this runs, `token` is below `VOCAB` and the cache has a row `pos`.
    unsafe fn step(&self, s: &Stream, state: &mut State) -> Result<()> {
        let (mut x, mut h, mut logits) = (s.zeros(DIM)?, s.zeros(DIM)?, s.zeros(VOCAB)?);
        let (dim, vocab) = (DIM as i32, VOCAB as i32);
        // SAFETY: the tensors have `SIZES`, and the caller vouches for the rest.
        unsafe {
            kernels::embed(s, Launch::linear(DIM), &self.embedding, &state.token, &mut x, dim)?;
            kernels::matvec(s, Launch::linear(DIM), &self.hidden, &x, &mut h, dim, dim, true)?;
            let cache = state.cache.device_ptr();
            let launch = Launch::linear(DIM).writes(&mut state.cache);
            kernels::append(s, launch, cache, &state.pos, &mut h, dim)?;
            kernels::matvec(
                s,
                Launch::linear(VOCAB),
                &self.head,
                &h,
                &mut logits,
                vocab,
                dim,
                false,
            )?;
            kernels::argmax(s, Launch::new(1, 1), &logits, vocab, &mut state.token, &mut state.pos)
        }
    }
}

fn on_cpu(weights: &[f32], mut token: usize) -> Vec<u32> {
    let (embedding, rest) = weights.split_at(SIZES[0]);
    let (hidden, head) = rest.split_at(SIZES[1]);
    let matvec = |w: &[f32], x: &[f32]| -> Vec<f32> {
        w.chunks(DIM).map(|row| row.iter().zip(x).map(|(a, b)| a * b).sum()).collect()
    };
    let mut sums = [0.0; DIM];
    let step = |rows: usize| {
        let mut h = matvec(hidden, &embedding[token * DIM..][..DIM]);
        for (h, sum) in h.iter_mut().zip(&mut sums) {
            *sum += h.tanh();
            *h = h.tanh() + *sum / rows as f32;
        }
        let logits = matvec(head, &h);
        token = (0..VOCAB).max_by(|&a, &b| logits[a].total_cmp(&logits[b])).unwrap();
        token as u32
    };
    (1..=STEPS).map(step).collect()
}

#[test]
fn one_graph_decodes_every_token_as_its_cache_grows() -> Result<()> {
    let weight = |i: usize| ((i * i * i % 10007) as f32).sin() * 0.6;
    let weights = Vec::from_iter((0..SIZES.iter().sum()).map(weight));
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, bytemuck::cast_slice(&weights))?;

    let gpu = gpu();
    let (ctx, stream) = (&gpu.ctx, &gpu.a);
    let model = Model::load(stream, file.path())?;
    let cache = ctx.growable(1 << 30)?;
    let mut state = State { token: stream.upload(&[1])?, pos: stream.zeros(1)?, cache };
    let mut next = ctx.pinned::<u32>(1)?;
    let (graph, ()) = ctx.capture(|s| {
        // SAFETY: argmax keeps the token in range, and the cache gains a row before each replay.
        unsafe { model.step(s, &mut state)? };
        s.copy(&state.token, &mut next)
    })?;

    let mut tokens = Vec::new();
    for rows in 1..=STEPS {
        gpu.b.resize(&mut state.cache, rows * DIM)?;
        stream.replay(&graph)?;
        tokens.push(next.read()?[0]);
    }
    assert_eq!(tokens, on_cpu(&weights, 1));
    Ok(())
}

//! GPT-2 on the GPU. The code is ordinary stream code, and does not know whether it is being captured.

use std::collections::BTreeMap;

use cuda_math::{Blas, Float, Matrix, MatrixMut, Product};
use cuda_safe::half::f16;
use cuda_safe::{Buffer, Launch, Result, SharedBuffer, Stream};

use super::checkpoint::{Checkpoint, Sizes};

mod kernels {
    include!(concat!(env!("OUT_DIR"), "/decoder.rs"));
}

/// An element type that cuBLAS and every kernel have an instance for.
pub(super) trait Number:
    Float<Scalar = f32>
    + Product<Self>
    + kernels::embed::Instance
    + kernels::add_and_norm::Instance
    + kernels::attend::Instance
    + kernels::add_and_gelu::Instance
    + kernels::advance::Instance
{
    fn round(value: f32) -> Self;
}

impl Number for f32 {
    fn round(value: f32) -> Self {
        value
    }
}

impl Number for f16 {
    fn round(value: f32) -> Self {
        Self::from_f32(value)
    }
}

/// A linear layer, or a layer norm.
struct Module<T> {
    weight: SharedBuffer<T>,
    bias: SharedBuffer<T>,
}

struct Layer<T> {
    first_norm: Module<T>,
    qkv: Module<T>,
    projection: Module<T>,
    second_norm: Module<T>,
    up: Module<T>,
    down: Module<T>,
}

pub(super) struct Model<T> {
    stream: Stream,
    blas: Blas,
    sizes: Sizes,
    words: SharedBuffer<T>,
    places: SharedBuffer<T>,
    layers: Vec<Layer<T>>,
    last_norm: Module<T>,
}

/// The state of one text.
pub(super) struct Sequence<T> {
    pub(super) tokens: Buffer<i32>,
    prompt_length: usize,
    /// The position of the token that the next step reads.
    position: Buffer<i32>,
    /// For each layer, the key and the value of every position.
    caches: Vec<Buffer<T>>,
}

/// The output of a linear layer, and the bias that has yet to be added to it.
type Delta<'a, T> = Option<(Buffer<T>, &'a SharedBuffer<T>)>;

impl<T: Number> Model<T> {
    /// Uploads all the weights as one buffer, of which each module owns its parts.
    pub(super) fn new(stream: &Stream, blas: Blas, checkpoint: &Checkpoint) -> Result<Self> {
        let (mut packed, mut ranges) = (Vec::new(), BTreeMap::new());
        for (name, values) in &checkpoint.tensors {
            ranges.insert(name.as_str(), packed.len()..packed.len() + values.len());
            packed.extend(values.iter().copied().map(T::round));
        }
        let all = stream.upload(&packed)?.into_shared();
        let tensor = |name: &str| all.part(ranges[name].clone());
        let module = |name: &str| -> Result<_> {
            let part = |part: &str| tensor(&format!("{name}.{part}"));
            Ok(Module { weight: part("weight")?, bias: part("bias")? })
        };
        let layer = |index: usize| {
            let module = |name: &str| module(&format!("h.{index}.{name}"));
            Ok(Layer {
                first_norm: module("ln_1")?,
                qkv: module("attn.c_attn")?,
                projection: module("attn.c_proj")?,
                second_norm: module("ln_2")?,
                up: module("mlp.c_fc")?,
                down: module("mlp.c_proj")?,
            })
        };
        Ok(Self {
            stream: stream.clone(),
            blas,
            sizes: checkpoint.sizes,
            words: tensor("wte.weight")?,
            places: tensor("wpe.weight")?,
            layers: (0..checkpoint.sizes.layers).map(layer).collect::<Result<_>>()?,
            last_norm: module("ln_f")?,
        })
    }

    pub(super) fn start(&self, prompt: &[i32]) -> Result<Sequence<T>> {
        let (s, Sizes { positions, width, layers, .. }) = (&self.stream, self.sizes);
        let mut tokens = s.zeros(positions)?;
        s.copy(prompt, &mut tokens.slice_mut(..prompt.len())?)?;
        let caches = (0..layers).map(|_| s.zeros(positions * 2 * width)).collect::<Result<_>>()?;
        Ok(Sequence { tokens, prompt_length: prompt.len(), position: s.zeros(1)?, caches })
    }

    /// Queues reading one token, and choosing the next unless the prompt has it.
    ///
    /// # Safety
    ///
    /// The sequence must be of this model, with a prompt from its vocabulary and a position to spare.
    pub(super) unsafe fn step(&self, sequence: &mut Sequence<T>) -> Result<()> {
        let (s, Sizes { vocabulary, width, heads, .. }) = (&self.stream, self.sizes);
        let Sequence { tokens, prompt_length, position, caches } = sequence;
        let (n, threads) = (width as i32, width.next_power_of_two().clamp(32, 1024) as u32);
        // SAFETY: the checkpoint's shapes have been checked, the caller vouches for the sequence, and
        // each kernel writes all of its new buffer.
        unsafe {
            let (mut x, mut delta) = (s.uninit::<T>(width)?, None);
            let (words, places) = (&self.words, &self.places);
            kernels::embed::<T>(
                s,
                Launch::linear(width),
                words,
                places,
                &*tokens,
                &*position,
                &mut x,
                n,
            )?;

            for (layer, cache) in self.layers.iter().zip(caches) {
                let qkv = self
                    .multiply(&self.add_and_norm(&mut x, delta, &layer.first_norm)?, &layer.qkv)?;
                let (launch, mut seen) =
                    (Launch::blocks([heads], threads.min(256)), s.uninit(width)?);
                kernels::attend::<T>(
                    s,
                    launch,
                    &qkv,
                    &layer.qkv.bias,
                    cache,
                    &*position,
                    &mut seen,
                    n,
                )?;
                delta = Some((self.multiply(&seen, &layer.projection)?, &layer.projection.bias));

                let mut hidden = self
                    .multiply(&self.add_and_norm(&mut x, delta, &layer.second_norm)?, &layer.up)?;
                kernels::add_and_gelu::<T>(
                    s,
                    Launch::linear(4 * width),
                    &mut hidden,
                    &layer.up.bias,
                    4 * n,
                )?;
                delta = Some((self.multiply(&hidden, &layer.down)?, &layer.down.bias));
            }

            let (x, mut logits) =
                (self.add_and_norm(&mut x, delta, &self.last_norm)?, s.uninit::<T>(vocabulary)?);
            self.blas.gemv(
                s,
                1.0,
                Matrix::row_major(words, vocabulary, width),
                &x,
                0.0,
                &mut logits,
            )?;
            let [count, known] = [vocabulary, *prompt_length].map(|size| size as i32);
            kernels::advance::<T>(
                s,
                Launch::new(1, threads),
                &logits,
                count,
                known,
                tokens,
                position,
            )
        }
    }

    /// Returns `x` times a linear layer's weights. The next kernel adds the bias.
    fn multiply(&self, x: &Buffer<T>, linear: &Module<T>) -> Result<Buffer<T>> {
        let (inputs, outputs) = (x.len(), linear.bias.len());
        // SAFETY: with a beta of zero, the product writes every element and reads none.
        let mut y = unsafe { self.stream.uninit(outputs)? };
        let (x, weight) =
            (Matrix::row_major(x, 1, inputs), Matrix::row_major(&linear.weight, inputs, outputs));
        self.blas.gemm(
            &self.stream,
            1.0,
            x,
            weight,
            0.0,
            MatrixMut::row_major(&mut y, 1, outputs),
        )?;
        Ok(y)
    }

    /// Adds `delta` to `x`, and returns the layer norm of the sum.
    ///
    /// # Safety
    ///
    /// All must have the same length.
    unsafe fn add_and_norm(
        &self,
        x: &mut Buffer<T>,
        delta: Delta<'_, T>,
        norm: &Module<T>,
    ) -> Result<Buffer<T>> {
        let (s, n) = (&self.stream, x.len());
        let (delta, bias) = delta.as_ref().map(|(delta, bias)| (delta, *bias)).unzip();
        let launch = Launch::new(1, n.next_multiple_of(32).min(1024) as u32);
        // SAFETY: the caller's promise, and the kernel writes all of `out`.
        unsafe {
            let mut out = s.uninit(n)?;
            kernels::add_and_norm::<T>(
                s,
                launch,
                x,
                delta,
                bias,
                &norm.weight,
                &norm.bias,
                &mut out,
                n as i32,
            )?;
            Ok(out)
        }
    }
}

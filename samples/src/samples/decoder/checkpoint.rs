//! A GPT-2's weights on the host: read from a safetensors file, or made up.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context as _, Result, bail, ensure};
use bytemuck::pod_collect_to_vec;
use cuda_safe::half::{bf16, f16};
use safetensors::{Dtype, SafeTensors};

/// The limits of the attention kernel.
const MOST_POSITIONS: usize = 1024;
const HEAD_WIDTH: usize = 64;

#[derive(Clone, Copy, Debug)]
pub(super) struct Sizes {
    pub(super) vocabulary: usize,
    pub(super) positions: usize,
    pub(super) width: usize,
    pub(super) heads: usize,
    pub(super) layers: usize,
}

/// It has every tensor that its sizes call for, with the right shape.
pub(super) struct Checkpoint {
    pub(super) sizes: Sizes,
    pub(super) tensors: BTreeMap<String, Vec<f32>>,
}

impl Sizes {
    /// The name and shape of every tensor. A linear layer's weights have one row for each input.
    fn shapes(self) -> Vec<(String, Vec<usize>)> {
        let width = self.width;
        let mut modules = vec![("ln_f".to_owned(), vec![width])];
        for layer in 0..self.layers {
            let parts = [
                ("ln_1", vec![width]),
                ("attn.c_attn", vec![width, 3 * width]),
                ("attn.c_proj", vec![width, width]),
                ("ln_2", vec![width]),
                ("mlp.c_fc", vec![width, 4 * width]),
                ("mlp.c_proj", vec![4 * width, width]),
            ];
            modules.extend(parts.map(|(name, shape)| (format!("h.{layer}.{name}"), shape)));
        }
        let mut all = vec![
            ("wte.weight".to_owned(), vec![self.vocabulary, width]),
            ("wpe.weight".to_owned(), vec![self.positions, width]),
        ];
        for (name, shape) in modules {
            all.push((format!("{name}.bias"), vec![shape[shape.len() - 1]]));
            all.push((format!("{name}.weight"), shape));
        }
        all
    }
}

impl Checkpoint {
    /// Makes a model with seeded weights that is small enough for the simulator.
    pub(super) fn tiny() -> Self {
        let sizes = Sizes { vocabulary: 61, positions: 16, width: 16, heads: 2, layers: 2 };
        let mut random = fastrand::Rng::with_seed(2);
        let mut tensor = |len: usize| Vec::from_iter((0..len).map(|_| 2.0 * random.f32() - 1.0));
        let all =
            sizes.shapes().into_iter().map(|(name, shape)| (name, tensor(shape.iter().product())));
        Self { sizes, tensors: all.collect() }
    }

    /// Reads a file in the layout that GPT-2 was published in.
    pub(super) fn read(path: &Path) -> Result<Self> {
        let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let file = SafeTensors::deserialize(&bytes)
            .with_context(|| format!("{} is not a safetensors file", path.display()))?;
        let find = |name: &str| {
            let found = file.tensor(name).or_else(|_| file.tensor(&format!("transformer.{name}")));
            found.ok().with_context(|| format!("the file has no `{name}`, so it is not a GPT-2"))
        };
        let (&[vocabulary, width], &[positions, _]) =
            (find("wte.weight")?.shape(), find("wpe.weight")?.shape())
        else {
            bail!("the embeddings are not matrices");
        };
        ensure!(
            (1..1 << 24).contains(&vocabulary)
                && positions <= MOST_POSITIONS
                && (1..1 << 16).contains(&width)
                && width.is_multiple_of(HEAD_WIDTH),
            "a model with {vocabulary} tokens, {positions} positions and a width of {width} is not supported"
        );
        let layers =
            (0..).take_while(|layer| find(&format!("h.{layer}.ln_1.weight")).is_ok()).count();
        let sizes = Sizes { vocabulary, positions, width, heads: width / HEAD_WIDTH, layers };

        let mut tensors = BTreeMap::new();
        for (name, shape) in sizes.shapes() {
            let tensor = find(&name)?;
            ensure!(
                tensor.shape() == shape,
                "`{name}` is {:?}, and should be {shape:?}",
                tensor.shape()
            );
            let bytes = tensor.data();
            let values = match tensor.dtype() {
                Dtype::F32 => pod_collect_to_vec(bytes),
                Dtype::F16 => pod_collect_to_vec(bytes).into_iter().map(f16::to_f32).collect(),
                Dtype::BF16 => pod_collect_to_vec(bytes).into_iter().map(bf16::to_f32).collect(),
                other => bail!("`{name}` holds {other:?}, which is not supported"),
            };
            tensors.insert(name, values);
        }
        Ok(Self { sizes, tensors })
    }
}

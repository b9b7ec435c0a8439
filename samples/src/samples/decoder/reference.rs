//! The same model on the CPU, written to be read and not to be fast.

use super::checkpoint::Checkpoint;

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn add(x: &mut [f32], factor: f32, delta: &[f32]) {
    x.iter_mut().zip(delta).for_each(|(x, delta)| *x += factor * delta);
}

impl Checkpoint {
    fn module(&self, name: &str) -> [&[f32]; 2] {
        ["weight", "bias"].map(|part| &self.tensors[&format!("{name}.{part}")][..])
    }

    fn linear(&self, name: &str, x: &[f32]) -> Vec<f32> {
        let [weight, bias] = self.module(name);
        let mut y = bias.to_vec();
        x.iter().zip(weight.chunks(bias.len())).for_each(|(x, row)| add(&mut y, *x, row));
        y
    }

    fn norm(&self, name: &str, x: &[f32]) -> Vec<f32> {
        let ([gain, shift], n) = (self.module(name), x.len() as f32);
        let mean = x.iter().sum::<f32>() / n;
        let deviation = (x.iter().map(|x| (x - mean).powi(2)).sum::<f32>() / n + 1e-5).sqrt();
        (0..x.len()).map(|i| (x[i] - mean) / deviation * gain[i] + shift[i]).collect()
    }

    /// `history` has the query, key and value of each token so far.
    fn attend(&self, history: &[Vec<f32>]) -> Vec<f32> {
        let (width, len) = (self.sizes.width, self.sizes.width / self.sizes.heads);
        let mut out = vec![0.0; width];
        for first in (0..width).step_by(len) {
            let part = |token: usize, which: usize| &history[token][which * width + first..][..len];
            let score =
                |token| dot(part(history.len() - 1, 0), part(token, 1)) / (len as f32).sqrt();
            let highest = (0..history.len()).map(score).fold(f32::MIN, f32::max);
            let weights = Vec::from_iter((0..history.len()).map(|at| (score(at) - highest).exp()));
            for (token, weight) in weights.iter().enumerate() {
                add(&mut out[first..], weight / weights.iter().sum::<f32>(), part(token, 2));
            }
        }
        out
    }

    /// Returns the `count` likeliest tokens after the prompt, one after another.
    pub(super) fn generate_on_cpu(&self, prompt: &[i32], count: usize) -> Vec<i32> {
        let (width, words) = (self.sizes.width, &self.tensors["wte.weight"]);
        let (mut tokens, mut histories) = (prompt.to_vec(), vec![Vec::new(); self.sizes.layers]);
        for position in 0..prompt.len() + count - 1 {
            let mut x = words[tokens[position] as usize * width..][..width].to_vec();
            add(&mut x, 1.0, &self.tensors["wpe.weight"][position * width..]);
            for (layer, history) in histories.iter_mut().enumerate() {
                let name = |part: &str| format!("h.{layer}.{part}");
                history.push(self.linear(&name("attn.c_attn"), &self.norm(&name("ln_1"), &x)));
                add(&mut x, 1.0, &self.linear(&name("attn.c_proj"), &self.attend(history)));
                let mut hidden = self.linear(&name("mlp.c_fc"), &self.norm(&name("ln_2"), &x));
                for v in &mut hidden {
                    *v *= 0.5 * (1.0 + (0.797_884_6 * (*v + 0.044_715 * v.powi(3))).tanh());
                }
                add(&mut x, 1.0, &self.linear(&name("mlp.c_proj"), &hidden));
            }
            let x = self.norm("ln_f", &x);
            let logits = (0..).zip(words.chunks(width).map(|word| dot(word, &x)));
            let best = logits.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(token, _)| token);
            tokens.extend(best.filter(|_| position + 1 >= prompt.len()));
        }
        tokens.split_off(prompt.len())
    }
}

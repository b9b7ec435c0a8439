//! What the kernels of kernels/ordinary.cu and kernels/libraries.cu should compute.

use cuda_safe::{Launch, Module, Stream};

const BLOCK: usize = 128;
const LEN: usize = 3 * BLOCK;

/// A kernel's name, and its result at one index for the whole input.
pub type Case = (&'static str, Expected);

/// How a result is known.
#[derive(Clone, Copy, Debug)]
pub enum Expected {
    /// Exactly.
    Bits(fn(&[u32], usize) -> u32),
    /// As a function of the thread's number between 0.25 and 4.25, to this relative error.
    Near(fn(f64) -> f64, f64),
}

use Expected::{Bits, Near};

/// Each file's PTX, and its kernels.
pub const FILES: [(&str, &[Case]); 2] = [
    (include_str!(concat!(env!("OUT_DIR"), "/ordinary.ptx")), ORDINARY),
    (include_str!(concat!(env!("OUT_DIR"), "/libraries.ptx")), LIBRARIES),
];

const ORDINARY: &[Case] = &[
    ("block_sum", Bits(|x, i| sum(group(x, i, BLOCK)))),
    (
        "reverse",
        Bits(|x, i| x[i ^ 127].wrapping_add(group(x, i, BLOCK).iter().map(|v| v & 1).sum())),
    ),
    ("histogram", Bits(|x, i| x.iter().filter(|v| **v as usize % 16 == i).count() as u32)),
    (
        "warp_scan",
        Bits(|x, i| {
            sum(&x[i / 32 * 32..=i]) ^ group(x, i, 32).iter().rev().fold(0, |m, v| m << 1 | v & 1)
        }),
    ),
    ("divergent_swap", Bits(|x, i| if i % 2 == 1 { x[i ^ 1] / 7 * 3 } else { x[i ^ 1] })),
    (
        "local_sort",
        Bits(|x, i| {
            sorted((0..8).map(|at| x[i] >> (4 * at) & 15)).iter().rev().fold(0, |n, d| n << 4 | d)
        }),
    ),
    ("calls", Bits(|x, i| calls(x[i]))),
    ("tables", Bits(|x, i| tables(x[i]))),
    ("vectors", Bits(|x, i| x[i ^ 3])),
    (
        "wide",
        Bits(|x, i| {
            ((u128::from(x[i]).pow(3) + 12345) / (u128::from(x[i]) * 77 + 1) % 1_000_003) as u32
        }),
    ),
    ("lock", Bits(|x, i| if i == 0 { sum(x) } else { 0 })),
    ("hand_off", Bits(|x, i| if i % 32 < 2 { x[i | 31] | 1 } else { 0 })),
    ("single", Near(|x| x.sin() + mathematics(x), 1e-5)),
    ("twice", Near(|x| 2.0 + (((x * 1e6).sin() + mathematics(x)) * 1e6).sin(), 1e-5)),
    ("halves", Near(|x| (x * x + x).sqrt() + x.exp() / (4.0 * x * x + 2.0 * x) + x / 2.0, 5e-3)),
];

const LIBRARIES: &[Case] = &[
    ("block_scan", Bits(|x, i| sum(&x[i / BLOCK * BLOCK..=i]))),
    ("block_sort", Bits(|x, i| sorted(group(x, i, BLOCK).iter().copied())[i % BLOCK])),
    ("tile_max", Bits(|x, i| sorted(group(x, i, 8).iter().copied())[7])),
];

fn group(all: &[u32], index: usize, size: usize) -> &[u32] {
    &all[index / size * size..][..size]
}

fn sum(values: &[u32]) -> u32 {
    values.iter().fold(0, |sum, value| sum.wrapping_add(*value))
}

fn sorted(values: impl Iterator<Item = u32>) -> Vec<u32> {
    let mut values: Vec<u32> = values.collect();
    values.sort_unstable();
    values
}

fn calls(x: u32) -> u32 {
    let fibonacci = (0..x % 12).fold((0, 1), |(a, b), _| (b, a + b)).0;
    ((if x >> 31 == 0 { fibonacci } else { (x % 12).pow(2) }) << (x % 3)) + 1000 * (x % 3)
}

fn tables(x: u32) -> u32 {
    match x % 7 {
        0 => [2, -3, 5, -7, 11][x as usize % 5] as u32,
        1 => x.count_ones() + x.leading_zeros(),
        2 => x.reverse_bits(),
        3 => (u64::from(x).pow(2) >> 32) as u32,
        4 => (x as i32 / 1000) as u32,
        5 => x.swap_bytes(),
        _ => b"simulator"[x as usize % 9].into(),
    }
}

fn mathematics(x: f64) -> f64 {
    let parts =
        [x.exp(), x.ln(), x.powf(1.7), x.atan2(2.0), x % 0.375, x.tanh(), x.sqrt(), x.cbrt()];
    parts.iter().sum::<f64>() + 1.0 / x + x.floor()
}

/// Random input for any of the kernels.
pub fn input(rng: &mut fastrand::Rng) -> Vec<u32> {
    (0..LEN).map(|_| rng.u32(..)).collect()
}

/// Runs one of the kernels.
pub fn run(stream: &Stream, module: &Module, name: &str, input: &[u32]) -> Vec<u32> {
    println!("running {name}");
    let kernel = module.kernel::<(*const u32, *mut u32)>(name).unwrap();
    let (input, mut output) = (stream.upload(input).unwrap(), stream.zeros(LEN).unwrap());
    let launch = Launch::new((LEN / BLOCK) as u32, BLOCK as u32).shared_bytes(4 * BLOCK);
    // SAFETY: each of these kernels is written for this launch and these sizes.
    unsafe { kernel.launch(stream, launch, (&input, &mut output)) }.unwrap();
    stream.download(&output).unwrap()
}

/// Runs each case from `ptx` on fresh input, and compares it with the CPU.
pub fn check(stream: &Stream, ptx: &str, cases: &[Case]) {
    let module = Module::from_ptx(stream.context(), ptx).unwrap();
    for (name, expected) in cases {
        let input = input(&mut fastrand::Rng::new());
        for (index, got) in run(stream, &module, name, &input).into_iter().enumerate() {
            let given = input[index];
            match expected {
                Bits(f) => assert_eq!(got, f(&input, index), "{name}[{index}], given {given}"),
                Near(f, bound) => {
                    let (got, right) =
                        (f32::from_bits(got), f(0.25 + f64::from(given & 0xfff) / 1024.0));
                    assert!(
                        (f64::from(got) / right - 1.0).abs() <= *bound,
                        "{name}({given}) is {got}, not {right}"
                    );
                }
            }
        }
    }
}

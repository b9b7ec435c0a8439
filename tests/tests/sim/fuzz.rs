//! Damaged modules give an error or a module, and never a panic or a hang.
//!
//! `CUDA_TESTS_FUZZ_SECONDS` makes each test go on for that long, and is then also the seed.

use std::time::Instant;
use std::{env, fs};

use cuda_safe::Module;
use cuda_sim::Config;
use cuda_tests::{PATIENCE, kernels, ordinary};
use fastrand::Rng;

use crate::on;

const FEATURES: &str = include_str!(concat!(env!("OUT_DIR"), "/features.ptx"));
const FATBIN: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/features.fatbin"));

/// Loads what `make` gives, again and again.
fn fuzz(rounds: u32, mut make: impl FnMut(&mut Rng) -> Vec<u8>) {
    let seconds = env::var("CUDA_TESTS_FUZZ_SECONDS").map_or(0, |text| text.parse().unwrap());
    let (began, mut random, mut outcomes) = (Instant::now(), Rng::with_seed(seconds), [0; 2]);
    while outcomes[0] == 0 || began.elapsed().as_secs() < seconds {
        on(Config::new().memory(16 << 20), |machine, stream, _| {
            for _ in 0..rounds {
                let (image, start) = (make(&mut random), Instant::now());
                let outcome = Module::from_image(stream.context(), &image);
                assert!(start.elapsed() < PATIENCE && machine.take_findings().is_empty());
                // The simulator takes no machine code, so that gets only as far as the driver.
                let whole =
                    outcome.as_ref().err().is_none_or(|e| e.to_string().contains("NOT_SUPPORTED"));
                outcomes[usize::from(whole)] += 1;
                assert!(!outcome.is_err_and(|error| error.is_fatal()));
            }
        });
    }
    println!("damaged and whole: {outcomes:?}");
    assert!(outcomes.iter().all(|count| *count > rounds / 50), "{outcomes:?}");
}

#[test]
fn ptx_with_its_words_changed() {
    let odd = [
        "",
        "0",
        "-1",
        "2147483647",
        "18446744073709551615",
        "{",
        "}",
        "[",
        "(",
        ",",
        ".v4",
        ".b128",
        ".pred",
        "é",
        "/*",
    ];
    let texts = [ordinary::FILES[0].0, kernels::PTX, FEATURES];
    let files = texts.map(|text| {
        Vec::from_iter(text.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_'))
    });
    fuzz(300, |random| {
        let file = &files[random.usize(..files.len())];
        let mut words = Vec::from_iter(file.iter().map(|word| [*word, ""]));
        for _ in 0..random.usize(1..4) {
            let (at, other) = (random.usize(..file.len()), *random.choice(file).unwrap());
            let mark = &file[at][file[at].len().saturating_sub(1)..];
            words[at] = match random.u8(..5) {
                0 => [other, ""],
                1 => [file[at], other],
                2 => [file[at], random.choice(odd).unwrap()],
                3 => [random.choice(odd).unwrap(), mark],
                _ => [&other[..other.len().saturating_sub(1)], mark],
            };
        }
        words.as_flattened().concat().into_bytes()
    });
}

#[test]
fn cubins_and_fatbins_with_their_headers_changed() {
    let starts =
        Vec::from_iter((0..FATBIN.len()).filter(|at| FATBIN[*at..].starts_with(b"\x7fELF")));
    let field = |at: usize| u64::from_le_bytes(FATBIN[at..][..8].try_into().unwrap()) as usize;
    // Each header, and each table that it points to.
    let tables =
        starts.iter().flat_map(|at| [at - 64, *at, at + field(at + 0x20), at + field(at + 0x28)]);
    let places = Vec::from_iter(tables.chain([0, 0]));
    fuzz(2000, |random| {
        let mut image = FATBIN.to_vec();
        for _ in 0..random.usize(1..4) {
            let (at, len) =
                (random.choice(&places).unwrap() + random.usize(..128), 1 << random.u8(..4));
            let value =
                [0, u64::MAX, 1 << random.u8(..64), random.u64(..70_000)][random.usize(..4)];
            image[at / len * len..]
                .iter_mut()
                .zip(&value.to_le_bytes()[..len])
                .for_each(|(byte, new)| *byte = *new);
        }
        if random.u8(..8) == 0 {
            image.truncate(random.usize(..image.len()));
        }
        let start = if random.bool() { 0 } else { *random.choice(&starts).unwrap() };
        image.split_off(start.min(image.len()))
    });
}

#[test]
fn input_that_is_too_large_or_too_deep_is_refused() {
    let head = ".version 8.0\n.target sm_75\n.address_size 64\n";
    let huge = tempfile::NamedTempFile::new().unwrap();
    fs::File::set_len(huge.as_file(), 3 << 30).unwrap();
    on(Config::new(), |_, stream, _| {
        let ctx = stream.context();
        let load = |rest: String| Module::from_ptx(ctx, &(head.to_owned() + &rest));
        for (outcome, words) in [
            (Module::from_file(ctx, &huge), "more than 2 GiB"),
            (Module::from_image(ctx, &vec![0; (2 << 30) + 1]), "more than 2 GiB"),
            (load(format!(".entry k {}", "{".repeat(100_000))), "nest too deeply"),
            (load(format!(".global .u8 x = {}", "{".repeat(100_000))), "nests too deeply"),
            (load(".entry k { .reg .u8 %r<2000000000>; }".into()), "registers"),
            (load(".global .u8 x[2000000000][2000000000];".into()), "too large"),
        ] {
            assert!(
                outcome.as_ref().is_err_and(|error| error.to_string().contains(words)),
                "{outcome:?}"
            );
        }
        assert!(load(" ".repeat(64 << 20)).unwrap_err().to_string().contains("at most 64 MiB"));
    });
}

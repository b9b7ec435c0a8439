//! Tests that run alike on a GPU and on the simulator. They need neither Cargo nor a toolkit, so
//! they go in the bundle.
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

mod arrays;
mod batches;
mod blas;
mod callbacks;
mod capture;
mod conditionals;
mod conformance;
mod contexts;
mod copies;
mod dependent_launches;
mod dlpack;
mod dropped_mappings;
mod ecosystem;
mod elements;
mod errors;
mod files;
mod flags;
mod foreign;
mod futures;
#[path = "../../../samples/src/graphics/mod.rs"]
mod graphics;
mod growable;
mod handover;
mod host_wrappers;
mod large_temporaries;
mod launch_settings;
mod launchers;
mod launches;
mod managed;
mod mappings;
mod math;
mod misuse;
mod modern_kernels;
mod modules;
mod nccl;
mod no_driver;
mod nodes;
mod nvrtc_cache;
mod opengl;
mod ordering;
mod overlap;
mod pages;
mod partitions;
mod pools;
mod processes;
mod programs;
mod racecheck;
mod random_programs;
mod raw;
mod reentry;
mod regions;
mod registered;
mod replay;
mod reservations;
mod routes;
mod serving;
mod small_downloads;
mod staging;
mod stream_capture;
mod streams;
mod stress;
mod sys;
mod templates;
mod temporaries;
mod tensor_maps;
mod tensors;
mod textures;
mod views;
mod vulkan;
mod windows;

use cuda_safe::{ErrorKind, Graph, Launch, MemoryMut, Result, Stream};

fn one() -> Launch {
    Launch::new(1, 1)
}

/// Adds `amount` to each element.
fn bump(stream: &Stream, memory: &mut impl MemoryMut<Item = i32>, amount: i32) -> Result<()> {
    let view = memory.view_mut();
    let len = view.len();
    unsafe { cuda_kernels::increment(stream, Launch::linear(len), view, amount, len as i32) }
}

/// How many edges its DOT file shows.
fn edges(graph: &Graph) -> usize {
    let file = tempfile::NamedTempFile::new().unwrap();
    graph.write_dot(&file).unwrap();
    let text = std::fs::read_to_string(&file).unwrap();
    assert!(text.starts_with("digraph"), "{text}");
    text.matches(" -> ").count()
}

fn open_descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}

fn random_bytes(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::fill(&mut bytes);
    bytes
}

/// Asserts a refusal of this crate's own that says `words` and points at the calling test's own line.
#[track_caller]
fn assert_refused<T>(outcome: Result<T>, words: &str) {
    let error = outcome.err().expect("the call should have failed");
    let here = std::panic::Location::caller();
    use ErrorKind::*;
    let kinds = [
        InvalidArgument,
        OutOfBounds,
        WrongContext,
        Capture,
        InUse,
        Inaccessible,
        Deadlock,
        Abandoned,
        Forked,
        Unsupported,
        Timeout,
    ];
    assert!(kinds.contains(&error.kind()), "{error}");
    assert!(error.to_string().contains(words), "no `{words}` in: {error}");
    assert_eq!(error.location().file(), here.file(), "{error}");
    assert!(error.location().line().abs_diff(here.line()) <= 4, "{error}");
}

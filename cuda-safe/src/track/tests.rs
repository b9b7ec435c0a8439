//! The tracker's data structures against plain tables of bytes, and what they cost.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::convert::Infallible;

use super::uses::{Stamp, Uses};
use super::*;
use crate::context::Context;

thread_local! {
    static STEPS: Cell<usize> = const { Cell::new(0) };
}

/// Counts one look at an interval structure.
pub(crate) fn count_step() {
    STEPS.set(STEPS.get() + 1);
}

pub(crate) fn steps_during(f: impl FnOnce()) -> usize {
    STEPS.set(0);
    f();
    STEPS.get()
}

/// A stream, and the number of an operation.
impl Stamp for (u64, usize) {
    fn stream(&self) -> u64 {
        self.0
    }
}

#[test]
fn ranges_agree_with_a_table_of_bytes() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut ranges, mut bytes) = (Ranges::default(), [None; 16]);
    for _ in 0..20_000 {
        let start = random.usize(..bytes.len());
        let range = start..random.usize(start + 1..=bytes.len());
        let gaps: Vec<usize> = ranges.gaps(&range).into_iter().flatten().collect();
        assert_eq!(gaps, Vec::from_iter(range.clone().filter(|at| bytes[*at].is_none())));
        let alike = bytes[range.clone()].iter().all(|value| *value == bytes[start]);
        assert_eq!(ranges.covering(&range), bytes[start].as_ref().filter(|_| alike));
        let value = [None, Some(1), Some(2)][random.usize(..3)];
        bytes[range.clone()].fill(value);
        match value {
            Some(value) => ranges.insert(range, value),
            None => ranges.remove(&range),
        }
    }
}

#[test]
fn uses_miss_no_conflict_and_invent_none() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (size, longest) = [(8, 8), (64, 16), (1000, 4)][seed as usize % 3];
        let mut uses = Uses::default();
        // For each operation: its stream, its access, and all the operations that it comes after.
        let mut history: Vec<(u64, std::ops::Range<usize>, bool, BTreeSet<usize>)> = Vec::new();
        for number in 0..200 {
            let (stream, start, write) = (random.u64(..4), random.usize(..size), random.bool());
            let range = start..start + random.usize(1..=longest);
            let races =
                |other: usize| (write || history[other].2) && overlap(&history[other].1, &range);
            let mut waits = Vec::from_iter(history.iter().rposition(|earlier| earlier.0 == stream));
            let Ok(()) = uses.conflicts(Some(stream), &range, write, |(_, other)| {
                assert!(races(*other), "seed {seed}: {number} waits for {other} needlessly");
                waits.push(*other);
                Ok::<_, Infallible>(())
            });
            let mut after = BTreeSet::from_iter(waits.iter().copied());
            waits.iter().for_each(|other| after.extend(&history[*other].3));
            assert!(
                (0..number).all(|other| !races(other) || after.contains(&other)),
                "seed {seed}"
            );
            uses.add(&(stream, number), range.clone(), write);
            history.push((stream, range, write, after));
        }
    }
}

#[test]
fn a_tracker_forgets_finished_work_and_streams_that_have_gone() {
    cuda_sim::install();
    let ctx = Context::primary(0).unwrap();
    let (stream, tracker) = (ctx.new_stream().unwrap(), Tracker::new(1 << 20));
    for round in 0..5000 {
        let page = Access { start: 2 * round, end: 2 * round + 1, ..tracker.everything() };
        let weights = Access { start: 1 << 19, write: false, ..tracker.everything() };
        stream.submit([Some(page)], &[], |_| Ok(())).unwrap();
        ctx.new_stream().unwrap().submit([Some(weights)], &[], |_| Ok(())).unwrap();
        ctx.synchronize().unwrap();
        assert!(tracker.lock().uses.len() < 300, "round {round}");
    }
}

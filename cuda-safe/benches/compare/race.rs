//! Runs several ways of doing the same work turn and turn about.
//!
//! A host's speed drifts by more than the differences that matter here. So whichever side
//! criterion is measuring, all of them run, and a ratio comes from neighbouring turns.

use std::time::{Duration, Instant};

use anyhow::Result;
use criterion::{Criterion, SamplingMode, Throughput};

use crate::host;

/// Who does the work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Side {
    Safe,
    Raw,
    Cudarc,
    /// The raw call with pinned memory in place of a slice, which shows what the link can carry.
    Pinned,
}

impl Side {
    pub(crate) const ALL: [Self; 4] = [Self::Safe, Self::Raw, Self::Cudarc, Self::Pinned];
    pub(crate) const THREE: [Self; 3] = [Self::Safe, Self::Raw, Self::Cudarc];
    pub(crate) const TWO: [Self; 2] = [Self::Safe, Self::Raw];

    pub(crate) fn name(self) -> &'static str {
        ["cuda-safe", "raw", "cudarc", "pinned"][self as usize]
    }
}

/// What one turn does.
#[derive(Clone, Copy)]
pub(crate) enum Work {
    Calls(u32),
    Bytes(usize),
}

/// How one side did.
#[derive(Clone, Copy)]
pub(crate) struct Score {
    /// The median of its turns.
    pub(crate) seconds: f64,
    /// The median of our time divided by its time.
    pub(crate) ours_over_it: f64,
    /// The mean for a turn, on all the threads of this process.
    pub(crate) cpu_seconds: f64,
}

pub(crate) struct Outcome {
    pub(crate) name: String,
    pub(crate) work: Work,
    /// Indexed by [`Side`].
    pub(crate) scores: [Option<Score>; 4],
}

pub(crate) struct Races {
    criterion: Criterion,
    pub(crate) outcomes: Vec<Outcome>,
    /// While set, races are short, and criterion reports on our side only.
    pub(crate) brief: bool,
}

impl Races {
    pub(crate) fn new() -> Self {
        let criterion = Criterion::default()
            .sample_size(10)
            .nresamples(2000)
            .warm_up_time(Duration::from_millis(150))
            .measurement_time(Duration::from_millis(500))
            .configure_from_args();
        Self { criterion, outcomes: Vec::new(), brief: false }
    }

    /// `turn` does the work once, and returns the time that counts. Says whether it ran at all,
    /// which a filter can prevent. `sides` starts with ours.
    pub(crate) fn run(
        &mut self,
        name: &str,
        work: Work,
        sides: &[Side],
        mut turn: impl FnMut(Side) -> Result<Duration>,
    ) -> bool {
        let (mut rounds, mut cpu) = (Vec::<[f64; 4]>::new(), [Duration::ZERO; 4]);
        let mut group = self.criterion.benchmark_group(name);
        group.sampling_mode(SamplingMode::Flat).throughput(match work {
            Work::Calls(calls) => Throughput::Elements(calls.into()),
            Work::Bytes(bytes) => Throughput::BytesDecimal(bytes as u64),
        });
        let mut order = sides.to_vec();
        for measured in &sides[..if self.brief { 1 } else { sides.len() }] {
            let mut round = || -> Duration {
                fastrand::shuffle(&mut order);
                let mut times = [Duration::ZERO; 4];
                for &side in &order {
                    let before = host::cpu_time();
                    times[side as usize] = turn(side).expect("the work failed");
                    cpu[side as usize] += host::cpu_time() - before;
                }
                rounds.push(times.map(|time| time.as_secs_f64()));
                times[*measured as usize]
            };
            group.bench_function(measured.name(), |bencher| {
                bencher.iter_custom(|turns| (0..turns).map(|_| round()).sum())
            });
        }
        group.finish();
        if !rounds.is_empty() {
            let score = |side: Side| Score {
                seconds: median(rounds.iter().map(|times| times[side as usize])),
                ours_over_it: median(rounds.iter().map(|times| times[0] / times[side as usize])),
                cpu_seconds: cpu[side as usize].as_secs_f64() / rounds.len() as f64,
            };
            let scores = Side::ALL.map(|side| sides.contains(&side).then(|| score(side)));
            self.outcomes.push(Outcome { name: name.into(), work, scores });
        }
        !rounds.is_empty()
    }
}

pub(crate) fn timed(work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let began = Instant::now();
    work().map(|()| began.elapsed())
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

//! Runs our side and the raw side in turn, for a bounded time.

use std::time::{Duration, Instant};

use anyhow::Result;

/// One go at the work.
#[derive(Clone, Copy)]
pub(super) struct Turn {
    pub(super) is_raw: bool,
    /// Each side's first turn warms it up, and is the one whose result is checked.
    pub(super) is_first: bool,
}

/// Medians over the rounds.
pub(crate) struct Timing {
    /// Our seconds for one item.
    pub(crate) ours: f64,
    /// The raw driver's seconds for one item.
    pub(crate) raw: f64,
    /// Our time over the raw driver's in the same round.
    pub(crate) ratio: f64,
}

/// `turn` does `items` items of work, and returns the time that counts. After the warm-up, rounds go
/// on until `time` has passed, and there is at least one.
pub(super) fn race(
    time: Duration,
    items: usize,
    mut turn: impl FnMut(Turn) -> Result<Duration>,
) -> Result<Timing> {
    let mut round = |raw_leads: bool, is_first: bool| -> Result<[f64; 2]> {
        let mut seconds = [0.0; 2];
        for is_raw in [raw_leads, !raw_leads] {
            seconds[usize::from(is_raw)] = turn(Turn { is_raw, is_first })?.as_secs_f64();
        }
        Ok(seconds.map(|seconds| seconds / items as f64))
    };
    round(true, true)?;
    let (began, mut rounds) = (Instant::now(), Vec::new());
    while rounds.is_empty() || began.elapsed() < time {
        rounds.push(round(rounds.len() % 2 == 0, false)?);
    }
    let median = |figure: fn(&[f64; 2]) -> f64| {
        let mut values = Vec::from_iter(rounds.iter().map(figure));
        values.sort_by(f64::total_cmp);
        values[values.len() / 2]
    };
    Ok(Timing {
        ours: median(|[ours, _]| *ours),
        raw: median(|[_, raw]| *raw),
        ratio: median(|[ours, raw]| ours / raw),
    })
}

//! The closing table.

use crate::race::{Outcome, Score, Side, Work};

/// Sizes in the largest unit that divides them.
pub(crate) fn size(bytes: usize) -> String {
    let units = [("GiB", 1 << 30), ("MiB", 1 << 20), ("MB", 1_000_000), ("KiB", 1 << 10)];
    let (unit, of) =
        units.into_iter().find(|(_, of)| bytes.is_multiple_of(*of)).unwrap_or(("B", 1));
    format!("{} {unit}", bytes / of)
}

fn time(seconds: f64) -> String {
    if seconds < 1e-3 {
        format!("{:.2} µs", seconds * 1e6)
    } else {
        format!("{:.2} ms", seconds * 1e3)
    }
}

pub(crate) fn print(outcomes: &[Outcome], card: &str) {
    println!("\nMedians on {card}. In brackets, how many times as fast as that cuda-safe is.");
    println!("CPU time is for one turn, on all threads.\n");
    let names = Side::ALL.map(|side| format!("{:>24}", side.name())).concat();
    println!("{:44}{names}{:>12}{:>12}", "work", "CPU, ours", "CPU, raw");
    for Outcome { name, work, scores } in outcomes {
        let figure = |side: Side, score: Score| -> String {
            let speed = match *work {
                Work::Bytes(bytes) if bytes >= 64 << 10 => {
                    format!("{:.1} GB/s", bytes as f64 / score.seconds / 1e9)
                }
                Work::Bytes(_) => time(score.seconds),
                Work::Calls(calls) => time(score.seconds / f64::from(calls)),
            };
            if side == Side::Safe {
                speed
            } else {
                format!("{speed} ({:.3})", 1.0 / score.ours_over_it)
            }
        };
        let speeds = Side::ALL.map(|side| {
            format!(
                "{:>24}",
                scores[side as usize].map_or(String::new(), |score| figure(side, score))
            )
        });
        let cpu = Side::TWO.map(|side| {
            format!("{:>12}", scores[side as usize].map_or(String::new(), |s| time(s.cpu_seconds)))
        });
        println!("{name:44}{}{}", speeds.concat(), cpu.concat());
    }
}

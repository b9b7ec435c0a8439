//! A timeline as a table.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::{Record, Track};

#[derive(Default)]
struct Total {
    count: u32,
    time: Duration,
    bytes: u64,
}

pub(super) fn write(records: &[Record], dropped: u64, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let mut totals = BTreeMap::<_, Total>::new();
    for record in records.iter().filter(|record| matches!(record.track, Track::Stream { .. })) {
        // A kernel may be named as a kind of copy is.
        let total = totals.entry((record.name(), record.bytes().is_some())).or_default();
        total.count += 1;
        total.time += record.duration();
        total.bytes += record.bytes().unwrap_or(0);
    }
    let mut totals = Vec::from_iter(totals);
    totals.sort_by_key(|(_, total)| Reverse(total.time));

    write!(f, "{:>9} {:>10} {:>10} {:>8}  work", "count", "time", "each", "GB/s")?;
    for ((name, _), Total { count, time, bytes }) in totals {
        let speed = match bytes > 0 && !time.is_zero() {
            true => format!("{:.1}", bytes as f64 / time.as_nanos() as f64),
            false => String::new(),
        };
        let name = name.replace(char::is_control, "\u{fffd}");
        write!(f, "\n{count:>9} {time:>10.2?} {:>10.2?} {speed:>8}  {name}", time / count)?;
    }
    if dropped > 0 {
        write!(f, "\n{dropped} records were dropped, so this is incomplete")?;
    }
    Ok(())
}

//! A timeline in the Trace Event format, where the host and each device are processes.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use serde_json::{Value, json};

use super::{Activity, Record, Timeline, Track};
use crate::profiling::nvtx::Payload;

/// Viewers need the slices of a row to nest, so a track has as many rows as that takes.
struct Row {
    number: usize,
    /// The ends of the slices that are open, outermost first.
    open: Vec<u64>,
}

impl Row {
    /// Records must come in the order of their starts.
    fn takes(&mut self, record: &Record) -> bool {
        while self.open.pop_if(|end| *end <= record.start).is_some() {}
        // Work on a stream is never a part of other work.
        let nests = matches!(record.track, Track::Thread { .. });
        let fits = self.open.last().is_none_or(|end| nests && record.end <= *end);
        self.open.extend(fits.then_some(record.end));
        fits
    }
}

fn process(track: Track) -> (u64, String) {
    match track {
        Track::Thread { .. } => (1, "Host".into()),
        Track::Stream { device, .. } => (2 + u64::from(device), format!("GPU {device}")),
    }
}

fn micros(nanos: u64) -> f64 {
    nanos as f64 / 1000.0
}

pub(super) fn write(timeline: &Timeline, mut out: impl Write) -> io::Result<()> {
    let (records, dropped) = (timeline.records(), timeline.dropped());
    write!(out, r#"{{"displayTimeUnit":"ns","otherData":{{"dropped":{dropped}}},"traceEvents":["#)?;
    let mut separator = "\n";
    let mut emit =
        |event: Value| write!(out, "{}{event}", std::mem::replace(&mut separator, ",\n"));

    let on_gpu = records.iter().filter(|record| matches!(record.track, Track::Stream { .. }));
    let queued: BTreeSet<u32> = on_gpu.filter_map(Record::correlation).collect();
    let (mut tracks, mut rows) = (BTreeMap::<Track, Vec<Row>>::new(), 0);
    let mut first_work = BTreeSet::new();
    for record in records {
        let track = tracks.entry(record.track).or_default();
        let found = track.iter_mut().find_map(|row| row.takes(record).then_some(row.number));
        let row = found.unwrap_or_else(|| {
            rows += 1;
            // A row with its process's number would be shown as the main thread.
            track.push(Row { number: 1000 + rows, open: vec![record.end] });
            1000 + rows
        });
        let mut event = slice(record);
        (event["pid"], event["tid"]) = (process(record.track).0.into(), row.into());
        // An arrow goes from a call to the first work that it queued.
        if let Some(id) = record.correlation().filter(|id| queued.contains(id)) {
            let from = matches!(record.track, Track::Thread { .. });
            if from || first_work.insert(id) {
                event["bind_id"] = id.into();
                event[if from { "flow_out" } else { "flow_in" }] = true.into();
            }
        }
        emit(event)?;
    }

    for (pid, name) in BTreeSet::from_iter(tracks.keys().copied().map(process)) {
        emit(json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}))?;
    }
    for (track, rows) in tracks {
        let (pid, args) = (process(track).0, json!({"name": timeline.track_name(track)}));
        for Row { number, .. } in rows {
            emit(
                json!({"ph": "M", "name": "thread_name", "pid": pid, "tid": number, "args": args}),
            )?;
        }
    }
    if dropped > 0 {
        let name = format!("{dropped} records were dropped");
        emit(json!({"ph": "i", "s": "g", "name": name, "ts": 0, "pid": 1, "tid": 1}))?;
    }
    writeln!(out, "\n]}}")
}

fn slice(record: &Record) -> Value {
    let speed = |bytes: u64| bytes as f64 / (record.end - record.start).max(1) as f64;
    let (kind, mut args) = match &record.activity {
        Activity::Kernel { grid, block, shared_bytes, registers } => (
            "kernel",
            json!({"grid": grid, "block": block, "shared bytes": shared_bytes, "registers": registers}),
        ),
        Activity::Copy { bytes, .. } => ("copy", json!({"bytes": bytes, "GB/s": speed(*bytes)})),
        Activity::Fill { bytes } => ("fill", json!({"bytes": bytes, "GB/s": speed(*bytes)})),
        Activity::Call { runtime } => (if *runtime { "runtime" } else { "driver" }, json!({})),
        Activity::Annotation { domain, color, category, payload, .. } => {
            let payload = payload.map(|payload| match payload {
                Payload::Signed(value) => json!(value),
                Payload::Unsigned(value) => json!(value),
                Payload::Float(value) if value.is_finite() => json!(value),
                Payload::Float(value) => json!(value.to_string()),
            });
            let (domain, color) = (domain.as_deref(), color.map(|rgb| format!("#{rgb:06x}")));
            let category = Some(category).filter(|category| **category != 0);
            (
                "nvtx",
                json!({"domain": domain, "color": color, "category": category, "payload": payload}),
            )
        }
    };
    args.as_object_mut().into_iter().for_each(|args| args.retain(|_, value| !value.is_null()));
    let mut event =
        json!({"name": record.name(), "cat": kind, "ts": micros(record.start), "args": args});
    if matches!(record.activity, Activity::Annotation { mark: true, .. }) {
        (event["ph"], event["s"]) = ("i".into(), "t".into());
    } else {
        (event["ph"], event["dur"]) = ("X".into(), micros(record.end - record.start).into());
    }
    event
}

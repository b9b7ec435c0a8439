//! What one recorder has gathered, within its budget.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::decode::{Entry, demangled};
use super::{Activity, Record, Timeline, Track};

/// What an entry of a map takes at most, with the map's spare room.
const ENTRY_BYTES: usize = 128;

/// The records' list grows by this many, so that it never holds much more than was paid for.
const CHUNK: usize = 1024;

pub(super) struct Log {
    began: u64,
    bytes_left: usize,
    calls: bool,
    records: Vec<Record>,
    /// The shared form of each text, and the demangled form of each symbol.
    texts: [HashMap<Box<str>, Arc<str>>; 2],
    /// Each annotation's parts, which may come in any order.
    parts: HashMap<u32, Parts>,
    names: BTreeMap<Track, Arc<str>>,
    pub(super) dropped: u64,
}

#[derive(Default)]
struct Parts {
    record: Option<usize>,
    end: Option<u64>,
    look: Option<(Option<u32>, u32, Option<crate::profiling::nvtx::Payload>)>,
}

impl Log {
    pub(super) fn new(began: u64, bytes: usize, calls: bool) -> Self {
        let (records, texts, parts, names) = Default::default();
        Self { began, bytes_left: bytes, calls, records, texts, parts, names, dropped: 0 }
    }

    fn pay(&mut self, bytes: usize) -> Option<()> {
        self.bytes_left = self.bytes_left.checked_sub(bytes)?;
        Some(())
    }

    fn text(&mut self, text: &str, symbol: bool) -> Option<Arc<str>> {
        if let Some(known) = self.texts[usize::from(symbol)].get(text) {
            return Some(Arc::clone(known));
        }
        self.pay(ENTRY_BYTES + text.len())?;
        let shared: Arc<str> = if symbol { demangled(text).into() } else { text.into() };
        self.pay(shared.len())?;
        self.texts[usize::from(symbol)].insert(text.into(), Arc::clone(&shared));
        Some(shared)
    }

    fn push(&mut self, record: Record) -> Option<usize> {
        self.pay(size_of::<Record>())?;
        if self.records.len() == self.records.capacity() {
            let most = 1 + self.bytes_left / size_of::<Record>();
            self.records.try_reserve_exact(self.records.len().max(CHUNK).min(most)).ok()?;
        }
        self.records.push(record);
        Some(self.records.len() - 1)
    }

    fn parts(&mut self, id: u32) -> Option<&mut Parts> {
        if !self.parts.contains_key(&id) {
            self.pay(ENTRY_BYTES)?;
        }
        Some(self.parts.entry(id).or_default())
    }

    pub(super) fn add(&mut self, entry: Entry<'_>) {
        let is_record = matches!(entry, Entry::Work { .. } | Entry::Begin { .. });
        self.dropped += u64::from(self.keep(entry).is_none() && is_record);
    }

    /// `None` means that it is lost. What came before the recording, or is not wanted, is no loss.
    fn keep(&mut self, entry: Entry<'_>) -> Option<()> {
        match entry {
            // That call is made for nearly every operation, and would bury the rest.
            Entry::Work { activity: Activity::Call { .. }, name, .. }
                if !self.calls || name == "cuCtxGetCurrent" => {}
            Entry::Work { times: [start, end], .. } if start == 0 || end < start => return None,
            Entry::Work { times: [_, at], .. } | Entry::Begin { at, .. } if at < self.began => {}
            Entry::Work { name, activity, track, times: [start, end], correlation } => {
                let name = self.text(&name, matches!(activity, Activity::Kernel { .. }))?;
                self.push(Record { name, activity, track, start, end, correlation })?;
            }
            Entry::Begin { id, name, domain, track, at, mark } => {
                let name = self.text(&name, false)?;
                let domain =
                    if domain.is_empty() { None } else { Some(self.text(&domain, false)?) };
                let activity =
                    Activity::Annotation { mark, domain, color: None, category: 0, payload: None };
                self.parts(id)?;
                let record = Record { name, activity, track, start: at, end: at, correlation: 0 };
                self.parts(id)?.record = Some(self.push(record)?);
            }
            Entry::Look { id, color, category, payload } => {
                self.parts(id)?.look = Some((color, category, payload));
            }
            Entry::End { id, at } => self.parts(id)?.end = Some(at),
            Entry::Name { track, name } => {
                let name = self.text(&name, false)?;
                self.pay(ENTRY_BYTES)?;
                self.names.insert(track, name);
            }
        }
        Some(())
    }

    pub(super) fn finish(mut self, now: u64) -> Timeline {
        for Parts { record, end, look } in self.parts.into_values() {
            let Some(record) = record.map(|index| &mut self.records[index]) else { continue };
            let Activity::Annotation { mark, color, category, payload, .. } = &mut record.activity
            else {
                continue;
            };
            (*color, *category, *payload) = look.unwrap_or_default();
            if !*mark {
                record.end = end.unwrap_or(now).max(record.start);
            }
        }
        let origin = self.records.iter().map(|record| record.start).fold(self.began, u64::min);
        for record in &mut self.records {
            (record.start, record.end) = (record.start - origin, record.end - origin);
        }
        Timeline::new(self.records, self.names, self.dropped)
    }
}

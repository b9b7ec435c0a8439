//! A finished recording.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use super::{Record, Track};
use crate::error::{Error, Result};

/// The records of a [`Recorder`](super::Recorder). It prints as a summary: the count, the time and the
/// speed of each kernel, each kind of copy, and fills.
///
/// ```no_run
/// # cuda_sim::install_if_no_gpu();
/// # let recorder = cuda_safe::cupti::Recorder::start(Default::default())?;
/// let timeline = recorder.finish()?;
/// println!("{timeline}");
/// timeline.save("trace.json")?;
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[derive(Clone)]
pub struct Timeline {
    records: Vec<Record>,
    names: BTreeMap<Track, Arc<str>>,
    dropped: u64,
}

impl Timeline {
    pub(super) fn new(
        mut records: Vec<Record>,
        names: BTreeMap<Track, Arc<str>>,
        dropped: u64,
    ) -> Self {
        records.sort_unstable_by_key(|record| (record.start, Reverse(record.end)));
        Self { records, names, dropped }
    }

    /// Returns the records, in the order of their starts.
    pub fn records(&self) -> &[Record] {
        &self.records
    }

    /// Returns how many records are missing, because memory ran out or their work had not run. If
    /// another thread was making a record as a recording finished, there may be more.
    #[doc(alias = "cuptiActivityGetNumDroppedRecords")]
    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    /// Returns the name that [`Stream::set_name`](crate::Stream::set_name) or
    /// [`name_thread`](crate::nvtx::name_thread) gave the track, or else its kind and number.
    pub fn track_name(&self, track: Track) -> String {
        match (self.names.get(&track), track) {
            (Some(name), _) => name.to_string(),
            (None, Track::Thread { id }) => format!("thread {id}"),
            (None, Track::Stream { id, .. }) => format!("stream {id}"),
        }
    }

    /// Writes the timeline as JSON in the Trace Event format, with a track for each stream and each
    /// thread. It makes many small writes, so give it a buffered writer.
    ///
    /// # Errors
    ///
    /// It returns the first error of `out`.
    pub fn write_json(&self, out: impl Write) -> io::Result<()> {
        super::json::write(self, out)
    }

    /// [Writes](Self::write_json) the timeline to a file, replacing what was there.
    ///
    /// # Errors
    ///
    /// It fails with `Io` if the file cannot be created or written.
    #[track_caller]
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let written = File::create(&path).map(BufWriter::new).and_then(|mut file| {
            self.write_json(&mut file)?;
            file.flush()
        });
        let Err(why) = written else { return Ok(()) };
        Err(Error::io(format_args!("write {}", path.as_ref().display()), why))
    }
}

impl fmt::Display for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        super::summary::write(&self.records, self.dropped, f)
    }
}

impl fmt::Debug for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (records, dropped) = (self.records.len(), self.dropped);
        f.debug_struct("Timeline").field("records", &records).field("dropped", &dropped).finish()
    }
}

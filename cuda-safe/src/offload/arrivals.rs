//! A region's downloads into plain memory, from when they are queued until the host has them.
//!
//! The GPU never writes that memory itself. It writes memory of ours, and the host copies it over.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ops::Range;
use std::{mem, ptr};

use super::host::{Host, Place, download_to};
use crate::copy::{Readback, ReadbackBatch};
use crate::error::Result;
use crate::memory::{Buffer, Memory, Region, View};
use crate::raw::{Handle, Mutex, lock, rank};
use crate::stream::Stream;

#[derive(Default)]
pub(super) struct Arrivals(Mutex<rank::OffloadRegion, State>);

#[derive(Default)]
struct State {
    /// By the start of their destinations, which never overlap.
    downloads: BTreeMap<usize, Download>,
    readbacks: ReadbackBatch,
    /// Those that have been given a transfer since the last wait.
    streams: Vec<Stream>,
}

struct Download {
    to: Handle<*mut u8>,
    end: usize,
    source: Source,
}

enum Source {
    Staged(Readback),
    /// A copy on the device, and the stream that made it.
    Snapshot(Buffer<u8>, Stream),
}

impl Arrivals {
    /// Has the next wait cover `stream`.
    pub(super) fn watch(&self, stream: &Stream) {
        lock(&self.0).watch(stream);
    }

    /// Queues a download. If `may_block`, a large one is made at once, and else on the device first.
    ///
    /// # Safety
    ///
    /// The host bytes must stay borrowed until [`finish`](Self::finish), and be used meanwhile only
    /// after [`settle`](Self::settle).
    pub(super) unsafe fn expect(
        &self,
        stream: &Stream,
        from: Region<'_>,
        host: Host<'_>,
        may_block: bool,
    ) -> Result<()> {
        let (host, range) = (host.ready(true)?, host.range());
        assert_eq!(from.bytes, host.bytes);
        let Place::Plain(to, _) = host.place else {
            self.watch(stream);
            return host.download(stream, from);
        };
        self.settle(&range)?;
        let mut state = lock(&self.0);
        state.watch(stream);
        let source = match state.readbacks.order(stream, from)? {
            Some(readback) => Source::Staged(readback),
            None if may_block => return host.download(stream, from),
            None => {
                Source::Snapshot(stream.upload(&View::<u8>::new(from, from.bytes))?, stream.clone())
            }
        };
        state.downloads.insert(range.start, Download { to, end: range.end, source });
        Ok(())
    }

    /// If any download is on its way to `range`, waits for them all.
    pub(super) fn settle(&self, range: &Range<usize>) -> Result<()> {
        let mut state = lock(&self.0);
        let last = state.downloads.range(..range.end).next_back();
        if last.is_some_and(|(_, last)| last.end > range.start) { state.finish() } else { Ok(()) }
    }

    /// Waits for the streams, and delivers the downloads. After a failure they are still expected.
    pub(super) fn finish(&self) -> Result<()> {
        lock(&self.0).finish()
    }
}

impl State {
    fn watch(&mut self, stream: &Stream) {
        if !self.streams.contains(stream) {
            self.streams.push(stream.clone());
        }
    }

    fn finish(&mut self) -> Result<()> {
        self.streams.iter().map(Stream::wait_for_gpu).fold(Ok(()), Result::and)?;
        self.streams.clear();
        // SAFETY: the streams have finished, and `expect` was promised the destinations.
        unsafe {
            self.readbacks.set_idle();
            while let Some(first) = self.downloads.first_entry() {
                let Download { to, source, .. } = first.get();
                match source {
                    Source::Snapshot(copy, stream) => {
                        download_to(to.0, stream, copy.view().region)?
                    }
                    Source::Staged(readback) => {
                        let bytes = self.readbacks.open(readback);
                        ptr::copy_nonoverlapping(bytes.as_ptr(), to.0, bytes.len());
                    }
                }
                first.remove();
            }
        }
        drop(mem::take(&mut self.readbacks));
        Ok(())
    }
}

//! A file as the host's end of a staged copy. Threads read into the pinned blocks, or write from them.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::slice;
use std::sync::OnceLock;
use std::time::Instant;

use super::autotune::{FILE_READS, RunningTrials};
use super::direct::sync_or_abort;
use super::plan::{FILE_PIECE, Plan};
use super::store::{self, Store};
use super::transfer::{Direction, Host, Transfer};
use super::{MEANWHILE, pipeline};
use crate::error::{Error, Result};
use crate::memory::Region;
use crate::raw::driver;
use crate::stream::{Stream, as_transfer};

/// The size of the ordinary memory that stands in while there is no pinned block to be had.
const FALLBACK_BYTES: usize = 4 << 20;

/// A file that was opened for direct I/O can be read only into memory that starts on a page.
const PAGE: usize = 4096;

thread_local! {
    /// Where this thread reads a piece that is to reach its block by streaming stores.
    static PIECE: RefCell<Vec<u8>> = RefCell::new(vec![0; PAGE + FILE_PIECE]);
}

/// Parts of one file and their regions of device memory, laid end to end as one copy.
pub(crate) struct FileTransfer<'a> {
    stream: &'a Stream,
    direction: Direction,
    file: &'a File,
    parts: Vec<Part<'a>>,
    /// The first failure of any thread, and its offset in the file.
    failure: OnceLock<(u64, io::Error)>,
    /// How a read fills the blocks. A write has none.
    trials: Option<RunningTrials<'static>>,
    /// Only the calling thread uses it.
    progress: &'a dyn Fn(usize),
}

struct Part<'a> {
    /// Where it starts in the whole copy.
    place: usize,
    offset: u64,
    region: Region<'a>,
}

// SAFETY: other threads only read the sizes of the regions and the trials' atomic, and use the file and
// the failure.
unsafe impl Sync for FileTransfer<'_> {}

impl<'a> FileTransfer<'a> {
    /// Moves each region from or to its offset in the file, and returns when it has finished with the
    /// file. `progress` hears how many bytes have been queued. Regions that are written must be
    /// exclusively borrowed, and no offset may overflow.
    pub(crate) fn run(
        stream: &'a Stream,
        direction: Direction,
        file: &'a File,
        ends: Vec<(u64, Region<'a>)>,
        progress: &'a dyn Fn(usize),
    ) -> Result<()> {
        let (mut parts, mut len) = (Vec::new(), 0);
        for (offset, region) in ends.into_iter().filter(|(_, region)| region.bytes > 0) {
            parts.push(Part { place: len, offset, region });
            len += region.bytes;
        }
        let Some(device) = parts.first().map(|part| part.region) else { return Ok(()) };
        let trials = (direction == Direction::Up).then(|| RunningTrials::new(&FILE_READS, len));
        let this =
            Self { stream, direction, file, parts, failure: OnceLock::new(), trials, progress };
        let transfer =
            Transfer { stream, direction, device, host: Host::File(&this), untouched: None };
        let options = stream.context().staging();
        as_transfer(|| {
            for start in (0..len).step_by(MEANWHILE) {
                if !options.is_off()
                    && pipeline::copy(&transfer, &Plan::for_file(&transfer, start..len, options))?
                {
                    break;
                }
                this.without_blocks(start..len.min(start + MEANWHILE))?;
            }
            this.check()
        })?;
        if direction == Direction::Down { stream.check_results(stream.blocker()) } else { Ok(()) }
    }

    fn without_blocks(&self, range: Range<usize>) -> Result<()> {
        let mut buffer = vec![0_u8; range.len().min(FALLBACK_BYTES)];
        let (staged, stream) = (buffer.as_mut_ptr(), self.stream);
        for start in range.clone().step_by(FALLBACK_BYTES) {
            let round = start..range.end.min(start + FALLBACK_BYTES);
            // SAFETY: the buffer is large enough, and only one of the host and the GPU has it at a time.
            unsafe {
                if self.direction == Direction::Up {
                    self.stage(round.clone(), staged);
                }
                // The buffer must outlive the copy even if the caller's `progress` panics.
                let queued = catch_unwind(AssertUnwindSafe(|| self.queue(round.clone(), staged)));
                let waited = sync_or_abort(stream.context(), || stream.wait_for_gpu());
                queued.unwrap_or_else(|panic| resume_unwind(panic)).and(waited)?;
                if self.direction == Direction::Down {
                    self.stage(round, staged);
                }
            }
        }
        Ok(())
    }

    /// Each part that has bytes in `range`: their distance from its start, their offset and their region.
    fn cut(&self, range: Range<usize>) -> impl Iterator<Item = (usize, u64, Region<'a>)> {
        let first = self.parts.partition_point(|part| part.place <= range.start) - 1;
        let parts = self.parts[first..].iter().take_while(move |part| part.place < range.end);
        parts.map(move |&Part { place, offset, region }| {
            let (start, end) = (range.start.max(place), range.end.min(place + region.bytes));
            (
                start - range.start,
                offset + (start - place) as u64,
                region.part(start - place, end - start),
            )
        })
    }

    fn check(&self) -> Result<()> {
        let Some((offset, why)) = self.failure.get() else { return Ok(()) };
        let why = why.raw_os_error().map_or_else(
            || io::Error::new(why.kind(), why.to_string()),
            io::Error::from_raw_os_error,
        );
        let verb = if self.direction == Direction::Up { "read" } else { "write" };
        Err(Error::io(format_args!("{verb} the file at offset {offset}"), why))
    }

    /// The device's half. After a failure it queues nothing, so a block's stale bytes go nowhere.
    ///
    /// # Safety
    ///
    /// As for [`Transfer::queue`].
    pub(super) unsafe fn queue(&self, range: Range<usize>, staged: *mut u8) -> Result<()> {
        self.check()?;
        let up = self.direction == Direction::Up;
        for (distance, _, region) in self.cut(range.clone()) {
            let (host, device) = (staged.wrapping_add(distance).addr() as u64, region.address());
            let ([to, from], access) = if up {
                ([device, host], region.overwrite())
            } else {
                ([host, device], region.access(false))
            };
            // SAFETY: the device's end is tracked, and the caller vouches for the host's.
            self.stream.submit([access], &[], |raw| unsafe {
                driver!(cuMemcpyAsync(to, from, region.bytes, raw))
            })?;
        }
        self.trials.iter().for_each(|trials| trials.advance(range.end, Instant::now()));
        (self.progress)(range.end);
        Ok(())
    }

    /// The host's half, which any thread may do. A failure is kept for the calling thread.
    ///
    /// # Safety
    ///
    /// `range` must lie in the copy, and nothing else may be using that many bytes at `staged`.
    pub(super) unsafe fn stage(&self, range: Range<usize>, staged: *mut u8) {
        for (distance, offset, region) in
            self.cut(range).take_while(|_| self.failure.get().is_none())
        {
            // SAFETY: the caller's promise. A block is pages from the system, so it is initialised.
            let bytes = unsafe { slice::from_raw_parts_mut(staged.add(distance), region.bytes) };
            let moved = match self.trials.as_ref().map(RunningTrials::store) {
                Some(Store::Streaming) => self.read_past_cache(bytes, offset),
                _ => self.move_all(bytes, offset),
            };
            if let Err(failure) = moved {
                _ = self.failure.set(failure);
            }
        }
    }

    /// The system's own copy stores through the cache. Where that is slow for pinned blocks, it pays to
    /// read into memory that stays in this core's cache, and to stream the bytes on from there.
    fn read_past_cache(&self, bytes: &mut [u8], offset: u64) -> Result<(), (u64, io::Error)> {
        let read = PIECE.try_with(|buffer| {
            let mut buffer = buffer.borrow_mut();
            let start = buffer.as_ptr().addr().wrapping_neg() % PAGE;
            for (to, offset) in bytes.chunks_mut(FILE_PIECE).zip((offset..).step_by(FILE_PIECE)) {
                let from = &mut buffer[start..][..to.len()];
                self.move_all(from, offset)?;
                // SAFETY: they are separate slices of one length, and the fence follows.
                unsafe { store::copy(from.as_ptr(), to.as_mut_ptr(), to.len(), Store::Streaming) };
                store::fence(Store::Streaming);
            }
            Ok(())
        });
        // A thread that is ending has no buffer any more.
        read.unwrap_or_else(|_| self.move_all(bytes, offset))
    }

    fn move_all(&self, bytes: &mut [u8], offset: u64) -> Result<(), (u64, io::Error)> {
        let mut done = 0;
        while done < bytes.len() {
            let at = offset + done as u64;
            let (moved, end) = match self.direction {
                Direction::Up => (
                    read_at(self.file, &mut bytes[done..], at),
                    (ErrorKind::UnexpectedEof, "the file ends there"),
                ),
                Direction::Down => (
                    write_at(self.file, &bytes[done..], at),
                    (ErrorKind::WriteZero, "the file takes no more"),
                ),
            };
            match moved {
                Ok(0) => return Err((at, io::Error::new(end.0, end.1))),
                Ok(count) => done += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err((at, error)),
            }
        }
        Ok(())
    }
}

fn read_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
    #[cfg(unix)]
    return std::os::unix::fs::FileExt::read_at(file, bytes, offset);
    #[cfg(windows)]
    return std::os::windows::fs::FileExt::seek_read(file, bytes, offset);
}

fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<usize> {
    #[cfg(unix)]
    return std::os::unix::fs::FileExt::write_at(file, bytes, offset);
    #[cfg(windows)]
    return std::os::windows::fs::FileExt::seek_write(file, bytes, offset);
}

//! A file as the host's end of a staged copy. Threads read straight into the pinned blocks, or write
//! from them, so the bytes are copied once on the host.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::slice;
use std::sync::OnceLock;

use super::direct::sync_or_abort;
use super::plan::Plan;
use super::transfer::{Direction, Host, Transfer};
use super::{MEANWHILE, pipeline};
use crate::error::{Error, Result};
use crate::memory::Region;
use crate::raw::driver;
use crate::stream::{Stream, as_transfer};

/// The size of the ordinary memory that stands in while there is no pinned block to be had.
const FALLBACK_BYTES: usize = 4 << 20;

/// Parts of one file and their regions of device memory, laid end to end as one copy.
pub(crate) struct FileTransfer<'a> {
    stream: &'a Stream,
    direction: Direction,
    file: &'a File,
    parts: Vec<Part<'a>>,
    /// The first failure of any thread, and its offset in the file.
    failure: OnceLock<(u64, io::Error)>,
    /// Only the calling thread uses it.
    progress: &'a dyn Fn(usize),
}

struct Part<'a> {
    /// Where it starts in the whole copy.
    place: usize,
    offset: u64,
    region: Region<'a>,
}

// SAFETY: other threads only read the sizes of the regions, and use the file and the failure.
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
        let this = Self { stream, direction, file, parts, failure: OnceLock::new(), progress };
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
            if let Err(failure) = self.move_all(bytes, offset) {
                _ = self.failure.set(failure);
            }
        }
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

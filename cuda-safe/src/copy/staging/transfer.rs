//! The two ends of a staged copy, and the two halves of moving some bytes between them.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ops::Range;

use super::FileTransfer;
use super::store::{self, Store};
use crate::error::Result;
use crate::memory::{Memory, Region};
use crate::raw::{Handle, driver};
use crate::stream::{Stream, outside_capture};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Direction {
    Up,
    Down,
}

/// Runs of plain host memory, each of which has its place in one range of device memory.
pub(crate) trait Runs: Sync {
    /// Calls `visit` with the place and the address of each run, cut to `range`.
    fn each(&self, range: Range<usize>, visit: &mut dyn FnMut(Range<usize>, *mut u8));
}

/// The host's end of a transfer.
#[derive(Clone, Copy)]
pub(super) enum Host<'a> {
    Memory(&'a dyn Runs),
    /// It also knows the device's end, which may be many regions.
    File(&'a FileTransfer<'a>),
}

/// One run, which starts at this address.
impl Runs for Handle<*mut u8> {
    fn each(&self, range: Range<usize>, visit: &mut dyn FnMut(Range<usize>, *mut u8)) {
        visit(range.clone(), self.0.wrapping_add(range.start));
    }
}

pub(crate) struct Transfer<'a> {
    pub(super) stream: &'a Stream,
    pub(super) direction: Direction,
    pub(super) device: Region<'a>,
    pub(super) host: Host<'a>,
    /// The address of a destination whose pages have probably never been touched.
    pub(super) untouched: Option<usize>,
}

impl<'a> Transfer<'a> {
    /// # Safety
    ///
    /// `device` must not be empty. For as long as the transfer lives, the runs within its size must
    /// be valid to read, or for a download be disjoint and ours alone to write.
    #[inline]
    pub(crate) unsafe fn new(
        stream: &'a Stream,
        direction: Direction,
        host: &'a dyn Runs,
        device: Region<'a>,
    ) -> Self {
        Self { stream, direction, device, host: Host::Memory(host), untouched: None }
    }

    #[inline]
    #[track_caller]
    pub(crate) fn upload(stream: &Stream, src: &[u8], dst: Region<'_>) -> Result<()> {
        assert!(src.len() == dst.bytes && !src.is_empty());
        let host = Handle(src.as_ptr().cast_mut());
        // SAFETY: the slice has that size, and is borrowed.
        unsafe { Transfer::new(stream, Direction::Up, &host, dst) }.run()
    }

    /// `fresh` says that `dst` has just been allocated.
    #[track_caller]
    pub(crate) fn download(
        stream: &Stream,
        src: Region<'_>,
        dst: &mut [MaybeUninit<u8>],
        fresh: bool,
    ) -> Result<()> {
        assert!(dst.len() == src.bytes && !dst.is_empty());
        let untouched = (fresh && super::pages::prefer_huge(dst)).then(|| dst.as_ptr().addr());
        let host = Handle(dst.as_mut_ptr().cast::<u8>());
        // SAFETY: the slice has that size, and is borrowed exclusively.
        let transfer = unsafe { Transfer::new(stream, Direction::Down, &host, src) };
        Transfer { untouched, ..transfer }.run()
    }

    /// In a capture: uploads the host memory now, on `live`, and records a copy of that.
    pub(super) fn record_snapshot(&self, live: &Stream) -> Result<()> {
        assert!(self.direction == Direction::Up, "downloads are refused before they start");
        let snapshot = outside_capture(|| live.zeros::<u8>(self.device.bytes))?;
        let device = snapshot.view().region;
        outside_capture(|| Transfer { stream: live, device, ..*self }.run())?;
        self.stream.copy_tracked(device, self.device)
    }

    /// The device's half: queues moving `range` from or to `host`. The context must be current.
    ///
    /// # Safety
    ///
    /// `range` must lie in the copy, and `host` be left to that many bytes of work until it has run.
    #[inline]
    pub(super) unsafe fn queue(&self, range: Range<usize>, host: *mut u8) -> Result<()> {
        if let Host::File(file) = self.host {
            // SAFETY: the caller's promise.
            return unsafe { file.queue(range, host) };
        }
        let len = range.len();
        let device = self.device.part(range.start, len).address();
        let access = if self.direction == Direction::Up {
            self.device.overwrite()
        } else {
            self.device.access(false)
        };
        // SAFETY: the device's end is tracked, and the caller vouches for the host's.
        self.stream.submit_in_context([access], &[], |raw| unsafe {
            match self.direction {
                Direction::Up => driver!(cuMemcpyHtoDAsync(device, host.cast(), len, raw)),
                Direction::Down => driver!(cuMemcpyDtoHAsync(host.cast(), device, len, raw)),
            }
        })
    }

    /// The host's half, which any thread may do.
    pub(super) fn host_half(&self) -> HostHalf<'a> {
        HostHalf { direction: self.direction, host: self.host }
    }
}

#[derive(Clone, Copy)]
pub(super) struct HostHalf<'a> {
    direction: Direction,
    host: Host<'a>,
}

impl HostHalf<'_> {
    /// Moves `range` between the plain memory and `staged`.
    ///
    /// # Safety
    ///
    /// `range` must lie in the copy. Nothing else may be using it, or that many bytes at `staged`.
    #[inline]
    pub(super) unsafe fn stage(self, range: Range<usize>, staged: *mut u8, store: Store) {
        let runs = match self.host {
            Host::Memory(runs) => runs,
            // SAFETY: the caller's promise.
            Host::File(file) => return unsafe { file.stage(range, staged) },
        };
        // SAFETY: each run is within `range`, and valid by the promise made to `Transfer::new`.
        runs.each(range.clone(), &mut |place, plain| unsafe {
            let staged = staged.add(place.start - range.start);
            match self.direction {
                Direction::Up => store::copy(plain, staged, place.len(), store),
                Direction::Down => store::copy(staged, plain, place.len(), store),
            }
        });
        store::fence(store);
    }
}

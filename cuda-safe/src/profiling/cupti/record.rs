//! One thing that happened.

use std::sync::Arc;
use std::time::Duration;

use crate::profiling::nvtx::Payload;

/// A kernel, a copy, a fill, a CUDA call, or an NVTX range or mark.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub(super) name: Arc<str>,
    pub(super) activity: Activity,
    pub(super) track: Track,
    /// In nanoseconds, as is `end`.
    pub(super) start: u64,
    pub(super) end: u64,
    pub(super) correlation: u32,
}

/// The kind of a [`Record`], and what is known of it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Activity {
    /// A kernel ran, alone or in a graph.
    #[non_exhaustive]
    Kernel {
        /// In blocks.
        grid: [u32; 3],
        /// In threads.
        block: [u32; 3],
        /// Static and dynamic, for a block.
        shared_bytes: u32,
        /// For a thread.
        registers: u32,
    },
    /// The GPU copied memory. A large copy of a plain slice is many of these.
    #[non_exhaustive]
    Copy {
        /// How much.
        bytes: u64,
        /// From where to where.
        direction: Direction,
    },
    /// The GPU filled memory.
    #[non_exhaustive]
    Fill {
        /// How much.
        bytes: u64,
    },
    /// A thread was in a call of the driver or the runtime.
    #[non_exhaustive]
    Call {
        /// Whether it was the runtime's.
        runtime: bool,
    },
    /// An NVTX range, or a mark.
    #[non_exhaustive]
    Annotation {
        /// Whether it is a mark, which takes no time.
        mark: bool,
        /// Absent for the global one.
        domain: Option<Arc<str>>,
        /// As `0xRRGGBB`.
        color: Option<u32>,
        /// 0 means none.
        category: u32,
        /// CUPTI does not tell an unsigned 0 from none.
        payload: Option<Payload>,
    },
}

/// The ends of a copy. An array counts as the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Direction {
    /// An upload.
    HostToDevice,
    /// A download.
    DeviceToHost,
    /// Within one device.
    DeviceToDevice,
    /// Between two devices.
    Peer,
    /// Within the host.
    HostToHost,
    /// CUPTI does not say.
    Unknown,
}

/// Where a [`Record`] happened. [`Timeline::track_name`](super::Timeline::track_name) names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Track {
    /// A thread of the host. A range that crosses threads is on the one where it began.
    #[non_exhaustive]
    Thread {
        /// The operating system's number for it.
        id: u32,
    },
    /// A stream.
    #[non_exhaustive]
    Stream {
        /// The index of its device.
        device: u32,
        /// CUPTI's number for its context.
        context: u32,
        /// CUPTI's number for it.
        id: u32,
    },
}

impl Record {
    /// Returns a kernel's demangled name, a function's name, an annotation's message, or the kind of a
    /// copy.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the kind of record, with its details.
    pub fn activity(&self) -> &Activity {
        &self.activity
    }

    /// Returns the thread or the stream that it happened on.
    pub fn track(&self) -> Track {
        self.track
    }

    /// Returns its start, measured from the start of the recording.
    pub fn start(&self) -> Duration {
        Duration::from_nanos(self.start)
    }

    /// Returns its end, measured from the start of the recording. A range that was still open ends with
    /// the recording.
    pub fn end(&self) -> Duration {
        Duration::from_nanos(self.end)
    }

    /// Returns how long it took.
    pub fn duration(&self) -> Duration {
        self.end() - self.start()
    }

    /// Returns the id that a call shares with the work that it queued. An annotation has none.
    pub fn correlation(&self) -> Option<u32> {
        Some(self.correlation).filter(|id| *id != 0)
    }

    pub(super) fn bytes(&self) -> Option<u64> {
        match self.activity {
            Activity::Copy { bytes, .. } | Activity::Fill { bytes } => Some(bytes),
            _ => None,
        }
    }
}

impl Direction {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::HostToDevice => "copy to device",
            Self::DeviceToHost => "copy to host",
            Self::DeviceToDevice => "copy on device",
            Self::Peer => "copy between devices",
            Self::HostToHost => "copy on host",
            Self::Unknown => "copy",
        }
    }
}

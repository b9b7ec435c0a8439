//! Reads CUPTI's records.
//!
//! A newer library adds fields only at the end. So each is read as the version that CUDA 12.4 has.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::ffi::{CStr, c_char};
use std::{fmt, ptr};

use cuda_sys::cupti::*;

use super::{Activity, Direction, Track};
use crate::profiling::nvtx::Payload;

/// A short symbol can stand for a name of any length.
const LONGEST_NAME: usize = 16 << 10;

/// One record, whose text is still CUPTI's.
#[derive(Clone)]
pub(super) enum Entry<'a> {
    /// `times` are 0 if the work had not run. A kernel's name is still mangled.
    Work {
        name: Cow<'a, str>,
        activity: Activity,
        track: Track,
        times: [u64; 2],
        correlation: u32,
    },
    Begin {
        id: u32,
        name: Cow<'a, str>,
        domain: Cow<'a, str>,
        track: Track,
        at: u64,
        mark: bool,
    },
    Look {
        id: u32,
        color: Option<u32>,
        category: u32,
        payload: Option<Payload>,
    },
    End {
        id: u32,
        at: u64,
    },
    Name {
        track: Track,
        name: Cow<'a, str>,
    },
}

/// # Safety
///
/// `text` must be null, or a C string that lasts for `'a`.
unsafe fn text<'a>(text: *const c_char) -> Cow<'a, str> {
    // SAFETY: the caller's promise.
    if text.is_null() { "".into() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy() }
}

/// Less the version of its signature, and the mark of the per-thread default stream.
pub(super) fn plain_name(function: &CStr) -> &str {
    let name = function.to_str().unwrap_or_default();
    let suffixes = ["_v", "_pt"].into_iter().filter_map(|suffix| name.find(suffix));
    &name[..suffixes.min().unwrap_or(name.len())]
}

/// As it is, if it is not a C++ name.
pub(super) fn demangled(symbol: &str) -> String {
    struct Bounded(String);
    impl fmt::Write for Bounded {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0 += text;
            if self.0.len() > LONGEST_NAME { Err(fmt::Error) } else { Ok(()) }
        }
    }
    let (mut name, options) = (Bounded(String::new()), cpp_demangle::DemangleOptions::new());
    // Without the prefix, a kernel named `f` would be read as the type `float`.
    let parsed = symbol.starts_with("_Z").then(|| cpp_demangle::Symbol::new(symbol).ok()).flatten();
    match parsed.map(|parsed| parsed.structured_demangle(&mut name, &options.no_return_type())) {
        Some(Ok(())) => name.0,
        _ => symbol.into(),
    }
}

fn direction(kind: u8) -> Direction {
    match CUpti_ActivityMemcpyKind(kind.into()) {
        CUPTI_ACTIVITY_MEMCPY_KIND_HTOD | CUPTI_ACTIVITY_MEMCPY_KIND_HTOA => {
            Direction::HostToDevice
        }
        CUPTI_ACTIVITY_MEMCPY_KIND_DTOH | CUPTI_ACTIVITY_MEMCPY_KIND_ATOH => {
            Direction::DeviceToHost
        }
        CUPTI_ACTIVITY_MEMCPY_KIND_DTOD
        | CUPTI_ACTIVITY_MEMCPY_KIND_ATOA
        | CUPTI_ACTIVITY_MEMCPY_KIND_ATOD
        | CUPTI_ACTIVITY_MEMCPY_KIND_DTOA => Direction::DeviceToDevice,
        CUPTI_ACTIVITY_MEMCPY_KIND_PTOP => Direction::Peer,
        CUPTI_ACTIVITY_MEMCPY_KIND_HTOH => Direction::HostToHost,
        _ => Direction::Unknown,
    }
}

/// The entry for a record of work on a stream. They share their fields' names, and no type.
macro_rules! on_stream {
    ($raw:ident, $name:expr, $activity:expr) => {
        Entry::Work {
            name: $name,
            activity: $activity,
            track: Track::Stream {
                device: $raw.deviceId,
                context: $raw.contextId,
                id: $raw.streamId,
            },
            times: [$raw.start, $raw.end],
            correlation: $raw.correlationId,
        }
    };
}

/// `None` for a kind that is of no use here.
///
/// # Safety
///
/// `record` must be a whole one, in a buffer that CUPTI has completed and that lasts for `'a`.
pub(super) unsafe fn decode<'a>(record: *const CUpti_Activity) -> Option<Entry<'a>> {
    // SAFETY: the kind tells which type it is, and its strings outlast the buffer.
    unsafe {
        Some(match (*record).kind {
            CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL => {
                let raw = record.cast::<CUpti_ActivityKernel9>().read();
                let activity = Activity::Kernel {
                    grid: [raw.gridX, raw.gridY, raw.gridZ].map(i32::cast_unsigned),
                    block: [raw.blockX, raw.blockY, raw.blockZ].map(i32::cast_unsigned),
                    shared_bytes: raw.staticSharedMemory.wrapping_add(raw.dynamicSharedMemory) as _,
                    registers: raw.registersPerThread.into(),
                };
                on_stream!(raw, text(raw.name), activity)
            }
            CUPTI_ACTIVITY_KIND_MEMCPY => {
                let raw = record.cast::<CUpti_ActivityMemcpy5>().read();
                let (bytes, direction) = (raw.bytes, direction(raw.copyKind));
                on_stream!(raw, direction.as_str().into(), Activity::Copy { bytes, direction })
            }
            CUPTI_ACTIVITY_KIND_MEMCPY2 => {
                let raw = record.cast::<CUpti_ActivityMemcpyPtoP4>().read();
                let (bytes, direction) = (raw.bytes, Direction::Peer);
                on_stream!(raw, direction.as_str().into(), Activity::Copy { bytes, direction })
            }
            CUPTI_ACTIVITY_KIND_MEMSET => {
                let raw = record.cast::<CUpti_ActivityMemset4>().read();
                on_stream!(raw, "fill".into(), Activity::Fill { bytes: raw.bytes })
            }
            CUPTI_ACTIVITY_KIND_DRIVER => call(&record.cast::<CUpti_ActivityAPI>().read(), false),
            CUPTI_ACTIVITY_KIND_RUNTIME => call(&record.cast::<CUpti_ActivityAPI>().read(), true),
            CUPTI_ACTIVITY_KIND_MARKER => {
                let raw = record.cast::<CUpti_ActivityMarker2>().read();
                let (id, at, flags) = (raw.id, raw.timestamp, raw.flags.0);
                if flags & CUPTI_ACTIVITY_FLAG_MARKER_END.0 != 0 {
                    return Some(Entry::End { id, at });
                }
                let (name, domain) = (text(raw.name), text(raw.domain));
                let mark = flags & CUPTI_ACTIVITY_FLAG_MARKER_INSTANTANEOUS.0 != 0;
                let track = Track::Thread { id: raw.objectId.pt.threadId };
                Entry::Begin { id, name, domain, track, at, mark }
            }
            CUPTI_ACTIVITY_KIND_MARKER_DATA => {
                let raw = record.cast::<CUpti_ActivityMarkerData>().read();
                let bits = raw.payload.metricValueUint64;
                let payload = match raw.payloadKind {
                    CUPTI_METRIC_VALUE_KIND_DOUBLE => Some(f64::from_bits(bits).into()),
                    CUPTI_METRIC_VALUE_KIND_INT64 => Some(bits.cast_signed().into()),
                    CUPTI_METRIC_VALUE_KIND_UINT64 if bits != 0 => Some(bits.into()),
                    _ => None,
                };
                let coloured = raw.flags.0 & CUPTI_ACTIVITY_FLAG_MARKER_COLOR_ARGB.0 != 0;
                let color = coloured.then_some(raw.color & 0xff_ffff);
                Entry::Look { id: raw.id, color, category: raw.category, payload }
            }
            CUPTI_ACTIVITY_KIND_NAME => {
                let raw = record.cast::<CUpti_ActivityName>().read();
                let track = match raw.objectKind {
                    CUPTI_ACTIVITY_OBJECT_THREAD => Track::Thread { id: raw.objectId.pt.threadId },
                    CUPTI_ACTIVITY_OBJECT_STREAM => {
                        let of = raw.objectId.dcs;
                        Track::Stream {
                            device: of.deviceId,
                            context: of.contextId,
                            id: of.streamId,
                        }
                    }
                    _ => return None,
                };
                Entry::Name { track, name: text(raw.name) }
            }
            _ => return None,
        })
    }
}

fn call(raw: &CUpti_ActivityAPI, runtime: bool) -> Entry<'static> {
    let domain = if runtime { CUPTI_CB_DOMAIN_RUNTIME_API } else { CUPTI_CB_DOMAIN_DRIVER_API };
    let mut name = ptr::null();
    // SAFETY: the output is valid, and is then null or a static C string.
    let name = unsafe {
        _ = cuptiGetCallbackName(domain, raw.cbid, &mut name);
        if name.is_null() { "unknown call" } else { plain_name(CStr::from_ptr(name)) }
    };
    Entry::Work {
        name: name.into(),
        activity: Activity::Call { runtime },
        track: Track::Thread { id: raw.threadId },
        times: [raw.start, raw.end],
        correlation: raw.correlationId,
    }
}

//! Starting and ending a recording.
#![allow(unsafe_code)]

use std::fmt;
use std::fs::File;
use std::panic::{AssertUnwindSafe, Location, catch_unwind, resume_unwind};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use cuda_sys::cupti::*;

use super::buffers::{self, LOGS};
use super::log::Log;
use super::subscriber::{Claim, Kind};
use super::{Timeline, calls};
use crate::callback::spawn;
use crate::check;
use crate::context::Context;
use crate::error::{Error, Result, report};
use crate::profiling::nvtx::{self, names, tool};
use crate::raw::{Mutex, check_may_call, is_forked_child, lock, rank};

const KINDS: [CUpti_ActivityKind; 7] = [
    CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
    CUPTI_ACTIVITY_KIND_MEMCPY,
    CUPTI_ACTIVITY_KIND_MEMCPY2,
    CUPTI_ACTIVITY_KIND_MEMSET,
    CUPTI_ACTIVITY_KIND_MARKER,
    CUPTI_ACTIVITY_KIND_MARKER_DATA,
    CUPTI_ACTIVITY_KIND_NAME,
];

/// Runs `f`, waits for the GPU, and writes what happened to `path`, for
/// [Perfetto](https://ui.perfetto.dev) to open. It returns `f`'s result and the timeline, which prints
/// as a summary. If `f` panics, the file is still written.
///
/// # Errors
///
/// It fails as [`Recorder::start`] and [`Recorder::finish`] do, and with `Io` if the file cannot be
/// written. If recording cannot start or the file cannot be opened, `f` is not run.
#[track_caller]
pub fn trace<R>(path: impl AsRef<Path>, f: impl FnOnce() -> R) -> Result<(R, Timeline)> {
    let (path, caller) = (path.as_ref(), Location::caller());
    let recorder = Recorder::start(RecorderOptions::new())?;
    // What the file has stays until there is something to replace it.
    if let Err(why) = File::options().append(true).create(true).open(path) {
        return Err(Error::io(format_args!("write {}", path.display()), why));
    }
    let outcome = catch_unwind(AssertUnwindSafe(f));
    let saved = recorder.finish().and_then(|timeline| timeline.save(path).map(|()| timeline));
    match (outcome, saved.map_err(|error| error.at(caller))) {
        (Ok(result), saved) => saved.map(|timeline| (result, timeline)),
        (Err(panic), saved) => {
            report(saved.map(drop));
            resume_unwind(panic)
        }
    }
}

/// How to make a [`Recorder`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecorderOptions {
    max_bytes: usize,
    calls: bool,
}

impl RecorderOptions {
    /// Returns the defaults: calls are recorded, and the records may take 256 MiB.
    pub fn new() -> Self {
        Self { max_bytes: 256 << 20, calls: true }
    }

    /// Sets the memory for the records, at about 100 bytes each, and their names. Once it is full,
    /// further records are [dropped](Timeline::dropped). CUPTI is lent up to 64 MiB besides.
    #[must_use]
    pub fn max_bytes(self, max_bytes: usize) -> Self {
        Self { max_bytes, ..self }
    }

    /// Sets whether to record the calls of the driver and the runtime, which are most of the records.
    #[must_use]
    pub fn calls(self, calls: bool) -> Self {
        Self { calls, ..self }
    }
}

impl Default for RecorderOptions {
    fn default() -> Self {
        Self::new()
    }
}

/// Records the whole process until it is finished. Several can run at once, and dropping one discards
/// its records.
///
/// ```no_run
/// # cuda_sim::install_if_no_gpu();
/// use cuda_safe::cupti::{Recorder, RecorderOptions};
///
/// let stream = cuda_safe::Context::primary(0)?.new_stream()?;
/// let recorder = Recorder::start(RecorderOptions::new().calls(false))?;
/// stream.upload(&[1, 2, 3])?;
/// for record in recorder.finish()?.records() {
///     println!("{} took {:?}", record.name(), record.duration());
/// }
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[doc(alias("cuptiActivityEnable", "hipRegisterActivityCallback"))]
#[must_use = "the recording ends when this is dropped"]
pub struct Recorder {
    log: Arc<Mutex<rank::Log, Option<Log>>>,
    claims: Vec<Claim>,
}

impl Recorder {
    /// Loads CUPTI, and starts recording the work that is queued from now on.
    ///
    /// # Errors
    ///
    /// It fails with `MissingLibrary` if CUPTI is not found, and with `Profiler` if another tool is
    /// using CUPTI.
    #[track_caller]
    pub fn start(options: RecorderOptions) -> Result<Self> {
        let start = || {
            let mut claims = vec![calls::claim(Kind::Records, switch_records)?];
            if options.calls {
                claims.push(calls::claim(Kind::CallRecords, switch_calls)?);
            }
            // What CUPTI has dropped so far is not this one's loss.
            buffers::flush(false)?;
            let log = Log::new(now()?, options.max_bytes, options.calls);
            let log = Arc::new(Mutex::new(Some(log)));
            lock(&LOGS).push(Arc::clone(&log));
            names::repeat();
            Ok(Self { log, claims })
        };
        let caller = Location::caller();
        start().map_err(|error: Error| error.at(caller))
    }

    /// Waits for every primary context, and every other context that this crate has, and returns the
    /// records.
    ///
    /// Work that cannot be waited for, as after a kernel's fault, counts as
    /// [dropped](Timeline::dropped). That is not an error here, so that the other records can be seen.
    ///
    /// # Errors
    ///
    /// It fails with `Profiler` if CUPTI cannot deliver its records.
    #[doc(alias = "cuptiActivityFlushAll")]
    #[track_caller]
    pub fn finish(self) -> Result<Timeline> {
        check_may_call()?;
        Context::all_live().iter().for_each(|ctx| _ = ctx.wait_for_gpu());
        let caller = Location::caller();
        let ended = buffers::flush(true).and_then(|()| now()).map_err(|error| error.at(caller))?;
        let log = lock(&self.log).take();
        Ok(log.expect("only this takes it").finish(ended))
    }
}

fn now() -> Result<u64> {
    let mut time = 0;
    // SAFETY: the output is valid.
    unsafe { check!(cuptiGetTimestamp(&mut time)) }.map(|()| time)
}

fn switch_kinds(kinds: &[CUpti_ActivityKind], on: bool) -> Result<()> {
    // SAFETY: they take no pointers.
    let each = |kind: &CUpti_ActivityKind| unsafe {
        if on { check!(cuptiActivityEnable(*kind)) } else { check!(cuptiActivityDisable(*kind)) }
    };
    kinds.iter().map(each).fold(Ok(()), Result::and)
}

fn switch_calls(_: CUpti_SubscriberHandle, on: bool) -> Result<()> {
    switch_kinds(&[CUPTI_ACTIVITY_KIND_DRIVER, CUPTI_ACTIVITY_KIND_RUNTIME], on)
}

fn switch_records(_: CUpti_SubscriberHandle, on: bool) -> Result<()> {
    /// Whether NVTX goes to CUPTI because we sent it there, and not to a tool of the user's.
    static ATTACHED: OnceLock<bool> = OnceLock::new();
    if on {
        buffers::register()?;
        // SAFETY: it takes no pointers.
        unsafe { check!(cuptiSetThreadIdType(CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM))? };
        ATTACHED.get_or_init(|| {
            let table = cuda_sys::nvtx::export_table().map_or(std::ptr::null(), |get| get as _);
            // SAFETY: that is the function which it expects.
            !nvtx::has_tool() && unsafe { InitializeInjectionNvtx2(table) } != 0
        });
    }
    if ATTACHED.get() == Some(&true) {
        tool::set_listening(on);
    }
    // The flush gets the buffers back.
    switch_kinds(&KINDS, on).and(if on { Ok(()) } else { buffers::flush(true) })
}

impl Drop for Recorder {
    fn drop(&mut self) {
        let (log, mut claims) = (Arc::clone(&self.log), std::mem::take(&mut self.claims));
        if is_forked_child() {
            return std::mem::forget(claims);
        }
        let end = move || {
            lock(&LOGS).retain(|other| !Arc::ptr_eq(other, &log));
            // The first flushes, so it goes last.
            claims.reverse();
            drop(claims);
        };
        if check_may_call().is_ok() { end() } else { spawn(Box::new(end)) }
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recorder").finish_non_exhaustive()
    }
}

//! NCCL's handle, with a deadline on every call.
//!
//! It is of the non-blocking kind, since only that can be aborted safely: a call returns at once,
//! and is then polled.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use cuda_sys::nccl::*;

use crate::check;
use crate::context::{Context, Poison, Reach};
use crate::error::{Code, Error, Result, report};
use crate::raw::{Handle, Ownership};

/// An ordinary call is over well within this, so that long is spent awake.
const SPIN: Duration = Duration::from_millis(1);

/// Its methods need the context current.
pub(super) struct Link {
    /// Not to be used after a failure.
    pub(super) raw: Handle<ncclComm_t>,
    pub(super) timeout: Duration,
    failure: Option<Arc<Failed>>,
    /// Whether an abort may leave wrong output.
    pub(super) has_work: bool,
    pub(super) ownership: Ownership,
    pub(super) ctx: Context,
}

struct Failed {
    why: Failure,
    heard: AtomicBool,
}

pub(super) enum Failure {
    Late(&'static str, Duration),
    Status(&'static str, ncclResult_t, String),
    /// The work could not be watched.
    Unwatched(String),
}

impl Failure {
    pub(super) fn of(function: &'static str, status: ncclResult_t) -> Self {
        // SAFETY: it takes a null handle, and returns a C string that is never freed.
        let log =
            unsafe { ncclGetLastError(ptr::null_mut()).as_ref().map(|text| CStr::from_ptr(text)) };
        let log = log.filter(|_| TABLE.load().is_ok()).map(CStr::to_string_lossy);
        Self::Status(function, status, log.unwrap_or_default().into())
    }
}

impl Poison for Failed {
    fn error(&self) -> Error {
        self.heard.store(true, Ordering::Relaxed);
        let error = match &self.why {
            Failure::Late(function, timeout) => Error::network(format!(
                "{function} did not end within {timeout:?}: another rank is dead, late or out of step"
            )),
            Failure::Status(function, status, log) => {
                Error::from_code(function, Code::Nccl(*status)).with_log(log)
            }
            Failure::Unwatched(why) => Error::network(format!("NCCL's work was given up: {why}")),
        };
        error.with_note("the communicator has failed; drop it, and discard its output".into())
    }
}

impl Link {
    pub(super) fn new(
        ctx: &Context,
        raw: ncclComm_t,
        timeout: Duration,
        ownership: Ownership,
    ) -> Self {
        Self {
            raw: Handle(raw),
            timeout,
            failure: None,
            has_work: false,
            ownership,
            ctx: ctx.clone(),
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        self.failure.as_ref().map_or(Ok(()), |failure| Err(failure.error()))
    }

    pub(super) fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// What has become of the last call, and of the connections.
    pub(super) fn status(&self) -> ncclResult_t {
        let mut status = ncclSuccess;
        // SAFETY: the handle is live and the output valid.
        match unsafe { ncclCommGetAsyncError(self.raw.0, &mut status) } {
            done if done == ncclSuccess => status,
            failed => failed,
        }
    }

    /// Waits for the end of a call that returned `status`.
    fn outcome(&self, function: &'static str, mut status: ncclResult_t) -> Result<(), Failure> {
        let began = Instant::now();
        while status == ncclInProgress {
            let waited = began.elapsed();
            if waited < SPIN {
                thread::yield_now()
            } else {
                thread::sleep(SPIN / 10)
            }
            // The clock is read first, so that a pause of this thread cannot make a finished call late.
            status = self.status();
            // Only an abort keeps the call from queueing its work after all.
            if status == ncclInProgress && waited > self.timeout && self.ownership.is_owned() {
                return Err(Failure::Late(function, self.timeout));
            }
        }
        if status == ncclSuccess { Ok(()) } else { Err(Failure::of(function, status)) }
    }

    /// Waits for the end of a call, and gives the communicator up if that fails.
    pub(super) fn settle(&mut self, function: &'static str, status: ncclResult_t) -> Result<()> {
        self.outcome(function, status).unwrap_or_else(|why| self.fail(why));
        self.check()
    }

    /// Makes the work that is queued end, and everything later fail.
    pub(super) fn fail(&mut self, why: Failure) {
        if self.has_failed() {
            return;
        }
        let failure = self.failure.insert(Arc::new(Failed { why, heard: AtomicBool::new(false) }));
        if self.has_work {
            self.ctx.poison(Arc::downgrade(failure) as _, Reach::Everything);
        }
        if self.ownership.is_owned() && !self.raw.0.is_null() {
            // SAFETY: the handle is ours, no other call of it is running, and none follows.
            let abort = || unsafe { check!(ncclCommAbort(self.raw.0)) };
            // The kernels must end even if the context cannot be made current.
            report(self.ctx.with_current(abort).unwrap_or_else(|_| abort()));
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        // The alarm ends here, so a failure that nobody has heard of has no other way out.
        if self.failure.as_ref().is_some_and(|failed| !failed.heard.load(Ordering::Relaxed)) {
            report(self.check());
        }
        if self.has_failed() || !self.ownership.is_owned() {
            return;
        }
        self.has_work = false;
        // SAFETY: the handle is ours, and its work has run. Finalising sends what is still on its way.
        report(self.ctx.clone().scope(|| unsafe {
            self.settle("ncclCommFinalize", ncclCommFinalize(self.raw.0))?;
            check!(ncclCommDestroy(self.raw.0))
        }));
    }
}

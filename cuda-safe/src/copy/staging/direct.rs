//! The fallback when no memory can be pinned: the driver gets the plain memory itself.
#![allow(unsafe_code)]

use std::ops::Range;

use super::transfer::{Host, Transfer};
use crate::context::Context;
use crate::error::{Error, Result};

pub(super) fn copy(transfer: &Transfer<'_>, range: Range<usize>) -> Result<()> {
    let (Host::Memory(runs), mut queued) = (transfer.host, Ok(())) else {
        unreachable!("a file has its own fallback");
    };
    runs.each(range, &mut |place, plain| {
        if queued.is_ok() {
            // SAFETY: `finish` outlasts the use of the run.
            queued = unsafe { transfer.queue(place, plain) };
        }
    });
    // The slice may itself be pinned, and then the driver has not staged it.
    queued.and(sync_or_abort(transfer.stream.context(), || transfer.stream.wait_for_gpu()))
}

/// Returns only when the GPU has let go of a borrowed slice, which `wait` would show.
pub(crate) fn sync_or_abort(ctx: &Context, wait: impl Fn() -> Result<()>) -> Result<()> {
    let stopped = |outcome: &Result<()>| outcome.as_ref().err().is_none_or(Error::has_stopped_gpu);
    // A hardware error that outlasts every wait has ended the context's work too.
    let ended = |last: Result<()>| last.err().is_none_or(|error| error.is_fatal());
    let outcome = wait();
    if !stopped(&outcome) && !stopped(&wait()) && !stopped(&ctx.wait_for_gpu()) && !ended(wait()) {
        // Borrowed memory cannot be leaked, and returning would let the caller free it.
        eprintln!(
            "cuda-safe: cannot tell whether the GPU still uses a borrowed slice: {outcome:?}"
        );
        std::process::abort();
    }
    outcome
}

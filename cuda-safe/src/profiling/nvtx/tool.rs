//! Whether anybody listens.

use std::ffi::CString;
use std::fmt::{Display, Write};
use std::sync::atomic::{AtomicU8, Ordering};

const UNKNOWN: u8 = 0;
const ABSENT: u8 = 1;
const PRESENT: u8 = 2;

static STATE: AtomicU8 = AtomicU8::new(UNKNOWN);

/// Returns whether a profiler, or a recorder of this crate, receives this module's annotations.
#[inline]
pub fn has_tool() -> bool {
    let state = STATE.load(Ordering::Acquire);
    state != ABSENT && (state == PRESENT || look())
}

#[cold]
fn look() -> bool {
    let found = if cuda_sys::nvtx::has_tool() { PRESENT } else { ABSENT };
    let before = STATE.compare_exchange(UNKNOWN, found, Ordering::AcqRel, Ordering::Acquire);
    before.err().unwrap_or(found) == PRESENT
}

/// For a tool that we have attached, and that listens only at times.
#[cfg(feature = "cupti")]
pub(crate) fn set_listening(listening: bool) {
    STATE.store(if listening { PRESENT } else { ABSENT }, Ordering::Release);
}

/// If formatting fails, the result is what came before that.
pub(super) fn c_text(text: impl Display) -> CString {
    let mut whole = String::new();
    _ = write!(whole, "{text}");
    if whole.contains('\0') {
        whole = whole.replace('\0', "\u{fffd}");
    }
    CString::new(whole).unwrap_or_default()
}

//! Remembers the driver's handles of linked kernels.
//!
//! `cudaLaunchKernel` looks its kernel up on every call, which is about 3% of a launch. Each thread
//! keeps a small table of the answers, so that a launch can go straight to the driver with no lock.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::hash::BuildHasher;
use std::ptr;
use std::sync::Once;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use cuda_sys::driver::CUfunction;
use rustc_hash::FxBuildHasher;

use crate::error::Result;

/// A context's id, and the address that the runtime knows a kernel by.
type Key = (u64, *const c_void);

/// Two kernels that share an entry take turns in it, and are looked up as the runtime would.
const ENTRIES: usize = 256;

thread_local! {
    static KNOWN: [Cell<(Key, CUfunction)>; ENTRIES] =
        const { [const { Cell::new(((0, ptr::null()), ptr::null_mut())) }; ENTRIES] };
}

/// The runtime unloads linked kernels when the process exits, while other threads may still launch.
static EXITING: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    safe fn atexit(handler: extern "C" fn()) -> c_int;
}

extern "C" fn note_exit() {
    EXITING.store(true, Relaxed);
}

/// Returns the handle that `look_up` last gave for `key`, or else asks it. No context has the id 0.
#[inline]
pub(super) fn remembered(
    key: Key,
    look_up: impl FnOnce() -> Result<CUfunction>,
) -> Result<CUfunction> {
    let index = FxBuildHasher.hash_one(key) as usize % ENTRIES;
    let (known, handle) = KNOWN.with(|entries| entries[index].get());
    if known == key && !EXITING.load(Relaxed) {
        return Ok(handle);
    }
    look_up().inspect(|handle| remember(index, key, *handle))
}

#[cold]
fn remember(index: usize, key: Key, handle: CUfunction) {
    // Handlers run in reverse order, so this one runs before those that the kernels' files added.
    static WATCHING: Once = Once::new();
    WATCHING.call_once(|| _ = atexit(note_exit));
    KNOWN.with(|entries| entries[index].set((key, handle)));
}

#[test]
fn a_handle_is_reused_only_for_its_own_kernel_and_context_and_not_at_exit() {
    let find = |context: u64, kernel: usize, answer: usize| {
        let key = (context, ptr::without_provenance(kernel));
        remembered(key, || Ok(ptr::without_provenance_mut(answer))).unwrap().addr()
    };
    for answer in 0..8 * ENTRIES {
        let (context, kernel) = (1 + answer as u64 / 4, 16 * (answer % 4));
        assert_eq!([find(context, kernel, answer), find(context, kernel, 0)], [answer; 2]);
    }
    find(1, 16, 7);
    note_exit();
    assert_eq!(find(1, 16, 8), 8);
    EXITING.store(false, Relaxed);
}

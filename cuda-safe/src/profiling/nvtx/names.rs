//! Names for threads, streams and events. The first two are kept, for a recorder that starts later.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::CString;
use std::sync::{Arc, Weak};

use cuda_sys::nvtx::{nvtxNameCuEventA, nvtxNameCuStreamA, nvtxNameOsThreadA};

use super::has_tool;
use super::tool::c_text;
#[cfg(feature = "cupti")]
use crate::raw::lock;
use crate::raw::{Mutex, checked_lock, rank};
use crate::stream::{Event, Stream, StreamState};

static THREADS: Mutex<rank::List, BTreeMap<u32, CString>> = Mutex::new(BTreeMap::new());
/// By the id of the stream's queue.
static STREAMS: Mutex<rank::List, BTreeMap<u64, NamedStream>> = Mutex::new(BTreeMap::new());

type NamedStream = (Weak<StreamState>, CString);

/// Forgets a thread's name when it ends, since its number may be used again.
struct NamedThread(u32);

impl Drop for NamedThread {
    fn drop(&mut self) {
        _ = checked_lock(&THREADS).map(|mut all| all.remove(&self.0));
    }
}

#[cfg(target_os = "linux")]
fn thread_id() -> u32 {
    // SAFETY: the call takes no arguments.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

#[cfg(windows)]
fn thread_id() -> u32 {
    #[link(name = "kernel32")]
    unsafe extern "system" {
        safe fn GetCurrentThreadId() -> u32;
    }
    GetCurrentThreadId()
}

/// Names the calling thread.
#[doc(alias = "nvtxNameOsThread")]
pub fn name_thread(name: &str) {
    thread_local! {
        static THIS: NamedThread = NamedThread(thread_id());
    }
    let name = c_text(name);
    _ = THIS
        .try_with(|this| checked_lock(&THREADS).map(|mut all| all.insert(this.0, name.clone())));
    if has_tool() {
        // SAFETY: the text lasts for the call.
        unsafe { nvtxNameOsThreadA(thread_id(), name.as_ptr()) };
    }
}

impl Stream {
    /// Names it for profilers.
    #[doc(alias("nvtxNameCuStream", "nvtxNameCudaStream"))]
    pub fn set_name(&self, name: &str) {
        let (name, Ok(mut all)) = (c_text(name), checked_lock(&STREAMS)) else { return };
        // A capture's own streams never run anything.
        if self.recording().is_none() {
            all.retain(|_, (stream, _)| stream.strong_count() > 0);
            all.insert(self.queue().id, (Arc::downgrade(self.state()), name.clone()));
            drop(all);
            self.state().name_for_tool(&name);
        }
    }
}

impl StreamState {
    fn name_for_tool(&self, name: &CString) {
        if has_tool() {
            // A tool takes the default stream to be that of the current context.
            _ = self.with_handle(|raw| {
                // SAFETY: the handle is live, and the text lasts for the call.
                unsafe { nvtxNameCuStreamA(raw, name.as_ptr()) }
            });
        }
    }
}

impl Event {
    /// Names it for profilers.
    #[doc(alias("nvtxNameCuEvent", "nvtxNameCudaEvent"))]
    pub fn set_name(&self, name: &str) {
        if has_tool() {
            // SAFETY: the handle is live, and the text lasts for the call.
            unsafe { nvtxNameCuEventA(self.as_raw(), c_text(name).as_ptr()) };
        }
    }
}

/// Sends the names that are kept again, if there is a tool.
#[cfg(feature = "cupti")]
pub(crate) fn repeat() {
    if !has_tool() {
        return;
    }
    let (threads, streams) = (lock(&THREADS).clone(), lock(&STREAMS).clone());
    for (thread, name) in threads {
        // SAFETY: the text lasts for the call.
        unsafe { nvtxNameOsThreadA(thread, name.as_ptr()) };
    }
    for (stream, name) in streams.values() {
        if let Some(state) = stream.upgrade() {
            state.name_for_tool(name);
        }
    }
}

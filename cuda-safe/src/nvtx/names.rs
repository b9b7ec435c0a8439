//! Names for threads, streams and events. The first two are kept, for a recorder that starts later.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::CString;
use std::sync::{Arc, Mutex, Weak};

use cuda_sys::nvtx::{nvtxNameCuEventA, nvtxNameCuStreamA, nvtxNameOsThreadA};

use super::has_tool;
use super::tool::c_text;
use crate::fork::checked_lock;
use crate::stream::Shared;
use crate::{Event, Stream};

static THREADS: Mutex<BTreeMap<u32, CString>> = Mutex::new(BTreeMap::new());
/// By the stream's number.
static STREAMS: Mutex<BTreeMap<u64, (Weak<Shared>, CString)>> = Mutex::new(BTreeMap::new());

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
        all.retain(|_, (stream, _)| stream.strong_count() > 0);
        all.insert(self.0.number, (Arc::downgrade(&self.0), name.clone()));
        drop(all);
        if has_tool() {
            // A tool takes the default stream to be that of the current context.
            _ = self.context().with_current(|| {
                // SAFETY: the handle is live, and the text lasts for the call.
                unsafe { nvtxNameCuStreamA(self.as_raw(), name.as_ptr()) }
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
    let (threads, streams) = (crate::lock(&THREADS).clone(), crate::lock(&STREAMS).clone());
    for (thread, name) in threads {
        // SAFETY: the text lasts for the call.
        unsafe { nvtxNameOsThreadA(thread, name.as_ptr()) };
    }
    for (stream, name) in streams.values() {
        if let Some(shared) = stream.upgrade() {
            Stream(shared).set_name(&name.to_string_lossy());
        }
    }
}

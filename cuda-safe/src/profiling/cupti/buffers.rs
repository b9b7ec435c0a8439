//! The memory that CUPTI writes its records into, and the way from there to each recorder's log.
#![allow(unsafe_code)]

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use cuda_sys::cupti::*;
use cuda_sys::driver::CUcontext;

use super::decode::decode;
use super::log::Log;
use crate::check;
use crate::error::Result;
use crate::raw::{Mutex, lock, rank};

/// CUPTI takes one for each thread that it records.
const BUFFER: Layout = Layout::new::<[u64; 32 << 10]>();
const MOST_BUFFERS: usize = 256;

static LENT: AtomicUsize = AtomicUsize::new(0);

/// It is never held during a call of CUPTI that could complete a buffer.
pub(super) static LOGS: Mutex<rank::Recorders, Vec<SharedLog>> = Mutex::new(Vec::new());

pub(super) fn register() -> Result<()> {
    // SAFETY: both are plain functions.
    unsafe { check!(cuptiActivityRegisterCallbacks(Some(lend), Some(take_back))) }
}

/// Has every record so far sent to the logs. If `forced`, so are those of work that has not run.
pub(super) fn flush(forced: bool) -> Result<()> {
    let flags = if forced { CUPTI_ACTIVITY_FLAG_FLUSH_FORCED.0 as _ } else { 0 };
    let mut dropped = 0;
    // SAFETY: the output is valid, and a null context means the whole process.
    unsafe {
        check!(cuptiActivityFlushAll(flags))?;
        check!(cuptiActivityGetNumDroppedRecords(ptr::null_mut(), 0, &mut dropped))?;
    }
    each_log(|log| log.dropped += dropped as u64);
    Ok(())
}

fn each_log(mut f: impl FnMut(&mut Log)) {
    lock(&LOGS).iter().for_each(|log| lock(log).iter_mut().for_each(&mut f));
}

/// Given none, CUPTI drops records and counts them.
unsafe extern "C" fn lend(buffer: *mut *mut u8, size: *mut usize, most_records: *mut usize) {
    let allowed = LENT.fetch_add(1, Ordering::Relaxed) < MOST_BUFFERS;
    // SAFETY: the layout is not empty, and the three outputs are valid.
    unsafe {
        *buffer = if allowed { alloc_zeroed(BUFFER) } else { ptr::null_mut() };
        (*size, *most_records) = (if (*buffer).is_null() { 0 } else { BUFFER.size() }, 0);
        if (*buffer).is_null() {
            LENT.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

unsafe extern "C" fn take_back(_: CUcontext, _: u32, buffer: *mut u8, _: usize, valid: usize) {
    if buffer.is_null() {
        return;
    }
    let mut record = ptr::null_mut();
    // SAFETY: it is a buffer from `lend`, which CUPTI has finished with.
    unsafe {
        loop {
            match cuptiActivityGetNextRecord(buffer, valid, &mut record) {
                CUPTI_SUCCESS => {}
                CUPTI_ERROR_MAX_LIMIT_REACHED => break,
                // One that was still being written. There is no way past it.
                _ => break each_log(|log| log.dropped += 1),
            }
            if let Some(entry) = decode(record) {
                each_log(|log| log.add(entry.clone()));
            }
        }
        dealloc(buffer, BUFFER);
    }
    LENT.fetch_sub(1, Ordering::Relaxed);
}

type SharedLog = Arc<Mutex<rank::Log, Option<Log>>>;

//! Sharing buffers and events with other processes on this machine.
//!
//! One process exports a handle, and sends its bytes by any means. Another opens it. They pass the
//! memory back and forth with [`Stream::release`] and [`Stream::acquire`] on shared events, and a
//! message for each: a wait on an event covers only what had been recorded when it was queued.
//!
//! The exporter must outlive the other's use. Where it may not, share
//! [physical memory](crate::virtual_memory::Reservation::export), which any party keeps alive.
#![allow(unsafe_code)]

use std::ptr;

use bytemuck::Pod;
use cuda_sys::driver::*;

use crate::context::Context;
use crate::error::{Error, Result};
use crate::memory::{Allocation, Buffer, Kind, Memory, bytes_of};
use crate::raw::{Ownership, driver};
use crate::stream::{Event, Stream};

/// The driver shares whole blocks of this size, and would put other small buffers in the same one.
const BLOCK: usize = 2 << 20;

const RAW: usize = CU_IPC_HANDLE_SIZE as usize;

/// Names a buffer to another process, for as long as that buffer lives.
///
/// ```no_run
/// # cuda_sim::install_if_no_gpu();
/// use cuda_safe::{Context, ipc::MemoryHandle};
///
/// // In the exporting process:
/// let buffer = Context::primary(0)?.new_stream()?.zeros_shareable::<f32>(4)?;
/// let message = buffer.export()?.to_bytes();
///
/// // In another process, which has received the message:
/// let handle = MemoryHandle::from_bytes(&message)?;
/// // SAFETY: the exporter keeps the buffer, and does not use it meanwhile.
/// let shared = unsafe { Context::primary(0)?.import_buffer::<f32>(handle)? };
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryHandle {
    raw: [u8; RAW],
    bytes: u64,
}

/// Names an event to another process, for as long as that event lives.
///
/// ```no_run
/// # cuda_sim::install_if_no_gpu();
/// use cuda_safe::{Context, EventOptions, ipc::EventHandle};
///
/// // In the exporting process:
/// let event = Context::primary(0)?.new_event_with(EventOptions::new().shareable(true))?;
/// let message = event.export()?.to_bytes();
///
/// // In another process, which has received the message:
/// let handle = EventHandle::from_bytes(&message)?;
/// // SAFETY: the exporter keeps the event.
/// let shared = unsafe { Context::primary(0)?.import_event(handle)? };
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EventHandle([u8; RAW]);

#[track_caller]
pub(crate) fn exactly<const N: usize>(bytes: &[u8]) -> Result<[u8; N]> {
    match bytes.try_into() {
        Ok(array) => Ok(array),
        Err(_) => Err(Error::invalid(format!("the handle has {} bytes, not {N}", bytes.len()))),
    }
}

impl MemoryHandle {
    /// How many bytes it is sent as.
    pub const SIZE: usize = RAW + 8;

    /// Returns the bytes to send to the other process.
    pub fn to_bytes(self) -> [u8; Self::SIZE] {
        let mut all = [0; Self::SIZE];
        all[..RAW].copy_from_slice(&self.raw);
        all[RAW..].copy_from_slice(&self.bytes.to_le_bytes());
        all
    }

    /// Rebuilds a handle from the result of [`to_bytes`](Self::to_bytes).
    ///
    /// # Errors
    ///
    /// It fails with `InvalidArgument` unless there are [`SIZE`](Self::SIZE) bytes. Their contents are
    /// not checked.
    #[track_caller]
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let all = exactly::<{ Self::SIZE }>(bytes)?;
        Ok(Self { raw: exactly(&all[..RAW])?, bytes: u64::from_le_bytes(exactly(&all[RAW..])?) })
    }
}

impl EventHandle {
    /// How many bytes it is sent as.
    pub const SIZE: usize = RAW;

    /// Returns the bytes to send to the other process.
    pub fn to_bytes(self) -> [u8; Self::SIZE] {
        self.0
    }

    /// Rebuilds a handle from the result of [`to_bytes`](Self::to_bytes).
    ///
    /// # Errors
    ///
    /// It fails with `InvalidArgument` unless there are [`SIZE`](Self::SIZE) bytes. Their contents are
    /// not checked.
    #[track_caller]
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        exactly(bytes).map(Self)
    }
}

impl Stream {
    /// Allocates a buffer that can be [exported](Buffer::export), and queues zeroing it. It is not from
    /// a pool, so it takes a multiple of 2 MiB, costs about 100 µs, and dropping it may wait for the
    /// whole device.
    ///
    /// # Errors
    ///
    /// It fails with `OutOfMemory` if the device has no room, with `InvalidArgument` if the size
    /// overflows, and with `Capture` during a capture.
    #[track_caller]
    pub fn zeros_shareable<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        self.check_live("allocating a buffer to share")?;
        let (ctx, bytes) = (self.context(), bytes_of::<T>(len)?);
        if bytes == 0 {
            return self.zeros(len);
        }
        let (mut address, padded) = (0, bytes.next_multiple_of(BLOCK));
        ctx.scope(|| {
            // SAFETY: the output is valid.
            ctx.with_room(padded, || unsafe { driver!(cuMemAlloc(&mut address, padded)) })?;
            let memory = Allocation::new(ctx, address, bytes, Kind::Device, Ownership::owned());
            // SAFETY: all of it is ours, and its drop waits for this stream.
            self.submit_untracked(|raw| unsafe {
                driver!(cuMemsetD8Async(address, 0, padded, raw))
            })?;
            Ok(Buffer::wrap(memory.after(self), len))
        })
    }
}

impl<T: Pod> Buffer<T> {
    /// Waits for the work that writes the buffer, and returns a handle that another process can
    /// [open](Context::import_buffer).
    ///
    /// # Errors
    ///
    /// It fails with `InvalidArgument` if the buffer is empty, or did not come from
    /// [`Stream::zeros_shareable`] or `cuMemAlloc`.
    #[doc(alias("cuIpcGetMemHandle", "cudaIpcGetMemHandle", "hipIpcGetMemHandle"))]
    #[track_caller]
    pub fn export(&self) -> Result<MemoryHandle> {
        let (region, mut raw) = (self.view().region, CUipcMemHandle::default());
        let refused = || Error::invalid("only a buffer from `zeros_shareable` can be exported");
        let Some(read) = region.access(false) else {
            return Err(Error::invalid("an empty buffer cannot be exported"));
        };
        self.context().scope(|| {
            // The handle stands for the start of the allocation.
            if !region.is_plain_device_memory() || extent(self.as_raw())?.0 != self.as_raw() {
                return Err(refused());
            }
            read.borrow_on_host()?;
            // SAFETY: the output is valid, and the memory live.
            unsafe { driver!(cuIpcGetMemHandle(&mut raw, self.as_raw())) }
        })?;
        Ok(MemoryHandle { raw: bytemuck::cast(raw.reserved), bytes: region.bytes as u64 })
    }
}

/// The start and the size of the allocation that `address` lies in.
fn extent(address: CUdeviceptr) -> Result<(CUdeviceptr, usize)> {
    let (mut start, mut bytes) = (0, 0);
    // SAFETY: both outputs are valid.
    unsafe { driver!(cuMemGetAddressRange(&mut start, &mut bytes, address))? };
    Ok((start, bytes))
}

impl Event {
    /// Returns a handle that another process can [open](Context::import_event).
    ///
    /// # Errors
    ///
    /// It fails with the driver's error unless the event was made
    /// [shareable](crate::EventOptions::shareable).
    #[doc(alias("cuIpcGetEventHandle", "cudaIpcGetEventHandle", "hipIpcGetEventHandle"))]
    #[track_caller]
    pub fn export(&self) -> Result<EventHandle> {
        let mut raw = CUipcEventHandle::default();
        // SAFETY: the output is valid, and the event live.
        let export = || unsafe { driver!(cuIpcGetEventHandle(&mut raw, self.as_raw())) };
        let hint = |error: Error| error.with_note("the event must be made `shareable`".into());
        self.context().scope(export).map_err(hint)?;
        Ok(EventHandle(bytemuck::cast(raw.reserved)))
    }
}

const OWN_HANDLE: &str = "a handle opens only in another process, while its exporter lives, \
    and in one context of each device";

impl Context {
    /// Opens another process's buffer. Dropping the result waits for its last use, and closes it.
    ///
    /// # Errors
    ///
    /// It fails with `InvalidArgument` if the buffer's size is not a multiple of `T`'s, or the handle
    /// claims more bytes than the buffer has. The driver refuses a handle of this process or of one
    /// that has ended. It also lets only one context of this device open the buffers of any one
    /// exporting device.
    ///
    /// # Safety
    ///
    /// The handle must come from [`Buffer::export`], and the exporter must keep that buffer until the
    /// result, and any graph or texture that holds it, has been dropped. Each use here must be ordered
    /// against the other parties' uses, as by [`Stream::acquire`] and [`Stream::release`]. Each opening
    /// is a party.
    #[doc(alias("cuIpcOpenMemHandle", "cudaIpcOpenMemHandle", "hipIpcOpenMemHandle"))]
    #[doc(alias("cuIpcCloseMemHandle", "cudaIpcCloseMemHandle", "hipIpcCloseMemHandle"))]
    #[track_caller]
    pub unsafe fn import_buffer<T: Pod>(&self, handle: MemoryHandle) -> Result<Buffer<T>> {
        let (bytes, size) = (handle.bytes as usize, size_of::<T>());
        if bytes.checked_rem(size) != Some(0) {
            return Err(Error::invalid(format!(
                "the exported buffer's {bytes} bytes do not divide into elements of {size} bytes"
            )));
        }
        let (mut address, raw) = (0, CUipcMemHandle { reserved: bytemuck::cast(handle.raw) });
        let flags = CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS.0 as _;
        self.scope(|| {
            // SAFETY: the output is valid, and the caller vouches for the handle.
            unsafe { driver!(cuIpcOpenMemHandle(&mut address, raw, flags)) }
                .map_err(|error| error.with_note(OWN_HANDLE.into()))?;
            // SAFETY: this undoes the opening, after the last use.
            let opened =
                self.owning_until(move || unsafe { driver!(cuIpcCloseMemHandle(address)) });
            if bytes > extent(address)?.1 {
                return Err(Error::invalid(format!(
                    "the handle claims more bytes, {bytes}, than its buffer has; it was not sent intact"
                )));
            }
            let memory =
                Allocation::foreign::<T>(self, address, bytes / size, Kind::Mapped, opened)?;
            Ok(Buffer::wrap(memory, bytes / size))
        })
    }

    /// Opens another process's event. Either process can record it and wait for it.
    ///
    /// # Errors
    ///
    /// It fails with the driver's error for a handle of this process, or of one that has ended.
    ///
    /// # Safety
    ///
    /// The handle must come from [`Event::export`], and the exporter must keep that event for as
    /// long as it is used here.
    #[doc(alias("cuIpcOpenEventHandle", "cudaIpcOpenEventHandle", "hipIpcOpenEventHandle"))]
    #[track_caller]
    pub unsafe fn import_event(&self, handle: EventHandle) -> Result<Event> {
        let (mut event, raw) =
            (ptr::null_mut(), CUipcEventHandle { reserved: bytemuck::cast(handle.0) });
        // SAFETY: the output is valid, the caller vouches for the handle, and the event is ours.
        self.scope(|| unsafe {
            driver!(cuIpcOpenEventHandle(&mut event, raw))
                .map_err(|error| error.with_note(OWN_HANDLE.into()))?;
            Event::from_raw(self, event)
        })
    }
}

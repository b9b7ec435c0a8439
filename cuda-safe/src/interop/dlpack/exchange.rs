//! Between buffers and tensors.
#![allow(unsafe_code)]

use std::panic::Location;
use std::sync::Arc;

use super::abi::{CUDA, Description};
use super::tensor::{MOST_AXES, versioned};
use super::{Element, Tensor};
use crate::error::{Error, ErrorKind, Refused, Result, report};
use crate::memory::{Allocation, Buffer, Kind, Memory, access};
use crate::raw::{Mutex, Ownership, lock, rank};
use crate::stream::Stream;
use crate::track::{Protection, Protections};

/// What the deleter of an exported tensor drops.
struct Export<T: Element> {
    buffer: Option<Buffer<T>>,
    receiver: Stream,
    _shape_and_strides: [Vec<i64>; 2],
}

impl<T: Element> Drop for Export<T> {
    fn drop(&mut self) {
        let Some(buffer) = self.buffer.take() else { return };
        // The receiver may delete the tensor while its work is still queued.
        if let Err(error) = self.receiver.take_over_memory(&buffer) {
            std::mem::forget(buffer);
            report(Err(error));
        }
    }
}

/// Row by row with no gaps: the count, and the stride of each axis. An empty axis is taken as 1.
fn dense(shape: &[usize]) -> Result<(usize, Vec<i64>)> {
    let (mut step, mut strides) = (1_i64, vec![0; shape.len()]);
    for (size, stride) in shape.iter().zip(&mut strides).rev() {
        *stride = step;
        let next = i64::try_from(*size).ok().and_then(|size| step.checked_mul(size.max(1)));
        step = next.ok_or_else(|| Error::invalid(format!("the size of {shape:?} overflows")))?;
    }
    Ok((if shape.contains(&0) { 0 } else { step as usize }, strides))
}

impl Stream {
    /// Returns the number that names this stream in Python's `__dlpack__(stream=...)`. To use another
    /// library's stream, give its number to [`borrow_raw`](Self::borrow_raw) as the handle.
    pub fn dlpack_number(&self) -> usize {
        self.as_raw().addr()
    }

    /// Gives `buffer`, as a row-major tensor, to a library that works on this stream.
    ///
    /// The stream first waits for the buffer's uses so far. The tensor's deleter frees the buffer after
    /// the work that the stream has by then. For a buffer from a pool, the host waits neither time.
    ///
    /// # Errors
    ///
    /// It fails with `InvalidArgument` if `shape` has more than 64 axes or not the buffer's number of
    /// elements, with `WrongContext` unless the stream and the buffer are of the same primary context,
    /// with `Inaccessible` if the buffer cannot be written, and with `Capture` during a capture. The
    /// error gives the buffer back.
    #[track_caller]
    pub fn export_tensor<T: Element>(
        &self,
        buffer: Buffer<T>,
        shape: &[usize],
    ) -> Result<Tensor, Refused<Buffer<T>>> {
        let strides = match self.prepare_export(&buffer, shape) {
            Ok(strides) => strides,
            Err(error) => return Err(Refused::new(error.at(Location::caller()), buffer)),
        };
        let shape = Vec::from_iter(shape.iter().map(|size| *size as i64));
        let description = Description {
            data: buffer.device_ptr().as_ptr().cast(),
            device_kind: CUDA,
            device: self.context().device().index() as i32,
            axes: shape.len() as i32,
            format: T::FORMAT,
            shape: shape.as_ptr(),
            strides: strides.as_ptr(),
            byte_offset: 0,
        };
        let (buffer, receiver) = (Some(buffer), self.clone());
        let export = Export { buffer, receiver, _shape_and_strides: [shape, strides] };
        // SAFETY: it is new, and describes what its owner keeps.
        let tensor = unsafe { Tensor::from_raw(versioned(description, export).cast()) };
        Ok(tensor.expect("its version and its shape are valid"))
    }

    fn prepare_export<T: Element>(&self, buffer: &Buffer<T>, shape: &[usize]) -> Result<Vec<i64>> {
        self.check_for_dlpack()?;
        let ((count, strides), len) = (dense(shape)?, buffer.len());
        if shape.len() > MOST_AXES {
            return Err(Error::invalid(format!(
                "the shape has {} axes, and a tensor can have at most {MOST_AXES}",
                shape.len()
            )));
        } else if count != len {
            return Err(Error::invalid(format!(
                "the shape {shape:?} has {count} elements, not {len} as the buffer has"
            )));
        } else if buffer.context() != self.context() {
            return Err(Error::refused(
                ErrorKind::WrongContext,
                "the buffer belongs to another context than the stream",
            ));
        }
        access(buffer, true).iter().try_for_each(|bytes| bytes.check_protection())?;
        self.take_over_memory(buffer).map(|()| strides)
    }

    /// Wraps a tensor's memory as a buffer, whose uses follow what is now queued on this stream. The
    /// host does not wait.
    ///
    /// Dropping the buffer waits for its last use, and then drops the [`Tensor`]. If the tensor is
    /// read-only, work that would write the buffer is refused.
    ///
    /// # Errors
    ///
    /// It fails with `InvalidArgument` unless the tensor holds `T`, is on this stream's device, and is
    /// aligned, row-major and contiguous. It fails with `WrongContext` outside a primary context, and
    /// with `Capture` during a capture. The error gives the tensor back.
    ///
    /// # Safety
    ///
    /// The elements must be initialised once this stream's present work has run, as they are after
    /// `__dlpack__` was given its [number](Self::dlpack_number). You must order the producer's later
    /// uses of them yourself.
    #[track_caller]
    pub unsafe fn import_tensor<T: Element>(
        &self,
        tensor: Tensor,
    ) -> Result<Buffer<T>, Refused<Tensor>> {
        let (slot, caller) = (Arc::new(Mutex::<rank::List, _>::new(None)), Location::caller());
        match self.wrap_tensor(&tensor, Ownership::borrowed(Arc::clone(&slot))) {
            Ok(buffer) => {
                *lock(&slot) = Some(tensor);
                Ok(buffer)
            }
            Err(error) => Err(Refused::new(error.at(caller), tensor)),
        }
    }

    fn wrap_tensor<T: Element>(&self, tensor: &Tensor, owner: Ownership) -> Result<Buffer<T>> {
        self.check_for_dlpack()?;
        let (ctx, shape, described) = (self.context(), tensor.shape(), tensor.description());
        let ((len, dense), device) = (dense(shape)?, ctx.device().index());
        let strides = tensor.strides().unwrap_or(&dense);
        if tensor.device_index() != Some(device) {
            return Err(Error::invalid(format!(
                "the tensor is not in the memory of GPU {device}, which the stream is on; move it there first"
            )));
        } else if !tensor.holds::<T>() {
            let (found, wanted) = (described.format, T::FORMAT);
            return Err(Error::invalid(format!("the tensor's elements are {found}, not {wanted}")));
        } else if len > 0 && (0..shape.len()).any(|at| shape[at] > 1 && strides[at] != dense[at]) {
            return Err(Error::invalid(format!(
                "the tensor of {shape:?} has the strides {strides:?}; make it contiguous first"
            )));
        }
        let address = (described.data.addr() as u64).wrapping_add(described.byte_offset);
        let memory = Allocation::foreign::<T>(ctx, address, len, Kind::Mapped, owner)?;
        let buffer =
            Buffer::wrap(memory.protected(Protections::new("the tensor is not ready")), len);
        if let Some(bytes) = access(&buffer, true) {
            self.take_over(&bytes)?;
            bytes.protect(if tensor.is_read_only() {
                Protection::ReadOnly
            } else {
                Protection::ReadWrite
            });
        }
        Ok(buffer)
    }

    fn check_for_dlpack(&self) -> Result<()> {
        self.check_live("exchanging a tensor")?;
        self.context().check_primary("DLPack")
    }

    fn take_over_memory(&self, memory: &impl Memory) -> Result<()> {
        access(memory, true).iter().try_for_each(|bytes| self.take_over(bytes))
    }
}

//! Read-only device memory with many owners.

use std::fmt;
use std::ops::{Range, RangeBounds};
use std::sync::Arc;

use bytemuck::Pod;

use super::slicing::checked_range;
use super::{Buffer, memory};
use crate::context::Context;
use crate::error::{Error, ErrorKind, Refused, Result};

/// A read-only [`Buffer`], or a part of one, that can be cloned and sent to other threads.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// let stream = cuda_safe::Context::primary(0)?.new_stream()?;
/// let weights = stream.upload(&[1, 2, 3, 4])?.into_shared();
/// let layer = weights.part(2..)?;
/// drop(weights);
/// assert_eq!(stream.download(&layer)?, [3, 4]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
///
/// It can be used wherever a [`View`](crate::View) can. The memory is freed with its last owner.
/// A graph or a tensor map that was made while the buffer could be written still writes it, in order.
pub struct SharedBuffer<T> {
    buffer: Arc<Buffer<T>>,
    range: Range<usize>,
}

impl<T: Pod> Buffer<T> {
    /// Makes the buffer read-only, so that it can have many owners. It makes no CUDA call.
    pub fn into_shared(self) -> SharedBuffer<T> {
        SharedBuffer { range: 0..self.len, buffer: Arc::new(self) }
    }
}

impl<T: Pod> SharedBuffer<T> {
    /// Returns another owner, of some of the elements.
    ///
    /// # Errors
    ///
    /// It fails with [`OutOfBounds`](crate::ErrorKind::OutOfBounds) if the range is backwards or
    /// reaches past the end.
    #[track_caller]
    pub fn part(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let Range { start, end } = checked_range(&range, self.range.len())?;
        let range = self.range.start + start..self.range.start + end;
        Ok(Self { buffer: Arc::clone(&self.buffer), range })
    }

    /// Returns the whole buffer that it was made from, writable again.
    ///
    /// # Errors
    ///
    /// It fails with [`InUse`](crate::ErrorKind::InUse), and gives `self` back, while a clone or
    /// another part is alive.
    #[track_caller]
    pub fn into_buffer(self) -> Result<Buffer<T>, Refused<Self>> {
        match Arc::try_unwrap(self.buffer) {
            Ok(buffer) => Ok(buffer),
            Err(buffer) => {
                let text = "the buffer has other owners; drop its clones and parts first";
                let error = Error::refused(ErrorKind::InUse, text);
                Err(Refused::new(error, Self { buffer, range: self.range }))
            }
        }
    }

    /// Returns the context that it was made in.
    pub fn context(&self) -> &Context {
        self.buffer.context()
    }
}

memory!(SharedBuffer<T>, |shared| {
    let all = Buffer::view(&shared.buffer);
    all.part(shared.range.start, shared.range.len(), false)
});

impl<T> Clone for SharedBuffer<T> {
    fn clone(&self) -> Self {
        Self { buffer: Arc::clone(&self.buffer), range: self.range.clone() }
    }
}

impl<T> fmt::Debug for SharedBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedBuffer")
            .field("range", &self.range)
            .field("of", &self.buffer)
            .finish()
    }
}

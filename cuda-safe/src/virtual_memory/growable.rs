//! A buffer that changes its length in place.
#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;

use bytemuck::Pod;
use cuda_sys::driver::CUdeviceptr;

use super::Physical;
use super::space::Space;
use crate::context::Context;
use crate::copy::end;
use crate::error::{Error, ErrorKind, Result, report};
use crate::memory::memory;
use crate::stream::Stream;
use crate::track::{Protection, Protections};

/// Only whole mappings can be given back, so none is larger than this.
const LARGEST_STEP: usize = 32 << 20;

/// A device buffer that [grows and shrinks](Stream::resize) at a fixed address, with no copy.
///
/// Work in a [graph](crate::Graph) has its lengths built in. So if it was given the whole buffer, or a
/// view such as `slice(2..)`, a replay fails unless the buffer has the length that it had then. To
/// serve a growing cache with one capture, let the kernel read the length from memory, give it
/// [`device_ptr`](Self::device_ptr), and name the buffer in [`Launch::reads`](crate::Launch::reads) or
/// [`writes`](crate::Launch::writes). Any replay fails while the buffer lacks elements that were recorded.
///
/// Dropping it waits for its last use.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// let ctx = cuda_safe::Context::primary(0)?;
/// let (stream, mut cache) = (ctx.new_stream()?, ctx.growable::<u32>(1 << 20)?);
/// stream.resize(&mut cache, 2)?;
/// stream.fill(&mut cache, 7)?;
/// stream.resize(&mut cache, 3)?;
/// assert_eq!(stream.download(&cache)?, [7, 7, 0]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
pub struct Growable<T> {
    space: Space,
    len: usize,
    max_len: usize,
    element: PhantomData<T>,
}

impl Context {
    /// Creates an empty buffer that can grow to `max_len` elements. That limit takes only
    /// addresses, so it may be far more than the device has.
    ///
    /// # Errors
    ///
    /// It fails as [`reserve`](Self::reserve) does.
    #[track_caller]
    pub fn growable<T: Pod>(&self, max_len: usize) -> Result<Growable<T>> {
        let absence = "the buffer has shrunk, and no longer has those elements; resize it first";
        let space = Space::reserve::<T>(self, max_len, Protections::growing(absence))?;
        Ok(Growable { space, len: 0, max_len, element: PhantomData })
    }
}

impl Stream {
    /// Sets the length of `buffer` to `len`. The elements that it keeps are untouched.
    ///
    /// Growing maps memory, and queues clearing the new elements. Shrinking waits for the work on the
    /// elements that go, and frees their memory, except for less than 32 MiB of it. When it maps or
    /// frees, the driver may wait for other work too.
    ///
    /// # Errors
    ///
    /// It fails with [`OutOfBounds`](crate::ErrorKind::OutOfBounds) if `len` is more than the buffer's
    /// limit, and with [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the device is full; the buffer
    /// is then as it was. It fails with [`WrongContext`](crate::ErrorKind::WrongContext) on another
    /// context's stream, and with [`Capture`](crate::ErrorKind::Capture) if this thread is capturing
    /// the stream.
    #[track_caller]
    pub fn resize<T: Pod>(&self, buffer: &mut Growable<T>, len: usize) -> Result<()> {
        buffer.space.check_stream(self)?;
        if len > buffer.max_len {
            let most = buffer.max_len;
            return Err(Error::refused(
                ErrorKind::OutOfBounds,
                format!(
                    "the buffer can have {most} elements, not {len}; give `growable` a larger limit"
                ),
            ));
        }
        let [old, new] = [buffer.len, len].map(|len| len * size_of::<T>());
        self.context().scope(|| {
            let space = &mut buffer.space;
            // SAFETY: what lies past the length is never permitted, and its uses have finished.
            unsafe {
                if new > old {
                    extend(space, new)
                        .and_then(|()| space.clear(self, old..new))
                        .inspect_err(|_| report(trim(space, old)))?;
                } else if new < old {
                    let cut = space.access(new..old);
                    cut.withdraw().inspect_err(|_| cut.protect(Protection::ReadWrite))?;
                }
                buffer.len = len;
                space.access(0..new).tracker.set_length(new);
                if new < old { trim(space, new) } else { Ok(()) }
            }
        })
    }
}

fn mapped_bytes(space: &Space) -> usize {
    space.mapped().last_key_value().map_or(0, |(offset, memory)| offset + memory.bytes())
}

fn extend(space: &mut Space, bytes: usize) -> Result<()> {
    while let end = mapped_bytes(space)
        && end < bytes
    {
        let step = (bytes - end).min(LARGEST_STEP).next_multiple_of(space.page);
        space.map(end, &mut Some(Physical::create(space.context(), step, false)?))?;
    }
    Ok(())
}

/// # Safety
///
/// All from `bytes` on must have been withdrawn.
unsafe fn trim(space: &mut Space, bytes: usize) -> Result<()> {
    let spare: Vec<_> = space.mapped().range(bytes..).map(|(at, m)| *at..at + m.bytes()).collect();
    // SAFETY: the caller's promise, and each is a whole mapping.
    spare.into_iter().rev().try_for_each(|range| unsafe { space.unmap(range) }.map(drop))
}

memory!(mut Growable<T>, |all| all.space.view(all.len));
end!(mut Growable<T>);

impl<T> Growable<T> {
    /// Returns the most elements that it can have.
    pub fn max_len(&self) -> usize {
        self.max_len
    }

    /// Returns the device memory that it holds.
    pub fn mapped_bytes(&self) -> usize {
        mapped_bytes(&self.space)
    }

    /// Returns the context that it belongs to.
    pub fn context(&self) -> &Context {
        self.space.context()
    }

    /// Returns the device address, which never changes.
    pub fn as_raw(&self) -> CUdeviceptr {
        self.space.start()
    }
}

impl<T> fmt::Debug for Growable<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Growable")
            .field("address", &format_args!("{:#x}", self.as_raw()))
            .field("len", &self.len)
            .field("max_len", &self.max_len)
            .finish()
    }
}

//! Reading files into device memory, and writing it to them.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::fs::File;
use std::io;

use bytemuck::Pod;

use super::staging::{Direction, FileTransfer};
use crate::error::{Error, Result};
use crate::memory::{Memory, MemoryMut, Region, ViewMut};
use crate::stream::Stream;

impl Stream {
    /// Fills `dst` with the bytes of `file` from `offset` on. Several threads read into pinned blocks,
    /// within the [staging bounds](crate::StagingOptions). It returns when it has finished with the
    /// file, and the last transfers may still be queued. Nothing needs to be aligned.
    ///
    /// ```
    /// # cuda_sim::install_if_no_gpu();
    /// # let file = tempfile::tempfile()?;
    /// let stream = cuda_safe::Context::primary(0)?.new_stream()?;
    /// stream.write_file(&stream.upload(&[1_u32, 2, 3])?, &file, 0)?;
    ///
    /// let mut tail = stream.zeros::<u32>(2)?;
    /// stream.read_file(&file, 4, &mut tail)?;
    /// assert_eq!(stream.download(&tail)?, [2, 3]);
    /// # Ok::<(), cuda_safe::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// It fails with [`Io`](crate::ErrorKind::Io), and writes nothing, if the file is too short. If a
    /// read fails or the file shrinks, that error gives the offset, and each byte of `dst` is either
    /// the file's or as it was. It fails with [`Capture`](crate::ErrorKind::Capture) if this thread is
    /// capturing the stream.
    #[track_caller]
    pub fn read_file(&self, file: &File, offset: u64, dst: &mut impl MemoryMut) -> Result<()> {
        self.read_file_batch(file, [(offset, dst.view_mut())], |_| {})
    }

    /// Fills many destinations as [`read_file`](Self::read_file) does, each from its own offset, in one
    /// pipeline. That suits the tensors of a checkpoint, large and tiny. For tensors of different
    /// types, pass each as `cast_mut::<u8>()`.
    ///
    /// `progress` is called on this thread, now and then, with the number of bytes so far.
    ///
    /// # Errors
    ///
    /// It fails as [`read_file`](Self::read_file) does. If the file is too short for any destination,
    /// none is written.
    #[track_caller]
    pub fn read_file_batch<'a, T: Pod>(
        &self,
        file: &File,
        parts: impl IntoIterator<Item = (u64, ViewMut<'a, T>)>,
        progress: impl FnMut(usize),
    ) -> Result<()> {
        let ends = Vec::from_iter(parts.into_iter().map(|(offset, dst)| (offset, dst.0.region)));
        let progress = RefCell::new(progress);
        self.context().scope(|| {
            self.check_live("reading a file")?;
            let (needed, facts) = (end_of(&ends)?, file.metadata()?);
            if facts.is_file() && facts.len() < needed {
                let text = format!("it is too short, with {} bytes", facts.len());
                let why = io::Error::new(io::ErrorKind::UnexpectedEof, text);
                return Err(Error::io(format_args!("read the file up to byte {needed}"), why));
            }
            FileTransfer::run(self, Direction::Up, file, ends, &|bytes| {
                progress.borrow_mut()(bytes)
            })
        })
    }

    /// Waits for the work that writes `src`, and writes it to `file` from `offset` on. The bytes are
    /// then with the operating system; call [`File::sync_all`] to have them on the disk.
    ///
    /// # Errors
    ///
    /// If a write fails, as on a full disk, an [`Io`](crate::ErrorKind::Io) error gives the offset and
    /// the cause, and some of the bytes may have been written. It fails with
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the file was opened to append, since
    /// such writes ignore their offsets, and with [`Capture`](crate::ErrorKind::Capture) if this thread
    /// is capturing the stream.
    #[track_caller]
    pub fn write_file(&self, src: &impl Memory, file: &File, offset: u64) -> Result<()> {
        let ends = vec![(offset, src.view().region)];
        self.context().scope(|| {
            self.check_live("writing a file")?;
            end_of(&ends)?;
            #[cfg(unix)]
            {
                use std::os::fd::AsRawFd;
                // SAFETY: the descriptor is open, and this only reads its flags.
                if unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GETFL) } & libc::O_APPEND != 0 {
                    return Err(Error::invalid(
                        "the file was opened to append, so it has no offsets; open it for writing",
                    ));
                }
            }
            FileTransfer::run(self, Direction::Down, file, ends, &|_| {})
        })
    }
}

/// The offset after the last byte of any part.
fn end_of(parts: &[(u64, Region<'_>)]) -> Result<u64> {
    parts.iter().try_fold(0, |end, (offset, region)| {
        match offset.checked_add(region.bytes as u64) {
            Some(own) if i64::try_from(own).is_ok() => Ok(own.max(end)),
            _ => Err(Error::invalid(format!(
                "no file has {} bytes at offset {offset}",
                region.bytes
            ))),
        }
    })
}

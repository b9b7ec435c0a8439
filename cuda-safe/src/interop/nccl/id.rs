//! What there is before a communicator.
#![allow(unsafe_code)]

use std::fmt;

use cuda_sys::nccl::*;

use crate::check;
use crate::device::Version;
use crate::error::Result;
use crate::interop::ipc::exactly;

/// Loads NCCL, and returns its version.
///
/// # Errors
///
/// It fails with `MissingLibrary` if NCCL is not found.
#[doc(alias = "ncclGetVersion")]
#[track_caller]
pub fn version() -> Result<Version> {
    let mut code = 0;
    // SAFETY: the output is valid.
    unsafe { check!(ncclGetVersion(&mut code))? };
    let code = code.cast_unsigned();
    // Up to 2.8 the minor number had one digit.
    let step = if code < 10_000 { 1000 } else { 10_000 };
    Ok(Version::new(code / step, code % step / 100))
}

/// The address at which the ranks of one new communicator meet. One rank makes it, and sends its bytes
/// to the rest.
///
/// ```no_run
/// # cuda_sim::install_if_no_gpu();
/// use cuda_safe::nccl::Id;
///
/// let message = Id::new()?.to_bytes(); // On one rank.
/// let id = Id::from_bytes(&message)?; // On every rank.
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[doc(alias = "ncclUniqueId")]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Id([u8; Self::SIZE]);

impl Id {
    /// The number of its bytes.
    pub const SIZE: usize = NCCL_UNIQUE_ID_BYTES;

    /// Starts listening for the ranks, on the interface that `NCCL_SOCKET_IFNAME` or else NCCL chooses.
    ///
    /// # Errors
    ///
    /// It fails with `MissingLibrary` if NCCL is not found, and with `Network` if NCCL cannot listen.
    #[doc(alias = "ncclGetUniqueId")]
    #[track_caller]
    pub fn new() -> Result<Self> {
        let mut raw = Self([0; Self::SIZE]).to_raw();
        // SAFETY: the output is valid.
        unsafe { check!(ncclGetUniqueId(&mut raw))? };
        Ok(Self(bytemuck::cast(raw.internal)))
    }

    /// Returns the bytes to send to the other ranks. They are of use only while the process that made
    /// them lives.
    pub fn to_bytes(self) -> [u8; Self::SIZE] {
        self.0
    }

    /// Rebuilds an id from the result of [`to_bytes`](Self::to_bytes).
    ///
    /// # Errors
    ///
    /// It fails with `InvalidArgument` unless there are [`SIZE`](Self::SIZE) bytes. Their contents are
    /// not checked.
    #[track_caller]
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        exactly(bytes).map(Self)
    }

    pub(super) fn to_raw(self) -> ncclUniqueId {
        ncclUniqueId { internal: bytemuck::cast(self.0) }
    }
}

// Whoever has the bytes can join.
impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Id").finish_non_exhaustive()
    }
}

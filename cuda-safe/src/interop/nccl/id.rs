//! What there is before a communicator.
#![allow(unsafe_code)]

use std::fmt;

use cuda_sys::nccl::*;

use crate::check;
use crate::device::Version;
use crate::error::Result;
use crate::interop::ipc::exactly;

/// The library's version. It fails if there is no library.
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

/// Where the ranks of one new communicator meet. One rank makes it, and sends its bytes to the rest.
#[doc(alias = "ncclUniqueId")]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Id([u8; Self::SIZE]);

impl Id {
    /// The number of its bytes.
    pub const SIZE: usize = NCCL_UNIQUE_ID_BYTES;

    /// Starts listening for the ranks, on the interface that `NCCL_SOCKET_IFNAME` or else NCCL chooses.
    #[doc(alias = "ncclGetUniqueId")]
    #[track_caller]
    pub fn new() -> Result<Self> {
        let mut raw = Self([0; Self::SIZE]).to_raw();
        // SAFETY: the output is valid.
        unsafe { check!(ncclGetUniqueId(&mut raw))? };
        Ok(Self(bytemuck::cast(raw.internal)))
    }

    /// Its bytes, which are of use only while the process that made it lives.
    pub fn to_bytes(self) -> [u8; Self::SIZE] {
        self.0
    }

    /// The reverse of [`to_bytes`](Self::to_bytes). It checks only their number.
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

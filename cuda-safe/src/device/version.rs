//! The versions of the driver, the runtime and the headers.
#![allow(unsafe_code)]

use std::fmt;

use cuda_sys::driver::CUDA_VERSION;
use cuda_sys::runtime::cudaRuntimeGetVersion;

use crate::check;
use crate::error::{Error, ErrorKind, Result};
use crate::raw::driver;

/// A version of CUDA, or of one of its libraries. It prints as `13.0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version {
    major: u32,
    minor: u32,
}

impl Version {
    /// The version of the headers that this program was built from.
    #[doc(alias = "CUDA_VERSION")]
    pub const HEADERS: Self = Self::from_raw(CUDA_VERSION);

    /// Creates a version to compare with.
    pub const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor }
    }

    const fn from_raw(raw: u32) -> Self {
        Self::new(raw / 1000, raw % 1000 / 10)
    }

    /// Returns the newest CUDA that the installed driver supports.
    ///
    /// # Errors
    ///
    /// It fails with [`NoDriver`](crate::ErrorKind::NoDriver) if NVIDIA's driver is not installed.
    #[doc(alias("cuDriverGetVersion", "cudaDriverGetVersion", "hipDriverGetVersion"))]
    #[track_caller]
    pub fn driver() -> Result<Self> {
        let mut raw = 0;
        // SAFETY: `raw` is a valid output.
        unsafe { driver!(cuDriverGetVersion(&mut raw))? };
        Ok(Self::from_raw(raw as u32))
    }

    /// Returns the version of the linked cudart.
    ///
    /// # Errors
    ///
    /// It fails only as [any call can](crate::Error#failures-that-every-call-shares).
    #[doc(alias("cudaRuntimeGetVersion", "hipRuntimeGetVersion"))]
    #[track_caller]
    pub fn runtime() -> Result<Self> {
        crate::raw::check_may_call()?;
        let mut raw = 0;
        // SAFETY: `raw` is a valid output.
        unsafe { check!(cudaRuntimeGetVersion(&mut raw))? };
        Ok(Self::from_raw(raw as u32))
    }

    /// Returns the 13 of 13.0.
    pub const fn major(self) -> u32 {
        self.major
    }

    /// Returns the 4 of 12.4.
    pub const fn minor(self) -> u32 {
        self.minor
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

impl Version {
    /// Fails unless the driver is at least this new. `feature` names the caller in the error.
    #[track_caller]
    pub(crate) fn require_driver(needed: Self, feature: &str) -> Result<()> {
        match Self::driver()? {
            found if found >= needed => Ok(()),
            found => Err(Error::refused(
                ErrorKind::Unsupported,
                format!(
                    "{feature} needs a driver for CUDA {needed} or later, and this one is for {found}; \
                     update the driver"
                ),
            )),
        }
    }
}

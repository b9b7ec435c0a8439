//! Devices.
#![allow(unsafe_code)]

mod attribute;
mod limit;
mod version;

pub use self::attribute::Attribute;
pub use self::limit::{Limit, MemoryInfo};
pub use self::version::Version;
use std::ffi::CStr;
use std::fmt;

use cuda_sys::driver::{CUdevice, CUuuid};

use crate::error::{Error, Result};
use crate::raw::{driver, watch_for_fork};

/// A GPU. This is only a cheap identifier: streams and memory belong to a [`Context`](crate::Context).
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// use cuda_safe::{Attribute, Device};
///
/// for device in Device::all()? {
///     let sms = device.attribute(Attribute::MULTIPROCESSOR_COUNT)?;
///     println!("{}: {sms} SMs, compute capability {}", device.name()?, device.compute_capability()?);
/// }
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Device {
    raw: CUdevice,
    index: usize,
}

impl Device {
    /// Returns how many GPUs the process can see.
    ///
    /// The first call of a process starts the driver, which can take a second.
    ///
    /// # Errors
    ///
    /// It fails with [`NoDriver`](crate::ErrorKind::NoDriver) if NVIDIA's driver is not installed, and
    /// with [`NoDevice`](crate::ErrorKind::NoDevice) if the driver sees no GPU.
    #[doc(alias("cuInit", "cuDeviceGetCount", "cudaGetDeviceCount", "hipGetDeviceCount"))]
    #[doc(alias = "hipInit")]
    #[track_caller]
    pub fn count() -> Result<usize> {
        let mut count = 0;
        // SAFETY: `count` is a valid output.
        unsafe {
            driver!(cuInit(0))?;
            watch_for_fork();
            driver!(cuDeviceGetCount(&mut count))?;
        }
        Ok(count as usize)
    }

    /// Returns the GPU with this index, counting from 0.
    ///
    /// # Errors
    ///
    /// It fails as [`count`](Self::count) does, and with
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if there is no such device.
    #[doc(alias("cuDeviceGet", "hipDeviceGet"))]
    #[track_caller]
    pub fn new(index: usize) -> Result<Self> {
        let count = Self::count()?;
        if index >= count {
            return Err(Error::invalid(format!(
                "there is no device {index}: the count is {count}, and indices start at 0"
            )));
        }
        let mut raw = 0;
        // SAFETY: `raw` is a valid output.
        unsafe { driver!(cuDeviceGet(&mut raw, index as i32))? };
        Ok(Self { raw, index })
    }

    /// Returns every GPU, in index order.
    ///
    /// # Errors
    ///
    /// It fails as [`count`](Self::count) does, so no GPU is an error and not an empty list.
    #[track_caller]
    pub fn all() -> Result<Vec<Self>> {
        let mut devices = Vec::new();
        for index in 0..Self::count()? {
            devices.push(Self::new(index)?);
        }
        Ok(devices)
    }

    /// Returns the index that [`new`](Self::new) takes, which is also the runtime API's device number.
    pub fn index(self) -> usize {
        self.index
    }

    /// Returns the driver's handle.
    pub fn as_raw(self) -> CUdevice {
        self.raw
    }

    /// Returns the product name.
    ///
    /// # Errors
    ///
    /// It fails only as [any call can](crate::Error#failures-that-every-call-shares).
    #[doc(alias("cuDeviceGetName", "hipDeviceGetName"))]
    #[track_caller]
    pub fn name(self) -> Result<String> {
        let mut text = [0_u8; 256];
        // SAFETY: the length given is the array's.
        unsafe { driver!(cuDeviceGetName(text.as_mut_ptr().cast(), text.len() as i32, self.raw))? };
        Ok(until_nul(&text))
    }

    /// Returns the identifier that stays the same across processes and reboots.
    ///
    /// # Errors
    ///
    /// It fails only as [any call can](crate::Error#failures-that-every-call-shares).
    #[doc(alias("cuDeviceGetUuid", "hipDeviceGetUuid"))]
    #[track_caller]
    pub fn uuid(self) -> Result<Uuid> {
        let mut raw = CUuuid::default();
        // SAFETY: `raw` is a valid output.
        unsafe { driver!(cuDeviceGetUuid_v2(&mut raw, self.raw))? };
        Ok(Uuid(bytemuck::cast(raw.bytes)))
    }

    /// Returns the PCI address, as `domain:bus:device.function`.
    ///
    /// # Errors
    ///
    /// It fails only as [any call can](crate::Error#failures-that-every-call-shares).
    #[doc(alias("cuDeviceGetPCIBusId", "cudaDeviceGetPCIBusId", "hipDeviceGetPCIBusId"))]
    #[track_caller]
    pub fn pci_bus_id(self) -> Result<String> {
        let mut text = [0_u8; 32];
        // SAFETY: the length given is the array's.
        unsafe {
            driver!(cuDeviceGetPCIBusId(text.as_mut_ptr().cast(), text.len() as i32, self.raw))?
        };
        Ok(until_nul(&text))
    }

    /// Returns the size of its memory, in bytes.
    ///
    /// # Errors
    ///
    /// It fails only as [any call can](crate::Error#failures-that-every-call-shares).
    #[doc(alias("cuDeviceTotalMem", "hipDeviceTotalMem"))]
    #[track_caller]
    pub fn total_bytes(self) -> Result<usize> {
        let mut bytes = 0;
        // SAFETY: `bytes` is a valid output.
        unsafe { driver!(cuDeviceTotalMem(&mut bytes, self.raw))? };
        Ok(bytes)
    }

    /// Returns one of the device's properties. A flag is 0 or 1.
    ///
    /// # Errors
    ///
    /// It fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the driver does not know
    /// the attribute.
    #[doc(alias("cuDeviceGetAttribute", "cudaDeviceGetAttribute", "hipDeviceGetAttribute"))]
    #[track_caller]
    pub fn attribute(self, attribute: Attribute) -> Result<i32> {
        let mut value = 0;
        // SAFETY: `value` is a valid output, and the driver refuses attributes that it lacks.
        unsafe { driver!(cuDeviceGetAttribute(&mut value, attribute.0, self.raw))? };
        Ok(value)
    }

    /// Returns its architecture: 9.0 for `sm_90`.
    ///
    /// # Errors
    ///
    /// It fails only as [any call can](crate::Error#failures-that-every-call-shares).
    #[track_caller]
    pub fn compute_capability(self) -> Result<ComputeCapability> {
        let major = self.attribute(Attribute::COMPUTE_CAPABILITY_MAJOR)?;
        let minor = self.attribute(Attribute::COMPUTE_CAPABILITY_MINOR)?;
        Ok(ComputeCapability::new(major as u32, minor as u32))
    }
}

/// The text in an array that the driver has filled.
pub(crate) fn until_nul(bytes: &[u8]) -> String {
    String::from_utf8_lossy(CStr::from_bytes_until_nul(bytes).map_or(bytes, CStr::to_bytes)).into()
}

/// A GPU architecture. It prints as `9.0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ComputeCapability {
    major: u32,
    minor: u32,
}

impl ComputeCapability {
    /// Creates a compute capability to compare with.
    pub const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor }
    }

    /// Returns the 8 of 8.6.
    pub const fn major(self) -> u32 {
        self.major
    }

    /// Returns the 6 of 8.6.
    pub const fn minor(self) -> u32 {
        self.minor
    }
}

impl fmt::Display for ComputeCapability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// A GPU's identifier. It prints in the form that `CUDA_VISIBLE_DEVICES` takes for a whole GPU.
/// For a MIG instance, put `MIG-` in place of `GPU-`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Uuid([u8; 16]);

impl Uuid {
    /// Returns the 16 bytes, which are those that Vulkan reports for the same GPU.
    pub const fn to_bytes(self) -> [u8; 16] {
        self.0
    }
}

impl fmt::Display for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("GPU")?;
        self.0.iter().enumerate().try_for_each(|(index, byte)| {
            let dash = if matches!(index, 0 | 4 | 6 | 8 | 10) { "-" } else { "" };
            write!(f, "{dash}{byte:02x}")
        })
    }
}

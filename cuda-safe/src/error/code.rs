//! The libraries' status codes, and the kinds of error that they stand for.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::ptr;

use cuda_sys::driver::{self, CUresult};
use cuda_sys::runtime::{self, cudaError_t};
use cuda_sys::{StatusCode, Table};

/// The broad cause of an [`Error`](crate::Error). Its [`code`](crate::Error::code) is CUDA's exact one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// There is no NVIDIA driver, or only the toolkit's stub of one.
    NoDriver,
    /// There is a driver, but it sees no GPU.
    NoDevice,
    /// An optional library, such as NVRTC, NCCL or cuBLAS, could not be found.
    MissingLibrary,
    /// The driver, or another library, lacks this one function.
    MissingSymbol,
    /// Device memory or pinned memory ran out.
    OutOfMemory,
    /// An argument was refused, by this crate or by CUDA, for a reason with no kind of its own.
    InvalidArgument,
    /// The run-time compiler refused the source.
    Compiler,
    /// NCCL has failed, or another rank did not answer in time.
    Network,
    /// CUPTI serves another tool, or has failed.
    Profiler,
    /// A file could not be read or written.
    Io,
    /// A callback or a host function panicked.
    Panic,
    /// A failure that CUDA reported, and that has no kind of its own.
    Cuda,
    /// A range or a window reaches past the end of its memory.
    OutOfBounds,
    /// Things that must belong to one context do not.
    WrongContext,
    /// The call is not allowed during a capture, or on a capture that has ended or failed.
    Capture,
    /// Something else, such as a graph, a guard or another thread, is using what the call needs.
    InUse,
    /// The memory is unmapped or protected, or no longer has the length that a graph recorded.
    Inaccessible,
    /// The call would have waited for itself, as in a host function or a callback.
    Deadlock,
    /// The result depends on a wait whose [`Flag`](crate::Flag) was dropped before it was written.
    Abandoned,
    /// The process is the child of a `fork`, where CUDA cannot be used.
    Forked,
    /// The GPU, the driver or the kernel's architecture is too old for a feature.
    Unsupported,
    /// A wait with a time limit has reached it. The work goes on.
    Timeout,
    /// Another library, such as cuBLAS, has failed.
    Library,
}

/// A status code. The driver's and the runtime's are different sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Code {
    /// From the driver API.
    Driver(CUresult),
    /// From the runtime API.
    Runtime(cudaError_t),
    /// From the run-time compiler.
    #[cfg(feature = "nvrtc")]
    Nvrtc(cuda_sys::nvrtc::nvrtcResult),
    /// From the profiling library.
    #[cfg(feature = "cupti")]
    Cupti(cuda_sys::cupti::CUptiResult),
    /// From the library for collectives.
    #[cfg(feature = "nccl")]
    Nccl(cuda_sys::nccl::ncclResult_t),
    /// From any other library, such as cuBLAS.
    Library(StatusCode),
}

impl Code {
    #[cold]
    pub(super) fn of(status: StatusCode) -> Self {
        let (number, is) = (status.number(), |table| ptr::eq(table, status.table()));
        match () {
            () if is(&driver::TABLE) => Self::Driver(CUresult(number as _)),
            () if is(&runtime::TABLE) => Self::Runtime(runtime::cudaError(number as _)),
            #[cfg(feature = "nvrtc")]
            () if is(&cuda_sys::nvrtc::TABLE) => {
                Self::Nvrtc(cuda_sys::nvrtc::nvrtcResult(number as _))
            }
            #[cfg(feature = "cupti")]
            () if is(&cuda_sys::cupti::TABLE) => {
                Self::Cupti(cuda_sys::cupti::CUptiResult(number as _))
            }
            #[cfg(feature = "nccl")]
            () if is(&cuda_sys::nccl::TABLE) => {
                Self::Nccl(cuda_sys::nccl::ncclResult_t(number as _))
            }
            () => Self::Library(status),
        }
    }

    /// Returns the code as a number.
    pub fn number(self) -> u32 {
        match self {
            Self::Driver(code) => code.0 as _,
            Self::Runtime(code) => code.0 as _,
            #[cfg(feature = "nvrtc")]
            Self::Nvrtc(code) => code.0 as _,
            #[cfg(feature = "cupti")]
            Self::Cupti(code) => code.0 as _,
            #[cfg(feature = "nccl")]
            Self::Nccl(code) => code.0 as _,
            Self::Library(code) => code.number(),
        }
    }

    /// Returns the code's C name, unless it is newer than the headers.
    #[doc(alias("cuGetErrorName", "cudaGetErrorName", "hipGetErrorName"))]
    pub fn name(self) -> Option<&'static str> {
        match self {
            Self::Driver(code) => code.name(),
            Self::Runtime(code) => code.name(),
            #[cfg(feature = "nvrtc")]
            Self::Nvrtc(code) => code.name(),
            #[cfg(feature = "cupti")]
            Self::Cupti(code) => code.name(),
            #[cfg(feature = "nccl")]
            Self::Nccl(code) => code.name(),
            Self::Library(code) => code.name(),
        }
    }

    /// Returns CUDA's description, if there is a library to ask and it knows the code.
    #[doc(alias("cuGetErrorString", "cudaGetErrorString", "hipGetErrorString"))]
    pub fn text(self) -> Option<&'static str> {
        let mut text = ptr::null();
        match self {
            Self::Library(_) => {}
            // SAFETY: `text` is a valid output, and stays null on failure.
            Self::Driver(code) => _ = unsafe { driver::cuGetErrorString(code, &mut text) },
            // SAFETY: it accepts any number.
            Self::Runtime(code) => text = unsafe { runtime::cudaGetErrorString(code) },
            #[cfg(feature = "nvrtc")]
            // SAFETY: it accepts any number.
            Self::Nvrtc(code) => text = unsafe { cuda_sys::nvrtc::nvrtcGetErrorString(code) },
            #[cfg(feature = "nccl")]
            // SAFETY: it accepts any number.
            Self::Nccl(code) => text = unsafe { cuda_sys::nccl::ncclGetErrorString(code) },
            #[cfg(feature = "cupti")]
            Self::Cupti(code) => {
                // SAFETY: `text` is a valid output.
                _ = unsafe { cuda_sys::cupti::cuptiGetErrorMessage(code, &mut text) }
            }
        }
        // SAFETY: all return static C strings, from libraries that are never unloaded.
        (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })?.to_str().ok()
    }

    /// The library that it came from, and the kind of that library's own failures.
    pub(super) fn library(self) -> (&'static Table, ErrorKind) {
        match self {
            Self::Driver(_) | Self::Runtime(_) => (&driver::TABLE, ErrorKind::Cuda),
            #[cfg(feature = "nvrtc")]
            Self::Nvrtc(_) => (&cuda_sys::nvrtc::TABLE, ErrorKind::Compiler),
            #[cfg(feature = "cupti")]
            Self::Cupti(_) => (&cuda_sys::cupti::TABLE, ErrorKind::Profiler),
            #[cfg(feature = "nccl")]
            Self::Nccl(_) => (&cuda_sys::nccl::TABLE, ErrorKind::Network),
            Self::Library(code) => (code.table(), ErrorKind::Library),
        }
    }

    /// The driver's form of a driver or runtime code. The two agree on the numbers that they share.
    pub(crate) fn as_driver(self) -> Option<CUresult> {
        (self.library().1 == ErrorKind::Cuda).then(|| CUresult(self.number() as _))
    }

    pub(super) fn kind(self) -> ErrorKind {
        use driver::*;
        let (table, general) = self.library();
        match (self.name(), self.as_driver()) {
            (Some("MISSING_SYMBOL"), _) => ErrorKind::MissingSymbol,
            (Some("MISSING_LIBRARY"), Some(_)) => ErrorKind::NoDriver,
            (Some("MISSING_LIBRARY"), None) => ErrorKind::MissingLibrary,
            (_, Some(CUDA_ERROR_INVALID_VALUE | CUDA_ERROR_INVALID_DEVICE)) => {
                ErrorKind::InvalidArgument
            }
            (Some(name), None) if general == ErrorKind::Library && name.contains("_ALLOC") => {
                ErrorKind::OutOfMemory
            }
            (_, Some(CUDA_ERROR_OUT_OF_MEMORY)) => ErrorKind::OutOfMemory,
            (_, Some(CUDA_ERROR_STUB_LIBRARY)) => ErrorKind::NoDriver,
            // With no driver at all, cudart blames the driver's version.
            (_, Some(OLD_DRIVER)) if table.load().is_err() => ErrorKind::NoDriver,
            (_, Some(CUDA_ERROR_NO_DEVICE)) => ErrorKind::NoDevice,
            _ => general,
        }
    }

    /// Whether the context is beyond use. After a hardware or an unknown error, work may still be
    /// running in it.
    pub(super) fn is_fatal(self) -> bool {
        use driver::*;
        let broken =
            [CUDA_ERROR_ECC_UNCORRECTABLE, CUDA_ERROR_NVLINK_UNCORRECTABLE, CUDA_ERROR_UNKNOWN];
        self.has_stopped_gpu() || self.as_driver().is_some_and(|code| broken.contains(&code))
    }

    pub(super) fn has_stopped_gpu(self) -> bool {
        use driver::*;
        // The oldest supported headers lack these two.
        const CONTAINED: CUresult = CUresult(226);
        const TENSOR_MEMORY_LEAK: CUresult = CUresult(721);
        matches!(
            self.as_driver(),
            Some(
                CONTAINED
                    | CUDA_ERROR_ILLEGAL_ADDRESS
                    | CUDA_ERROR_LAUNCH_TIMEOUT
                    | CUDA_ERROR_ASSERT
                    | CUDA_ERROR_HARDWARE_STACK_ERROR
                    | CUDA_ERROR_ILLEGAL_INSTRUCTION
                    | CUDA_ERROR_MISALIGNED_ADDRESS
                    | CUDA_ERROR_INVALID_ADDRESS_SPACE
                    | CUDA_ERROR_INVALID_PC
                    | CUDA_ERROR_LAUNCH_FAILED
                    | TENSOR_MEMORY_LEAK
                    | CUDA_ERROR_MPS_CLIENT_TERMINATED
                    | CUDA_ERROR_EXTERNAL_DEVICE
            )
        )
    }
}

/// The driver is older than the runtime. Only the runtime has a name for this.
pub(super) const OLD_DRIVER: CUresult = CUresult(runtime::cudaErrorInsufficientDriver.0 as _);

//! Raw bindings to CUDA, generated from the toolkit's headers when this crate is built.
//!
//! [`driver`] is `cuda.h` and [`runtime`] is `cuda_runtime.h`, each with its profiler header and
//! under the C names. The name that a C programmer types, such as `cuMemAlloc`, calls the symbol
//! that the header means by it. C enums are integer newtypes, since a driver may return values
//! that the headers never saw. The headers' inline helpers, such as `make_float4`, are struct
//! literals here.
//!
//! ```
//! use cuda_sys::driver::*;
//!
//! // SAFETY: `cuInit` takes no pointers.
//! match unsafe { cuInit(0) } {
//!     CUDA_SUCCESS => println!("CUDA is ready"),
//!     CUresult::MISSING_LIBRARY => println!("{}", TABLE.load().unwrap_err()),
//!     other => println!("{:?}", other.name()),
//! }
//! ```
//!
//! Calls go through a [`Table`] that is filled on first use, so a program starts on a machine
//! with no driver. A call that cannot be made returns a status of this crate's own,
//! `MISSING_LIBRARY` or `MISSING_SYMBOL`, and never panics.
//!
//! # For build scripts
//!
//! A crate that depends on this one directly gets `DEP_CUDA_SYS_ROOT`, `DEP_CUDA_SYS_INCLUDE`,
//! `DEP_CUDA_SYS_LIB_DIR`, `DEP_CUDA_SYS_NVCC` and `DEP_CUDA_SYS_VERSION` (13000 for 13.0).
//!
//! # Features
//!
//! `cupti`, `nccl`, `nvrtc`, `nvtx` and `opengl` each add the module of that name.
//!
//! So do `cublas`, `cublaslt`, `cudnn`, `cufft`, `cufile`, `curand`, `cusolver`, `cusparse` and `nvml`.
//! Each needs its library's headers to build, and opens the library on first use. If either is
//! missing, the error names the package to install.
//!
//! `math` adds only those parts of `cublas`, `cublaslt`, `cufft` and `curand` that cuda-math calls.
//! It needs no headers, and it combines with the four full features.
//!
//! `shared-cudart` links cudart as a shared library; the default is static.
//!
//! `link-driver` is for C code in the program that calls the driver. In place of `-lcuda`, it
//! defines each function of `cuda.h` as a call through the table.
#![allow(unsafe_code)]

pub mod checker;
pub mod linked;
mod loader;
#[cfg(any(feature = "cupti", feature = "nccl", feature = "nvrtc", has_packages))]
mod locate;
#[cfg(has_packages)]
mod packages;
mod status;
mod table;

#[cfg(has_packages)]
pub use packages::*;
pub use status::{Status, StatusCode};
pub use table::{LoadError, Table};

/// The driver API. libcuda is opened on first use and never unloaded.
#[allow(missing_docs, missing_debug_implementations, nonstandard_style, clippy::all)]
#[allow(clippy::undocumented_unsafe_blocks)]
pub mod driver {
    include!(concat!(env!("OUT_DIR"), "/driver.rs"));

    pub(crate) const FILES: &[&str] = if cfg!(windows) {
        &["nvcuda.dll"]
    } else {
        &["libcuda.so.1", "libcuda.so", "/usr/lib/wsl/lib/libcuda.so.1"]
    };

    /// The functions of this module.
    pub static TABLE: crate::Table =
        crate::Table::new("CUDA driver", &NAMES, ALIASES, &SLOTS, || {
            crate::loader::open(FILES, &NAMES)
        });

    crate::status::status!(CUresult, STATUS_NAMES);
}

/// The runtime API, which calls the cudart that is linked into the program.
///
/// Handles that the two APIs share, such as streams and events, are the same Rust types.
#[allow(missing_docs, missing_debug_implementations, nonstandard_style, clippy::all)]
#[allow(clippy::undocumented_unsafe_blocks)]
pub mod runtime {
    use crate::driver::*;

    include!(concat!(env!("OUT_DIR"), "/runtime.rs"));

    /// The functions of this module.
    pub static TABLE: crate::Table =
        crate::Table::new("CUDA runtime", &NAMES, ALIASES, &SLOTS, || Ok(linked().to_vec()));

    crate::status::status!(cudaError_t, STATUS_NAMES);

    impl crate::table::Unavailable for cudaChannelFormatDesc {
        fn because(_: crate::table::Missing) -> Self {
            Self { f: cudaChannelFormatKindNone, ..Self::default() }
        }
    }
}

/// The run-time compiler. Its library is opened on first use: from the toolkit that this crate was
/// built with, or else from `CUDA_HOME`, `CUDA_PATH`, the conda prefix or the system.
#[cfg(feature = "nvrtc")]
#[allow(missing_docs, missing_debug_implementations, nonstandard_style, clippy::all)]
#[allow(clippy::undocumented_unsafe_blocks)]
pub mod nvrtc {
    include!(concat!(env!("OUT_DIR"), "/nvrtc.rs"));

    fn file() -> String {
        let major = crate::driver::CUDA_VERSION / 1000;
        if cfg!(windows) {
            format!("nvrtc64_{major}0_0.dll")
        } else {
            format!("libnvrtc.so.{major}")
        }
    }

    /// The functions of this module.
    pub static TABLE: crate::Table =
        crate::Table::new("NVRTC library", &NAMES, ALIASES, &SLOTS, || {
            let (major, minor) =
                (crate::driver::CUDA_VERSION / 1000, crate::driver::CUDA_VERSION % 1000 / 10);
            let builtins = if cfg!(windows) {
                format!("nvrtc-builtins64_{major}{minor}.dll")
            } else {
                format!("libnvrtc-builtins.so.{major}.{minor}")
            };
            // NVRTC asks for this by its bare name, which finds nothing in a wheel unless it is loaded.
            _ = crate::loader::open(&crate::locate::library(&builtins), &[]);
            crate::loader::open(&crate::locate::library(&file()), &NAMES)
        });

    /// Returns the folder of the toolkit's headers on this machine, for programs to include.
    pub fn include_dir() -> Option<std::path::PathBuf> {
        crate::locate::headers(&file())
    }

    crate::status::status!(nvrtcResult, STATUS_NAMES);
}

/// The driver's calls for OpenGL, from `cudaGL.h`.
#[cfg(feature = "opengl")]
#[allow(missing_docs, missing_debug_implementations, nonstandard_style, clippy::all)]
#[allow(clippy::undocumented_unsafe_blocks)]
pub mod opengl {
    use crate::driver::*;

    include!(concat!(env!("OUT_DIR"), "/opengl.rs"));

    /// The functions of this module.
    pub static TABLE: crate::Table =
        crate::Table::new("CUDA driver", &NAMES, ALIASES, &SLOTS, || {
            crate::loader::open(FILES, &NAMES)
        });
}

/// Annotations for profilers, from NVTX 3's `nvToolsExt.h` and its two CUDA headers. They are
/// compiled into the program, and do nothing until a tool attaches.
#[cfg(feature = "nvtx")]
#[allow(missing_docs, missing_debug_implementations, nonstandard_style, clippy::all)]
#[allow(clippy::undocumented_unsafe_blocks)]
pub mod nvtx {
    use std::ffi::{c_int, c_void};

    use crate::driver::*;
    use crate::runtime::{cudaEvent_t, cudaStream_t};

    #[cfg(windows)]
    type wchar_t = u16;
    #[cfg(not(windows))]
    type wchar_t = i32;

    include!(concat!(env!("OUT_DIR"), "/nvtx.rs"));

    unsafe extern "C" {
        static cuda_sys_nvtx_functions: [*const c_void; NAMES.len()];
        safe fn cuda_sys_nvtx_has_tool() -> c_int;
        safe fn cuda_sys_nvtx_export_table() -> NvtxGetExportTableFunc_t;
    }

    /// The functions of this module.
    pub static TABLE: crate::Table = crate::Table::new("NVTX", &NAMES, ALIASES, &SLOTS, || {
        Ok(unsafe { cuda_sys_nvtx_functions.to_vec() })
    });

    /// Returns whether a tool receives marks and ranges. The first call looks for one in
    /// `NVTX_INJECTION64_PATH`.
    pub fn has_tool() -> bool {
        cuda_sys_nvtx_has_tool() != 0
    }

    /// Returns the argument for a tool's `InitializeInjectionNvtx2`, to attach the tool after NVTX's
    /// first use.
    pub fn export_table() -> NvtxGetExportTableFunc_t {
        cuda_sys_nvtx_export_table()
    }
}

/// The profiling library, from `cupti.h`. It is opened on first use, from the same places as NVRTC.
#[cfg(feature = "cupti")]
#[allow(missing_docs, missing_debug_implementations, nonstandard_style, clippy::all)]
#[allow(clippy::undocumented_unsafe_blocks)]
pub mod cupti {
    use crate::driver::*;
    use crate::runtime::*;

    include!(concat!(env!("OUT_DIR"), "/cupti.rs"));

    /// The functions of this module.
    pub static TABLE: crate::Table =
        crate::Table::new("CUPTI library", &NAMES, ALIASES, &SLOTS, || {
            let file = match cfg!(windows) {
                true => env!("CUDA_SYS_CUPTI_DLL").into(),
                false => format!("libcupti.so.{}", CUDA_VERSION / 1000),
            };
            crate::loader::open(&crate::locate::library(&file), &NAMES)
        });

    crate::status::status!(CUptiResult, STATUS_NAMES);
}

/// The host functions of NCCL 2.28. No toolkit has its header, so these are declared by hand. The
/// library is opened on first use: the one that the system's loader finds, or else a toolkit's.
#[cfg(feature = "nccl")]
#[allow(missing_docs, missing_debug_implementations, nonstandard_style, clippy::all)]
#[allow(clippy::undocumented_unsafe_blocks)]
pub mod nccl {
    use crate::runtime::cudaStream_t;

    include!(concat!(env!("OUT_DIR"), "/nccl.rs"));

    /// The functions of this module.
    pub static TABLE: crate::Table =
        crate::Table::new("NCCL library", &NAMES, ALIASES, &SLOTS, || {
            // The bare name finds one that PyTorch has loaded, so it goes first.
            let mut files = crate::locate::library("libnccl.so.2");
            files.rotate_right(1);
            crate::loader::open(&files, &NAMES)
        });

    crate::status::status!(ncclResult_t, STATUS_NAMES);
}

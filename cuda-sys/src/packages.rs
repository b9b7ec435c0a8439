//! The modules of NVIDIA's optional libraries. Each library is opened on first use.
#![allow(missing_docs, missing_debug_implementations, nonstandard_style, clippy::all)]
#![allow(clippy::undocumented_unsafe_blocks, unused_imports)]

/// The generated items of a module, and its table. The files are those of Linux and of Windows.
macro_rules! package {
    ($module:literal, $name:literal, $linux:expr, $windows:expr) => {
        use super::types::*;
        use crate::driver::*;
        use crate::runtime::*;

        include!(concat!(env!("OUT_DIR"), "/", $module, ".rs"));

        /// The functions of this module.
        pub static TABLE: crate::Table = crate::Table::new($name, &NAMES, ALIASES, &SLOTS, || {
            let file: String = if cfg!(windows) { $windows } else { $linux };
            crate::loader::open(&crate::locate::package(&file, PREFIXES), &NAMES)
        })
        .with_remedy(REMEDY);
    };
}

/// The types that the libraries' headers take from other headers.
pub mod types {
    pub type cuFloatComplex = crate::runtime::float2;
    pub type cuDoubleComplex = crate::runtime::double2;
    pub type cuComplex = cuFloatComplex;
    /// The bits of an `f16`. The libraries take it only through pointers.
    pub type __half = u16;
    /// The bits of a `bf16`. The libraries take it only through pointers.
    pub type __nv_bfloat16 = u16;
    pub type FILE = std::ffi::c_void;
}

/// cuBLAS, from `cublas_v2.h` and `cublasXt.h`.
#[cfg(any(feature = "cublas", feature = "math"))]
pub mod cublas {
    pub use crate::runtime::cudaDataType;

    package!(
        "cublas",
        "cuBLAS library",
        format!("libcublas.so.{CUBLAS_VER_MAJOR}"),
        format!("cublas64_{CUBLAS_VER_MAJOR}.dll")
    );
    crate::status::status!(cublasStatus_t, STATUS_NAMES);
}

/// cuBLASLt, from `cublasLt.h`. Its status and compute types are those of [`cublas`].
#[cfg(any(feature = "cublaslt", feature = "math"))]
pub mod cublaslt {
    use super::cublas::*;

    package!(
        "cublaslt",
        "cuBLASLt library",
        format!("libcublasLt.so.{CUBLAS_VER_MAJOR}"),
        format!("cublasLt64_{CUBLAS_VER_MAJOR}.dll")
    );
}

/// cuDNN, from `cudnn.h`.
#[cfg(feature = "cudnn")]
pub mod cudnn {
    package!(
        "cudnn",
        "cuDNN library",
        format!("libcudnn.so.{CUDNN_MAJOR}"),
        format!("cudnn64_{CUDNN_MAJOR}.dll")
    );
    crate::status::status!(cudnnStatus_t, STATUS_NAMES);
}

/// cuFFT, from `cufft.h` and `cufftXt.h`.
#[cfg(any(feature = "cufft", feature = "math"))]
pub mod cufft {
    package!(
        "cufft",
        "cuFFT library",
        format!("libcufft.so.{CUFFT_VER_MAJOR}"),
        format!("cufft64_{CUFFT_VER_MAJOR}.dll")
    );
    crate::status::status!(cufftResult, STATUS_NAMES);
}

/// cuFile, for GPUDirect Storage, from `cufile.h`. It exists only on Linux.
#[cfg(all(feature = "cufile", target_os = "linux"))]
pub mod cufile {
    use libc::{loff_t, off_t, sockaddr, timespec};

    package!("cufile", "cuFile library", "libcufile.so.0".into(), String::new());
    crate::status::status!(CUfileOpError, STATUS_NAMES);

    impl crate::table::Unavailable for CUfileError_t {
        fn because(why: crate::table::Missing) -> Self {
            Self { err: CUfileOpError::because(why), cu_err: CUDA_SUCCESS }
        }
    }

    impl crate::Status for CUfileError_t {
        fn code(self) -> crate::StatusCode {
            if self.err == CU_FILE_CUDA_DRIVER_ERROR && self.cu_err != CUDA_SUCCESS {
                self.cu_err.code()
            } else {
                self.err.code()
            }
        }
    }
}

/// cuRAND's host API, from `curand.h`.
#[cfg(any(feature = "curand", feature = "math"))]
pub mod curand {
    package!(
        "curand",
        "cuRAND library",
        format!("libcurand.so.{CURAND_VER_MAJOR}"),
        format!("curand64_{CURAND_VER_MAJOR}.dll")
    );
    crate::status::status!(curandStatus_t, STATUS_NAMES);
}

/// cuSOLVER, from `cusolverDn.h`, `cusolverSp.h` and `cusolverRf.h`.
#[cfg(feature = "cusolver")]
pub mod cusolver {
    use super::cublas::*;
    use super::cusparse::*;

    package!(
        "cusolver",
        "cuSOLVER library",
        format!("libcusolver.so.{CUSOLVER_VER_MAJOR}"),
        format!("cusolver64_{CUSOLVER_VER_MAJOR}.dll")
    );
    crate::status::status!(cusolverStatus_t, STATUS_NAMES);
}

/// cuSPARSE, from `cusparse.h`.
#[cfg(feature = "cusparse")]
pub mod cusparse {
    package!(
        "cusparse",
        "cuSPARSE library",
        format!("libcusparse.so.{CUSPARSE_VER_MAJOR}"),
        format!("cusparse64_{CUSPARSE_VER_MAJOR}.dll")
    );
    crate::status::status!(cusparseStatus_t, STATUS_NAMES);

    /// A few functions return a setting and no status. Without the library, that is no valid one.
    macro_rules! settings {
        ($($setting:ident),*) => {$(
            impl crate::table::Unavailable for $setting {
                fn because(_: crate::table::Missing) -> Self {
                    Self(!0)
                }
            }
        )*};
    }

    settings!(cusparseDiagType_t, cusparseFillMode_t, cusparseIndexBase_t, cusparseMatrixType_t);
}

/// NVML, which monitors GPUs, from `nvml.h`. Its library comes with the driver.
#[cfg(feature = "nvml")]
pub mod nvml {
    package!("nvml", "NVML library", "libnvidia-ml.so.1".into(), "nvml.dll".into());
    crate::status::status!(nvmlReturn_t, STATUS_NAMES);
}

//! The C libraries, each of which becomes one module.

use std::env;

use cuda_sys_toolkit::Package;

#[derive(Clone, Copy)]
pub(crate) struct Library {
    pub(crate) module: &'static str,
    pub(crate) includes: &'static [&'static str],
    /// Rust source that is used if there are no headers.
    pub(crate) declarations: &'static str,
    /// C source that comes before the headers.
    pub(crate) prelude: &'static str,
    /// The headers whose `#define`s belong to the library.
    pub(crate) macro_headers: &'static [&'static str],
    /// If present, it has what the files that match this declare, and refers to earlier modules for
    /// the rest. If not, it has what is named as CUDA's names are.
    pub(crate) own_files: Option<&'static str>,
    /// The C enum that its functions return.
    pub(crate) status: Option<&'static str>,
    /// Whether the linker supplies its functions under their own names.
    pub(crate) linked: bool,
    /// Whether its functions are those of libcuda.
    pub(crate) in_driver: bool,
    /// Whether its headers must be read as C++, since they hide some functions from C.
    pub(crate) as_cpp: bool,
    /// What installs it, if the toolkit may lack it.
    pub(crate) package: Option<Package>,
    /// The header in `subset/` that the `math` feature reads in place of the library's own.
    pub(crate) subset: &'static [&'static str],
}

const DRIVER: Library = Library {
    module: "driver",
    includes: &["cuda.h", "cudaProfiler.h"],
    macro_headers: &["cuda.h"],
    status: Some("cudaError_enum"),
    in_driver: true,
    ..BLANK
};

const RUNTIME: Library = Library {
    module: "runtime",
    includes: &["cuda_runtime.h", "cuda_profiler_api.h"],
    macro_headers: &["cuda_runtime_api.h", "driver_types.h", "surface_types.h", "texture_types.h"],
    status: Some("cudaError"),
    linked: true,
    ..BLANK
};

/// Each is behind the feature of its name.
const OPTIONAL: [Library; 5] = [
    // NCCL is in no toolkit, so its header is seldom there to read.
    Library {
        module: "nccl",
        declarations: include_str!("nccl.rs.in"),
        status: Some("ncclResult_t"),
        ..BLANK
    },
    Library { module: "nvrtc", includes: &["nvrtc.h"], status: Some("nvrtcResult"), ..BLANK },
    Library {
        module: "opengl",
        includes: &["cudaGL.h"],
        macro_headers: &["cudaGL.h"],
        in_driver: true,
        ..BLANK
    },
    Library {
        module: "nvtx",
        includes: &["nvtx3/nvToolsExt.h", "nvtx3/nvToolsExtCuda.h", "nvtx3/nvToolsExtCudaRt.h"],
        prelude: "#define NVTX_NO_IMPL\n",
        own_files: Some(r".*(nvToolsExt\w*|nvtxTypes)\.h"),
        ..BLANK
    },
    Library {
        module: "cupti",
        includes: &["cupti.h"],
        // The library has this for NVTX to call, and no header declares it.
        prelude: "unsigned InitializeInjectionNvtx2(const void *get_export_table);\n",
        own_files: Some(r".*(cupti\w*|generated_\w*_meta)\.h"),
        status: Some("CUptiResult"),
        ..BLANK
    },
];

/// Each is behind the feature of its name, and comes after those whose types it uses.
const PACKAGES: [Library; 9] = [
    Library {
        macro_headers: &["cublas_v2.h"],
        status: Some("cublasStatus_t"),
        // For `cublasHgemm` and the like.
        as_cpp: true,
        subset: &["cublas_subset.h"],
        ..package(
            "cublas",
            Package::CUBLAS,
            &["cublas_v2.h", "cublasXt.h"],
            r".*cublas(_\w+|Xt)\.h",
        )
    },
    Library {
        subset: &["cublaslt_subset.h"],
        ..package("cublaslt", Package::CUBLAS, &["cublasLt.h"], r".*cublas(Lt|lt_subset)\.h")
    },
    Library {
        status: Some("cudnnStatus_t"),
        ..package("cudnn", Package::CUDNN, &["cudnn.h"], r".*cudnn\w*\.h")
    },
    Library {
        status: Some("cufftResult_t"),
        subset: &["cufft_subset.h"],
        ..package("cufft", Package::CUFFT, &["cufft.h", "cufftXt.h"], r".*(cufft\w*|cudalibxt)\.h")
    },
    Library {
        macro_headers: &["cufile.h"],
        status: Some("CUfileOpError"),
        ..package("cufile", Package::CUFILE, &["cufile.h"], r".*cufile\.h")
    },
    Library {
        status: Some("curandStatus"),
        subset: &["curand_subset.h"],
        ..package("curand", Package::CURAND, &["curand.h"], r".*curand\w*\.h")
    },
    Library {
        status: Some("cusparseStatus_t"),
        ..package("cusparse", Package::CUSPARSE, &["cusparse.h"], r".*cusparse\.h")
    },
    Library {
        status: Some("cusolverStatus_t"),
        ..package(
            "cusolver",
            Package::CUSOLVER,
            &["cusolverDn.h", "cusolverSp.h", "cusolverRf.h"],
            r".*cusolver\w*\.h",
        )
    },
    Library {
        macro_headers: &["nvml.h"],
        status: Some("nvmlReturn_enum"),
        ..package("nvml", Package::NVML, &["nvml.h"], r".*nvml\.h")
    },
];

const fn package(
    module: &'static str,
    package: Package,
    includes: &'static [&'static str],
    own_files: &'static str,
) -> Library {
    Library { module, includes, own_files: Some(own_files), package: Some(package), ..BLANK }
}

const BLANK: Library = Library {
    module: "",
    includes: &[],
    declarations: "",
    prelude: "",
    macro_headers: &[],
    own_files: None,
    status: None,
    linked: false,
    in_driver: false,
    as_cpp: false,
    package: None,
    subset: &[],
};

impl Library {
    /// The part of it that the `math` feature declares, if that is on.
    pub(crate) fn math_subset(self) -> Option<Self> {
        let subset = Self { includes: self.subset, macro_headers: &[], as_cpp: false, ..self };
        (has_feature("math") && !self.subset.is_empty()).then_some(subset)
    }
}

pub(crate) fn has_feature(name: &str) -> bool {
    env::var_os(format!("CARGO_FEATURE_{}", name.to_uppercase().replace('-', "_"))).is_some()
}

/// Those that are wanted, each after those that it refers to.
pub(crate) fn wanted() -> impl Iterator<Item = Library> {
    let optional = OPTIONAL.into_iter().filter(|library| has_feature(library.module));
    let on_linux = env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux");
    let packages = PACKAGES.into_iter().filter_map(move |library| match library.module {
        "cufile" if !on_linux => None,
        module if has_feature(module) => Some(library),
        _ => library.math_subset(),
    });
    [DRIVER, RUNTIME].into_iter().chain(optional).chain(packages)
}

//! NVIDIA's optional libraries, which installers ship apart from the rest of the toolkit.

use std::path::{Path, PathBuf};

use crate::target::Target;
use crate::{Error, Version};

/// An optional library, such as cuBLAS, and the names that installers give it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Package {
    name: &'static str,
    header: &'static str,
    /// The name of its wheel after `nvidia-`, less the suffix for the CUDA version.
    wheel: &'static str,
    /// The name of its conda package, which has the headers and depends on the library.
    conda: &'static str,
}

impl Package {
    /// cuBLAS, with cuBLASLt.
    pub const CUBLAS: Self = Self::new("cuBLAS", "cublas_v2.h", "cublas", "libcublas-dev");
    /// cuDNN.
    pub const CUDNN: Self = Self::new("cuDNN", "cudnn.h", "cudnn", "libcudnn-dev");
    /// cuFFT.
    pub const CUFFT: Self = Self::new("cuFFT", "cufft.h", "cufft", "libcufft-dev");
    /// cuFile, for GPUDirect Storage.
    pub const CUFILE: Self = Self::new("cuFile", "cufile.h", "cufile", "libcufile-dev");
    /// cuRAND.
    pub const CURAND: Self = Self::new("cuRAND", "curand.h", "curand", "libcurand-dev");
    /// cuSOLVER.
    pub const CUSOLVER: Self = Self::new("cuSOLVER", "cusolverDn.h", "cusolver", "libcusolver-dev");
    /// cuSPARSE.
    pub const CUSPARSE: Self = Self::new("cuSPARSE", "cusparse.h", "cusparse", "libcusparse-dev");
    /// NVML's header. The library itself comes with the driver.
    pub const NVML: Self = Self::new("NVML", "nvml.h", "nvml-dev", "cuda-nvml-dev");

    const fn new(
        name: &'static str,
        header: &'static str,
        wheel: &'static str,
        conda: &'static str,
    ) -> Self {
        Self { name, header, wheel, conda }
    }

    /// Says how to install it for a toolkit of this version, with pip, conda or apt.
    pub fn remedy(self, toolkit: Version) -> String {
        let (Self { name, wheel, conda, .. }, major) = (self, toolkit.major());
        let has_suffix = major < 13 || self == Self::CUDNN;
        let suffix = if has_suffix { format!("-cu{major}") } else { String::new() };
        let apt = match self {
            Self::CUDNN => format!("libcudnn9-dev-cuda-{major}"),
            _ => format!("{conda}-{major}-{}", toolkit.minor()),
        };
        format!(
            "install {name} for CUDA {major} with `pip install nvidia-{wheel}{suffix}`, \
             `conda install -c conda-forge {conda}` or, from NVIDIA's repository, \
             `apt-get install {apt}`"
        )
    }

    /// Returns the folder of its headers in the first of `prefixes` that has them.
    ///
    /// # Errors
    ///
    /// If none has them. The error lists the prefixes, and names the package to install.
    pub fn include_dir(self, prefixes: &[PathBuf], toolkit: Version) -> Result<PathBuf, Error> {
        let target = Target::from_env();
        let multiarch = format!("include/{}-linux-gnu", target.arch);
        let bases = prefixes.iter().flat_map(|prefix| target.bases(prefix));
        let mut folders = bases.flat_map(|base| [base.join("include"), base.join(&multiarch)]);
        folders.find(|folder| folder.join(self.header).is_file()).ok_or_else(|| {
            Error::new(
                format!("Found no {}, the header of {}. It is not under:", self.header, self.name),
                prefixes.iter().map(|prefix| prefix.display().to_string()).collect(),
                format!("{}; or name its folder in CUDA_SYS_PREFIX_PATH", self.remedy(toolkit)),
            )
        })
    }

    /// Where its wheel for this toolkit lies in a folder of Python packages.
    pub(crate) fn in_wheels(self, packages: &Path, toolkit: Version) -> PathBuf {
        let folder = match toolkit.major() {
            major @ 13.. if self != Self::CUDNN => format!("cu{major}"),
            _ => self.wheel.replace('-', "_"),
        };
        packages.join("nvidia").join(folder)
    }
}

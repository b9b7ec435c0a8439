//! The ways to make a module.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::ptr;

use cuda_sys::driver::*;

use super::image::{Format, Image, MOST_BYTES};
use crate::context::Context;
use crate::device::{Version, until_nul};
use crate::error::{Error, Result, report};
use crate::kernel::Module;
use crate::raw::{Ownership, driver};

const LOG_BYTES: usize = 16 << 10;

/// Runs `f` with two options for the driver's compiler, and explains its failure.
#[track_caller]
fn with_log<R>(
    ctx: &Context,
    images: &[Image],
    f: impl FnOnce(*mut CUjit_option, *mut *mut c_void) -> Result<R>,
) -> Result<R> {
    let mut log = vec![0_u8; LOG_BYTES];
    let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr().cast(), ptr::without_provenance_mut(LOG_BYTES)];
    ctx.scope(|| f(options.as_mut_ptr(), values.as_mut_ptr())).map_err(|error| {
        let contents: Vec<&str> = images.iter().map(|image| image.contents.as_str()).collect();
        ctx.with_mismatch(error.with_log(&until_nul(&log)), &contents.join(" and "))
    })
}

impl Context {
    /// Notes the code that failed to load, beside what this GPU and driver take.
    pub(crate) fn with_mismatch(&self, error: Error, contents: &str) -> Error {
        let (Ok(driver), Ok(gpu)) = (Version::driver(), self.device().compute_capability()) else {
            return error;
        };
        let (major, minor) = (gpu.major(), gpu.minor());
        error.with_note(format!(
            "given {contents}; the GPU is sm_{major}{minor}, and the driver is for CUDA {driver}"
        ))
    }
}

impl Module {
    /// Has the driver compile PTX text for the context's GPU, and loads the result. The driver caches
    /// the result on disk. Loading can wait for the whole device.
    ///
    /// # Errors
    ///
    /// It fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the text is not PTX. If
    /// the driver cannot compile it, as when the PTX is newer than the driver, the error holds the
    /// compiler's [log](Error::log).
    #[track_caller]
    pub fn from_ptx(ctx: &Context, ptx: &str) -> Result<Self> {
        Self::from_image(ctx, ptx.as_bytes())
    }

    /// Loads PTX, a cubin or a fatbin. Loading can wait for the whole device.
    ///
    /// # Errors
    ///
    /// It fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the image is in none of
    /// these formats, is cut short, or has more than 2 GiB; the driver never sees such an image. If the
    /// driver refuses an image, the error names the image's architectures and the GPU's, and has the
    /// compiler's [log](Error::log).
    #[doc(alias(
        "cuModuleLoadData",
        "cuModuleLoadDataEx",
        "cuModuleLoadFatBinary",
        "hipModuleLoadData"
    ))]
    #[track_caller]
    pub fn from_image(ctx: &Context, image: &[u8]) -> Result<Self> {
        let images = [Image::new(image)?];
        with_log(ctx, &images, |options, values| {
            let mut raw = ptr::null_mut();
            // SAFETY: the image is whole and terminated, and there are two options.
            unsafe {
                driver!(cuModuleLoadDataEx(&mut raw, images[0].as_ptr(), 2, options, values))?
            };
            Self::wrap(ctx, raw, &images, Ownership::owned())
        })
    }

    /// Reads a file, and [loads](Self::from_image) it.
    ///
    /// # Errors
    ///
    /// It fails with [`Io`](crate::ErrorKind::Io) if the file cannot be read or has more than 2 GiB,
    /// and otherwise as [`from_image`](Self::from_image) does.
    #[doc(alias("cuModuleLoad", "hipModuleLoad"))]
    #[track_caller]
    pub fn from_file(ctx: &Context, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let (mut image, most) = (Vec::new(), MOST_BYTES as u64);
        let read = File::open(path).and_then(|file| match file.metadata()?.len() > most {
            true => Err(io::Error::other("it has more than 2 GiB")),
            false => file.take(most + 1).read_to_end(&mut image),
        });
        match read {
            Ok(_) => Self::from_image(ctx, &image),
            Err(error) => Err(Error::io(format_args!("read {}", path.display()), error)),
        }
    }

    /// Links images of relocatable device code, which may call each other, into one module.
    ///
    /// # Errors
    ///
    /// It fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `images` is empty, and
    /// for each image as [`from_image`](Self::from_image) does. If a symbol is missing or defined
    /// twice, the error holds the linker's [log](Error::log).
    #[doc(alias("cuLinkCreate", "cuLinkAddData", "cuLinkComplete", "hipLinkCreate"))]
    #[track_caller]
    pub fn link(ctx: &Context, images: &[&[u8]]) -> Result<Self> {
        let mut checked = Vec::new();
        for image in images {
            checked.push(Image::new(image)?);
        }
        if checked.is_empty() {
            return Err(Error::invalid("there are no images to link"));
        }
        with_log(ctx, &checked, |options, values| {
            let mut linker = ptr::null_mut();
            // SAFETY: there are two options, which outlive the linker; it is destroyed once.
            unsafe {
                driver!(cuLinkCreate(2, options, values, &mut linker))?;
                let module = Self::link_with(ctx, linker, &checked);
                report(driver!(cuLinkDestroy(linker)));
                module
            }
        })
    }

    /// # Safety
    ///
    /// `linker` must be live, and `ctx` current.
    unsafe fn link_with(ctx: &Context, linker: CUlinkState, images: &[Image]) -> Result<Self> {
        let (mut linked, mut raw) = (ptr::null_mut(), ptr::null_mut());
        for image in images {
            let (kind, len) = match image.format {
                Format::Ptx => (CU_JIT_INPUT_PTX, image.len + 1),
                Format::Cubin => (CU_JIT_INPUT_CUBIN, image.len),
                Format::Fatbin => (CU_JIT_INPUT_FATBINARY, image.len),
            };
            let (data, name) = (image.as_ptr().cast_mut(), c"image".as_ptr());
            // SAFETY: the image is that long, and the driver only reads it.
            unsafe {
                driver!(cuLinkAddData(
                    linker,
                    kind,
                    data,
                    len,
                    name,
                    0,
                    ptr::null_mut(),
                    ptr::null_mut()
                ))?
            };
        }
        // SAFETY: the outputs are valid, and the linker owns the result until it is destroyed.
        unsafe {
            driver!(cuLinkComplete(linker, &mut linked, &mut 0))?;
            driver!(cuModuleLoadData(&mut raw, linked))?;
        }
        Self::wrap(ctx, raw, images, Ownership::owned())
    }
}

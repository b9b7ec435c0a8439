//! Kernels of a module that was loaded at run time.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::marker::PhantomData;
use std::{fmt, ptr};

use cuda_sys::driver::{CUDA_ERROR_INVALID_VALUE, CUfunction, cuFuncGetParamInfo};

use super::args::RawArg;
use crate::check::{check, driver};
use crate::ownership::Handle;
use crate::{Args, Error, LaunchWith, Module, Params, Result, Stream};

/// A kernel whose parameters are the tuple `P`. It keeps its module loaded.
pub struct Kernel<P> {
    raw: Handle<CUfunction>,
    name: Box<str>,
    module: Module,
    params: PhantomData<fn(P)>,
}

impl Module {
    /// Looks a kernel up by its symbol, which is its plain name only if it is `extern "C"`.
    ///
    /// `P` reads like the C signature: `(*mut i32, i32)` for `(int *data, int n)`. It fails if the
    /// kernel has another number of parameters, or one of another size.
    #[doc(alias("cuModuleGetFunction", "hipModuleGetFunction"))]
    #[track_caller]
    pub fn kernel<P: Params>(&self, name: &str) -> Result<Kernel<P>> {
        let raw = self.function(name, P::SIZES).map_err(|error| error.in_kernel(name))?;
        Ok(Kernel {
            raw: Handle(raw),
            name: name.into(),
            module: self.clone(),
            params: PhantomData,
        })
    }

    #[track_caller]
    fn function(&self, name: &str, expected: &[usize]) -> Result<CUfunction> {
        self.context().scope(|| {
            let symbol = CString::new(name).map_err(|_| Error::invalid("the name contains a NUL"))?;
            let mut raw = ptr::null_mut();
            // SAFETY: the module is live, the name terminated and the output valid.
            unsafe { driver!(cuModuleGetFunction(&mut raw, self.as_raw(), symbol.as_ptr()))? };

            let mut sizes = Vec::new();
            loop {
                let (mut offset, mut size) = (0, 0);
                // SAFETY: the function is live and both outputs are valid.
                match unsafe { cuFuncGetParamInfo(raw, sizes.len(), &mut offset, &mut size) } {
                    // The only sign that the last parameter has been passed.
                    CUDA_ERROR_INVALID_VALUE => break,
                    status => check(status, "cuFuncGetParamInfo")?,
                }
                sizes.push(size);
            }
            if sizes != expected {
                return Err(Error::invalid(format!(
                    "its {} parameters have the sizes {sizes:?}, but the {} asked for have {expected:?}",
                    sizes.len(),
                    expected.len(),
                )));
            }
            Ok(raw)
        })
    }
}

impl<P> Kernel<P> {
    /// Queues the kernel on `stream`, behind any work that its arguments would race.
    ///
    /// It fails if the launch is one that the GPU cannot run, or if the stream, the kernel and the
    /// device buffers are not all of one context. A fault in the kernel is reported by a later call.
    ///
    /// # Safety
    ///
    /// - `P` must match the kernel's parameter types, of which only the sizes were checked.
    /// - The kernel may touch only its arguments and what `launch` names, within their bounds. It
    ///   may write only what is passed as `*mut` or named by `writes`, and must not race itself.
    /// - You must order, and keep alive, whatever it reaches through a [`DevicePtr`](crate::DevicePtr)
    ///   or a variable of its module.
    #[doc(alias("cuLaunchKernel", "hipModuleLaunchKernel"))]
    #[inline]
    #[track_caller]
    pub unsafe fn launch<'a>(
        &self,
        stream: &Stream,
        launch: impl Into<LaunchWith<'a>>,
        args: impl Args<P>,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { args.start(self, stream, &launch.into()) }
    }

    /// The name that it was looked up by.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The driver's handle, which is valid while the module is loaded.
    pub fn as_raw(&self) -> CUfunction {
        self.raw.0
    }

    /// Goes after the real arguments, where CUDA never looks, so that the module is tracked too.
    #[inline]
    pub(super) fn module_arg(&self) -> RawArg<'_> {
        RawArg { value: ptr::null_mut(), access: Some(self.module.access()) }
    }

    /// # Safety
    ///
    /// As for [`Self::launch`], and `args` must start with one value for each parameter.
    #[inline]
    #[track_caller]
    pub(super) unsafe fn start<const N: usize>(
        &self,
        stream: &Stream,
        launch: &LaunchWith<'_>,
        args: [RawArg<'_>; N],
    ) -> Result<()> {
        launch.submit(stream, &self.name, args, |shape, values| {
            let ([gx, gy, gz], [bx, by, bz]) = (shape.grid, shape.block);
            let (f, shared, stream, extra) =
                (self.raw.0, shape.shared_bytes, stream.as_raw(), ptr::null_mut());
            // SAFETY: the handles are live, and the caller vouches for the kernel.
            unsafe {
                driver!(cuLaunchKernel(f, gx, gy, gz, bx, by, bz, shared, stream, values, extra))
            }
        })
    }
}

impl<P> Clone for Kernel<P> {
    fn clone(&self) -> Self {
        Self { name: self.name.clone(), module: self.module.clone(), ..*self }
    }
}

impl<P> fmt::Debug for Kernel<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({}{})", self.name, std::any::type_name::<P>())
    }
}

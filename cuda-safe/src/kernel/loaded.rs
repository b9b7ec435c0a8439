//! Kernels of a module that was loaded at run time.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::marker::PhantomData;
use std::{fmt, ptr};

use cuda_sys::driver::{
    CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, CUDA_ERROR_INVALID_VALUE, CUDA_ERROR_NOT_FOUND,
    CUfunction, cuFuncGetParamInfo,
};

use super::args::{RawArg, by_value};
use super::submit::Target;
use super::{Args, Function, LaunchWith, Module, Signature};
use crate::context::Context;
use crate::error::{Code, Error, ErrorKind, Result, check_status};
use crate::raw::{Handle, driver};
use crate::stream::Stream;
use crate::track::Globals;

/// A kernel of a [`Module`], whose parameters are the tuple `P`. It keeps its module loaded.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// use cuda_safe::{Context, Kernel, Launch, Module};
///
/// let ctx = Context::primary(0)?;
/// let module = Module::from_ptx(&ctx, cuda_kernels::ELEMENTWISE_PTX)?;
/// // In C it is `increment(int *data, int amount, int n)`.
/// let increment: Kernel<(*mut i32, i32, i32)> = module.kernel("increment")?;
///
/// let stream = ctx.new_stream()?;
/// let mut x = stream.upload(&[1, 2, 3])?;
/// // SAFETY: the types are the kernel's. It touches 3 elements, and `x` has 3.
/// unsafe { increment.launch(&stream, Launch::linear(3), (&mut x, 10, 3))? };
/// assert_eq!(stream.download(&x)?, [11, 12, 13]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
pub struct Kernel<P> {
    raw: Handle<CUfunction>,
    name: Box<str>,
    sizes: Box<[usize]>,
    max_threads: u32,
    module: Module,
    params: PhantomData<fn(P)>,
}

impl Module {
    /// Looks a kernel up by its symbol, which is its plain name only if it is `extern "C"`.
    ///
    /// `P` reads like the C signature: `(*mut i32, i32)` for `(int *data, int n)`. The driver may load
    /// the kernel now, which can wait for the whole device.
    ///
    /// # Errors
    ///
    /// It fails if the module has no such symbol, and the error then lists the kernels that it has. It
    /// fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the number or the sizes of
    /// the kernel's parameters differ from `P`'s, and with
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the driver is older than CUDA 12.4 and the
    /// image is compressed or was adopted as a raw handle.
    #[doc(alias("cuModuleGetFunction", "hipModuleGetFunction"))]
    #[track_caller]
    pub fn kernel<P: Signature>(&self, name: &str) -> Result<Kernel<P>> {
        let (raw, sizes) = self.look_up(name).map_err(|error| {
            let absent = error.code() == Some(Code::Driver(CUDA_ERROR_NOT_FOUND));
            match absent.then(|| self.kernel_names()) {
                Some(Ok(names)) => {
                    error.with_note(format!("the module's kernels are {names:?}")).in_kernel(name)
                }
                _ => error.in_kernel(name),
            }
        })?;
        let function = Function::new(self.context(), raw, None);
        let kernel = Kernel {
            max_threads: function.get(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
            raw: Handle(raw),
            name: name.into(),
            sizes,
            module: self.clone(),
            params: PhantomData,
        };
        if let Some(sizes) = P::SIZES {
            kernel.check_sizes(sizes)?;
        }
        Ok(kernel)
    }

    /// Returns the symbols of the module's kernels, sorted.
    ///
    /// # Errors
    ///
    /// It fails with [`MissingSymbol`](crate::ErrorKind::MissingSymbol) if the driver is older than
    /// CUDA 12.4.
    #[doc(alias = "cuModuleEnumerateFunctions")]
    #[track_caller]
    pub fn kernel_names(&self) -> Result<Vec<String>> {
        // SAFETY: the module is live, the list as long as stated, and each name a C string.
        self.context().scope(|| unsafe {
            let (mut count, mut names) = (0, Vec::new());
            driver!(cuModuleGetFunctionCount(&mut count, self.as_raw()))?;
            let mut functions = vec![ptr::null_mut(); count as usize];
            if count > 0 {
                driver!(cuModuleEnumerateFunctions(functions.as_mut_ptr(), count, self.as_raw()))?;
            }
            for function in functions {
                let mut name = ptr::null();
                driver!(cuFuncGetName(&mut name, function))?;
                names.push(CStr::from_ptr(name).to_string_lossy().into_owned());
            }
            names.sort();
            Ok(names)
        })
    }

    /// The kernel, and the sizes of its parameters.
    #[track_caller]
    fn look_up(&self, name: &str) -> Result<(CUfunction, Box<[usize]>)> {
        self.context().scope(|| {
            let symbol = CString::new(name)
                .map_err(|_| Error::invalid(format!("the name {name:?} contains a NUL")))?;
            let mut raw = ptr::null_mut();
            // SAFETY: the module is live, the name terminated and the output valid.
            unsafe { driver!(cuModuleGetFunction(&mut raw, self.as_raw(), symbol.as_ptr()))? };

            if let Some(declared) = self.parameters() {
                let text = "this driver is older than CUDA 12.4, so a kernel's parameters must be read \
                    from its image, and that is compressed or unknown; load PTX, a cubin or a fatbin \
                    built with `-Xfatbin -compress=false`, or update the driver to R550 or later";
                let sizes = declared.get(name).ok_or(Error::refused(ErrorKind::Unsupported, text))?;
                return Ok((raw, sizes.clone()));
            }
            let mut sizes = Vec::new();
            loop {
                let (mut offset, mut size) = (0, 0);
                // SAFETY: the function is live and both outputs are valid.
                match unsafe { cuFuncGetParamInfo(raw, sizes.len(), &mut offset, &mut size) } {
                    // The only sign that the last parameter has been passed.
                    CUDA_ERROR_INVALID_VALUE => break,
                    status => check_status(status, "cuFuncGetParamInfo")?,
                }
                sizes.push(size);
            }
            Ok((raw, sizes.into()))
        })
    }
}

impl<P> Kernel<P> {
    /// Queues the kernel on `stream`, behind any work that its arguments would race. It does not wait
    /// for the kernel, so a fault in the kernel is reported by a later call.
    ///
    /// # Errors
    ///
    /// - The launch is over a limit of the GPU or the kernel. The error says which limit.
    /// - [`WrongContext`](crate::ErrorKind::WrongContext): the stream cannot reach the kernel or a
    ///   buffer, which belongs to another context.
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument): an [`ArgList`](crate::ArgList) does
    ///   not match the kernel's parameters.
    /// - [`Unsupported`](crate::ErrorKind::Unsupported): the GPU or the kernel's code is too old for a
    ///   [dependent](crate::Launch::dependent) launch or an [L2 window](crate::Launch::persist_in_l2).
    /// - [`Inaccessible`](crate::ErrorKind::Inaccessible): some of the memory is unmapped or protected.
    /// - [`Capture`](crate::ErrorKind::Capture): this thread is capturing, but `stream` is not being
    ///   recorded.
    ///
    /// # Safety
    ///
    /// - `P` must match the kernel's parameter types, of which only the sizes were checked.
    /// - The kernel may touch only its arguments, its module's variables and what `launch` names,
    ///   within their bounds. Of the rest it may write only what is passed as `*mut` or named by
    ///   `writes`. It must not race itself.
    /// - You must order, and keep alive, anything else that it reaches through a
    ///   [`DevicePtr`](crate::DevicePtr).
    #[doc(alias("cuLaunchKernel", "hipModuleLaunchKernel"))]
    #[inline]
    #[track_caller]
    pub unsafe fn launch<'a>(
        &self,
        stream: &Stream,
        launch: impl Into<LaunchWith<'a>>,
        mut args: impl Args<P>,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { args.start(self, stream, &launch.into()) }
    }

    /// Returns the symbol that the kernel was looked up by.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the driver's handle, which is valid while the module is loaded.
    pub fn as_raw(&self) -> CUfunction {
        self.raw.0
    }

    /// Goes after the real arguments, where CUDA never looks, so that the module is tracked too.
    #[inline]
    pub(super) fn module_arg(&self) -> RawArg<'_> {
        RawArg { access: Some(self.module.access()), ..by_value(&()) }
    }

    /// Returns the kernel as a [`Function`], which has its attributes, settings and occupancy.
    pub fn function(&self) -> Function {
        Function::new(self.module.context(), self.raw.0, Some(self.module.clone()))
    }

    #[track_caller]
    pub(super) fn check_sizes(&self, given: &[usize]) -> Result<()> {
        if *self.sizes == *given {
            return Ok(());
        }
        let (own, count) = (&self.sizes, given.len());
        let text = format!(
            "its {} parameters have the sizes {own:?}, but the {count} asked for have {given:?}",
            own.len()
        );
        Err(Error::invalid(text).in_kernel(&self.name))
    }
}

impl<P> Target for Kernel<P> {
    fn name(&self) -> &str {
        &self.name
    }

    #[inline]
    fn globals(&self) -> (Globals, usize) {
        (self.module.globals(), self.module.key())
    }

    fn function(&self, _: &Stream) -> Result<Function> {
        Ok(self.function())
    }

    fn known_function(&self) -> Option<(CUfunction, u32)> {
        Some((self.raw.0, self.max_threads))
    }

    #[inline]
    fn handle(&self, _: &Context) -> Result<CUfunction> {
        Ok(self.raw.0)
    }
}

impl<P> Clone for Kernel<P> {
    fn clone(&self) -> Self {
        Self {
            name: self.name.clone(),
            sizes: self.sizes.clone(),
            module: self.module.clone(),
            ..*self
        }
    }
}

impl<P> fmt::Debug for Kernel<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({}{})", self.name, std::any::type_name::<P>())
    }
}

//! Compiles CUDA C++ while the program runs. It needs the `nvrtc` feature.
//!
//! ```
//! # cuda_sim::install_if_no_gpu();
//! use cuda_safe::{Context, Module, nvrtc::Program};
//!
//! let ctx = Context::primary(0)?;
//! let source = "template <typename T> __global__ void twice(T *x) { *x *= 2; }";
//! let compiled = Program::new(source).instance("twice<float>").compile_ptx(ctx.device())?;
//! let module = Module::from_image(&ctx, compiled.as_bytes())?;
//! let twice = module.kernel::<(*mut f32,)>(compiled.symbol("twice<float>")?)?;
//! # Ok::<(), cuda_safe::Error>(())
//! ```
#![allow(unsafe_code)]

mod cache;
mod includes;

use std::ffi::{CStr, CString, c_char};
use std::panic::Location;
use std::ptr;
use std::sync::OnceLock;

use cuda_sys::nvrtc::*;

pub use self::cache::Cache;
use crate::check;
use crate::device::{Device, until_nul};
use crate::error::{Error, Result, check_status};

/// Source text, and how to compile it. The toolkit's headers can be included with no set-up.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// use cuda_safe::{Context, Module, nvrtc::Program};
///
/// let source = r#"extern "C" __global__ void scale(float *x) { *x *= FACTOR; }"#;
/// let ctx = Context::primary(0)?;
/// let compiled = Program::new(source).define("FACTOR", "3").compile_ptx(ctx.device())?;
/// let scale = Module::from_image(&ctx, compiled.as_bytes())?.kernel::<(*mut f32,)>("scale")?;
///
/// // Without the macro the source does not compile, and the compiler's log says why.
/// let error = Program::new(source).compile_ptx(ctx.device()).unwrap_err();
/// assert!(error.log().is_some_and(|log| log.contains("FACTOR")));
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Program {
    source: String,
    headers: Vec<(String, String)>,
    options: Vec<String>,
    instances: Vec<String>,
    cache: Option<Cache>,
}

/// The PTX or the cubin that a [`Program`] was compiled to.
#[derive(Clone, Debug)]
pub struct Compiled {
    image: Vec<u8>,
    log: String,
    symbols: Vec<(String, String)>,
    from_cache: bool,
}

struct Session(nvrtcProgram);

type SizeGetter = unsafe fn(nvrtcProgram, *mut usize) -> nvrtcResult;
type Getter = unsafe fn(nvrtcProgram, *mut c_char) -> nvrtcResult;

impl Program {
    /// Creates a program from CUDA C++ source text, with default options.
    #[doc(alias("nvrtcCreateProgram", "hiprtcCreateProgram"))]
    pub fn new(source: impl Into<String>) -> Self {
        Self {
            source: source.into(),
            headers: Vec::new(),
            options: Vec::new(),
            instances: Vec::new(),
            cache: None,
        }
    }

    /// Makes `#include "name"` find `text`.
    #[must_use]
    pub fn header(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        self.headers.push((name.into(), text.into()));
        self
    }

    /// Defines a macro, with a value or with `None`. For a user's own text prefer a
    /// [`header`](Self::header), since the compiler's messages then point into it.
    #[must_use]
    pub fn define<'a>(self, name: &str, value: impl Into<Option<&'a str>>) -> Self {
        self.flag(format!("-D{name}={}", value.into().unwrap_or("1")))
    }

    /// Passes one argument to the compiler, such as `-Iinclude` or `--use_fast_math`.
    #[must_use]
    pub fn flag(mut self, flag: impl Into<String>) -> Self {
        self.options.push(flag.into());
        self
    }

    /// Asks for a kernel by its C++ name, such as `tile<float, 16>`. That instantiates the kernel if it
    /// is a template, and lets [`Compiled::symbol`] give its mangled name.
    #[doc(alias("nvrtcAddNameExpression", "hiprtcAddNameExpression"))]
    #[must_use]
    pub fn instance(mut self, name: impl Into<String>) -> Self {
        self.instances.push(name.into());
        self
    }

    /// Looks in `cache` before compiling, and stores the result there.
    #[must_use]
    pub fn cache(self, cache: &Cache) -> Self {
        Self { cache: Some(cache.clone()), ..self }
    }

    /// Compiles to PTX, which runs on `device` and on later GPUs. It blocks until the compiler has
    /// finished, and uses no stream.
    ///
    /// # Errors
    ///
    /// It fails with [`Compiler`](crate::ErrorKind::Compiler) if the source or a flag is refused, and
    /// the error then holds the compiler's [log](Error::log). It fails with
    /// [`MissingLibrary`](crate::ErrorKind::MissingLibrary) if NVRTC cannot be found, and with
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if any text contains a NUL or the flags
    /// ask for other output than PTX.
    #[doc(alias("nvrtcCompileProgram", "nvrtcGetPTX", "hiprtcCompileProgram"))]
    #[track_caller]
    pub fn compile_ptx(&self, device: Device) -> Result<Compiled> {
        let caller = Location::caller();
        let compiled = self.compile(device, "compute", nvrtcGetPTXSize, nvrtcGetPTX);
        let mut compiled = compiled.map_err(|error| error.at(caller))?;
        compiled.image.pop_if(|last| *last == 0);
        if compiled.image.is_empty() {
            return Err(Error::invalid(
                "the flags give no PTX; remove any that ask for other output, such as `-dlto`",
            ));
        }
        Ok(compiled)
    }

    /// Compiles to machine code for `device`, which loads faster than PTX, and also on a driver that is
    /// older than NVRTC.
    ///
    /// # Errors
    ///
    /// It fails as [`compile_ptx`](Self::compile_ptx) does, and with
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if this NVRTC is too old for the device
    /// or the flags name a virtual architecture.
    #[doc(alias = "nvrtcGetCUBIN")]
    #[track_caller]
    pub fn compile_cubin(&self, device: Device) -> Result<Compiled> {
        let caller = Location::caller();
        match self.compile(device, "sm", nvrtcGetCUBINSize, nvrtcGetCUBIN) {
            Ok(compiled) if compiled.image.is_empty() => {
                Err(Error::invalid("the flags give no machine code; name an `sm_` architecture"))
            }
            outcome => outcome.map_err(|error| error.at(caller)),
        }
    }

    fn compile(
        &self,
        device: Device,
        form: &str,
        size: SizeGetter,
        get: Getter,
    ) -> Result<Compiled> {
        let mut options = self.options.clone();
        if !options
            .iter()
            .any(|option| option.starts_with("-arch") || option.starts_with("--gpu-architecture"))
        {
            let number = architecture(device)?;
            let capability = device.compute_capability()?;
            if form == "sm" && number / 10 != capability.major() {
                return Err(Error::invalid(format!(
                    "this NVRTC has no machine code for compute capability {capability}; use `compile_ptx`"
                )));
            }
            options.push(format!("-arch={form}_{number}"));
        }
        let folders = include_dir().into_iter().flat_map(|folder| [folder.join("cccl"), folder]);
        options.extend(folders.map(|folder| format!("-I{}", folder.display())));

        let key = match &self.cache {
            Some(_) => self.key(&options, form)?,
            None => None,
        };
        let (Some(cache), Some(key)) = (&self.cache, key) else {
            return self.run_compiler(&options, size, get);
        };
        if let Some(found) = cache.load(&key) {
            return Ok(found);
        }
        let compiled = self.run_compiler(&options, size, get)?;
        // A header may have been edited while the compiler ran.
        if self.key(&options, form)? == Some(key) {
            cache.store(&key, &compiled);
        }
        Ok(compiled)
    }

    /// Returns a digest of all that decides the result, unless its headers cannot be known.
    fn key(&self, options: &[String], form: &str) -> Result<Option<cache::Key>> {
        let texts = self.headers.iter().map(|(_, text)| text).chain([&self.source]);
        let Some(files) = includes::files(texts, options) else { return Ok(None) };
        let program = (&self.source, &self.headers, &self.instances);
        Ok(Some(cache::key(&(compiler_version()?, form, options, program, files))))
    }

    fn run_compiler(&self, options: &[String], size: SizeGetter, get: Getter) -> Result<Compiled> {
        let (options, instances) = (Texts::new(options)?, Texts::new(&self.instances)?);
        let names = Texts::new(self.headers.iter().map(|(name, _)| name))?;
        let texts = Texts::new(self.headers.iter().map(|(_, text)| text).chain([&self.source]))?;
        let (headers, mut raw) = (names.pointers.len(), ptr::null_mut());
        let (source, name) = (texts.pointers[headers], c"program.cu".as_ptr());
        // SAFETY: every string is terminated, every list as long as stated, and the program live.
        unsafe {
            check!(nvrtcCreateProgram(
                &mut raw,
                source,
                name,
                headers as i32,
                texts.pointers.as_ptr(),
                names.pointers.as_ptr()
            ))?;
            let session = Session(raw);
            instances
                .pointers
                .iter()
                .try_for_each(|instance| check!(nvrtcAddNameExpression(raw, *instance)))?;
            let outcome = check!(nvrtcCompileProgram(
                raw,
                options.pointers.len() as i32,
                options.pointers.as_ptr()
            ));
            let log = until_nul(&session.fetch(nvrtcGetProgramLogSize, nvrtcGetProgramLog)?);
            outcome.map_err(|error| error.with_log(&log))?;

            let mut symbols = Vec::new();
            for (instance, pointer) in self.instances.iter().zip(&instances.pointers) {
                let mut lowered = ptr::null();
                check!(nvrtcGetLoweredName(raw, *pointer, &mut lowered))?;
                symbols.push((instance.clone(), CStr::from_ptr(lowered).to_string_lossy().into()));
            }
            Ok(Compiled { image: session.fetch(size, get)?, log, symbols, from_cache: false })
        }
    }
}

/// Returns the PTX of an empty program, whose heading has the compiler's exact version. NVRTC's own
/// query leaves out the patch level.
fn compiler_version() -> Result<&'static [u8]> {
    static VERSION: OnceLock<Vec<u8>> = OnceLock::new();
    if let Some(known) = VERSION.get() {
        return Ok(known);
    }
    let empty = Program::new("").run_compiler(&[], nvrtcGetPTXSize, nvrtcGetPTX)?;
    Ok(VERSION.get_or_init(|| empty.image))
}

/// The device's, or the newest below it that this NVRTC knows.
fn architecture(device: Device) -> Result<u32> {
    let capability = device.compute_capability()?;
    let (own, mut count) = (capability.major() * 10 + capability.minor(), 0);
    // SAFETY: the output is valid.
    unsafe { check!(nvrtcGetNumSupportedArchs(&mut count))? };
    let mut known = vec![0; count as usize];
    // SAFETY: the list has the length just given.
    unsafe { check!(nvrtcGetSupportedArchs(known.as_mut_ptr()))? };
    Ok(known
        .into_iter()
        .map(|known| known as u32)
        .filter(|known| *known <= own)
        .max()
        .unwrap_or(own))
}

/// C strings, without any byte-order mark.
struct Texts {
    pointers: Vec<*const c_char>,
    _owned: Vec<CString>,
}

impl Texts {
    fn new<'a>(texts: impl IntoIterator<Item = &'a String>) -> Result<Self> {
        let owned = texts.into_iter().map(|text| CString::new(text.trim_start_matches('\u{feff}')));
        let owned: Vec<CString> = owned
            .collect::<Result<_, _>>()
            .map_err(|_| Error::invalid("a source, name or option contains a NUL"))?;
        Ok(Self { pointers: owned.iter().map(|text| text.as_ptr()).collect(), _owned: owned })
    }
}

impl Session {
    /// # Safety
    ///
    /// `size` must give the number of bytes that `get` writes.
    unsafe fn fetch(&self, size: SizeGetter, get: Getter) -> Result<Vec<u8>> {
        let mut len = 0;
        // SAFETY: the program is live, and the caller's promise.
        unsafe {
            check_status(size(self.0, &mut len), "nvrtc")?;
            let mut bytes = vec![0_u8; len];
            check_status(get(self.0, bytes.as_mut_ptr().cast()), "nvrtc").map(|()| bytes)
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // SAFETY: the session owns the program.
        crate::error::report(unsafe { check!(nvrtcDestroyProgram(&mut self.0)) });
    }
}

impl Compiled {
    /// Returns the image, for [`Module::from_image`](crate::Module::from_image). It can be stored in a
    /// file and loaded by a later run, which then needs no compiler.
    pub fn as_bytes(&self) -> &[u8] {
        &self.image
    }

    /// Returns whether the image came from a [`Cache`], and not from the compiler.
    pub fn is_from_cache(&self) -> bool {
        self.from_cache
    }

    /// Returns the compiler's warnings.
    #[doc(alias = "nvrtcGetProgramLog")]
    pub fn log(&self) -> &str {
        &self.log
    }

    /// Returns the mangled name of a kernel that was asked for with [`Program::instance`].
    ///
    /// # Errors
    ///
    /// It fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) unless the program was
    /// given exactly this spelling of `instance`.
    #[doc(alias("nvrtcGetLoweredName", "hiprtcGetLoweredName"))]
    #[track_caller]
    pub fn symbol(&self, instance: &str) -> Result<&str> {
        match self.symbols.iter().find(|(name, _)| name == instance) {
            Some((_, symbol)) => Ok(symbol),
            None => Err(Error::invalid(format!(
                "`{instance}` was not asked for with `Program::instance`, which was given {:?}",
                Vec::from_iter(self.symbols.iter().map(|(name, _)| name))
            ))),
        }
    }
}

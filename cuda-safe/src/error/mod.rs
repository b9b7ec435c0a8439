//! The error type, status codes, and where the failures of destructors go.

mod check;
mod code;
mod drop_hook;
mod refused;

use std::borrow::Cow;
use std::panic::Location;
use std::{fmt, io};

use cuda_sys::driver::{CUDA_ERROR_NO_BINARY_FOR_GPU, CUDA_ERROR_UNSUPPORTED_PTX_VERSION};

pub use self::check::check_status;
pub(crate) use self::check::ready;
pub use self::code::{Code, ErrorKind};
pub(crate) use self::drop_hook::report;
pub use self::drop_hook::{close, report_drop, set_drop_hook};
pub use self::refused::Refused;

/// The result of nearly every call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed call: which one, why, and where in *your* code it was made.
///
/// Match on its [`kind`](Self::kind), or on CUDA's exact [`code`](Self::code). Both `Display` and `Debug`
/// print the whole message.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// use cuda_safe::{Context, ErrorKind};
///
/// let buffer = Context::primary(0)?.new_stream()?.zeros::<f32>(4)?;
/// let error = buffer.slice(2..6).unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::OutOfBounds);
/// assert!(!error.is_fatal());
/// # Ok::<(), cuda_safe::Error>(())
/// ```
///
/// # Failures that every call shares
///
/// Any call that reaches CUDA can fail in these ways, so its `# Errors` section does not repeat them.
///
/// - **The driver reports an error.** [`function`](Self::function) and [`code`](Self::code) say which.
///   The kind is [`ErrorKind::Cuda`] unless a more exact one fits.
/// - **The context is dead.** After a kernel's fault, every call fails with an error that
///   [is fatal](Self::is_fatal). CUDA is asynchronous, so the cause may be a much earlier kernel.
/// - **The process is the child of a `fork`**, where CUDA cannot be used: [`ErrorKind::Forked`].
/// - **The call is made inside a [host function](crate::Stream::launch_host)** or a CUPTI subscriber,
///   which may not call CUDA: [`ErrorKind::Deadlock`].
///
/// # Failures of calls that queue work
///
/// A copy, a fill or a launch is refused if the stream cannot use the memory that it is given.
///
/// - [`ErrorKind::WrongContext`]: the device memory is of another context, with no peer access to it.
/// - [`ErrorKind::Inaccessible`]: some of the [virtual memory](crate::virtual_memory) is unmapped or
///   protected.
/// - [`ErrorKind::Capture`]: this thread is capturing another stream, so every replay would lack the
///   work. [`outside_capture`](crate::outside_capture) runs such work at once.
///
/// # Failures of queued work
///
/// A call that waits for the GPU, or shows its results to the host, also reports what went wrong there.
///
/// - A kernel's fault is a [fatal](Self::is_fatal) error.
/// - [`ErrorKind::Abandoned`]: the work was waiting for a [`Flag`](crate::Flag) that was dropped before
///   it was written.
/// - [`ErrorKind::Network`]: an NCCL operation of this context failed or timed out.
#[derive(thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<Details>);

#[derive(Debug, thiserror::Error)]
struct Details {
    kind: ErrorKind,
    call: Option<(&'static str, Code)>,
    text: Cow<'static, str>,
    location: &'static Location<'static>,
    kernel: Option<String>,
    log: Option<String>,
    note: Option<String>,
    #[source]
    source: Option<io::Error>,
}

impl Error {
    #[track_caller]
    fn new(kind: ErrorKind, text: Cow<'static, str>) -> Self {
        let location = Location::caller();
        Self(Box::new(Details {
            kind,
            call: None,
            text,
            location,
            kernel: None,
            log: None,
            note: None,
            source: None,
        }))
    }

    #[cold]
    #[track_caller]
    pub(crate) fn from_code(function: &'static str, code: Code) -> Self {
        let kind = code.kind();
        let absent = matches!(kind, ErrorKind::NoDriver | ErrorKind::MissingLibrary);
        let no_library = absent.then(|| code.library().0.load().err()).flatten();
        let text = match (kind, no_library) {
            (_, Some(why)) => why.to_string().into(),
            (ErrorKind::MissingSymbol, _) => "the library does not have this function".into(),
            // NVRTC's description of a code is its name.
            (ErrorKind::Compiler, _) => "the program was not compiled".into(),
            _ if matches!(code, Code::Library(_)) => {
                format!("the {} did not do the work", code.library().0.library()).into()
            }
            _ => code.text().unwrap_or("no description is available").into(),
        };
        let mut error = Self::new(kind, text);
        error.0.call = Some((function, code));
        error
    }

    #[cold]
    #[track_caller]
    pub(crate) fn invalid(text: impl Into<Cow<'static, str>>) -> Self {
        Self::new(ErrorKind::InvalidArgument, text.into())
    }

    /// An error of this crate's own, for a call that never reached CUDA.
    #[cold]
    #[track_caller]
    pub(crate) fn refused(kind: ErrorKind, text: impl Into<Cow<'static, str>>) -> Self {
        Self::new(kind, text.into())
    }

    #[cold]
    #[track_caller]
    pub(crate) fn out_of_host_memory(bytes: usize) -> Self {
        Self::new(
            ErrorKind::OutOfMemory,
            format!("cannot allocate {bytes} bytes on the host").into(),
        )
    }

    #[cold]
    #[track_caller]
    pub(crate) fn io(doing: fmt::Arguments<'_>, source: io::Error) -> Self {
        let mut error = Self::new(ErrorKind::Io, format!("cannot {doing}: {source}").into());
        error.0.source = Some(source);
        error
    }

    #[cfg(feature = "nccl")]
    #[cold]
    pub(crate) fn network(text: String) -> Self {
        Self::new(ErrorKind::Network, text.into())
    }

    #[cold]
    pub(crate) fn panicked(message: &str) -> Self {
        Self::new(ErrorKind::Panic, format!("a callback panicked with `{message}`").into())
    }

    /// `#[track_caller]` stops at a closure, so whoever runs one moves its errors to their caller.
    pub(crate) fn at(mut self, location: &'static Location<'static>) -> Self {
        self.0.location = location;
        self
    }

    #[cold]
    pub(crate) fn in_kernel(mut self, name: &str) -> Self {
        self.0.kernel = Some(name.into());
        self
    }

    pub(crate) fn with_log(mut self, log: &str) -> Self {
        self.0.log = Some(log.trim().to_owned()).filter(|log| !log.is_empty());
        self
    }

    #[cold]
    pub(crate) fn with_note(mut self, note: String) -> Self {
        self.0.note = Some(note);
        self
    }

    /// Creates an [`ErrorKind::InvalidArgument`] error, for a safe wrapper of your own.
    #[track_caller]
    pub fn invalid_argument(text: impl Into<String>) -> Self {
        Self::invalid(text.into())
    }

    /// Creates an [`ErrorKind::OutOfBounds`] error, for a safe wrapper's own checks of sizes.
    #[track_caller]
    pub fn out_of_bounds(text: impl Into<String>) -> Self {
        Self::refused(ErrorKind::OutOfBounds, text.into())
    }

    /// Creates an [`ErrorKind::WrongContext`] error, for a wrapper whose handle belongs to one context.
    #[track_caller]
    pub fn wrong_context(text: impl Into<String>) -> Self {
        Self::refused(ErrorKind::WrongContext, text.into())
    }

    /// Returns the broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Returns the status code, unless the call was refused before it reached CUDA.
    pub fn code(&self) -> Option<Code> {
        self.0.call.map(|(_, code)| code)
    }

    /// Returns the CUDA function that returned [`code`](Self::code).
    pub fn function(&self) -> Option<&'static str> {
        self.0.call.map(|(function, _)| function)
    }

    /// Returns the place in your code that made the call.
    pub fn location(&self) -> &'static Location<'static> {
        self.0.location
    }

    /// Returns the kernel that was being looked up or launched.
    pub fn kernel(&self) -> Option<&str> {
        self.0.kernel.as_deref()
    }

    /// Returns the compiler's log, if the call compiled or loaded code.
    pub fn log(&self) -> Option<&str> {
        self.0.log.as_deref()
    }

    /// Returns whether the context is dead, as after a kernel's fault. Only a new process recovers.
    pub fn is_fatal(&self) -> bool {
        self.0.is_fatal()
    }

    /// Whether it proves that the GPU will run no more of the context's work.
    pub(crate) fn has_stopped_gpu(&self) -> bool {
        self.code().is_some_and(Code::has_stopped_gpu)
    }
}

/// So that `?` serves for files too, as when weights are loaded.
impl From<io::Error> for Error {
    #[track_caller]
    fn from(source: io::Error) -> Self {
        let mut error = Self::new(ErrorKind::Io, source.to_string().into());
        error.0.source = Some(source);
        error
    }
}

const ANOTHER_TOOL: &str = "CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED";

impl Details {
    fn is_fatal(&self) -> bool {
        let Some((function, code)) = self.call else { return false };
        // The driver also says "unknown" of another party's handle that is not what it was said to be.
        let takes_handle = ["Import", "Graphics", "GL"].iter().any(|word| function.contains(word));
        code.is_fatal()
            && !(takes_handle && code == Code::Driver(cuda_sys::driver::CUDA_ERROR_UNKNOWN))
    }

    fn advice(&self) -> Option<&'static str> {
        let (_, code) = self.call?;
        Some(match (self.kind, code.as_driver()) {
            (ErrorKind::NoDriver, _) => "install NVIDIA's driver; in a container, pass the GPU in",
            (ErrorKind::NoDevice, _) => {
                "see that nvidia-smi lists a GPU, and check CUDA_VISIBLE_DEVICES"
            }
            (ErrorKind::Profiler, _) if code.name() == Some(ANOTHER_TOOL) => {
                "another tool is attached, such as Nsight, compute-sanitizer or PyTorch's profiler; \
                 run without it"
            }
            (ErrorKind::MissingLibrary, _) if code.library().1 == ErrorKind::Network => {
                "install NCCL, and put the folder of libnccl.so.2 in LD_LIBRARY_PATH"
            }
            // The text names the package.
            (ErrorKind::MissingLibrary, _) if code.library().1 == ErrorKind::Library => {
                return None;
            }
            (ErrorKind::MissingLibrary, _) => {
                "it comes with the CUDA toolkit; name that in CUDA_HOME"
            }
            (ErrorKind::MissingSymbol, _) if code.library().1 != ErrorKind::Cuda => {
                "use a newer version of that library"
            }
            (ErrorKind::Network, _) => "run with NCCL_DEBUG=WARN for more",
            (ErrorKind::Profiler, _) => return None,
            (ErrorKind::MissingSymbol, _)
            | (_, Some(code::OLD_DRIVER | CUDA_ERROR_UNSUPPORTED_PTX_VERSION)) => {
                "update the driver, or build with an older toolkit"
            }
            (_, Some(CUDA_ERROR_NO_BINARY_FOR_GPU)) => {
                "build the kernels again with this GPU's architecture, as in CUDAARCHS"
            }
            _ if code.is_fatal() && !self.is_fatal() => {
                "check that the handle is of the kind that this call takes, and from the same GPU"
            }
            _ if code.is_fatal() && !code.has_stopped_gpu() => {
                "the GPU or its driver has failed; restart the process, and see the kernel's log \
                 for an Xid"
            }
            _ if code.is_fatal() => {
                "the context is dead until the process restarts; the cause may be an earlier \
                 kernel, which compute-sanitizer will name"
            }
            _ => return None,
        })
    }
}

impl fmt::Display for Details {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(kernel) = &self.kernel {
            write!(f, "kernel `{kernel}`: ")?;
        }
        if let Some((function, code)) = self.call {
            let name = code.name().unwrap_or("an unknown code");
            write!(f, "{function} failed with {name}")?;
            // cuda-sys's own two codes have numbers that mean nothing to anyone.
            if !name.starts_with("MISSING_") {
                write!(f, " ({})", code.number())?;
            }
            f.write_str(": ")?;
        }
        write!(f, "{}, at {}", self.text, self.location)?;
        if let Some(note) = &self.note {
            write!(f, "\nnote: {note}")?;
        }
        if let Some(log) = &self.log {
            write!(f, "\n{log}")?;
        }
        self.advice().map_or(Ok(()), |advice| write!(f, "\nhelp: {advice}"))
    }
}

// `unwrap` and `main` print errors with `Debug`, and the prose is what their reader needs.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

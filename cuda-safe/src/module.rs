//! Modules that are loaded at run time.
#![allow(unsafe_code)]

use std::ffi::{CString, c_void};
use std::path::Path;
use std::sync::Arc;
use std::{fmt, fs, ptr};

use cuda_sys::driver::{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, CUmodule};

use crate::check::driver;
use crate::device::until_nul;
use crate::drop_hook::report;
use crate::order::{Access, Tracker};
use crate::ownership::{Handle, Ownership};
use crate::{Context, Error, Result, close};

const LOG_BYTES: usize = 16 << 10;

/// Compiled kernels, loaded into a context. A clone is the same module.
///
/// When the last clone and the last [`Kernel`](crate::Kernel) are dropped, it waits for the
/// streams that ran its kernels and is unloaded.
#[doc(alias("cuModuleUnload", "hipModuleUnload"))]
#[derive(Clone)]
pub struct Module(Arc<Shared>);

struct Shared {
    raw: Handle<CUmodule>,
    tracker: Tracker,
    ownership: Ownership,
    ctx: Context,
}

impl Module {
    /// Has the driver compile PTX text for the context's GPU. On failure the error holds the
    /// compiler's [log](Error::log). The driver caches the result on disk.
    #[doc(alias("cuModuleLoadData", "cuModuleLoadDataEx", "hipModuleLoadData"))]
    #[track_caller]
    pub fn from_ptx(ctx: &Context, ptx: &str) -> Result<Self> {
        ctx.scope(|| {
            let ptx = ptx.trim_start_matches('\u{feff}').trim_end_matches('\0');
            // The driver would take this for a binary, and trust the lengths that it finds inside.
            if ptx.starts_with('\x7f') {
                return Err(Error::invalid("this is a binary image, not PTX text"));
            }
            let text = CString::new(ptx).map_err(|_| Error::invalid("the PTX contains a NUL"))?;

            let mut log = vec![0_u8; LOG_BYTES];
            let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
            let mut values: [*mut c_void; 2] =
                [log.as_mut_ptr().cast(), ptr::without_provenance_mut(LOG_BYTES)];
            let (mut raw, image) = (ptr::null_mut(), text.as_ptr().cast());
            // SAFETY: the text is terminated, both arrays have two entries, and the log is that long.
            unsafe {
                driver!(cuModuleLoadDataEx(
                    &mut raw,
                    image,
                    2,
                    options.as_mut_ptr(),
                    values.as_mut_ptr()
                ))
            }
            .map_err(|error| error.with_log(&until_nul(&log)))?;
            Self::wrap(ctx, raw, Ownership::owned())
        })
    }

    /// Reads a PTX file, and [loads](Self::from_ptx) it.
    #[doc(alias("cuModuleLoad", "hipModuleLoad"))]
    #[track_caller]
    pub fn from_file(ctx: &Context, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        match fs::read_to_string(path) {
            Ok(ptx) => Self::from_ptx(ctx, &ptx),
            Err(error) => Err(Error::io(format_args!("read PTX from {}", path.display()), error)),
        }
    }

    #[track_caller]
    fn wrap(ctx: &Context, raw: CUmodule, ownership: Ownership) -> Result<Self> {
        if raw.is_null() {
            return Err(Error::invalid("the module handle is null"));
        }
        Ok(Self(Arc::new(Shared {
            raw: Handle(raw),
            tracker: Tracker::new(),
            ownership,
            ctx: ctx.clone(),
        })))
    }

    /// The context that it is loaded into.
    pub fn context(&self) -> &Context {
        &self.0.ctx
    }

    /// A launch reads the module's code, which must stay loaded until the kernel has run.
    #[inline]
    pub(crate) fn access(&self) -> Access<'_> {
        Access { tracker: &self.0.tracker, start: 0, end: 1, write: false, home: Some(&self.0.ctx) }
    }

    /// The driver's handle, which is valid while this module lives.
    pub fn as_raw(&self) -> CUmodule {
        self.0.raw.0
    }

    /// Gives up ownership. The handle does not keep its context alive.
    ///
    /// Do not unload it while a clone, or a kernel of one, is alive. The last of those to go
    /// waits for the module's kernels.
    #[track_caller]
    pub fn into_raw(self) -> Result<CUmodule> {
        let raw = self.as_raw();
        self.0.ownership.disown();
        close(self).map(|()| raw)
    }

    /// Takes ownership of a module.
    ///
    /// # Safety
    ///
    /// `raw` must be a module of `ctx` that nobody else is running or will unload.
    #[track_caller]
    pub unsafe fn from_raw(ctx: &Context, raw: CUmodule) -> Result<Self> {
        Self::wrap(ctx, raw, Ownership::owned())
    }

    /// Uses a module that something else owns, and drops `owner` after the last kernel has run.
    ///
    /// # Safety
    ///
    /// `raw` must be a module of `ctx` that stays loaded until `owner` is dropped.
    #[track_caller]
    pub unsafe fn borrow_raw(
        ctx: &Context,
        raw: CUmodule,
        owner: impl Send + Sync + 'static,
    ) -> Result<Self> {
        Self::wrap(ctx, raw, Ownership::borrowed(owner))
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if self.ownership.may_free_after(self.tracker.everything().wait_on_host()) {
            // SAFETY: we own the module, and none of its kernels is queued or running.
            report(self.ctx.scope(|| unsafe { driver!(cuModuleUnload(self.raw.0)) }));
        }
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Module").field(&self.as_raw()).finish()
    }
}

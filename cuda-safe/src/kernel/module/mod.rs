//! Modules that are loaded at run time.
#![allow(unsafe_code)]

mod image;
mod load;
mod parameters;
mod variable;

use std::fmt;
use std::sync::Arc;

use cuda_sys::driver::CUmodule;

use self::image::Image;
pub(super) use self::parameters::Parameters;
pub use self::variable::Variable;
use crate::context::Context;
use crate::error::{Error, Result, close, report};
use crate::raw::{Handle, Ownership, driver, is_forked_child};
use crate::track::{Access, Globals, Tracked, Tracker, Variables, share};

/// Compiled kernels, loaded into a context. A clone is the same module.
///
/// When the last clone and the last [`Kernel`](crate::Kernel) are dropped, the drop waits for the
/// streams that ran its kernels, and then unloads the module.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// use cuda_safe::{Context, Launch, Module};
///
/// let ctx = Context::primary(0)?;
/// let module = Module::from_ptx(&ctx, cuda_kernels::ELEMENTWISE_PTX)?;
/// let sum_self = module.kernel::<(*mut i32, i32)>("sum_self")?;
///
/// let stream = ctx.new_stream()?;
/// let mut x = stream.upload(&[1, 2])?;
/// // SAFETY: the kernel is `sum_self(int *data, int n)`. It touches 2 elements, and `x` has 2.
/// unsafe { sum_self.launch(&stream, Launch::linear(2), (&mut x, 2))? };
/// assert_eq!(stream.download(&x)?, [2, 3]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[doc(alias("cuModuleUnload", "hipModuleUnload"))]
#[derive(Clone)]
pub struct Module(Arc<ModuleState>);

struct ModuleState {
    raw: Handle<CUmodule>,
    tracker: Tracker,
    globals: Globals,
    parameters: Option<Parameters>,
    ownership: Ownership,
    ctx: Context,
}

impl Module {
    /// `images` are what it was made from. An adopted module has none.
    #[track_caller]
    fn wrap(ctx: &Context, raw: CUmodule, images: &[Image], ownership: Ownership) -> Result<Self> {
        if raw.is_null() {
            return Err(Error::invalid("the module handle is null"));
        }
        Ok(Self(share(ModuleState {
            raw: Handle(raw),
            tracker: Tracker::new(1),
            globals: images.iter().map(|image| image.globals).max().unwrap_or(Globals::Mutable),
            parameters: parameters::for_old_driver(images),
            ownership,
            ctx: ctx.clone(),
        })))
    }

    /// Returns the context that the module is loaded into.
    pub fn context(&self) -> &Context {
        &self.0.ctx
    }

    #[inline]
    pub(crate) fn globals(&self) -> Globals {
        self.0.globals
    }

    /// Returns its kernels' parameters as its images declare them, if the driver cannot tell them.
    pub(super) fn parameters(&self) -> Option<&Parameters> {
        self.0.parameters.as_ref()
    }

    /// What its variables are ordered under.
    #[inline]
    pub(crate) fn key(&self) -> usize {
        self.as_raw().addr()
    }

    /// A launch reads the module's code, which must stay loaded until the kernel has run.
    #[inline]
    pub(crate) fn access(&self) -> Access<'_> {
        Access { end: 1, write: false, home: Some(&self.0.ctx), ..self.0.tracker.everything() }
    }

    /// Returns the driver's handle, which is valid while this module lives.
    pub fn as_raw(&self) -> CUmodule {
        self.0.raw.0
    }

    /// Gives up ownership, and returns the driver's handle. The handle does not keep its context alive.
    ///
    /// Do not unload the module while a clone, one of its kernels, or a graph that runs one is alive.
    /// Dropping the last of those waits for the module's kernels, and this call does so if there are
    /// none.
    ///
    /// # Errors
    ///
    /// It fails if that wait does, as after a kernel's fault.
    #[track_caller]
    pub fn into_raw(self) -> Result<CUmodule> {
        let raw = self.as_raw();
        self.0.ownership.disown();
        close(self).map(|()| raw)
    }

    /// Takes ownership of a module. The module is assumed to have variables, so its kernels never
    /// overlap.
    ///
    /// # Errors
    ///
    /// It fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `raw` is null.
    ///
    /// # Safety
    ///
    /// `raw` must be a module of `ctx` that nobody else is running or will unload.
    #[track_caller]
    pub unsafe fn from_raw(ctx: &Context, raw: CUmodule) -> Result<Self> {
        Self::wrap(ctx, raw, &[], Ownership::owned())
    }

    /// Uses a module that something else owns, and drops `owner` after the last kernel has run. The
    /// module is assumed to have variables, so its kernels never overlap.
    ///
    /// # Errors
    ///
    /// It fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `raw` is null.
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
        Self::wrap(ctx, raw, &[], Ownership::borrowed(owner))
    }
}

impl Tracked for ModuleState {
    fn tracker(&self) -> &Tracker {
        &self.tracker
    }

    fn tracker_mut(&mut self) -> &mut Tracker {
        &mut self.tracker
    }
}

impl Drop for ModuleState {
    fn drop(&mut self) {
        if is_forked_child() {
            return self.ownership.leak();
        }
        // Another wrapper of a borrowed module may still rely on the order of its variables.
        if self.ownership.is_owned() {
            Variables::forget(&self.ctx, self.raw.0.addr());
        }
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

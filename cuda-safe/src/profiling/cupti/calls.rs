//! Callbacks on the calls of the driver and the runtime.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_void};
use std::fmt;
use std::panic::Location;
use std::sync::{Arc, PoisonError, RwLock};

use cuda_sys::cupti::*;

use super::decode::{demangled, plain_name};
use super::subscriber::{Claim, Kind};
use crate::callback::{guarded, spawn};
use crate::check;
use crate::error::{Code, Result};
use crate::raw::{Mutex, ThreadKind, check_may_call, is_forked_child, lock, rank, run_as};

/// Replaced whole, so that a callback holds the lock only to clone it.
static LISTENERS: Mutex<rank::List, Option<Arc<[Arc<Listener>]>>> = Mutex::new(None);

type Closure = Box<dyn Fn(&Call<'_>) + Send + Sync>;

struct Listener {
    closure: RwLock<Option<Closure>>,
    made_at: &'static Location<'static>,
}

/// A call of the driver or the runtime, as it begins or as it returns.
#[doc(alias = "CUpti_CallbackData")]
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    function: &'a str,
    symbol: Option<&'a CStr>,
    runtime: bool,
    outcome: Option<Code>,
    correlation: u32,
}

/// Keeps a closure [subscribed](subscribe). Dropping it waits for the closure to return on other
/// threads.
#[doc(alias = "cuptiUnsubscribe")]
#[must_use = "the callbacks end when this is dropped"]
pub struct Subscription(Option<(Arc<Listener>, Claim)>);

/// Has `f` called before and after each call of the driver or the runtime, by any code in the process.
///
/// `f` runs on the calling thread and inside the call, so it can take a backtrace. It should only take
/// note. This crate refuses to use a context from `f`, and touching what the interrupted call has
/// locked would hang. A panic in `f` is caught, and goes to the [drop hook](crate::set_drop_hook).
///
/// ```no_run
/// # cuda_sim::install_if_no_gpu();
/// let _watching = cuda_safe::cupti::subscribe(|call| {
///     if let Some(code) = call.outcome().filter(|code| code.number() != 0) {
///         eprintln!("{} returned {:?}", call.function(), code.name());
///     }
/// })?;
/// # Ok::<(), cuda_safe::Error>(())
/// ```
///
/// # Errors
///
/// It fails with `MissingLibrary` if CUPTI is not found, and with `Profiler` if another tool is using
/// CUPTI.
#[doc(alias("cuptiSubscribe", "cuptiEnableDomain", "hipRegisterApiCallback"))]
#[track_caller]
pub fn subscribe(f: impl Fn(&Call<'_>) + Send + Sync + 'static) -> Result<Subscription> {
    let made_at = Location::caller();
    let claim = claim(Kind::Calls, switch).map_err(|error| error.at(made_at))?;
    let listener = Arc::new(Listener { closure: RwLock::new(Some(Box::new(f))), made_at });
    edit_listeners(|all| all.push(Arc::clone(&listener)));
    Ok(Subscription(Some((listener, claim))))
}

pub(super) fn claim(kind: Kind, switch: super::subscriber::Switch) -> Result<Claim> {
    Claim::new(kind, switch, Some(dispatch))
}

fn edit_listeners(edit: impl FnOnce(&mut Vec<Arc<Listener>>)) {
    let mut shared = lock(&LISTENERS);
    let mut all = shared.as_deref().unwrap_or_default().to_vec();
    edit(&mut all);
    *shared = Some(all.into());
}

fn switch(subscriber: CUpti_SubscriberHandle, on: bool) -> Result<()> {
    // SAFETY: the handle is live.
    let each = |domain| unsafe { check!(cuptiEnableDomain(on.into(), subscriber, domain)) };
    each(CUPTI_CB_DOMAIN_DRIVER_API).and(each(CUPTI_CB_DOMAIN_RUNTIME_API))
}

unsafe extern "C" fn dispatch(
    _: *mut c_void,
    domain: CUpti_CallbackDomain,
    _: CUpti_CallbackId,
    data: *const c_void,
) {
    let runtime = domain == CUPTI_CB_DOMAIN_RUNTIME_API;
    // A call that a closure makes is not reported, or there would be no end.
    if !(runtime || domain == CUPTI_CB_DOMAIN_DRIVER_API) || check_may_call().is_err() {
        return;
    }
    // SAFETY: that is the data of these two domains, and it lasts for this callback.
    let call = unsafe { Call::read(&*data.cast(), runtime) };
    let listeners = lock(&LISTENERS).clone();
    for listener in listeners.as_deref().unwrap_or_default() {
        if let Some(f) = &*listener.closure.read().unwrap_or_else(PoisonError::into_inner) {
            run_as(ThreadKind::HostFunction, || guarded(listener.made_at, || f(&call)));
        }
    }
}

impl<'a> Call<'a> {
    /// # Safety
    ///
    /// `data` must be what CUPTI has given the callback that is running.
    unsafe fn read(data: &'a CUpti_CallbackData, runtime: bool) -> Self {
        // SAFETY: it is used only on fields that CUPTI has set.
        let text = |text: *const c_char| (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) });
        let function = text(data.functionName).map_or("", plain_name);
        let (returned, value) = (data.callbackSite == CUPTI_API_EXIT, data.functionReturnValue);
        // These return no status.
        let other = ["cudaGetErrorName", "cudaGetErrorString", "cudaCreateChannelDesc"];
        let loading = ["__cudaRegister", "__cudaUnregister", "__cudaInitModule"];
        let has_status = !other.iter().chain(&loading).any(|name| function.starts_with(name));
        let known = returned && !value.is_null() && has_status;
        // SAFETY: on exit the pointer is to the function's status.
        let outcome = known.then(|| unsafe {
            if runtime { Code::Runtime(*value.cast()) } else { Code::Driver(*value.cast()) }
        });
        // The field is set only for launches of kernels.
        let launch = ["LaunchKernel", "LaunchCooperativeKernel"].map(|of| function.contains(of));
        Self {
            function,
            symbol: launch.contains(&true).then(|| text(data.symbolName)).flatten(),
            runtime,
            outcome: outcome.or(returned.then_some(Code::Runtime(cuda_sys::runtime::cudaSuccess))),
            correlation: data.correlationId,
        }
    }

    /// Returns the function's C name, such as `cuMemAlloc`.
    pub fn function(&self) -> &'a str {
        self.function
    }

    /// Returns whether it is a call of the runtime API. The driver calls that the runtime makes are
    /// reported too.
    pub fn is_runtime(&self) -> bool {
        self.runtime
    }

    /// Returns the call's status, which may mean success, or `None` as the call begins.
    pub fn outcome(&self) -> Option<Code> {
        self.outcome
    }

    /// Returns the kernel's demangled name, if the call is a launch.
    pub fn kernel(&self) -> Option<String> {
        self.symbol.map(|symbol| demangled(&symbol.to_string_lossy()))
    }

    /// Returns the correlation id. It is the same as the call begins, as it returns, and in the
    /// [records](super::Record::correlation) of the work that it queues.
    pub fn correlation(&self) -> u32 {
        self.correlation
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let Some((listener, claim)) = self.0.take() else { return };
        if is_forked_child() {
            return std::mem::forget((listener, claim));
        }
        edit_listeners(|all| all.retain(|other| !Arc::ptr_eq(other, &listener)));
        let end = move || {
            let closure = listener.closure.write().unwrap_or_else(PoisonError::into_inner).take();
            guarded(listener.made_at, || drop((closure, claim)));
        };
        // Inside a closure it would wait for itself.
        if check_may_call().is_ok() { end() } else { spawn(Box::new(end)) }
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").finish_non_exhaustive()
    }
}

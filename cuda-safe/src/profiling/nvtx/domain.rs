//! Domains and registered strings. The tool hears of each at its first use, so it may attach late.
#![allow(unsafe_code)]

use std::sync::OnceLock;
use std::{fmt, ptr};

use cuda_sys::nvtx::*;

use super::tool::c_text;
use super::{Attributes, has_tool};
use crate::raw::Handle;

/// A name under which a library keeps its marks, ranges and categories apart from others'. Make it
/// a `static`: tools keep each domain until the process ends.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// static SOLVER: cuda_safe::nvtx::Domain = cuda_safe::nvtx::Domain::new("solver");
///
/// let _range = SOLVER.push("solve");
/// SOLVER.mark("converged");
/// # Ok::<(), cuda_safe::Error>(())
/// ```
pub struct Domain {
    /// Absent for the global one.
    name: Option<&'static str>,
    raw: OnceLock<Handle<nvtxDomainHandle_t>>,
}

/// A message that the tool is sent only once. In a domain other than its own it is sent as text.
pub struct Registered {
    text: String,
    domain: Option<&'static str>,
    raw: OnceLock<Handle<nvtxStringHandle_t>>,
}

impl Domain {
    /// Names a domain. The tool is told of it only when it is first used.
    #[doc(alias = "nvtxDomainCreate")]
    pub const fn new(name: &'static str) -> Self {
        Self { name: Some(name), raw: OnceLock::new() }
    }

    pub(super) const fn global() -> Self {
        Self { name: None, raw: OnceLock::new() }
    }

    /// There must be a tool. `None` calls for the global functions: CUPTI ignores the others when
    /// their domain is null.
    pub(super) fn handle(&self) -> Option<Handle<nvtxDomainHandle_t>> {
        let name = self.name?;
        // SAFETY: the text lasts for the call.
        let create = || Handle(unsafe { nvtxDomainCreateA(c_text(name).as_ptr()) });
        Some(*self.raw.get_or_init(create)).filter(|handle| !handle.0.is_null())
    }

    /// [Marks](super::mark) this moment, in this domain.
    #[doc(alias = "nvtxDomainMarkEx")]
    #[inline]
    pub fn mark<'a>(&self, what: impl Into<Attributes<'a>>) {
        if has_tool() {
            self.send_mark(what.into());
        }
    }

    fn send_mark(&self, what: Attributes<'_>) {
        // SAFETY: the tool gave the handle, and the attributes are valid.
        what.lower(self, |raw| unsafe {
            match self.handle() {
                Some(domain) => nvtxDomainMarkEx(domain.0, raw),
                None => nvtxMarkEx(raw),
            }
        });
    }

    /// [Registers](super::register) a message for this domain.
    #[doc(alias = "nvtxDomainRegisterString")]
    pub fn register(&self, text: impl Into<String>) -> Registered {
        Registered { text: text.into(), domain: self.name, raw: OnceLock::new() }
    }

    /// [Names a category](super::name_category) of this domain.
    #[doc(alias = "nvtxDomainNameCategory")]
    pub fn name_category(&self, category: u32, name: &str) {
        if !has_tool() {
            return;
        }
        let name = c_text(name);
        // SAFETY: the tool gave the handle, and the text lasts for the call.
        unsafe {
            match self.handle() {
                Some(domain) => nvtxDomainNameCategoryA(domain.0, category, name.as_ptr()),
                None => nvtxNameCategoryA(category, name.as_ptr()),
            }
        }
    }
}

impl Registered {
    /// Returns the message.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// There must be a tool.
    pub(super) fn handle_in(&self, domain: &Domain) -> Option<nvtxStringHandle_t> {
        let register = || {
            let domain = domain.handle().map_or(ptr::null_mut(), |domain| domain.0);
            // SAFETY: the tool gave the handle, if there is one, and the text lasts for the call.
            Handle(unsafe { nvtxDomainRegisterStringA(domain, c_text(&self.text).as_ptr()) })
        };
        let handle = (self.domain == domain.name).then(|| self.raw.get_or_init(register).0);
        handle.filter(|handle| !handle.is_null())
    }
}

impl fmt::Debug for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Domain").field(&self.name.unwrap_or_default()).finish()
    }
}

impl fmt::Debug for Registered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Registered").field(&self.text).finish()
    }
}

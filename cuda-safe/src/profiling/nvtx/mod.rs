//! Marks, ranges and names for profilers to show. It needs the `nvtx` feature.
//!
//! ```
//! use cuda_safe::nvtx::{self, Attributes, Domain};
//!
//! static SOLVER: Domain = Domain::new("solver");
//!
//! let _whole = nvtx::push("solve");
//! for step in 0..3 {
//!     let _step = SOLVER.push(Attributes::new("step").color(0x76b900).payload(step));
//!     nvtx::mark(format_args!("step {step} has begun"));
//! }
//! ```
//!
//! Nothing here fails, or needs a GPU. With no tool attached, a mark or a range is one comparison,
//! and its message is never formatted. A NUL in any text arrives as U+FFFD.

mod attributes;
mod domain;
pub(crate) mod names;
mod range;
pub(crate) mod tool;

pub use self::attributes::{Attributes, Payload};
pub use self::domain::{Domain, Registered};
pub use self::names::name_thread;
pub use self::range::{PushedRange, StartedRange};
pub use self::tool::has_tool;

static GLOBAL: Domain = Domain::global();

/// Marks this moment.
#[doc(alias("nvtxMark", "nvtxMarkEx", "roctxMark"))]
#[inline]
pub fn mark<'a>(what: impl Into<Attributes<'a>>) {
    GLOBAL.mark(what);
}

/// Begins a range inside those that this thread has open.
#[doc(alias("nvtxRangePush", "nvtxRangePushEx", "roctxRangePush"))]
#[inline]
pub fn push<'a>(what: impl Into<Attributes<'a>>) -> PushedRange {
    GLOBAL.push(what)
}

/// Begins a range that may overlap others, and end on any thread.
#[doc(alias("nvtxRangeStart", "nvtxRangeStartEx", "roctxRangeStart"))]
#[inline]
pub fn start<'a>(what: impl Into<Attributes<'a>>) -> StartedRange {
    GLOBAL.start(what)
}

/// Registers a message, so that the tool is sent its text only once, however often it is used.
pub fn register(text: impl Into<String>) -> Registered {
    GLOBAL.register(text)
}

/// Names a [category](Attributes::category).
#[doc(alias = "nvtxNameCategory")]
pub fn name_category(category: u32, name: &str) {
    GLOBAL.name_category(category, name);
}

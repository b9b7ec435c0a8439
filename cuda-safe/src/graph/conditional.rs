//! Branches and loops that the GPU decides, inside a graph.
#![allow(unsafe_code)]

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cuda_sys::driver::*;

use crate::device::Version;
use crate::error::{Error, ErrorKind, Result};
use crate::kernel::{Arg, Launch, Lower, Lowered, Module, Param};
use crate::memory::Temporaries;
use crate::stream::Stream;
use crate::track::{Capture, RawCondition, Tracked, Tracker, share};

/// The oldest supported headers lack this. It is the driver that must be new enough.
const SWITCH: CUgraphConditionalNodeType = CUgraphConditionalNodeType(2);

/// A number that kernels set, and that decides whether, and how often, a part of a graph runs.
///
/// A kernel's `cudaGraphConditionalHandle` parameter takes a `&Condition`:
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// use cuda_safe::{ConditionHandle, Context, Launch, Module, nvrtc::Program};
///
/// let source = r#"
///     extern "C" __device__ void cudaGraphSetConditional(unsigned long long, unsigned);
///     extern "C" __global__ void halve(int *x, unsigned long long again) {
///         *x /= 2;
///         cudaGraphSetConditional(again, *x > 10);
///     }"#;
/// let ctx = Context::primary(0)?;
/// let module = Module::from_image(&ctx, Program::new(source).compile_ptx(ctx.device())?.as_bytes())?;
/// let halve = module.kernel::<(*mut i32, ConditionHandle)>("halve")?;
///
/// let stream = ctx.new_stream()?;
/// let mut x = stream.upload(&[1000])?;
/// let (graph, ()) = stream.capture(|s| {
///     s.while_loop(s.new_condition(1)?, |again| {
///         // SAFETY: the kernel touches one element.
///         unsafe { halve.launch(s, Launch::new(1, 1), (&mut x, again)) }
///     })
/// })?;
/// stream.replay(&graph)?;
/// assert_eq!(stream.download(&x)?, [7]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
///
/// Each condition controls one node, which takes it: [`if_then`](Stream::if_then),
/// [`if_else`](Stream::if_else), [`switch`](Stream::switch) or [`while_loop`](Stream::while_loop).
///
/// - A body is all that its closure queues on any stream of the capture. The node follows all earlier
///   work of the capture, on every branch, and all later work follows the node.
/// - A body can hold launches, device copies, fills, replays and further conditional nodes, but no host
///   function. A buffer that is made in a body must be dropped in it.
/// - If a body's closure fails, the whole capture fails.
/// - The graph cannot become the child of another, and cannot be [updated](crate::Graph::update).
#[doc(alias("cudaGraphConditionalHandle", "CUgraphConditionalHandle"))]
pub struct Condition {
    raw: Arc<RawCondition>,
    /// Whether it has been a kernel's argument since the body of its loop began.
    passed: AtomicBool,
    /// Whether its handle has been handed out, and so could reach any kernel.
    exposed: AtomicBool,
}

/// The type of a kernel's `cudaGraphConditionalHandle` parameter. It takes a `&`[`Condition`], or the
/// `u64` of a handle that you made yourself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct ConditionHandle(pub u64);

// SAFETY: it is the integer that the C type is.
unsafe impl Param for ConditionHandle {}
// SAFETY: it is one integer.
unsafe impl bytemuck::Zeroable for ConditionHandle {}
// SAFETY: it is one integer, and no safe code follows it.
unsafe impl bytemuck::Pod for ConditionHandle {}

impl Tracked for RawCondition {
    fn tracker(&self) -> &Tracker {
        &self.tracker
    }

    fn tracker_mut(&mut self) -> &mut Tracker {
        &mut self.tracker
    }
}

impl Arg<ConditionHandle> for &Condition {}

impl Lower<ConditionHandle> for &Condition {
    fn lower(&mut self) -> Lowered<'_, ConditionHandle> {
        self.passed.store(true, Relaxed);
        Lowered {
            value: ConditionHandle(self.raw.handle),
            access: Some(self.raw.tracker.everything()),
        }
    }
}

impl Arg<ConditionHandle> for u64 {}

impl Lower<ConditionHandle> for u64 {
    fn lower(&mut self) -> Lowered<'_, ConditionHandle> {
        Lowered { value: ConditionHandle(*self), access: None }
    }
}

impl Condition {
    /// Returns the driver's handle, which is valid in the graph that is being captured.
    pub fn as_raw(&self) -> CUgraphConditionalHandle {
        self.exposed.store(true, Relaxed);
        self.raw.handle
    }
}

impl Stream {
    /// Creates a condition that has the value `initial` each time that the graph gets here.
    ///
    /// # Errors
    ///
    /// It fails with [`Capture`](crate::ErrorKind::Capture) outside a capture, and with
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the driver is older than CUDA 12.4.
    #[doc(alias("cuGraphConditionalHandleCreate", "cudaGraphConditionalHandleCreate"))]
    #[track_caller]
    pub fn new_condition(&self, initial: u32) -> Result<Condition> {
        let (recorder, ctx) = (self.recorder_for_conditional()?, self.context());
        Version::require_driver(Version::new(12, 4), "a conditional node")?;
        ctx.scope(|| {
            let home = recorder.partition().map_or(Ok(ctx.as_raw()), |part| part.as_context())?;
            let raw = share(Capture::of(&recorder).new_condition(home, initial)?);
            let condition = Condition { raw, passed: false.into(), exposed: false.into() };
            // The driver sets it once for each replay, but the body around it may run many times.
            if condition.raw.is_nested {
                let module = Module::from_ptx(ctx, include_str!("set_condition.ptx"))?;
                let set = module.kernel::<(ConditionHandle, u32)>("set_condition")?;
                // SAFETY: the kernel has those parameters, and touches no memory.
                unsafe { set.launch(self, Launch::new(1, 1), (&condition, initial))? };
            }
            Ok(condition)
        })
    }

    /// Records what `body` queues, to run only if the condition is not 0.
    ///
    /// # Errors
    ///
    /// It returns `body`'s error, if there is one, and the whole capture then fails. It fails with
    /// [`Capture`](crate::ErrorKind::Capture) outside a capture, if the condition was made in another
    /// capture or body, and if `body` breaks a rule of [`Condition`].
    #[doc(alias = "cudaGraphCondTypeIf")]
    #[track_caller]
    pub fn if_then(&self, condition: Condition, body: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut body = Some(body);
        self.conditional(&condition, CU_GRAPH_COND_TYPE_IF, 1, &mut |_| body.take().expect(ONCE)())
    }

    /// Records `body(true)` to run if the condition is not 0, and `body(false)` to run if it is. It is
    /// one closure, so that both cases can write the same buffer.
    ///
    /// # Errors
    ///
    /// It fails as [`if_then`](Self::if_then) does, and with
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the driver is older than CUDA 12.8.
    #[track_caller]
    pub fn if_else(
        &self,
        condition: Condition,
        mut body: impl FnMut(bool) -> Result<()>,
    ) -> Result<()> {
        Version::require_driver(Version::new(12, 8), "a conditional node with an else")?;
        self.conditional(&condition, CU_GRAPH_COND_TYPE_IF, 2, &mut |case| body(case == 0))
    }

    /// Records `body(case)` for each case below `cases`, to run if the condition equals that case. For
    /// any other value nothing runs.
    ///
    /// # Errors
    ///
    /// It fails as [`if_then`](Self::if_then) does, with
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `cases` is 0, and with
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the driver is older than CUDA 12.8.
    #[doc(alias = "cudaGraphCondTypeSwitch")]
    #[track_caller]
    pub fn switch(
        &self,
        condition: Condition,
        cases: u32,
        mut body: impl FnMut(u32) -> Result<()>,
    ) -> Result<()> {
        Version::require_driver(Version::new(12, 8), "a switch node")?;
        if cases == 0 {
            return Err(Error::invalid("a switch needs at least one case"));
        }
        self.conditional(&condition, SWITCH, cases, &mut body)
    }

    /// Records what `body` queues, to run again and again while the condition is not 0. A kernel in the
    /// body must clear the condition in the end, so have it count the rounds too.
    ///
    /// # Errors
    ///
    /// It fails as [`if_then`](Self::if_then) does.
    /// It also fails if no kernel in the body takes the condition, since the loop could never end.
    #[doc(alias = "cudaGraphCondTypeWhile")]
    #[track_caller]
    pub fn while_loop(
        &self,
        condition: Condition,
        body: impl FnOnce(&Condition) -> Result<()>,
    ) -> Result<()> {
        let mut body = Some(body);
        let endless = Error::refused(
            ErrorKind::Capture,
            "no kernel in the loop's body takes its `Condition`, so the loop could never end; pass it \
             to a kernel that calls `cudaGraphSetConditional`",
        );
        let mut endless = Some(endless);
        let record = &mut |_| {
            condition.passed.store(false, Relaxed);
            body.take().expect(ONCE)(&condition)?;
            let can_end = condition.passed.load(Relaxed) || condition.exposed.load(Relaxed);
            endless.take().filter(|_| !can_end).map_or(Ok(()), Err)
        };
        self.conditional(&condition, CU_GRAPH_COND_TYPE_WHILE, 1, record)
    }

    #[track_caller]
    fn recorder_for_conditional(&self) -> Result<Self> {
        let text = "a conditional node is a part of a graph; make it inside `Stream::capture`";
        self.recorder().ok_or(Error::refused(ErrorKind::Capture, text))
    }

    #[track_caller]
    fn conditional(
        &self,
        condition: &Condition,
        kind: CUgraphConditionalNodeType,
        count: u32,
        record: &mut dyn FnMut(u32) -> Result<()>,
    ) -> Result<()> {
        let (recorder, ctx) = (self.recorder_for_conditional()?, self.context());
        let (capture, temporaries) = (Capture::of(&recorder), Temporaries::of(&recorder));
        let caller = std::panic::Location::caller();
        let node = ctx.scope(|| capture.add_conditional(&condition.raw, kind, count))?;
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            (0..).zip(&node.bodies).try_for_each(|(case, body)| {
                ctx.scope(|| capture.enter(*body)).map_err(|error| error.at(caller))?;
                temporaries.in_body(&recorder, || record(case)).map_err(|error| error.at(caller))?
            })
        }));
        let left = ctx.scope(|| capture.leave(&node, matches!(outcome, Ok(Ok(())))));
        outcome.unwrap_or_else(|panic| resume_unwind(panic)).and(left)
    }
}

const ONCE: &str = "the node has one body";

impl fmt::Debug for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Condition").field(&self.raw.handle).finish()
    }
}

//! The tracker, which decides what each piece of work must wait for.
//!
//! # The job
//!
//! CUDA orders the work of one stream, and nothing else. This crate promises more: two operations
//! that touch the same bytes, and of which one writes, run in the order of their calls, on any
//! streams and against the host. It keeps that promise with CUDA's own events. It must never miss a
//! conflict, and never invent one, since a needless wait is a deadlock when the other stream is
//! waiting for a flag. It must also cost a launch next to nothing.
//!
//! # The data
//!
//! - An [`Access`] is one operation's read or write of a byte range of one allocation.
//! - A stream's work is cut into [`Segment`](crate::stream::Segment)s. The newest is *open*, and
//!   each operation joins it. *Closing* a segment records an event, its *fence*, and opens the next.
//!   A stream whose memory no other stream touches stays in one segment, and records no event.
//! - Each allocation has a [`Tracker`]. Its [`Uses`](uses::Uses) say, for every byte, which segment
//!   last wrote it, and which segment of each stream has read it since. They are interval maps, so
//!   ranges are exact, and neighbours from one segment share an entry.
//! - A [`ResourceSet`] is all that a graph uses. A [`Capture`] builds one in place of touching the
//!   trackers, and each replay submits it as one operation.
//!
//! # The invariants
//!
//! 1. A stream's queue is locked from before an operation is noted until the driver has it, and
//!    closing a segment takes that lock. So a fence covers every use that names its segment.
//! 2. A use is noted only after its stream has been made to wait for the uses that it replaces. So
//!    whoever waits for the last write has waited for everything before it.
//! 3. Only a closed segment can be waited for. So while a segment is open, nobody has conflicted
//!    with any use in it, and repeating such a use needs no wait and no note.
//! 4. A tracker is locked only to look and to note, one at a time, and never across the work's own
//!    driver call. So threads that share weights do not queue behind each other.
//! 5. A thread that holds a lock only *tries* to lock another stream. If that fails it lets go of
//!    everything, closes the segment that was in its way, and starts again. What it had noted by
//!    then stays, which by the second rule can only order more than was needed.
//!
//! # One launch, on the fast path
//!
//! `axpy(&stream, a, &x, &mut y)` calls [`Stream::submit`](crate::Stream::submit) with a read of
//! `x` and a write of `y`. That locks the stream's queue. Each tracker publishes, in one atomic
//! word, the segment that last used all of its allocation. Both words name the open segment, so by
//! the third rule the kernel is launched at once. That is one lock, and one load for each buffer.
//! A resource set has the same word, so a repeated replay does not even look at its buffers. Weights
//! that many streams read cannot name them all, so each queue lists the shared reads of its segment.
//!
//! # The same launch, on the slow path
//!
//! Now another stream has written `x`. The launch locks its queue, and finds the other stream's
//! segment in the word of `x`. It locks that tracker, closes the other segment, makes its own stream
//! wait for the fence, notes its read, and unlocks the tracker. It does the same for `y`, where there
//! is nothing to wait for. Then it launches the kernel and unlocks its queue.
//!
//! A fence that is recorded so late also covers whatever the other stream was given in between. In
//! a double-buffered loop that would end all overlap. So when an allocation keeps changing hands,
//! each operation on it closes its own segment straight away, until the allocation settles down.
//! A stream with dependent launches does not, since a fence between two kernels ends their overlap.
//!
//! # The other users
//!
//! - The host closes the segments in its way, and waits for their fences (`host.rs`).
//! - A drop is a write of everything, followed by a free in stream order.
//! - A `foreign` closure is the user's code, so it runs with no lock. Its accesses are *borrows*
//!   until it returns, and an operation that conflicts with a borrow waits for that (`foreign.rs`).
//! - Work behind a wait on a flag does not take its place in the order of the calls. The flag module
//!   orders it through [`FLAG_HOOK`]. Without flags, that costs a test of two empty options.
//! - When a tracker has doubled in size it forgets the segments that have finished. So its memory
//!   follows the work in flight, and not the age of the process.

mod access;
mod bodies;
mod capture;
mod deferred;
mod events;
mod foreign;
mod host;
mod node;
mod protection;
mod ranges;
mod resource_set;
mod submit;
#[cfg(test)]
mod tests;
mod tracker;
mod uses;
mod variables;

pub(crate) use self::access::{Access, Length};
pub(crate) use self::bodies::{Conditional, RawCondition};
pub(crate) use self::capture::{Capture, Recorded};
pub(crate) use self::deferred::{Deferred, DeferredUses, FLAG_HOOK};
pub(crate) use self::foreign::lock_unless_stuck;
pub(crate) use self::host::HostBorrow;
pub(crate) use self::node::NodeParams;
pub use self::protection::Protection;
pub(crate) use self::protection::Protections;
pub(crate) use self::ranges::{Ranges, overlap};
pub(crate) use self::resource_set::{KeepAlive, ResourceSet};
pub(crate) use self::submit::{Purpose, Request, Stop, close_or_stop, order};
pub(crate) use self::tracker::{Tracked, Tracker, TrackerState, share};
pub(crate) use self::variables::{Globals, Variables};
#[cfg(test)]
pub(crate) use self::{
    foreign::FOREIGN_DEPTH,
    tests::{count_step, steps_during},
};

//! What the simulator reports.

use std::fmt;

/// A mistake in the program under test. Its text names the operations and the allocation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub(crate) kind: FindingKind,
    pub(crate) message: String,
}

/// The kind of a [`Finding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FindingKind {
    /// Two operations touch the same bytes, or two threads of a block the same shared memory. One
    /// of them writes, and nothing orders them.
    Race,
    /// Memory or a module is used, and nothing orders that use before its release.
    UseAfterFree,
    /// Memory is freed twice.
    DoubleFree,
    /// An access lies outside its allocation or the views that its kernel was given, writes through
    /// a read-only view, or is on a device that it cannot reach.
    OutOfBounds,
    /// A kernel's access is not aligned to its size.
    Misaligned,
    /// Device memory is read before anything has written it. Or shared memory is, and the value
    /// reaches global memory.
    Uninitialized,
    /// A kernel traps, fails an assertion, overflows its stack or jumps astray.
    Fault,
    /// A kernel deadlocks or does not end, or a stream waits for a value that never comes.
    Stuck,
    /// A kernel needs something that the simulator lacks.
    Unsupported,
    /// A thread reads the target of an asynchronous copy before waiting for it. Or a dependent launch
    /// uses its predecessor's memory before `griddepcontrol.wait`.
    EarlyRead,
}

impl Finding {
    /// What kind of mistake it is.
    pub fn kind(&self) -> FindingKind {
        self.kind
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

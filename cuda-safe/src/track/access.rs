//! What an operation says of the memory that it uses.

use std::fmt;
use std::ops::Range;

use super::{KeepAlive, Tracker};
use crate::context::Context;
use crate::error::{Error, ErrorKind, Result};

/// One operation's use of some tracked bytes.
#[derive(Clone, Copy)]
pub(crate) struct Access<'a> {
    pub(crate) tracker: &'a Tracker,
    /// The device address of the byte at `start`, or 0 if a kernel has no pointer to it.
    pub(crate) address: u64,
    pub(crate) start: usize,
    pub(crate) end: usize,
    pub(crate) write: bool,
    /// Whether it writes every byte and reads none, as a fill does.
    pub(crate) overwrites: bool,
    pub(crate) length: Length,
    /// The only context whose streams can reach the bytes, if there is just one.
    pub(crate) home: Option<&'a Context>,
    /// Whether contexts with peer access to `home` can reach them too.
    pub(crate) open_to_peers: bool,
    /// What the bytes are reached through, such as a texture, which a graph must then keep too.
    pub(crate) through: Option<&'a KeepAlive>,
}

/// What becomes of a recorded access when its buffer changes its length.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Length {
    /// Nothing, since it names its bytes.
    Fixed,
    /// It stands for "up to the end", but the work was given the length as a number. So the graph
    /// can be replayed only at that length.
    Recorded,
    /// It stands for "up to the end", and the kernel finds the length in memory.
    Followed,
}

impl Access<'_> {
    #[inline]
    pub(crate) fn range(&self) -> Range<usize> {
        self.start..self.end
    }

    /// All that it may come to cover, once it is recorded.
    pub(super) fn recorded_range(&self) -> Range<usize> {
        self.start..if self.length == Length::Followed { usize::MAX } else { self.end }
    }

    #[inline]
    pub(crate) fn is_reachable_from(&self, ctx: &Context) -> bool {
        self.home.is_none_or(|home| home == ctx || (self.open_to_peers && ctx.reaches(home)))
    }

    pub(super) fn check_reach(&self, ctx: &Context) -> Result<()> {
        if self.is_reachable_from(ctx) {
            return Ok(());
        }
        let text = "a buffer or kernel belongs to another context than the stream; use a stream of that \
                    context, or copy the buffer across first";
        Err(Error::refused(ErrorKind::WrongContext, text))
    }
}

impl Tracker {
    /// An access that conflicts with every other.
    #[inline]
    pub(crate) fn everything(&self) -> Access<'_> {
        Access {
            tracker: self,
            address: 0,
            start: 0,
            end: self.bytes,
            write: true,
            overwrites: false,
            length: Length::Fixed,
            home: None,
            open_to_peers: false,
            through: None,
        }
    }
}

impl fmt::Debug for Access<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of bytes {:?}", if self.write { "write" } else { "read" }, self.range())
    }
}
